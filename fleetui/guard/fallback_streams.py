"""Reading the batches in the fallback for what a row shows: the turn, the folder, the title."""

from fleetui.guard.batch import KeptBatch, accepted_at, in_order
from fleetui.guard.fallback import Fallback
from fleetui.guard.streams import ref_of
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import TRANSCRIPT
from fleetui.harnesses.reading import Facts, Reading
from fleetui.state.mirror_state import FallbackStream
from fleetui.stores.backend import Key
from fleetui.stores.entries import encode


class _StreamSoFar:
    """One stream, as far as it has been read."""

    def __init__(self, key: Key) -> None:
        self.names: set[str] = set()
        self._ref = ref_of(key)
        self._facts = Facts()
        self._begins_the_session = False

    def add(self, batches: list[KeptBatch]) -> None:
        for batch in in_order(batches):
            if not self._facts.entries:
                self._begins_the_session = batch.follows is None
            reading = Reading("", self._ref.id, self._facts)
            lines = b"\n".join(map(encode, batch.entries))
            HARNESSES[self._ref.harness].reader.fold(reading, TRANSCRIPT, lines)
            self.names.add(batch.name)

    def summary(self, written_at: float) -> FallbackStream:
        facts, begins = self._facts, self._begins_the_session
        first_prompt = facts.first_prompt if begins else None
        return FallbackStream(
            written_at=written_at,
            entries=facts.entries,
            turn=facts.turn,
            active_at=facts.active_at,
            resets_at=facts.resets_at,
            sdk=facts.sdk,
            cwd=facts.cwd,
            title=facts.given_title or facts.generated_title or first_prompt,
            created_at=facts.created_at if begins else None,
        )


class FallbackStreams:
    """Follows the streams that wait there. While a stream only grows, each batch is read once."""

    def __init__(self) -> None:
        self._progress: dict[Key, _StreamSoFar] = {}

    async def read(
        self, fallback: Fallback, headers: dict[Key, list[KeptBatch]]
    ) -> dict[Key, FallbackStream]:
        """Of a subagent's stream, only the time is needed."""
        self._progress = {key: self._progress[key] for key in self._progress.keys() & headers}
        found = {}
        for key, batches in headers.items():
            progress = self._progress.get(key)
            if progress is None or not progress.names <= {batch.name for batch in batches}:
                progress = self._progress[key] = _StreamSoFar(key)
            if not key.subpath:
                unread = [batch for batch in batches if batch.name not in progress.names]
                progress.add(await fallback.with_entries(unread))
            found[key] = progress.summary(max(accepted_at(batch.name) for batch in batches))
        return found
