"""An agent's terminal: taking it over, typing into it, and ending its run."""

from functools import partial

from fleetui.model.errors import FAILURES, explain
from fleetui.model.session import Session
from fleetui.model.text import count
from fleetui.tui.board import Board
from fleetui.tui.dialogs.reply import Reply
from fleetui.tui.flows.jobs import Job, carry_out, confirm, prepare
from fleetui.tui.styling import short_name


async def attach(board: Board) -> None:
    session = board.selected
    operator = board.operators.of_agent(session)
    # Textual takes the terminal back only if the block ends without an exception.
    with board.app.suspend():
        try:
            said, failed = operator.attach(session), False
        except FAILURES as error:
            said, failed = explain(error), True
    board.app.refresh(layout=True)
    board.app.tell(said, short_name(session), "error" if failed else "information")


async def reply(board: Board) -> None:
    first, *others = sessions = board.targets()
    if others:
        dialog = Reply(f"Reply to {count(len(sessions), 'session')}")
    else:
        dialog = Reply(f"Reply to {short_name(first)}", first, board.operators.of_agent(first))
    if (text := await board.app.ask(dialog)) is None:
        return

    def send(session: Session) -> str:
        board.operators.of_agent(session).send(
            board.listing.sessions.get(session.ref, session), text
        )
        return "Sent."

    def job(session: Session) -> Job:
        return Job(short_name(session), f"It is {session.state}.", partial(send, session))

    if others:
        await confirm(board, "Reply to", await prepare(board, "reply", sessions, job))
    else:
        await carry_out(board, "Reply to", [job(first)])


async def stop(board: Board) -> None:
    def end(session: Session) -> str:
        board.operators.of_agent(session).stop(session)
        return "It has stopped, and can be resumed."

    def job(session: Session) -> Job:
        preview = f"It is {session.state}. Ask process {session.pid} to exit, or else kill it."
        if not session.run:
            preview += " fleetui did not start it."
        return Job(short_name(session), preview, partial(end, session))

    await confirm(board, "Stop", await prepare(board, "stop", board.targets(), job))
