"""Each copy along the conversation with its holes, the evidence, and the missing turns."""

import asyncio
from collections.abc import Iterable
from itertools import groupby

from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from fleetui.fleet.copy_map import MESSAGES_READ, CopyMap, Strand
from fleetui.fleet.operator import Operators
from fleetui.model import labels
from fleetui.model.change import Keep
from fleetui.model.message import Message
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.tui.failures import FAILURES, explain
from fleetui.tui.hanging import Hanging, Labelled
from fleetui.tui.ink import ACCENT, ERROR, MUTED, SUCCESS, WARNING, ink, stack
from fleetui.tui.panes.pane import Pane

_NAMES = {"lasting": "local", "temporary": "temp", "rescued": "rescued", "store": "store"}
_SIDES: dict[Keep, str] = {"local": "Only local", "store": "Only in the store"}
_SIGNS = {"prompt": ("❯", ACCENT), "reply": ("●", ""), "error": ("!", ERROR)}
_LONGEST_BAR = 100
_DWELL = 0.5
"""A cursor that is only passing over another host's row opens no connection."""


class Picture(Widget):
    DEFAULT_CSS = "Picture { height: auto; text-wrap: nowrap; }"
    found = CopyMap()
    is_alarm = False

    def render(self) -> Content:
        return stack(map(self._line, self.found.strands))

    def _line(self, strand: Strand) -> Content:
        length = max(self.found.length, 1)
        digits = len(f"{length:,}")
        cells = max(min(self.size.width - digits - 9, _LONGEST_BAR), 1)
        # Rounded outwards, so that the smallest hole shows.
        holed = {
            cell
            for start, end in strand.holes
            for cell in range(start * cells // length, -(-end * cells // length))
        }
        held = ("▆", SUCCESS if strand.keeping == "store" else ACCENT)
        hole = ("░", ERROR if self.is_alarm else MUTED)
        marks = (hole if cell in holed or not strand.entries else held for cell in range(cells))
        bar = ((glyph * len(list(run)), tone) for (glyph, tone), run in groupby(marks))
        return ink(f"{_NAMES[strand.keeping]:<8}", *bar, f" {strand.entries:>{digits},}")


class Differences(HorizontalGroup):
    """What each side alone holds, side by side when both hold something."""

    def __init__(self, found: CopyMap | None = None) -> None:
        self._columns = {side: Hanging() for side in _SIDES}
        super().__init__(*self._columns.values())
        self.show(found or CopyMap())

    def show(self, found: CopyMap) -> None:
        for side, column in self._columns.items():
            messages = found.only.get(side, [])
            column.display = bool(messages)
            column.border_title = f"{_SIDES[side]} "
            column.update(_said(messages))


class CopiesPane(Pane):
    _is_reading = False
    _drawn: object = None

    def compose(self) -> ComposeResult:
        self._picture, self._evidence, self._differences = Picture(), Static(), Differences()
        yield from (self._picture, self._evidence, self._differences)

    def changed(self, session: Session | None, before: Session | None) -> None:
        if session is None:
            return
        self.set_caption(f"true copy: {labels.authority_label(session)}")
        self._evidence.update(_evidence(session))
        if not before or before.ref != session.ref:
            self._drawn = None
            self._draw(session, CopyMap())
            self.scroll_home(animate=False)
        if not self._is_reading and self._drawn != _version(session):
            self._is_reading = True
            self.run_worker(self._read())

    async def _read(self) -> None:
        """One reading at a time, however fast the session is written to."""
        while (session := self.session) and _version(session) != self._drawn:
            if (session.judged_on or session.host) != self.operators.context.settings.host:
                await asyncio.sleep(_DWELL)
                if not (self.session and self.session.ref == session.ref):
                    continue
                session = self.session
            self._drawn = _version(session)
            try:
                found = await map_of(self.operators, session)
            except FAILURES as error:
                self.set_caption(one_line(f"cannot compare: {explain(error)}"))
            else:
                if self.session and self.session.ref == session.ref:
                    self._draw(session, found)
        self._is_reading = False

    def _draw(self, session: Session, found: CopyMap) -> None:
        self._picture.found, self._picture.is_alarm = found, session.alarm is not None
        self._picture.refresh(layout=True)
        self._differences.show(found)


async def map_of(operators: Operators, session: Session) -> CopyMap:
    read = session.mirror in ("dropped", "behind", "lost", "synced")
    found = await asyncio.to_thread(lambda: operators.of_copies(session).copy_map(session, read))
    if session.mirror == "unreachable":
        found.strands = [strand for strand in found.strands if strand.keeping != "store"]
    elif session.missing_in_store and not session.store_entries:
        found.strands.append(Strand("store", 0))
    return found


def _version(row: Session) -> object:
    """It changes whenever the picture may."""
    return row.ref, row.mirror, row.entries, row.digest, row.store_entries, row.rescued, row.home


def _evidence(session: Session) -> Content:
    lines = [ink(one_line(" ".join(session.evidence), 4_000))]
    if session.true_host:
        lines.append(ink(f"The true copy is on {one_line(session.true_host)}."))
    lines += (ink((one_line(problem, 1_000), WARNING)) for problem in session.problems)
    if session.expires_at and session.mirror == "off":
        lines.append(ink((f"Its harness deletes it on {labels.clock(session.expires_at)}.", MUTED)))
    return stack(lines)


def _said(messages: list[Message]) -> Iterable[Labelled]:
    for message in messages:
        if sign := _SIGNS.get(message.kind):
            yield ink(sign), ink(one_line(message.text, 600))
        elif message.kind in ("call", "subagent", "compaction"):
            text = one_line(f"{message.tool or message.kind} {message.title}")
            yield ink(("▸", MUTED)), ink((text, MUTED))
    if len(messages) == MESSAGES_READ:
        yield ink(), ink(("… the Transcript pane has the rest", MUTED))
