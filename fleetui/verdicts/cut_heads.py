"""A session as it would be if the entries that a retention job has deleted had never been."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from zlib import crc32

from msgspec.structs import replace

from fleetui.harnesses.reading import Ledger
from fleetui.observe.indexing.source import Source, pack_ids
from fleetui.state.mirror_state import MirrorState
from fleetui.verdicts.copies import Copies, Copy, stream_name

EntriesByStream = dict[str, list[str]]


def head_length(ids: Iterable[str | None], cut: Collection[str]) -> int:
    """How many of a transcript's first entries are no later than one that was cut."""
    return max((at + 1 for at, entry in enumerate(ids) if entry in cut), default=0)


def cut_entries(
    copies: Copies, state: MirrorState, ledger: Callable[[Source], Ledger]
) -> EntriesByStream:
    """What was deleted by age, less what a person has put back."""
    cut = state.cut
    was_whole = state.verdict is not None and state.verdict[1] in ("synced", "sole")
    if was_whole and not (cut or state.once_held):
        # The index, which would have seen the head go, may have been made again since.
        gaps = (copy.main.facts.gaps for copy in copies.stored if copy.main)
        parents = [parent for found in gaps for parent, at in (found or {}).items() if at == 0]
        cut = {"": parents} if parents else {}
    if not cut:
        return cut
    held = {
        entry
        for copy in copies.stored
        for source in copy.streams.values()
        for entry in ledger(source).ids
    }
    return without(cut, {name: list(held) for name in cut})


def without(
    entries: Mapping[str, Sequence[str]], unwanted: Mapping[str, Sequence[str]]
) -> EntriesByStream:
    left = {}
    for name, ids in entries.items():
        dropped = set(unwanted.get(name, ()))
        if kept := [entry for entry in ids if entry not in dropped]:
            left[name] = kept
    return left


class HeadlessCopies:
    """`copies` and `ledger` leave out the cut entries, and the gaps that those leave."""

    def __init__(
        self, copies: Copies, cut: EntriesByStream, ledger: Callable[[Source], Ledger]
    ) -> None:
        self._cut = {name: set(ids) for name, ids in cut.items()}
        self._whole_ledger = ledger
        self._ledgers: dict[str, Ledger] = {}
        local, stored = (list(map(self._copy, side)) for side in (copies.local, copies.stored))
        self.copies = Copies(copies.ref, [copy for copy in local if copy.sources], stored)

    def ledger(self, source: Source) -> Ledger:
        return self._ledgers.get(source.path) or self._whole_ledger(source)

    def _copy(self, copy: Copy) -> Copy:
        sources = (
            self._source(source, self._cut.get(stream_name(source, copy.ref), set()))
            for source in copy.sources
        )
        return Copy(copy.ref, copy.home, copy.project, list(filter(None, sources)))

    def _source(self, source: Source, cut: set[str]) -> Source | None:
        if not (cut and source.is_transcript):
            return source
        gaps = {parent: at for parent, at in (source.facts.gaps or {}).items() if parent not in cut}
        facts = replace(source.facts, gaps=gaps or None)
        whole = self._whole_ledger(source)
        if source.home and (head := head_length(whole.ids, cut)):
            if head == len(whole.ids):
                return None
            ledger = self._ledgers[source.path] = Ledger(
                whole.ids[head:],
                [(end - head, at) for end, at in whole.turn_ends if end > head],
                [
                    replace(event, position=event.position - head)
                    for event in whole.chain
                    if event.position >= head
                ],
            )
            facts.entries, facts.digest = len(ledger.ids), crc32(pack_ids(ledger.ids))
            facts.sdk_entries = max(facts.sdk_entries - head, 0)
        return replace(source, facts=facts)
