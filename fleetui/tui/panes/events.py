"""What has happened, the latest first."""

import time
from itertools import islice

from textual.app import ComposeResult
from textual.content import Content
from textual.widget import Widget

from fleetui.model.event import Event
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.tui.ink import ERROR, MUTED, SUCCESS, WARNING, fit, ink, short_name, stack
from fleetui.tui.panes.pane import Pane
from fleetui.tui.roster import Roster

_TONES = {
    **dict.fromkeys(("error", "dropped", "lost", "down", "silent", "crashed", "failed"), ERROR),
    **dict.fromkeys(("refused", "removed", "raised", "interrupted", "queued"), WARNING),
    **dict.fromkeys(("rescued", "repaired", "healed", "up", "started", "cleared"), SUCCESS),
}
_DETAIL_BESIDE_FROM = 90
"""In a narrower pane, an event's detail goes on a line of its own."""


class EventList(Widget):
    """A `brief` one shows only what fits, and cuts each detail to a line."""

    def __init__(self, roster: Roster, *, brief: bool = False) -> None:
        super().__init__(classes="brief" if brief else "")
        self._roster, self._brief = roster, brief

    def render(self) -> Content:
        shown = list(
            islice(reversed(self._roster.events), self.size.height if self._brief else None)
        )
        if not shown:
            return ink(("Nothing has happened yet.", MUTED))
        kind_width = max(len(self._kind(event)) for event in shown)
        return stack(self._describe(event, kind_width) for event in shown)

    def _kind(self, event: Event) -> str:
        is_cramped = self._brief and self.size.width < 40
        return one_line(event.kind.removeprefix("mirror.") if is_cramped else event.kind, 20)

    def _describe(self, event: Event, kind_width: int) -> Content:
        is_recent = time.time() - event.time < 86_400
        when = time.strftime("%H:%M:%S" if is_recent else "%b %d  ", time.localtime(event.time))
        session = self._roster.sessions.get(event.ref) if event.ref else None
        about = short_name(session) if session else (event.id or "")[:8]
        if len(self._roster.hosts) > 1 and not (self._brief and about):
            about = f"{event.host} {about}"
        kind = (fit(self._kind(event), kind_width), _TONES.get(event.kind.rpartition(".")[2], ""))
        head, detail = ink((when, MUTED), " ", kind, " "), one_line(event.detail, 1_000)
        if self.size.width >= _DETAIL_BESIDE_FROM:
            return head + ink(fit(about, 24), " ", (detail, MUTED))
        return head + ink(one_line(about), (f"\n  {detail}" if detail else "", MUTED))


class EventsPane(Pane):
    def compose(self) -> ComposeResult:
        yield EventList(self.roster)

    def changed(self, session: Session | None, before: Session | None) -> None:
        """Events are about the whole fleet."""
