"""Doing one thing to one session or to many: a single preview, a confirmation, then the work."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from fleetui.actions.obstacles import why_not
from fleetui.model.errors import FAILURES, explain
from fleetui.model.session import Session
from fleetui.model.text import count
from fleetui.tui.actions import ACTIONS
from fleetui.tui.board import Board
from fleetui.tui.dialogs.dialog import Choice, Question
from fleetui.tui.styling import ERROR, MUTED, SUCCESS, fit, short_name, styled
from fleetui.tui.widgets import LabelledLines

T = TypeVar("T")
R = TypeVar("R")
_AT_ONCE = 3
_LISTED = 200
_NAME_CELLS = 24


class Job(NamedTuple):
    """An action on one session, as it is previewed and then run."""

    name: str
    preview: str
    run: Callable[[], str] | None = None
    """It blocks, and says what it did. None if it cannot be done: `preview` says why."""


class Outcome(NamedTuple):
    """One line of a preview, or of the report on what failed."""

    name: str
    text: str
    ok: bool


async def prepare(
    board: Board, action: str, sessions: list[Session], job: Callable[[Session], Job]
) -> list[Job]:
    """A job for each session. `job` may block."""
    judged_as, in_bulk = ACTIONS[action].judged_as, len(sessions) > 1

    def attempt(session: Session) -> Job:
        try:
            reason = why_not(judged_as, session, in_bulk=in_bulk) if judged_as else None
            return Job(short_name(session), f"Skipped: {reason}.") if reason else job(session)
        except FAILURES as error:
            return Job(short_name(session), explain(error))

    with board.busy("Checking"):
        return await a_few_at_a_time(attempt, sessions)


async def a_few_at_a_time(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    pool = ThreadPoolExecutor(_AT_ONCE, "action")
    try:
        return await asyncio.to_thread(lambda: list(pool.map(work, items)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Quitting lets only those under way end.


async def confirm(board: Board, verb: str, jobs: Sequence[Job], to: str = "") -> None:
    """`to` joins the verb to a name, for a verb that needs that: " to"."""
    if await agreed(board, verb, jobs, to):
        await carry_out(board, verb, [job for job in jobs if job.run], to)


async def agreed(board: Board, verb: str, jobs: Sequence[Job], to: str = "") -> bool:
    """Show what would be done, with Cancel focused."""
    possible = [job for job in jobs if job.run]
    about = jobs[0].name if len(jobs) == 1 else f"{len(possible)} of {count(len(jobs), 'session')}"
    body = _table([Outcome(job.name, job.preview, bool(job.run)) for job in jobs])
    choices = [Choice("y", verb)] if possible else []
    return bool(await board.app.ask(Question(f"{verb}{to} {about}", body, choices)))


async def carry_out(board: Board, verb: str, jobs: Sequence[Job], to: str = "") -> bool:
    """Returns whether all went well."""
    board.set_marks(())
    about = jobs[0].name if len(jobs) == 1 else count(len(jobs), "session")
    with board.busy(f"{verb}{to} {about}"):
        outcomes = await a_few_at_a_time(_attempt, jobs)
    return await report(board, verb, f"{to} {about}".lstrip(), outcomes)


async def report(board: Board, verb: str, about: str, outcomes: Sequence[Outcome]) -> bool:
    """Returns whether all went well."""
    if failed := sum(not outcome.ok for outcome in outcomes):
        title = f"{verb}: {failed} of {len(outcomes)} failed" if outcomes[1:] else f"{verb} failed"
        await board.app.ask(Question(title, _table(outcomes)))
    else:
        board.app.tell("Done." if outcomes[1:] else outcomes[0].text, f"✓ {verb} {about}")
    return not failed


def _attempt(job: Job) -> Outcome:
    try:
        return (
            Outcome(job.name, job.run(), True) if job.run else Outcome(job.name, job.preview, False)
        )
    except FAILURES as error:
        return Outcome(job.name, explain(error), False)


def _table(outcomes: Sequence[Outcome]) -> LabelledLines:
    rows = []
    for name, text, ok in sorted(outcomes, key=lambda outcome: outcome.ok)[:_LISTED]:
        label = f" {fit(name, _NAME_CELLS).rstrip()}" if len(outcomes) > 1 else ""
        rows.append((styled(("✓", SUCCESS) if ok else ("✗", ERROR), label), styled(text)))
    if len(outcomes) > _LISTED:
        rows.append((styled(), styled((f"and {len(outcomes) - _LISTED:,} more", MUTED))))
    return LabelledLines(rows)
