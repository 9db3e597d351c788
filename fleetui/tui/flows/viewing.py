"""Changing what is shown, and finding out what can be done."""

import shlex

from fleetui.model.text import count, one_line
from fleetui.sessions.row_query import GROUPINGS, ORDERS
from fleetui.tui.actions import label
from fleetui.tui.board import Board
from fleetui.tui.dialogs.chooser import Chooser, Item
from fleetui.tui.dialogs.help import Help
from fleetui.tui.filter_bar import FilterBar
from fleetui.tui.themes import theme_files, user_folder


def filter_(board: Board) -> None:
    board.remove_class("zoomed")
    if not board.filter_bar:
        board.filter_bar = FilterBar(board)
        board.app.opening = board.mount(board.filter_bar, before=board.list)
    else:
        board.set_focus(board.filter_bar.input)


async def group(board: Board) -> None:
    items = [Item(name) for name in ("nothing", *GROUPINGS)]
    if name := await board.app.ask(Chooser("Group by", items, board.listing.grouping)):
        board.listing.arrange(board.listing.order, name if name in GROUPINGS else None)
        board.rearranged()


async def sort(board: Board) -> None:
    items = [Item(name) for name in ORDERS]
    if name := await board.app.ask(Chooser("Sort by", items, board.listing.order)):
        board.listing.arrange(name, board.listing.grouping)
        board.rearranged()


def hidden(board: Board) -> None:
    board.listing.toggle_hidden()
    board.list.sync()
    board.sync()


async def theme(board: Board) -> None:
    app, before = board.app, board.app.theme
    files = sorted(theme_files().items())
    items = [Item(name, "yours" if path.parent == user_folder() else "") for name, path in files]
    name = await app.ask(Chooser("Theme", items, before, app.use_theme))
    app.use_theme(name or before)
    if app.theme != before:
        app.tell(f'To keep it, put theme = "{name}" in the settings file.')


def copy(board: Board, what: str) -> None:
    sessions = board.targets() if what == "id" else [board.selected]
    if what == "id":
        text = "\n".join(one_line(session.id) for session in sessions)
    else:
        (session,) = sessions
        elsewhere = [] if board.operators.is_here(session.host) else ["--on", session.host]
        words = ["fleetui", "resume", session.id, "--harness", session.harness, *elsewhere]
        text = shlex.join(map(one_line, words))
    board.app.copy_to_clipboard(text)
    board.app.tell(text if len(sessions) == 1 else count(len(sessions), "id"), "Copied")


async def commands(board: Board) -> None:
    items = []
    for name, action in board.keymap.actions.items():
        reason, keys = board.why_not(name), board.keymap.keys[name]
        key = board.keymap.shown(name) if keys else ""
        items.append(
            Item(label(name), f"no: {reason}" if reason else action.summary, key, bool(reason))
        )
    items.sort(key=lambda item: item.dimmed)
    if chosen := await board.app.ask(Chooser("Commands", items)):
        await board.app.action_do(
            next(name for name in board.keymap.actions if label(name) == chosen)
        )


async def help_(board: Board) -> None:
    await board.app.ask(Help(board.keymap))
