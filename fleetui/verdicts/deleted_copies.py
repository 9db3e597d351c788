"""Rescued copies of a conversation that was deleted, after another has begun under its id."""

from collections.abc import Sequence

from fleetui.observe.indexing.source import Source
from fleetui.state.mirror_state import MirrorState


def stored_since(family: Sequence[Source]) -> float | None:
    """When the conversation that the store holds began."""
    began = (source.facts.created_at for source in family if source.home is None)
    return min(filter(None, began), default=None)


def is_of_a_deleted_conversation(source: Source, state: MirrorState) -> bool:
    if not (state.deleted_before and source.home and source.home.kind == "rescued"):
        return False
    facts = source.facts
    return (facts.active_at or facts.created_at or source.modified or 0) < state.deleted_before


def of_a_deleted_conversation(family: Sequence[Source], state: MirrorState) -> list[Source]:
    if state.removed_at and any(source.home is None for source in family):
        state = state.back_in_the_store(stored_since(family))
    return [source for source in family if is_of_a_deleted_conversation(source, state)]
