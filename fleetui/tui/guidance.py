"""The two lines that say what to do next: the advice under the list, and the footer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from textual.content import Content

from fleetui.model import labels
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.tui.actions import ACTIONS, label
from fleetui.tui.advice import advise
from fleetui.tui.styling import ACCENT, MUTED, hints, short_name, styled
from fleetui.tui.widgets import Bar

if TYPE_CHECKING:
    from fleetui.tui.board import Board

_ON_MARKED = [name for name, action in ACTIONS.items() if action.many and action.changes]


class Guidance:
    """Keeps the advice line and the footer in step with the cursor."""

    def __init__(self, board: Board) -> None:
        self.advice, self.footer = Bar(id="advice"), Bar(id="footer")
        self.under_way: list[str] = []
        """Actions that have been confirmed and have not ended."""
        self._board = board

    def sync(self) -> None:
        board = self._board
        said, remedies, offered = self._about_the_selection()
        if self.under_way:
            said, remedies = styled((f"… {one_line(', '.join(self.under_way))}", ACCENT)), []
        self.advice.show([said], self._hints(remedies))
        offered = [name for name in offered if not board.why_not(name)]
        session = board.list.session
        is_on_list = not board.has_class("zoomed")
        if not is_on_list:
            offered = ["back", *offered]
        elif self._others_want_a_look(session):
            offered.insert(1, "next")
        if session and is_on_list:
            offered.append("zoom")
        always = ["filter", "commands", "help"] if is_on_list else ["commands", "help"]
        items = [self._hints([name]) for name in dict.fromkeys(offered)]
        self.footer.show(items, self._hints(always))

    def _others_want_a_look(self, selected: Session | None) -> bool:
        totals = self._board.listing.totals
        own = selected.needs_person + selected.unread if selected else 0
        return totals.needing + totals.conditions["unread"] > own

    def _about_the_selection(self) -> tuple[Content, list[str], list[str]]:
        """A sentence, the action that it calls for if any, and the actions to offer."""
        board = self._board
        session, marked = board.list.session, board.list.marked
        if marked:
            first = board.listing.session(next(iter(marked)))
            likely = [
                name for name in (advise(first).actions if first else ()) if name in _ON_MARKED
            ]
            said = styled((f"● {len(marked):,} marked", f"bold {ACCENT}"))
            return said, ["back"], [*likely, *_ON_MARKED]
        if session:
            advice = advise(session)
            possible = [name for name in advice.actions if not board.why_not(name)]
            mark, text = f"{labels.mark(session)} ", one_line(advice.text, 500)
            is_unnamed = board.has_class("zoomed") and short_name(session) not in text
            name = f"{short_name(session)}  " if is_unnamed else ""
            said = styled((mark, advice.tone), (name, "bold"), (text, advice.tone))
            if already_done := self._already_done(session):
                said += styled((f"  {one_line(', '.join(already_done))}", MUTED))
            return said, possible[:1] if advice.tone != MUTED else [], possible
        if board.listing.layout.hides and board.listing.totals.hidden:
            return styled(("  Every session is hidden.", MUTED)), ["hidden"], ["new", "quit"]
        if board.listing.filter:
            return styled(("  No session matches.", MUTED)), ["back"], []
        return styled(), [], ["new", "quit"]

    def _already_done(self, session: Session) -> list[str]:
        """What someone has already done about it."""
        board = self._board
        silenced = {alert.hushed for alert in board.health.alerts if alert.ref == session.ref}
        done: list[str] = [] if None in silenced else sorted(filter(None, silenced))
        if session.state == "limited" and session.pid:
            own = (event for event in reversed(board.listing.events) if event.ref == session.ref)
            latest = next((event for event in own if event.kind.startswith("run.")), None)
            if latest and latest.kind == "run.scheduled":
                done.append(latest.detail)
        return done

    def _hints(self, names: Iterable[str]) -> Content:
        return hints((self._board.keymap.shown(name), label(name)) for name in names)
