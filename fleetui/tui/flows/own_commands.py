"""Running one of the user's own programs on the session at the cursor."""

from contextlib import suppress

from fleetui.actions.own_commands import arguments_for, run_command
from fleetui.model.errors import FAILURES, explain
from fleetui.tui.board import Board


async def run(board: Board, name: str) -> None:
    session, command = board.selected, board.context.settings.commands[name]
    arguments_for(command, session)  # A refusal needs no change of screen.
    failure = None
    # Textual takes the terminal back only if the block ends without an exception.
    with board.app.suspend():
        try:
            if code := run_command(board.context, name, session):
                failure = f"It ended with exit code {code}."
            if code or command.pause:
                with suppress(EOFError, KeyboardInterrupt):
                    input("\nPress Enter to go back to fleetui.")
        except FAILURES as error:
            failure = explain(error)
    board.app.refresh(layout=True)
    if failure:
        board.app.tell(failure, name, "error")
