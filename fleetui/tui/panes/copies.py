"""Each copy along the conversation with its holes, the evidence, and the turns at stake."""

import asyncio
from itertools import groupby

from textual.app import ComposeResult
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from fleetui import log
from fleetui.actions.copy_map import CopyCoverage, CopyMap
from fleetui.model import labels
from fleetui.model.errors import FAILURES, explain
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.tui.differences import Differences, map_of
from fleetui.tui.panes.pane import SessionPane
from fleetui.tui.styling import ACCENT, ERROR, MUTED, SUCCESS, WARNING, sentence, stack, styled

_NAMES = {"lasting": "local", "temporary": "temp", "rescued": "rescued", "store": "store"}
_LONGEST_BAR = 100
_REMOTE_DELAY = 0.5
"""A cursor that is only passing over another host's row opens no connection."""


class CoverageBars(Widget):
    """A bar for each copy along the conversation, marked where entries are missing or forgotten."""

    DEFAULT_CSS = "CoverageBars { height: auto; text-wrap: nowrap; }"
    found = CopyMap()
    is_alarm = False

    def render(self) -> Content:
        return stack(map(self._line, self.found.copies))

    def _line(self, coverage: CopyCoverage) -> Content:
        length = max(self.found.length, 1)
        digits = len(f"{length:,}")
        cells = max(min(self.size.width - digits - 9, _LONGEST_BAR), 1)
        held = ("▆", SUCCESS if coverage.kind == "store" else ACCENT)
        hole = ("░", ERROR if self.is_alarm else MUTED)
        marks = [held if coverage.entries else hole] * cells
        for mark, runs in ((("▂", ERROR), coverage.off_chain), (hole, coverage.holes)):
            for start, end in runs:  # Rounded outwards, so that the smallest shows.
                for cell in range(start * cells // length, -(-end * cells // length)):
                    marks[cell] = mark
        bar = ((glyph * len(list(run)), tone) for (glyph, tone), run in groupby(marks))
        return styled(f"{_NAMES[coverage.kind]:<8}", *bar, f" {coverage.entries:>{digits},}")


class CopiesPane(SessionPane):
    """Compares the copies in the background, and again whenever they may have changed."""

    _is_reading = False
    _drawn: object = None

    def compose(self) -> ComposeResult:
        self._bars, self._evidence, self._differences = CoverageBars(), Static(), Differences()
        yield from (self._bars, self._evidence, self._differences)

    def changed(self, session: Session | None, before: Session | None) -> None:
        if session is None:
            return
        which, host = labels.authority_label(session), self.operators.host_of_copies(session)
        if which.startswith("local") and not self.operators.is_here(host):
            which = which.replace("local", f"on {host}")
        self.set_caption(one_line(f"true copy: {which}"))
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
            if not self.operators.is_here(self.operators.host_of_copies(session)):
                await asyncio.sleep(_REMOTE_DELAY)
                if not (self.session and self.session.ref == session.ref):
                    continue
                session = self.session
            self._drawn = _version(session)
            try:
                found = await map_of(self.operators, session)
            except FAILURES as error:
                log.failure(f"comparing the copies of {session.id}", error)
                self.set_caption(one_line(f"cannot compare: {explain(error)}"))
            else:
                if self.session and self.session.ref == session.ref:
                    self._draw(session, found)
        self._is_reading = False

    def _draw(self, session: Session, found: CopyMap) -> None:
        if not {self._evidence, self._differences}.issubset(self.children):
            return  # The dashboard is closing.
        self._bars.found, self._bars.is_alarm = found, session.alarm is not None
        self._bars.refresh(layout=True)
        self._differences.show(found)
        # In a short pane the turns matter most, and the advice line has already given the cause.
        if found.forgotten:
            self.move_child(self._evidence, after=self._differences)
        else:
            self.move_child(self._evidence, before=self._differences)


def _version(row: Session) -> object:
    """It changes whenever the picture may."""
    counts = row.entries, row.store_entries, row.forgets
    return row.ref, row.mirror, counts, row.digest, row.rescued, row.home


def _evidence(session: Session) -> Content:
    lines = [styled(one_line(" ".join(map(sentence, session.evidence)), 4_000))]
    if session.true_host:
        lines.append(styled(f"The true copy is on {one_line(session.true_host)}."))
    lines += (styled((one_line(problem, 1_000), WARNING)) for problem in session.problems)
    if session.expires_at and session.mirror == "off":
        lines.append(
            styled((f"Its harness deletes it on {labels.clock(session.expires_at)}.", MUTED))
        )
    return stack(lines)
