"""What has happened, the latest first."""

import time
from itertools import islice

from textual.app import ComposeResult
from textual.content import Content
from textual.widget import Widget

from fleetui.model import labels
from fleetui.model.event import Event
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.tui.listing import Listing
from fleetui.tui.panes.pane import SessionPane
from fleetui.tui.styling import ERROR, MUTED, SUCCESS, WARNING, short_name, stack, styled
from fleetui.tui.widgets import LabelledLine, LabelledLines

_TONES = {
    **dict.fromkeys(("error", "dropped", "lost", "down", "silent", "failed"), ERROR),
    **dict.fromkeys(("runaway", "refused", "removed", "skipped", "seized"), WARNING),
    **dict.fromkeys(
        ("rescued", "repaired", "restored", "delivered", "healed", "up", "started"), SUCCESS
    ),
}
_CRAMPED = 44
_DETAIL_BESIDE_FROM = 90
"""In a narrower panel, an event's detail goes on a line of its own."""


class LatestEvents(Widget):
    """As many events as fit beside a pane. The audit trail is left to the full pane."""

    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self._listing = listing

    def render(self) -> Content:
        width, height = self.size
        rows = _rows(self._listing, height, brief=width < _CRAMPED)
        if width >= _DETAIL_BESIDE_FROM:
            indent = max(head.cell_length for head, _ in rows) + 2
            return stack(head.pad_right(indent - head.cell_length) + said for head, said in rows)
        return stack(head + styled("\n  ") + said if said else head for head, said in rows)


class EventsPane(SessionPane):
    """Every event that is kept, in full."""

    def compose(self) -> ComposeResult:
        self._list = LabelledLines()
        yield self._list

    def changed(self, session: Session | None, before: Session | None) -> None:
        if not before:
            self.redraw()

    def redraw(self) -> None:
        self._list.update(_rows(self.listing, None, brief=False))


def _rows(listing: Listing, most: int | None, *, brief: bool) -> list[LabelledLine]:
    wanted = (event for event in reversed(listing.events) if not most or event.kind != "audit")
    rows = event_rows(listing, list(islice(wanted, most)), brief=brief)
    return rows or [(styled(("Nothing yet.", MUTED)), styled())]


def event_rows(listing: Listing, events: list[Event], *, brief: bool) -> list[LabelledLine]:
    """Each one's time, kind and session, and then its detail."""
    kinds = [
        event.kind.removeprefix("mirror.").removeprefix("run.") if brief else event.kind
        for event in events
    ]
    width, rows = min(max(map(len, kinds), default=0), 7 if brief else 20), []
    refs = {event.ref for event in events if event.ref}
    sessions = {row.ref: row for row in listing.sessions.among(refs)}
    for event, kind in zip(events, kinds, strict=True):
        session = sessions.get(event.ref) if event.ref else None
        about = short_name(session) if session else (event.id or "")[:8]
        if listing.spans_hosts and not (brief and about):
            about = f"{event.host} {about}"
        tone = _TONES.get(event.kind.rpartition(".")[2], "")
        when = labels.clock(event.time) if brief else _moment(event.time)
        head = styled(
            (when, MUTED), (f" {one_line(kind, 20):<{width}} ", tone), one_line(about, 24)
        )
        rows.append((head, styled((one_line(event.detail, 1_000), MUTED))))
    return rows


def _moment(when: float) -> str:
    is_recent = time.time() - when < 86_400
    return labels.clock(when, "%H:%M:%S") if is_recent else f"{labels.clock(when):<8}"
