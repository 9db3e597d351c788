"""What the batches that wait in the fallback add to a session's copies. Pure."""

from msgspec.structs import replace

from fleetui.harnesses.reading import Facts
from fleetui.state.mirror_state import FallbackStream, MirrorState
from fleetui.verdicts.copies import Copy


def facts_with_fallback(state: MirrorState, lead: Copy | None) -> Facts | None:
    """The session's facts if it goes on in the fallback beyond `lead`, its fullest copy here."""
    if not (streams := state.fallback_streams):
        return None
    waiting = streams.get("") or FallbackStream(written_at=0)
    if lead is None:
        facts = Facts(cwd=waiting.cwd, first_prompt=waiting.title, created_at=waiting.created_at)
    elif _is_later(waiting, lead):
        facts = replace(lead.facts, exited_cleanly=False)
    else:
        return None
    facts.turn, facts.resets_at, facts.sdk = waiting.turn, waiting.resets_at, waiting.sdk
    return facts


def _is_later(waiting: FallbackStream, lead: Copy) -> bool:
    """A local copy that ends at the same moment is its writer's own. The store's lacks a batch."""
    theirs, ours = waiting.active_at or 0, lead.facts.active_at or 0
    return waiting.turn is not None and (theirs > ours if lead.home else theirs >= ours)


def last_write(state: MirrorState, to_copies: float | None) -> float | None:
    """When an unseen writer was last heard from, in a copy or in the fallback."""
    times = [stream.written_at for stream in state.fallback_streams.values()]
    return max([to_copies or 0, *times]) or None


def entries_waiting(state: MirrorState) -> int:
    """Those of its main transcript."""
    return main.entries if (main := state.fallback_streams.get("")) else 0
