"""Recording what a deleted transcript held and no other copy does, so that the loss shows."""

from collections.abc import Callable

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.harnesses.reading import ChainEvent, Ledger
from fleetui.model.difference import Difference
from fleetui.model.session import SessionRef
from fleetui.observe.homes import Home
from fleetui.observe.indexing.source import Source
from fleetui.state.mirror_state import MirrorStates
from fleetui.verdicts.copies import Copies, stream_name
from fleetui.verdicts.cut_heads import head_length
from fleetui.verdicts.deleted_copies import is_of_a_deleted_conversation

_TRANSCRIPTS_REMEMBERED = 1_000
_NO_ANSWER = ChainEvent("answer", -1)


class VanishedFiles:
    """Is told of each transcript that has gone. A request with no answer is no loss."""

    def __init__(self, states: MirrorStates, ledger: Callable[[Source], Ledger]) -> None:
        self._states = states
        self._ledger = ledger
        self._last_answers: dict[tuple[Home | None, SessionRef], ChainEvent] = {}
        """Of services' transcripts that have gone, since their subagents' files may go later."""

    def record(self, gone: Source, ledger: Ledger, remaining: Copies) -> bool:
        """Says whether it held anything that no other copy is known to."""
        states, ref = self._states, remaining.ref
        state = states.of(ref)
        was_temporary = gone.home is not None and not gone.home.lasts
        expected = remaining.stored or state.mirrored_to or state.failures
        if state.removed or state.removed_at or gone.path in state.set_aside:
            return False
        if is_of_a_deleted_conversation(gone, state):
            return False
        if not (expected or (was_temporary and state.store)):
            return False
        name = stream_name(gone, ref)
        ids = self._answered(gone, ledger, remaining)
        ids = ids[head_length(ids, set(state.cut.get(name, ()))) :]
        others = (copy.streams.get(name) for copy in (*remaining.local, *remaining.stored))
        held = (entry for source in others if source for entry in self._ledger(source).ids)
        if unheld := Difference(ids, held).only_ours:
            states.database.eventually(
                lambda: states.entries_vanished(ref, name, unheld, gone.facts.cwd)
            )
        return bool(unheld)

    def _answered(self, gone: Source, ledger: Ledger, remaining: Copies) -> list[str]:
        """Its entries, less those of a request that a service never answered, and will retry."""
        if not (gone.facts.sdk and HARNESSES[gone.harness].recall):
            return ledger.ids
        place = gone.home, remaining.ref
        if not stream_name(gone, remaining.ref).startswith(SUBAGENTS):
            if len(self._last_answers) >= _TRANSCRIPTS_REMEMBERED:
                del self._last_answers[next(iter(self._last_answers))]
            answer = self._last_answers[place] = _last_answer(ledger)
            return ledger.ids[: answer.position + 1]
        mains = [copy.main for copy in remaining.local if copy.home == gone.home and copy.main]
        last = _last_answer(self._ledger(mains[0])) if mains else self._last_answers.get(place)
        return [] if last and last.time < (gone.facts.created_at or 0) else ledger.ids


def _last_answer(ledger: Ledger) -> ChainEvent:
    return next((event for event in reversed(ledger.chain) if event.kind == "answer"), _NO_ANSWER)
