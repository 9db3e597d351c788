"""How a session's copies differ, for the Copies pane and for settling a divergence."""

import asyncio
from collections.abc import Iterable

from textual.containers import HorizontalGroup

from fleetui.actions.copy_map import MESSAGES_READ, CopyCoverage, CopyMap
from fleetui.actions.operators import Operators
from fleetui.model.change import Keep
from fleetui.model.message import Message
from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.tui.styling import ACCENT, ERROR, MUTED, styled
from fleetui.tui.widgets import LabelledLine, LabelledLines

_SIDES: dict[Keep, str] = {"local": "Only local", "store": "Only in the store"}
_SIGNS = {"prompt": ("❯", ACCENT), "reply": ("●", ""), "error": ("!", ERROR)}


class Differences(HorizontalGroup):
    """The turns that a resume would forget, or else what each side alone holds."""

    def __init__(self, found: CopyMap | None = None) -> None:
        self._columns = {side: LabelledLines() for side in _SIDES}
        self._forgotten = LabelledLines()
        self._forgotten.border_title = "A resume would forget "
        super().__init__(self._forgotten, *self._columns.values())
        self.show(found or CopyMap())

    def show(self, found: CopyMap) -> None:
        self._forgotten.display = bool(found.forgotten)
        self._forgotten.update(_said(found.forgotten))
        for side, column in self._columns.items():
            messages = [] if found.forgotten else found.only.get(side, [])
            column.display = bool(messages)
            column.border_title = f"{_SIDES[side]} "
            column.update(_said(messages))


async def map_of(operators: Operators, session: Session) -> CopyMap:
    read = session.mirror in ("dropped", "behind", "lost", "synced")
    found = await asyncio.to_thread(lambda: operators.of_copies(session).copy_map(session, read))
    if session.mirror == "unreachable":
        found.copies = [coverage for coverage in found.copies if coverage.kind != "store"]
    elif session.missing_in_store and not session.store_entries:
        found.copies.append(CopyCoverage("store", 0))
    return found


def _said(messages: list[Message]) -> Iterable[LabelledLine]:
    for message in messages:
        if sign := _SIGNS.get(message.kind):
            yield styled(sign), styled(one_line(message.text, 600))
        elif message.kind in ("call", "subagent", "compaction"):
            text = one_line(f"{message.tool or message.kind} {message.title}")
            yield styled(("▸", MUTED)), styled((text, MUTED))
    if len(messages) == MESSAGES_READ:
        yield styled(), styled(("… the Transcript pane has the rest", MUTED))
