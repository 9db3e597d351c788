"""Letting go of rescued copies that have become spare."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.mirror.rescue import discard
from fleetui.mirror.target import ActionTarget
from fleetui.mirror.transfer.loaded_copies import LoadedCopy, StreamName
from fleetui.mirror.transfer.merging import adds_to
from fleetui.model.session import SessionRef
from fleetui.observe.homes import Home
from fleetui.state.context import Context
from fleetui.verdicts.copies import Copies, Copy, fullest

_READ_AT_ONCE = 4
"""A session may have more copies than fit in memory."""


def survivor(copies: Copies) -> Copy | None:
    """Of a session that the store has nothing of, the rescued copy that the others fold into."""
    rescued = [copy for copy in copies.local if copy.home and copy.home.kind == "rescued"]
    return None if copies.stored else fullest(rescued)


def release(context: Context, target: ActionTarget, homes: Collection[Home]) -> None:
    """Let these rescued copies go, each if a fresh read of the store holds all of it.

    With nothing in the store, the fullest rescued copy has to. A copy that alone shows a rewind
    to have been one stays: without it, the turns that were left would seem lost by accident.
    """
    copies, kept = target.copies, survivor(target.copies)
    spare = [copy for copy in copies.local if copy.home in homes and copy is not kept]
    for start in range(0, len(spare), _READ_AT_ONCE):
        batch = [*spare[start : start + _READ_AT_ONCE], *filter(None, [kept])]
        narrowed = replace(target, copies=replace(copies, local=batch)).without_cut()
        loaded = narrowed.read(context, ask_store=kept is None)
        holders = [copy for copy in loaded if copy.home == (kept.home if kept else None)]
        local = [copy for copy in loaded if copy.home]
        for copy in [copy for copy in local if copy not in holders]:
            others = [other for other in local if other is not copy]
            left = partial(_left_on_purpose, target.ref, loaded)
            is_held = any(not adds_to(copy, holder.streams) for holder in holders)
            if copy.home and is_held and left(others) == left(local):
                discard(copy.home, copy.progress)
                local = others


def _left_on_purpose(
    ref: SessionRef, loaded: Sequence[LoadedCopy], local: Iterable[LoadedCopy]
) -> list[str]:
    recall, main = HARNESSES[ref.harness].recall, StreamName(ref.id)
    stored = [copy.streams[main] for copy in loaded if main in copy.streams and not copy.home]
    own = [copy.streams[main] for copy in local if main in copy.streams]
    return recall.left_on_purpose(stored, own) if recall else []
