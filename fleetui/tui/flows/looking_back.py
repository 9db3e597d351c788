"""What has happened in the last hours."""

import asyncio
import time

from fleetui.actions import reporting
from fleetui.model.filters import duration
from fleetui.model.shift import Moment
from fleetui.tui.board import Board
from fleetui.tui.dialogs.chooser import Chooser, Item
from fleetui.tui.dialogs.shift import ShiftView

_PERIODS = ("2h", "8h", "12h", "1d", "7d")


async def shift(board: Board) -> None:
    layout = board.listing.layout._replace(shows_hidden=True)
    wanted = layout.shows if layout.filter else None

    def read(seconds: int) -> list[Moment]:
        return reporting.shift(board.context, seconds, board.health, board.listing.sessions, wanted)

    await board.app.ask(ShiftView(read, board.listing, "filtered" if wanted else "all sessions"))


async def report(board: Board) -> None:
    if period := await board.app.ask(Chooser("Report on the last", [*map(Item, _PERIODS)])):
        with board.busy("Writing the report"):
            since = time.time() - duration(period)
            path, text = await asyncio.to_thread(reporting.save_report, board.context, since)
        board.app.copy_to_clipboard(text)
        board.app.tell(f"It is also in {path}", "The report is copied")
