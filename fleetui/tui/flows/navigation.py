"""Moving about: the cursor, the marks and the panes."""

from fleetui.model.errors import Refused
from fleetui.tui.board import Board
from fleetui.tui.panes.tabs import PANES

_MOST_MARKED = 50_000


def line(board: Board, direction: str) -> None:
    board.list.move(int(direction))


def page(board: Board, direction: str) -> None:
    board.list.move(int(direction) * board.list.page)


def end(board: Board, direction: str) -> None:
    board.list.move(int(direction) * board.listing.page.length)


def next_needing(board: Board, direction: str) -> None:
    if session := board.listing.next_needing(board.list.session, int(direction)):
        board.panes.pick(None)
        board.list.go_to(session.ref)
    else:
        board.app.tell("Nothing in the list needs you.")


def mark(board: Board) -> None:
    marked, ref = board.list.marked, board.selected.ref
    if ref in marked:
        del marked[ref]
    else:
        marked[ref] = None
    board.list.move(1)


async def mark_all(board: Board) -> None:
    if board.listing.shown_count > _MOST_MARKED:
        raise Refused(f"the list has over {_MOST_MARKED:,} sessions; filter it first")
    shown = dict.fromkeys(await board.listing.shown_refs())
    board.set_marks(() if shown == board.list.marked else shown)


def pane(board: Board, name: str) -> None:
    board.panes.pick(name)


def next_pane(board: Board) -> None:
    board.panes.pick(PANES[(PANES.index(board.panes.current) + 1) % len(PANES)])


def zoom(board: Board) -> None:
    if board.panes.pane and not board.has_class("empty"):
        board.add_class("zoomed")
        board.panes.pane.enter()
        board.sync()


async def in_transcript(board: Board, action: str) -> None:
    """From the palette, it first has to be opened."""
    if not (board.focused and board.focused.has_class("transcript")):
        await board.panes.open("Transcript")
        zoom(board)
    if board.focused:
        await board.focused.run_action(action)


def back(board: Board) -> None:
    """Undo one thing, the latest kind first."""
    if board.has_class("zoomed"):
        board.remove_class("zoomed")
        board.set_focus(board.list)
    elif board.filter_bar and (board.filter_bar.has_focus_within or not board.list.marked):
        board.filter_bar.close()
    elif board.list.marked:
        board.set_marks(())
    else:
        board.panes.pick(None)
    board.sync()


def quit_(board: Board) -> None:
    board.app.exit()
