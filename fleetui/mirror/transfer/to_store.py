"""Bringing the store's copy of a session up to what it should hold, one stream at a time."""

from collections import Counter
from itertools import takewhile
from typing import Literal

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
from fleetui.stores.backend import ABSENT, Backend, Key, StoreError
from fleetui.stores.store import changed

Remedy = Literal["rewrite", "amend", "join"]
"""Replacing a stream; appending an entry that reorders it; appending its turns as one chain."""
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
        if recall := _recall_of(ref, write.name):
            _check_the_chain(recall, stored.streams.get(write.name, []), write)
    return sorted(
        (write for write in writes if write.tail or write.rewrite),
        key=lambda write: in_sending_order(write.name),
    )


def _recall_of(ref: SessionRef, name: StreamName) -> Recall | None:
    """None unless the stream is a main transcript whose turns are on a chain."""
    return HARNESSES[ref.harness].recall if name == StreamName(ref.id) else None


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

    ref: SessionRef
    store: Backend
    stored: LoadedCopy
    backup: Backup

    @property
    def facet(self) -> Mirroring:
        return HARNESSES[self.ref.harness].mirroring

    def obstacle(self, write: StreamWrite) -> str | None:
        return self.store.why_not_replace(only_inserts=write.only_inserts)

    def remedy(self, write: StreamWrite) -> Remedy | None:
        """How this store can take a write that needs a rewrite. If None, `obstacle` says why."""
        if not self.obstacle(write):
            return "rewrite"
        can_amend = isinstance(self.store, Amendable)
        # A resume follows the chain and not an amendment. But only that can hide a damaged row.
        if _recall_of(self.ref, write.name) and (can_amend or not self._is_damaged(write)):
            return "join"
        return "amend" if can_amend else None

    def put_right(self, write: StreamWrite, *, is_a_choice: bool = False) -> None:
        """Apply the `remedy`. With `is_a_choice`, turns that are not wanted are left behind."""
        if self.remedy(write) == "join" and (recall := _recall_of(self.ref, write.name)):
            self._join_by_appending(recall, write, is_a_choice=is_a_choice)
        else:
            self._rewrite(write)

    def join_can_wait(self, write: StreamWrite) -> bool:
        """Whether its remedy is a join, but with only its tail a resume would show every turn."""
        recall, held = _recall_of(self.ref, write.name), self.stored.streams.get(write.name, [])
        if recall is None or self.remedy(write) != "join" or self._is_damaged(write):
            return False
        return recall.shows_as_much([*held, *write.tail], write.wanted)

    def append(self, write: StreamWrite) -> None:
        key, version = self.stored.key(write.name), self._version(write.name)
        if write.name.is_snapshot:
            held = len(self.stored.streams.get(write.name, ()))
            put_snapshot(self.store, key, write.tail[-1], version, held)
        else:
            self.store.append_batches(key, texts_in_runs(write.tail), version)
        reread(self.facet, self.store, self.stored, write.name)
        if difference_of(write.tail, self.stored.streams.get(write.name, ())).only_ours:
            raise StoreError("the store accepted entries that it does not give back")

    def _rewrite(self, write: StreamWrite) -> None:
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

    def _join_by_appending(self, recall: Recall, write: StreamWrite, *, is_a_choice: bool) -> None:
        """For a store that cannot rewrite. Raises `Conflict` if a writer got in between."""
        name, held = write.name, self.stored.streams.get(write.name, [])
        join = recall.choose_by_appending if is_a_choice else recall.as_appends
        added = join(held, write.wanted)
        if self._is_damaged(write):
            self._rewrite(StreamWrite(name=name, wanted=held))
        else:
            self._back_up(name)
        self.append(StreamWrite(name=name, wanted=write.wanted, tail=added))
        if difference_of(self.stored.streams[name], (*held, *added)).only_ours:
            raise changed(self.stored.key(name))

    def delete(self, name: StreamName) -> None:
        if "delete" in self.store.missing:
            self._rewrite(StreamWrite(name=name, wanted=[]))
        else:
            self.store.delete(self._back_up(name))

    def _back_up(self, name: StreamName) -> Key:
        key = self.stored.key(name)
        found = read_rows(self.facet, self.store, self.stored, name)
        if found.version != self._version(name):
            raise changed(key)
        self.backup.keep_stream(key, (row.text for row in found.rows))
        return key

    def _is_damaged(self, write: StreamWrite) -> bool:
        return write.name in self.stored.damaged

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
