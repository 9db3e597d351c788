"""Mending copies: repair, sync, restore, and settling a divergence."""

import asyncio
from functools import partial
from typing import cast

from textual.containers import VerticalGroup
from textual.widgets import Static

from fleetui.actions.operator import Chore
from fleetui.model.change import Change, Keep
from fleetui.model.errors import FleetuiError
from fleetui.model.session import Session
from fleetui.model.text import entries
from fleetui.tui.board import Board
from fleetui.tui.dialogs.dialog import Ask, Choice
from fleetui.tui.differences import Differences, map_of
from fleetui.tui.flows.several import Job, carry_out, confirm, prepare
from fleetui.tui.ink import ink, sentence, short_name

_KEEPS: dict[Choice, Keep] = {
    Choice("l", "Keep local"): "local",
    Choice("s", "Keep store"): "store",
}
_MERGE = Choice("y", "Merge")
_ENDINGS = {
    "done": "It is done.",
    "queued": "The rest is queued.",
    "unchanged": "There was nothing left to do.",
}


async def mend(board: Board, name: str) -> None:
    chore = cast(Chore, name)

    def job(session: Session) -> Job:
        change = board.operators.of_copies(session).mend(chore, session, None, True)
        is_due = change.outcome in ("planned", "queued")
        run = partial(_do, board, chore, session, None) if is_due else None
        return Job(short_name(session), _told(change), run)

    first, *others = sessions = board.targets()
    if first.authority == "diverged" and not others:
        await _settle(board, first)
    else:
        await confirm(board, name.capitalize(), await prepare(board, name, sessions, job))


async def settle(board: Board) -> None:
    await _settle(board, board.selected)


async def _settle(board: Board, session: Session) -> None:
    operator, name = board.operators.of_copies(session), short_name(session)
    with board.busy(f"Comparing {name}"):
        change = await asyncio.to_thread(operator.mend, "repair", session, None, True)
        found = await map_of(board.operators, session)
    if change.sides:
        sizes = (f"{side.name} has {entries(len(side.own))} of its own" for side in change.sides)
        said = (
            f"The conversation has branched: {', '.join(sizes)}. The side that you keep goes on "
            "under this id. The other is saved as a fork, so nothing is lost."
        )
        choices = list(_KEEPS)
    else:
        said, choices = _told(change), [_MERGE] * (change.outcome in ("planned", "queued"))
    body = VerticalGroup(Static(ink(f"{said}\n")), Differences(found))
    if choice := await board.app.ask(Ask(f"Settle {name}", body, choices, classes="wide")):
        run = partial(_do, board, "repair", session, _KEEPS.get(choice))
        await carry_out(board, "Settle", [Job(name, said, run)])


def _do(board: Board, chore: Chore, session: Session, keep: Keep | None) -> str:
    change = board.operators.of_copies(session).mend(chore, session, keep, False)
    if change.outcome in ("refused", "failed"):
        raise FleetuiError(_told(change))
    forks = (f"The other side is now the session {fork[:8]}." for fork in change.forks)
    gist = _ENDINGS[change.outcome]
    if change.entries and change.outcome == "done" and not change.forks:
        gist = f"It added {entries(change.entries)}."
    return "\n".join([gist, *forks, *_caveats(change)])


def _told(change: Change) -> str:
    return "\n".join([*change.steps, *_caveats(change)]) or "There is nothing to do."


def _caveats(change: Change) -> list[str]:
    return [sentence(text) for text in (*change.warnings, change.reason) if text]
