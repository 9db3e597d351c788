"""A stream as the store holds it, with what waits for it, and with its forgotten turns rejoined."""

from collections.abc import Iterable, Sequence
from itertools import chain

from fleetui import log
from fleetui.harnesses.claude import mirroring, recall
from fleetui.harnesses.claude.loader import loaders
from fleetui.harnesses.claude.rejoining import ledger_of
from fleetui.harnesses.jsonl import canonical_json
from fleetui.harnesses.mirroring import Entry
from fleetui.stores.entries import SdkEntry, decode, encode, uuid_of

Batch = list[SdkEntry]


class StreamHistory:
    """What a resume should be given, and what the store needs in order to give the same."""

    def __init__(self, stored: Sequence[SdkEntry], batches: Iterable[Batch] = ()) -> None:
        self.stored = stored
        self.unsent = _unsent(stored, batches)
        """The batches, less whatever has landed already."""
        self.entries = [*stored, *chain.from_iterable(self.unsent)]
        self.is_joined = False
        """Whether `entries` shows a turn that simply adding `unsent` would leave forgotten."""
        self.needs_a_join = False
        """Whether that join should be stored now."""
        self._held: list[Entry] = []
        self._wanted: list[Entry] = []

    def rejoin(self) -> "StreamHistory":
        """For a main transcript. One that cannot be joined is left as it is."""
        with log.tolerating("rejoining a session's turns", Exception):
            self._rejoin()
        return self

    def _rejoin(self) -> None:
        held, added = as_entries(self.stored), as_entries(chain.from_iterable(self.unsent))
        if not added and not recall.assess([ledger_of(held)], []).forgotten:
            return
        merged = _each_once([*held, *added])
        wanted = recall.rejoin(merged, [held], [merged] if added else [])
        if len(wanted) <= len(merged) + 1 and wanted[: len(merged)] == merged:
            # At most a marker, by which a run that loaded before this delivery is no rewind.
            marker = wanted[len(merged) :]
            if recall.shows_as_much([*held, *added, *marker], wanted):
                if marker:
                    self.unsent[-1] = [*self.unsent[-1], *as_dicts(marker)]
                return
        self._held, self._wanted = held, wanted
        self.entries, self.is_joined = as_dicts(wanted), True
        # Another pod's spool may yet fill a hole, so it is bridged only where waiting costs a turn.
        self.needs_a_join = not _has_a_hole(merged, self.entries) or not (
            _shown(held) <= _shown([*held, *added])
        )

    def join_as_appends(self) -> Batch:
        """For a store that cannot rewrite. The join names the leaf, so no older name goes along."""
        unsent = chain.from_iterable(self.unsent)
        bookkeeping = [entry for entry in unsent if not uuid_of(entry) and not leaf_of(entry)]
        return bookkeeping + as_dicts(recall.as_appends(self._held, self._wanted))


def is_one_chain(entries: Iterable[SdkEntry]) -> bool:
    """Whether each entry follows the one before, in which case nothing can be forgotten."""
    last = None
    for entry in entries:
        if uuid := entry.get("uuid"):
            if parent_of(entry) != last:
                return False
            last = uuid
    return True


def parent_of(entry: SdkEntry) -> str | None:
    parent = entry.get("parentUuid") or entry.get("logicalParentUuid")
    return parent if isinstance(parent, str) else None


def leaf_of(entry: SdkEntry) -> str | None:
    leaf = entry.get("leafUuid") if entry.get("type") == "last-prompt" else None
    return leaf if isinstance(leaf, str) else None


def first_link(entries: Iterable[SdkEntry]) -> SdkEntry | None:
    """The first entry that is part of the chain, rather than bookkeeping."""
    return next(filter(uuid_of, entries), None)


def last_uuid(entries: Sequence[SdkEntry]) -> str | None:
    return uuid_of(first_link(reversed(entries)))


def as_entries(entries: Iterable[SdkEntry]) -> list[Entry]:
    return [mirroring.parse(line) or Entry(line) for line in map(encode, entries)]


def as_dicts(entries: Iterable[Entry]) -> Batch:
    return [fields for entry in entries if (fields := decode(entry.text)) is not None]


def _unsent(stored: Sequence[SdkEntry], batches: Iterable[Batch]) -> list[Batch]:
    """A batch with no `uuid` cannot be told from an identical one, so it is always sent."""
    if not (batches := list(batches)):
        return []
    known, end, unsent = set(filter(None, map(uuid_of, stored))), last_uuid(stored), []
    noted = {canonical_json(entry) for entry in stored if not uuid_of(entry)}
    for batch in batches:
        has_landed = not known.isdisjoint(map(uuid_of, batch))
        lacking = []
        for entry in batch:
            if uuid := uuid_of(entry):
                if uuid in known:
                    continue
                known.add(end := uuid)
            else:
                is_stale = leaf_of(entry) in known and leaf_of(entry) != end
                if is_stale or (has_landed and canonical_json(entry) in noted):
                    continue
                noted.add(canonical_json(entry))
            lacking.append(entry)
        unsent.append(lacking)
    return list(filter(None, unsent))


def _each_once(entries: Sequence[Entry]) -> list[Entry]:
    first = {entry.id: at for at, entry in reversed(list(enumerate(entries)))}
    return [entry for at, entry in enumerate(entries) if not entry.id or first[entry.id] == at]


def _has_a_hole(merged: Sequence[Entry], joined: Sequence[SdkEntry]) -> bool:
    """Whether the join stepped over a missing entry. A head that retention has cut is no hole."""
    links = [entry for entry in merged if entry.id]
    present = {None, links[0].parent, *(entry.id for entry in links)}
    parents = {uuid_of(entry): parent_of(entry) for entry in joined}
    orphans = (entry for entry in links if entry.parent not in present)
    return any(parents.get(entry.id, entry.parent) != entry.parent for entry in orphans)


def _shown(entries: Sequence[Entry]) -> set[str | None]:
    return loaders(ledger_of(entries))[0].finish().shown_answers()
