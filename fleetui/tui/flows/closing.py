"""Closing work out, and naming it."""

from functools import partial

from fleetui.model.session import Session
from fleetui.model.text import one_line
from fleetui.model.worktree import FinishPlan
from fleetui.tui.board import Board
from fleetui.tui.dialogs.line import AskLine
from fleetui.tui.flows.jobs import Job, carry_out, confirm, prepare
from fleetui.tui.styling import short_name


async def finish(board: Board) -> None:
    def run(session: Session, plan: FinishPlan) -> str:
        board.operators.of_agent(session).finish(session, plan.ignored)
        return "Its worktree is removed, and its row is archived."

    def job(session: Session) -> Job:
        plan = board.operators.of_agent(session).plan_finish(session)
        lines = plan.steps
        if plan.ignored:
            lines += ["", "These are ignored by git, and will be deleted:"]
            lines += (f"  {one_line(name)}" for name in plan.ignored)
        return Job(short_name(session), "\n".join(lines), partial(run, session, plan))

    await confirm(board, "Finish", await prepare(board, "finish", board.targets(), job))


async def archive(board: Board) -> None:
    """It needs no preview, since the same key undoes it."""
    sessions = board.targets()
    undo = all(session.archived for session in sessions)
    said = "It is back." if undo else f"{board.keymap.shown('hidden')} shows it again."

    def run(session: Session) -> str:
        board.operators.of_agent(session).archive(session, undo)
        return said

    jobs = [Job(short_name(session), "", partial(run, session)) for session in sessions]
    await carry_out(board, "Bring back" if undo else "Archive", jobs)


async def rename(board: Board) -> None:
    session = board.selected
    dialog = AskLine(f"Rename {short_name(session)}", "Title", "none, for its own", session.title)
    if (title := await board.app.ask(dialog)) is not None:

        def run() -> str:
            board.operators.of_agent(session).rename(session, title)
            return title or "It has its own title again."

        await carry_out(board, "Rename", [Job(short_name(session), "", run)])


async def assign(board: Board) -> None:
    session = board.selected
    dialog = AskLine(f"Give {short_name(session)} a ticket", "Ticket", "T-101", session.ticket)
    if ticket := await board.app.ask(dialog):

        def run() -> str:
            board.operators.of_agent(session).assign(session, ticket)
            return f"It is now {ticket}."

        await carry_out(board, "Assign", [Job(short_name(session), "", run)])
