"""One look at the store: bringing the index up to date with some sessions, or with all.

What has gone is judged beside other sessions, since only those tell a deletion from a flush.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from threading import RLock
from typing import TypeVar

from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.model.session import SessionRef
from fleetui.observe.indexing.catalog import Catalog
from fleetui.observe.indexing.index import Index, stream_path
from fleetui.observe.indexing.source import Source, SourceRead, pack_ids
from fleetui.observe.indexing.store_memory import MANY, GoneStream, StoreMemory
from fleetui.observe.indexing.store_reader import UNREAD, StoreReader, key_of, keys_for, ref_of
from fleetui.observe.store_place import may_be_an_sdks
from fleetui.state.context import Context
from fleetui.stores.backend import ABSENT, Key, Stamp
from fleetui.stores.keys import set_apart

T = TypeVar("T")
_STREAMS_PER_SAVE = 100
_PROBED = 3
"""Of the latest sessions, and as many by chance. A flush or a restore takes some of them."""
_COMPARED_WITH = 100
"""How many of the latest sessions are asked about at a time, while losses keep turning up."""
_JUDGED_AT_ONCE = 10_000
_PROJECTS_A_COMMAND = 10
_TRIED_AGAIN = 5


class StoreAnswer(Struct):
    """The outcome of asking the store. What it changed is in the index's log."""

    asked_at: float
    sessions: Collection[SessionRef] | None = ()
    """The sessions that are now known as of then; None for all."""
    error: str | None = None
    concerned: Collection[SessionRef] = ()
    """Those whose mirror states it has told of what the store no longer holds."""
    has_news: bool = False


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


class StoreLooks:
    """Each method blocks for as long as the store takes, and raises if it does not answer."""

    def __init__(self, context: Context, index: Index) -> None:
        self.reader = StoreReader(context.store, index)
        self.memory = StoreMemory(context)
        self._backend = context.store
        self._scope = context.store.identity
        self._index = index
        self._catalog = Catalog(index, self._scope)
        self._one_at_a_time = RLock()
        self._answer = StoreAnswer(0)
        self._asked: set[SessionRef] = set()
        self._kept: dict[str, Source | None] = {}
        """The known streams that are still there, with what each was if it has been read again."""
        self._gone: list[Source] = []

    def at(
        self, refs: Collection[SessionRef], keys: Collection[Key] = (), *, whole: bool = False
    ) -> StoreAnswer:
        """At these sessions, wherever they are known to be, and under these further main keys.

        With `whole` they are read again whatever their version, in case of an edit.
        """
        with self._looking(refs) as answer:
            self._ask(refs, keys, whole=whole)
            self._compare_losses_with_others()
        return answer

    def at_a_few(self) -> StoreAnswer:
        """To learn that the store answers, and has not been emptied or put back in time."""
        with self._looking(()) as answer:
            self._probe()
            self._compare_losses_with_others()
        return answer

    def at_listed(self, stamps: Mapping[Key, Stamp], listed_at: float) -> StoreAnswer:
        """At some streams from a listing, which says nothing of those that it leaves out."""
        with self._looking((), listed_at) as answer:
            self._read_changed(stamps)
            self._compare_losses_with_others()
        return answer

    def at_all(self, stamps: Mapping[Key, Stamp], listed_at: float) -> StoreAnswer:
        """At a whole listing."""
        with self._looking(None, listed_at) as answer:
            self._read_changed(wanted := self.worth_reading(stamps))
            self._kept |= {self._path(key): None for key in stamps if key not in wanted}
            unseen = self._index.unseen_since(self._scope, listed_at)
            absent = (self._index.source(path) for path in unseen if path not in self._kept)
            for self._gone in batches(filter(None, absent), _JUDGED_AT_ONCE):
                self._judge()
        return answer

    def worth_reading(self, stamps: Mapping[Key, Stamp]) -> dict[Key, Stamp]:
        """Of a listing, what has changed, and by chance a few that could not be read before.

        A lifecycle rule may have archived thousands, and each try is paid for.
        """
        paths = {key: self._path(key) for key in stamps}
        versions = self._index.versions(paths.values())
        changed = {key: at for key, at in stamps.items() if versions.get(paths[key]) != at.version}
        unreadable = [key for key in changed if versions.get(paths[key]) == UNREAD]
        if len(unreadable) > _TRIED_AGAIN:
            from random import sample

            for key in sample(unreadable, len(unreadable) - _TRIED_AGAIN):
                del changed[key]
        return changed

    def search(self, ids: Iterable[str], *, everywhere: bool) -> set[Key]:
        """The main keys of sessions of which nothing tells the project."""
        backend, projects = self._backend, self.projects()
        if len(projects) > backend.pace * _PROJECTS_A_COMMAND and not everywhere:
            return set()  # Too dear, in a store that charges for each.
        found = (key for id in ids for key in backend.find(id, projects, everywhere=everywhere))
        return {Key(*key[:2]) for key in found}

    def projects(self) -> set[str]:
        fixed = filter(None, (harness.layout.STORE_PROJECT for harness in HARNESSES.values()))
        return {*fixed, *self._index.projects(self._scope)}

    def family(self, ref: SessionRef) -> list[Source]:
        with self._one_at_a_time:
            self._catalog.forget()
            return self._catalog.family(ref)

    def check_new_index(self) -> StoreAnswer:
        def is_any_stored(refs: list[SessionRef]) -> bool:
            return any(
                self.search([ref.id], everywhere=everywhere)
                for everywhere in (False, True)
                for ref in refs
            )

        with self._looking(()) as answer:
            self.memory.check_new_index(is_any_stored)
        return answer

    @contextmanager
    def _looking(
        self, sessions: Collection[SessionRef] | None, began: float = 0
    ) -> Iterator[StoreAnswer]:
        with self._one_at_a_time:
            answer = self._answer = StoreAnswer(began or time.time(), sessions)
            self._asked, self._kept, self._gone = set(), {}, []
            self._catalog.forget()
            self.memory.begin_look()
            try:
                yield answer
                self._judge()
            finally:
                self.memory.erase_edited_text(self._index)
            answer.concerned, self._kept = self.memory.concerned, {}

    def _path(self, key: Key) -> str:
        return stream_path(self._scope, *key)

    def _ask(
        self, refs: Iterable[SessionRef], keys: Collection[Key] = (), *, whole: bool = False
    ) -> bool:
        """Returns whether any of them has lost something."""
        wanted, known, losses = set(keys), dict[Key, Source](), self._losses
        for ref in {*refs, *map(ref_of, keys)} - self._asked:
            family = self._catalog.family(ref)
            self._asked.update((ref, *(source.owner for source in family)))
            wanted |= keys_for(family, with_parts=not self._backend.enumerable)
            known |= {key_of(source): source for source in family if source.home is None}
        stamps = self._backend.stamps(wanted) if wanted else {}
        self._read_changed(stamps, whole=whole)
        self._gone += (source for key, source in known.items() if key not in stamps)
        return self._losses > losses

    @property
    def _losses(self) -> int:
        return len(self._gone) + len(self.memory.rolled_back)

    def _probe(self) -> bool:
        latest = (s.owner for s in self._index.latest(self._scope) if s.owner not in self._asked)
        by_chance = (source.owner for source in self._index.sample(self._scope, _PROBED))
        return self._ask([*islice(latest, _PROBED), *by_chance])

    def _compare_losses_with_others(self) -> None:
        """Go back through the latest sessions, until more are there than have gone."""
        if not self._losses or not (self._probe() or self._losses >= MANY):
            return
        latest = (s.owner for s in self._index.latest(self._scope) if s.owner not in self._asked)
        for refs in batches(latest, _COMPARED_WITH):
            if not self._ask(refs) and len(self._kept) > self._losses:
                return
            if len(self._gone) >= _JUDGED_AT_ONCE:
                self._judge()
                self._asked = set()

    def _read_changed(self, stamps: Mapping[Key, Stamp], *, whole: bool = False) -> None:
        paths = {key: self._path(key) for key in stamps}
        versions, reads = self._index.versions(paths.values()), list[SourceRead]()
        try:
            for key, stamp in stamps.items():
                version = versions.get(path := paths[key])
                if version == stamp.version and not whole:
                    self._kept.setdefault(path, None)
                    continue
                before = None if version is None else self._index.source(path)
                if before:
                    self._kept.setdefault(path, before)
                if read := self._read(key, stamp, before, whole=whole):
                    reads.append(read)
                if len(reads) >= _STREAMS_PER_SAVE:
                    self._save(reads)
                    reads = []
        finally:
            self._save(reads)

    def _read(
        self, key: Key, stamp: Stamp, before: Source | None, *, whole: bool
    ) -> SourceRead | None:
        on_edit = self.memory.text_was_edited
        read = self.reader.read(key, stamp.modified, before, whole=whole, on_edit=on_edit)
        # One that has gone since it was listed is left for the next look.
        if read is None or read.source.version == ABSENT or read.source == before:
            return None
        is_replaced = before and before.is_transcript and not read.continued
        if before and is_replaced and before.facts.digest != read.source.facts.digest:
            # Without the earlier ledger, another process has read it first, and remembered.
            earlier = self._index.ledger(before)
            if earlier and not read.ids.startswith(pack_ids(earlier.ids)):
                self.memory.stream_was_replaced(before, earlier.ids, read)
        return read

    def _save(self, reads: list[SourceRead], gone: Collection[str] = ()) -> None:
        if reads or gone:
            self._answer.has_news = True
            self._index.save(self._scope, reads, self._answer.asked_at, gone)

    def _read_those_set_apart(self) -> set[SessionRef]:
        """A person's session that has gone from its folder's key may only have been moved."""
        own = (key_of(source) for source in self._gone if not source.facts.sdk_entries)
        keys = {Key(set_apart(k.project), k.session) for k in own if may_be_an_sdks(k.project)}
        self._read_changed(stamps := self._backend.stamps(keys) if keys else {})
        return set(map(ref_of, stamps))

    def _judge(self) -> None:
        """The mirror states learn of it first, and only then does the index forget."""
        if not self._losses:
            return
        gone, moved = {}, self._read_those_set_apart()
        for source in (source for source in self._gone if source.owner not in moved):
            ledger = self._index.ledger(source) if source.is_transcript else None
            gone[key_of(source)] = GoneStream(source, ledger.ids if ledger else [])
        kept = (before or self._index.source(path) for path, before in self._kept.items())
        self.memory.judge(gone, list(filter(None, kept)))
        self._save([], [source.path for source in self._gone])
        self._gone, self.memory.rolled_back = [], {}
