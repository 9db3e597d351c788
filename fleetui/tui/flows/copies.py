"""Changing copies: repair, sync, restore, and settling a divergence."""

import asyncio
from functools import partial
from typing import cast

from textual.containers import VerticalGroup
from textual.widgets import Static

from fleetui.actions.copy_map import MESSAGES_READ, CopyMap
from fleetui.actions.obstacles import CopyAction
from fleetui.harnesses import HARNESSES
from fleetui.model.change import Change, Settlement, Side
from fleetui.model.errors import FleetuiError
from fleetui.model.labels import would_forget
from fleetui.model.session import Session
from fleetui.model.text import count, entries
from fleetui.tui.board import Board
from fleetui.tui.dialogs.dialog import Choice, Question
from fleetui.tui.differences import Differences, map_of
from fleetui.tui.flows.jobs import Job, carry_out, confirm, prepare
from fleetui.tui.styling import sentence, short_name, styled

_KEEPS: dict[Choice, Settlement] = {
    Choice("l", "Keep local"): "local",
    Choice("s", "Keep store"): "store",
}
_BOTH = Choice("b", "Keep both")
_MERGE = Choice("y", "Merge")
_ENDINGS = {
    "done": "It is done.",
    "queued": "The rest is queued.",
    "unchanged": "There was nothing left to do.",
}


async def change_copies(board: Board, name: str) -> None:
    action = cast(CopyAction, name)

    def job(session: Session) -> Job:
        preview = board.operators.of_copies(session).change_copies(action, session, None, True)
        run = partial(_do, board, action, session, None) if _is_due(preview) else None
        return Job(short_name(session), _describe(preview), run)

    first, *others = sessions = board.targets()
    if others or first.authority != "diverged":
        await confirm(board, name.capitalize(), await prepare(board, name, sessions, job))
    elif action == "restore":
        await _choose_a_side(board, "Restore", action, first)
    else:
        await _choose_a_side(board, "Settle", "repair", first)


async def settle(board: Board) -> None:
    await _choose_a_side(board, "Settle", "repair", board.selected)


async def _choose_a_side(board: Board, verb: str, action: CopyAction, session: Session) -> None:
    """Copies that have diverged are shown side by side. Some can still be merged."""
    operator, name = board.operators.of_copies(session), short_name(session)
    with board.busy(f"Comparing {name}"):
        preview = await asyncio.to_thread(operator.change_copies, action, session, None, True)
        found = await map_of(board.operators, session)
    said, choices = _describe(preview), [_MERGE] if _is_due(preview) else []
    if preview.sides:
        sizes = (f"{side.name} has {_size_of(side, found)} of its own" for side in preview.sides)
        branches = (
            f"The conversation has branched: {', '.join(sizes)}. The side that you keep goes on "
            "under this id. The other is saved as a fork, so nothing is lost."
        )
        # Whoever asks for a restore is told first why it cannot simply be done.
        said, choices = f"{said}\n{branches}" if action == "restore" else branches, list(_KEEPS)
        if action == "repair" and HARNESSES[session.harness].has("recall"):
            said += " Keeping both makes them one conversation, in time order."
            choices.append(_BOTH)
    body = VerticalGroup(Static(styled(f"{said}\n")), Differences(found))
    if choice := await board.app.ask(Question(f"{verb} {name}", body, choices, classes="wide")):
        run = partial(
            _do, board, action, session, "both" if choice == _BOTH else _KEEPS.get(choice)
        )
        await carry_out(board, verb, [Job(name, said, run)])


def _size_of(side: Side, found: CopyMap) -> str:
    """In turns, unless it has no prompt of its own or only some of it was read."""
    messages = found.only[side.name]
    turns = sum(message.kind == "prompt" for message in messages)
    return (
        count(turns, "turn") if turns and len(messages) < MESSAGES_READ else entries(len(side.own))
    )


def _is_due(preview: Change) -> bool:
    return preview.outcome in ("planned", "queued")


def _do(board: Board, action: CopyAction, session: Session, keep: Settlement | None) -> str:
    change = board.operators.of_copies(session).change_copies(action, session, keep, False)
    if change.outcome in ("refused", "failed"):
        raise FleetuiError(_describe(change))
    forks = (f"The other side is now the session {fork[:8]}." for fork in change.forks)
    summary = _ENDINGS[change.outcome]
    if change.entries and change.outcome == "done" and not change.forks:
        summary = f"It added {entries(change.entries)}."
        if action == "repair" and not session.losses and (turns := would_forget(session)):
            summary = f"It put back {count(turns, 'turn')}, in {entries(change.entries)}."
    if keep == "both" and change.outcome == "done":
        summary = "Both sides are one conversation now."
    elif change.rejoined and change.outcome == "done":
        summary = "Its turns are on one chain again."
    return "\n".join([summary, *forks, *_caveats(change)])


def _describe(change: Change) -> str:
    return "\n".join([*change.steps, *_caveats(change)]) or "There is nothing to do."


def _caveats(change: Change) -> list[str]:
    return [sentence(text) for text in (*change.warnings, change.reason) if text]
