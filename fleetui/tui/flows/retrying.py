"""Trying failed agents again."""

import asyncio
import threading

from fleetui.actions import retrying
from fleetui.model.errors import Refused
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count
from fleetui.tui.board import Board
from fleetui.tui.flows.jobs import Job, Outcome, agreed, report
from fleetui.tui.styling import sentence, short_name

_SAID = {"answered": "It is going on.", "sent": "It has been told to go on."}


async def retry(board: Board) -> None:
    sessions = retrying.in_order(_meant(board))
    if not sessions:
        raise Refused(
            "none of the marked has failed" if board.list.marked else "nothing has failed"
        )
    jobs = [Job(short_name(session), _preview(session), str) for session in sessions]
    if not await agreed(board, "Retry", jobs):
        return
    board.set_marks(())
    names = {session.ref: short_name(session) for session in sessions}
    is_abandoned = threading.Event()

    def look(ref: SessionRef) -> Session | None:
        if is_abandoned.is_set():  # The dashboard must not wait for the rest in order to quit.
            raise Refused("the dashboard has closed")
        return board.listing.sessions.held.get(ref)

    def run() -> list[Outcome]:
        return [
            Outcome(
                names[SessionRef(done.harness, done.id)],
                _SAID.get(done.outcome) or sentence(f"{_verb(done)}: {done.detail}"),
                done.ok,
            )
            for done in retrying.retry(board.operators, sessions, look)
        ]

    about = jobs[0].name if len(jobs) == 1 else count(len(jobs), "session")
    try:
        with board.busy(f"Retry {about}"):
            outcomes = await asyncio.to_thread(run)
    finally:
        is_abandoned.set()
    await report(board, "Retry", about, outcomes)


def _meant(board: Board) -> list[Session]:
    """The marked ones, or all that failed as the one at the cursor did, or else all."""
    if board.list.marked:
        return board.targets()
    cause = board.list.session.failure if board.list.session else None
    return [row for row in board.listing.sessions.in_memory() if cause in (None, row.failure)]


def _preview(session: Session) -> str:
    step = (
        "Tell it to go on" if session.goes_on_by == "send" else "Restart it, and tell it to go on"
    )
    return f"{step}: {session.state_detail}."


def _verb(done: retrying.Retry) -> str:
    return "failed" if done.outcome == "failed" else "not tried"
