"""Bringing the store's copy of a session up to what it should hold, one stream at a time."""

from collections import Counter
from itertools import takewhile

from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.harnesses.mirroring import Entry, Mirroring, difference_of, texts_in_runs
from fleetui.harnesses.recall import Recall
from fleetui.mirror.transfer.backups import Backup
from fleetui.mirror.transfer.loaded_copies import (
    LoadedCopy,
    StreamName,
    Streams,
    ids_of,
    read_rows,
    reread,
)
from fleetui.mirror.transfer.merging import content
from fleetui.model.session import SessionRef
from fleetui.stores.amendments import Amendable
from fleetui.stores.backend import ABSENT, WRITTEN, Backend, Key, StoreError
from fleetui.stores.store import changed

_SNAPSHOTS_KEPT = 4


class StreamWrite(Struct, kw_only=True):
    """What one stream of the store needs."""

    name: StreamName
    wanted: list[Entry]
    tail: list[Entry] = []
    """What follows all that the store holds, and so can simply be appended."""
    missing: int = 0
    rewrite: bool = False
    only_inserts: bool = True
    """A rewrite would neither move, change nor remove an entry."""
    rejoins: bool = False
    """With only its missing entries added, the stream would still leave turns off its chain."""


def needed_writes(ref: SessionRef, stored: LoadedCopy, wanted: Streams) -> list[StreamWrite]:
    """Transcripts come last, so that one is never in the store ahead of the files it needs."""
    writes = [_need(stored, name, entries) for name, entries in wanted.items()]
    for write in writes:
        if write.name == StreamName(ref.id) and (recall := HARNESSES[ref.harness].recall):
            _check_the_chain(recall, stored.streams.get(write.name, []), write)
    return sorted(
        (write for write in writes if write.tail or write.rewrite),
        key=lambda write: in_sending_order(write.name),
    )


def in_sending_order(name: StreamName) -> tuple[bool, bool]:
    return not name.is_snapshot, not name.part.startswith(SUBAGENTS)


def _need(stored: LoadedCopy, name: StreamName, wanted: list[Entry]) -> StreamWrite:
    held = stored.streams.get(name, [])
    if name.is_snapshot:
        same = held and content(held[-1]) == content(wanted[-1])
        return StreamWrite(name=name, wanted=wanted, tail=[] if same else wanted)
    difference, damaged = difference_of(wanted, held), name in stored.damaged
    return StreamWrite(
        name=name,
        wanted=wanted,
        tail=_tail(held, wanted),
        missing=len(difference.only_ours),
        rewrite=damaged or not difference.needs_only_appends,
        only_inserts=not damaged and difference.needs_only_inserts,
    )


def _check_the_chain(recall: Recall, held: list[Entry], write: StreamWrite) -> None:
    if not held:
        return
    parents = {entry.id: entry.parent for entry in write.wanted}
    relinks = any(
        entry.id and entry.parent != parents.get(entry.id, entry.parent) for entry in held
    )
    if relinks or not write.rewrite:
        # Bookkeeping alone is not sent by a repair, even if it would name the right leaf.
        sent = write.tail if write.missing else []
        write.rejoins = not recall.shows_as_much([*held, *sent], write.wanted)
    # Turns that are all shown may yet be in another order, which no tail can change.
    write.rejoins |= relinks and bool(write.missing or write.rewrite)
    if write.rejoins:
        write.rewrite, write.only_inserts = True, False


def _tail(held: list[Entry], wanted: list[Entry]) -> list[Entry]:
    holds = set(ids_of(held))
    start = max((at + 1 for at, entry in enumerate(wanted) if entry.id in holds), default=0)
    seam = list(takewhile(lambda entry: not entry.id, wanted[start:]))
    # The bookkeeping that the store ends with may have come in any order, or in a late batch.
    last = wanted[start - 1].id if start else None
    since = next((at for at, entry in enumerate(held) if last and entry.id == last), 0)
    there = Counter(content(entry) for entry in held[since:] if not entry.id)
    tail = []
    for entry in seam:
        there[noted := content(entry)] -= 1
        if there[noted] < 0:
            tail.append(entry)
    return tail + wanted[start + len(seam) :]


class StoreWriter(Struct):
    """Writes to one stored copy. A write fails unless its stream is still as `stored` has it."""

    facet: Mirroring
    store: Backend
    stored: LoadedCopy
    backup: Backup

    def obstacle(self, write: StreamWrite) -> str | None:
        return self.store.why_not_replace(only_inserts=write.only_inserts)

    def can_append_instead(self, recall: Recall | None, write: StreamWrite) -> bool:
        """Despite the `obstacle`. `recall` is given for a transcript that has branches."""
        is_whole = write.name not in self.stored.damaged
        return isinstance(self.store, Amendable) or (recall is not None and is_whole)

    def append(self, write: StreamWrite, *, at_once: bool = False) -> None:
        key, version = self.stored.key(write.name), self._version(write.name)
        if write.name.is_snapshot:
            held = len(self.stored.streams.get(write.name, ()))
            put_snapshot(self.store, key, write.tail[-1], version, held)
        else:
            whole = [(entry.text for entry in write.tail)]
            for batch in whole if at_once else texts_in_runs(write.tail):
                expected = None if version == WRITTEN else version
                version = self.store.append(key, batch, expected, dated=True)
        reread(self.facet, self.store, self.stored, write.name)
        if difference_of(write.tail, self.stored.streams.get(write.name, ())).only_ours:
            raise StoreError("the store accepted entries that it does not give back")

    def rewrite(self, write: StreamWrite) -> None:
        lines = (entry.text for entry in write.wanted)
        replace = self.store.amend if isinstance(self.store, Amendable) else self.store.replace
        replace(self._back_up(write.name), lines, self._version(write.name))
        reread(self.facet, self.store, self.stored, write.name)
        read_back = self.stored.streams.get(write.name, ())
        if not difference_of(read_back, write.wanted).needs_only_appends:
            raise StoreError(
                f"the store does not give back what was written; its earlier entries are in "
                f"{self.backup.folder}"
            )

    def join_by_appending(
        self, recall: Recall, write: StreamWrite, *, is_a_choice: bool = False
    ) -> None:
        """For a store that cannot rewrite. Raises `Conflict` if a writer got in between."""
        name, held = write.name, self.stored.streams.get(write.name, [])
        join = recall.choose_by_appending if is_a_choice else recall.as_appends
        added = join(held, write.wanted)
        if name in self.stored.damaged:
            self.rewrite(StreamWrite(name=name, wanted=held))
        else:
            self._back_up(name)
        self.append(StreamWrite(name=name, wanted=write.wanted, tail=added), at_once=True)
        if difference_of(self.stored.streams[name], (*held, *added)).only_ours:
            raise changed(self.stored.key(name))

    def delete(self, name: StreamName) -> None:
        if "delete" in self.store.missing:
            self.rewrite(StreamWrite(name=name, wanted=[]))
        else:
            self.store.delete(self._back_up(name))

    def _back_up(self, name: StreamName) -> Key:
        key = self.stored.key(name)
        found = read_rows(self.facet, self.store, self.stored, name)
        if found.version != self._version(name):
            raise changed(key)
        self.backup.keep_stream(key, (row.text for row in found.rows))
        return key

    def _version(self, name: StreamName) -> str:
        return self.stored.versions.get(name, ABSENT)


def put_snapshot(
    store: Backend, key: Key, snapshot: Entry, version: str, held: int
) -> tuple[str, int]:
    """Make this the last of a stream's snapshots. Returns its version, and how many it holds.

    An append is cheap and a rewrite is not, so the older ones are cleared only now and then.
    """
    if held >= _SNAPSHOTS_KEPT:
        return store.supersede(key, snapshot.text, version), 1
    return store.append(key, [snapshot.text], version), held + 1
