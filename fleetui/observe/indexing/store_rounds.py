"""Going through many of the store's sessions, in steps of bounded cost.

Each round yields an answer after each step, so that a watch can pause between steps. A command
runs the same rounds without a pause. How far they have got is kept in the index, for any process.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.claude.layout import project_key
from fleetui.model.session import SessionRef
from fleetui.observe.indexing.index import LOCAL, Index, stream_path
from fleetui.observe.indexing.store_looks import StoreAnswer, StoreLooks, batches
from fleetui.observe.indexing.store_reader import key_of, keys_for, ref_of
from fleetui.observe.paths import as_recorded
from fleetui.observe.store_place import PlaceReview
from fleetui.state.context import Context
from fleetui.state.locks import LockKey, is_locked
from fleetui.stores.backend import Key, ListingPage, Stamp, StoreError
from fleetui.stores.keys import set_apart

Round = Iterator[StoreAnswer]
DAY = 86_400
LARGE = 10_000
"""A command lists a store of up to this many sessions. A larger one is asked what has changed."""
TINY = 100
"""Listing so few costs no more than searching for one."""
_CLOCKS_DIFFER_BY = 300
_FOLLOWER_IS_LATE_AFTER = 3
_SOUGHT_EVERYWHERE = 5


class Coverage(Struct, frozen=True):
    """How much of a store the index has."""

    size: int | None = None
    """About how many sessions the store had, when it was last asked."""
    counted: int = 0
    """How many a listing has last shown it to have. An estimate from a sample may be far fewer."""
    listed_at: float = 0
    """When the last whole listing began. Until there has been one, history is missing."""
    recent_from: float = float("inf")
    followed_to: float = 0
    """The index has whatever was written between these two times."""
    position: str = ""
    """The feed's."""
    cursor: str = ""
    began_at: float = 0
    done: int = 0
    """Of the listing that is under way: where it is, when it began, and its sessions so far."""

    @property
    def progress(self) -> tuple[int, int] | None:
        """Sessions read and sessions to read, while history is missing."""
        if self.listed_at or self.size is None:
            return None
        return self.done, max(self.size, self.done + 1)


class StoreRounds:
    """The rounds, and which of them a command needs."""

    def __init__(self, context: Context, index: Index) -> None:
        self.looks = StoreLooks(context, index)
        self.follower_lock: LockKey = "follow", str(crc32(context.store.identity.encode()))
        """The process that holds it reads history, audits, and keeps `followed_to` current."""
        self.step = 500
        """How many sessions one step asks about."""
        self._context = context
        self._backend = context.store
        self._scope = context.store.identity
        self._index = index
        self._place = PlaceReview(context, index)
        self._memo = f"coverage-{self._scope}"

    @property
    def coverage(self) -> Coverage:
        return self._index.memo(self._memo, Coverage) or Coverage()

    def note(self, **fields: object) -> None:
        if not self._index.is_behind:
            self._index.change_memo(self._memo, lambda: replace(self.coverage, **fields))

    def answers(self, steps: Iterable[StoreAnswer]) -> Round:
        """A round whose failure is its last answer."""
        reader, began = self.looks.reader, time.time()
        try:
            for answer in steps:
                reader.error = None
                yield answer
        except StoreError as error:
            reader.error = str(error)
        except (TypeError, LookupError, ValueError, AttributeError) as error:
            # A user's adapter may answer anything.
            reader.error = f"its answer was not understood ({type(error).__name__}: {error})"
        else:
            return
        yield StoreAnswer(began, error=reader.error)

    # What commands need

    def for_names(self, refs: Collection[SessionRef], prefix: str | None = None) -> Round:
        """All that a command about a few sessions needs. `prefix` is an id that nothing fits."""
        size = self.coverage.size
        if size is None or size <= TINY or not (refs or prefix):
            yield from self.begin()
        if answer := self.whole_listing(LARGE if prefix and not _is_whole_id(prefix) else TINY):
            yield answer
            return
        ids = [ref.id for ref in refs] + ([prefix] if prefix and _is_whole_id(prefix) else [])
        # It may also have been stored under another project since.
        keys = self.looks.search(ids[:_SOUGHT_EVERYWHERE], everywhere=False)
        if prefix and _is_whole_id(prefix) and not keys:
            keys = self.looks.search([prefix], everywhere=True)
        changed = list(self.sessions(refs, keys))
        yield from changed
        if any(answer.has_news for answer in changed):
            yield from self._subagents({*refs, *map(ref_of, keys)})

    def _subagents(self, refs: Collection[SessionRef]) -> Round:
        """Where a subagent has an id of its own, only a listing finds a new one.

        It was last written during its session or soon after, so no others are read.
        """
        spans: dict[str, list[tuple[float, float]]] = {}
        for ref in refs:
            project, family = HARNESSES[ref.harness].layout.STORE_PROJECT, self.looks.family(ref)
            if project and family:
                began = min(filter(None, (s.facts.created_at for s in family)), default=0)
                ended = max(source.modified or time.time() for source in family)
                spans.setdefault(project, []).append((began - _CLOCKS_DIFFER_BY, ended + DAY))
        for project, times in spans.items():
            yield from self._unread_among(
                {
                    key: stamp
                    for key, stamp in self._backend.sessions(project).items()
                    if any(first <= (stamp.modified or first) <= last for first, last in times)
                }
            )

    def for_folder(self, folder: str, known: Collection[SessionRef]) -> Round:
        """The new sessions in the projects that a folder's sessions may be under."""
        yield from self.begin()
        if answer := self.whole_listing(TINY if self.coverage.listed_at else LARGE):
            yield answer
            return
        if (self.coverage.size or 0) <= LARGE:  # A project that is named otherwise is found too.
            yield from self.since_last_look()
        projects = set(map(project_key, as_recorded(folder, self._context.settings.path_map)))
        projects.update(source.place.project for ref in known for source in self.looks.family(ref))
        fixed = {harness.layout.STORE_PROJECT for harness in HARNESSES.values()}
        apart = [set_apart(project) for project in projects if project not in fixed]
        for project in sorted({*projects, *apart, *filter(None, fixed)}):
            yield from self._unread_among(self._backend.sessions(project))

    def for_command(self, since: float | None, *, audits: bool = False) -> Round:
        """The sessions written since a time; with None, all. `audits` trusts no earlier look."""
        if not audits and self._is_followed(since):
            yield StoreAnswer(time.time())
            return
        yield from self.begin()
        if answer := self.whole_listing(TINY if since == float("inf") else LARGE):
            yield answer
            return
        yield self.looks.at_a_few()
        if since is not None:
            yield from self.recent(since, again=True)
            return
        if audits:
            self.note(cursor="")
        if audits or self.coverage.listed_at < time.time() - DAY:
            yield from self.listing()
        yield from self.since_last_look()

    def _is_followed(self, since: float | None) -> bool:
        """Whether a running dashboard or node has all that in the index already."""
        coverage = self.coverage
        is_read = coverage.listed_at or (since is not None and coverage.recent_from <= since)
        is_current = 0 <= time.time() - coverage.followed_to < _FOLLOWER_IS_LATE_AFTER
        is_large = (coverage.size or 0) > LARGE
        return bool(is_large and is_read and is_current) and is_locked(
            self._context, self.follower_lock
        )

    # The rounds

    def begin(self) -> Round:
        """Learn the store's size, and with a new index, whether it is the store that it was."""
        began, before = time.time(), self.coverage.size
        self._place.review()
        size = self._backend.size(self.looks.projects()) if self._backend.enumerable else 0
        size = max(size, self.coverage.counted)
        if before is None and self._backend.enumerable:
            yield self.looks.check_new_index()
        if size != before:
            self.note(size=size)
        yield StoreAnswer(began)

    def sessions(self, refs: Iterable[SessionRef], keys: Collection[Key] = ()) -> Round:
        """These sessions. One with no copy to tell its project is searched for."""
        if keys:
            yield self.looks.at((), keys)
        for batch in batches(refs, self.step):
            answer = self.looks.at(batch)
            if found := self._search(batch):
                yield self.looks.at((), found)
            yield answer

    def _search(self, refs: list[SessionRef]) -> set[Key]:
        families = {ref: self.looks.family(ref) for ref in refs}
        unplaced = [ref.id for ref, family in families.items() if not family]
        keys = self.looks.search(unplaced, everywhere=False) if unplaced else set()
        if not self.coverage.listed_at:
            # Calling it deleted would be a guess: it may be in a project that is still unread.
            absent = (ref for ref, family in families.items() if all(s.home for s in family))
            missed = [ref.id for ref in absent if self.looks.memory.is_sought(ref)]
            keys |= self.looks.search(missed, everywhere=True) if missed else set()
        return keys

    def own(self) -> Round:
        """The sessions that this host has a copy of, the latest first."""
        return self.sessions(source.owner for source in self._index.latest(LOCAL))

    def recent(self, since: float, *, again: bool = False) -> Round:
        """Those written since a time. With `again`, also those that the index had as such."""
        if since == float("inf"):
            return
        began, named = time.time(), set[SessionRef]()
        for keys in self._backend.written_since(since, self.looks.projects()):
            yield StoreAnswer(began)
            for batch in batches(keys, self.step):
                named.update(map(ref_of, batch) if again else ())
                yield replace(self.looks.at((), batch), sessions=list(map(ref_of, batch)))
        if again:
            known = (source.owner for source in self._index.latest(self._scope, since))
            yield from self.sessions(ref for ref in known if ref not in named)
        coverage = self.coverage
        if since <= coverage.followed_to:
            self.note(recent_from=min(since, coverage.recent_from), followed_to=began)
        elif not coverage.listed_at:
            self.note(recent_from=since, followed_to=began)

    def since_last_look(self) -> Round:
        return self.recent((self.coverage.followed_to or time.time()) - _CLOCKS_DIFFER_BY)

    def whole_listing(self, most: int) -> StoreAnswer | None:
        """In one step, unless the store has more sessions than this."""
        backend, began, stamps = self._backend, time.time(), dict[Key, Stamp]()
        if not backend.enumerable:
            stamps = backend.list_all(self.looks.projects())
            # It may be able to list nothing at all.
            refs = self._index.sessions("scope IN ('', ?)", self._scope)
            keys = (keys_for(self.looks.family(ref), with_parts=True) for ref in refs)
            stamps |= backend.stamps(set(chain(*keys)) - stamps.keys())
            return self._finish(self.looks.at_all(stamps, began), 0)
        if (self.coverage.size or 0) > most:
            return None
        cursor: str | None = ""
        sessions = 0
        while cursor is not None:
            page = backend.list_page(cursor)
            stamps |= page.stamps
            cursor, sessions = page.cursor, sessions + _mains(page)
            if sessions > most:
                self.note(size=sessions, counted=sessions)
                return None
        if self._place.review():
            return self.whole_listing(most)
        return self._finish(self.looks.at_all(stamps, began), sessions)

    def listing(self) -> Round:
        """The rest of the listing that is under way, or a new one: history, and later the audit."""
        if not self._backend.enumerable and (answer := self.whole_listing(0)):
            yield answer
            return
        coverage = self.coverage
        cursor: str | None = coverage.cursor
        began, done = (coverage.began_at, coverage.done) if cursor else (time.time(), 0)
        while cursor is not None:
            asked_at, page = time.time(), self._backend.list_page(cursor)
            if page.cursor is None and self._place.review():
                self.note(cursor="", listed_at=0)
                return
            if not cursor and page.cursor is None and len(page.stamps) <= self.step:
                yield self._finish(self.looks.at_all(page.stamps, asked_at), _mains(page))
                return
            yield StoreAnswer(asked_at)
            yield from self._unread_among(page.stamps, asked_at)
            cursor, done = page.cursor, done + _mains(page)
            self.note(cursor=cursor or "", began_at=began, done=done)
        unseen = map(self._index.source, self._index.unseen_since(self._scope, began))
        for sources in batches(filter(None, unseen), LARGE):
            yield self.looks.at({source.owner for source in sources})
        yield self._finish(StoreAnswer(began, None, has_news=True), done)

    def _unread_among(self, stamps: dict[Key, Stamp], listed_at: float = 0) -> Round:
        """Those that need no reading take one step, and the others a step for each few."""
        listed_at = listed_at or time.time()
        unread = self.looks.worth_reading(stamps)
        # Marking a changed one would make another process's reading of it look outdated.
        seen = [stream_path(self._scope, *key) for key in stamps if key not in unread]
        self._index.mark_seen(seen, listed_at)
        for keys in batches(unread, self.step):
            yield self.looks.at_listed({key: unread[key] for key in keys}, listed_at)

    def _finish(self, answer: StoreAnswer, sessions: int) -> StoreAnswer:
        before, began = self.coverage, answer.asked_at
        if answer.has_news or before.cursor or not 0 <= began - before.listed_at < 30:
            followed_to = max(began, before.followed_to if before.listed_at else 0)
            listed = {"listed_at": began, "size": sessions, "counted": sessions}
            self.note(**listed, recent_from=0, followed_to=followed_to, cursor="", done=0)
        return answer

    def edits(self) -> Round:
        """Each transcript read again in its turn, where the store gives no sign of an edit."""
        for source in self._index.latest(self._scope):
            yield self.looks.at([source.owner], [key_of(source)], whole=True)


def _mains(page: ListingPage) -> int:
    return sum(not key.subpath for key in page.stamps)


def _is_whole_id(name: str) -> bool:
    return len(name) >= 32
