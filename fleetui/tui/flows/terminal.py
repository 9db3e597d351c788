"""An agent's terminal: taking it over, typing into it, and ending its run."""

from functools import partial

from fleetui.model.dialogs import AgentDialog, Decision
from fleetui.model.errors import FAILURES, explain
from fleetui.model.session import Session
from fleetui.model.text import count, printable
from fleetui.tui.board import Board
from fleetui.tui.dialogs.key_relay import KeyRelay
from fleetui.tui.dialogs.reply import Reply, ReplyText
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
    if not others:
        await _reply_to_one(board, first)
        return
    if not (said := await board.app.ask(Reply(f"Reply to {count(len(sessions), 'session')}"))):
        return

    def job(session: Session) -> Job:
        if session.state == "waiting":
            return Job(short_name(session), "Skipped: it is at a dialog, so answer it alone.")
        send = partial(_send, board, session, said)
        return Job(short_name(session), f"It is {session.state}.", send)

    await confirm(board, "Reply", await prepare(board, "reply", sessions, job), " to")


async def _reply_to_one(board: Board, session: Session) -> None:
    """A reply that could not be given is offered again, so that it need not be written twice."""
    name, operator, text = short_name(session), board.operators.of_agent(session), ""
    while said := await board.app.ask(Reply(f"Reply to {name}", session, operator, text)):
        job = Job(name, "", partial(_send, board, session, said))
        if await carry_out(board, "Reply", [job], " to"):
            return
        session, text = _latest(board, session), said.text


def _send(board: Board, session: Session, said: ReplyText) -> str:
    operator = board.operators.of_agent(session)
    notes = operator.send(_latest(board, session), said.text, expected=said.dialog)
    return " ".join(notes) or "Sent."


def _latest(board: Board, session: Session) -> Session:
    return board.listing.sessions.get(session.ref, session)


async def decide(board: Board, decision: Decision) -> None:
    def give(session: Session, dialog: AgentDialog) -> str:
        board.operators.of_agent(session).decide(_latest(board, session), decision, dialog.id)
        return "Approved, this once." if decision == "approve" else "Denied."

    def job(session: Session) -> Job:
        name, dialog = short_name(session), board.operators.of_agent(session).dialog(session)
        if dialog and dialog.choice_for(decision):
            return Job(name, printable(dialog.text), partial(give, session, dialog))
        if dialog is None:
            return Job(name, "It is not asking for approval.")
        if dialog.kind == "question":
            return Job(name, f"It has a question: {board.keymap.shown('reply')} answers it.")
        key = board.keymap.shown("pass_keys")
        return Job(name, f"Its dialog is not an approval that fleetui knows: {key} passes keys.")

    jobs = await prepare(board, decision, board.targets(), job)
    await confirm(board, decision.capitalize(), jobs)


async def interrupt(board: Board) -> None:
    def end_turn(session: Session) -> str:
        had_turn = board.operators.of_agent(session).interrupt(_latest(board, session))
        return "Its turn has ended." if had_turn else "It had no turn under way."

    def job(session: Session) -> Job:
        preview = f"It is {session.state}. End its turn, and leave it running."
        return Job(short_name(session), preview, partial(end_turn, session))

    await confirm(board, "Interrupt", await prepare(board, "interrupt", board.targets(), job))


async def pass_keys(board: Board) -> None:
    session, leave_key = board.selected, board.context.settings.detach_key
    relay = KeyRelay(session, board.operators.of_agent(session), leave_key)
    if failure := await board.app.ask(relay):
        board.app.tell(failure, short_name(session), "error")


async def stop(board: Board) -> None:
    def end(session: Session) -> str:
        board.operators.of_agent(session).stop(session)
        return "It has stopped, and can be resumed."

    def job(session: Session) -> Job:
        preview = f"It is {session.state}. Ask process {session.pid} to exit, or else kill it."
        if not session.pid and (session.crashed or session.cut_off):
            preview = "Its agent has gone. Leave it stopped, so that it needs nobody."
        elif not session.run:
            preview += " fleetui did not start it."
        return Job(short_name(session), preview, partial(end, session))

    await confirm(board, "Stop", await prepare(board, "stop", board.targets(), job))
