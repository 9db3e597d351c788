"""What is the same for every store: no duplicates, and a summary that keeps step with the entries.

A kind of store supplies a write that fails unless the stream is at a given version. A writer
remembers the uuids and the summary at the version that it last saw, so an append is one round
trip. When someone else has written, it reads what it missed and tries again.
"""

import random
import time
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import chain
from threading import Lock

from msgspec import Struct

from fleetui import log
from fleetui.stores.backend import (
    ABSENT,
    PAGE_BYTES,
    Backend,
    Conflict,
    Doubt,
    Key,
    Stamp,
    StoreError,
    StreamPage,
    StreamUnreadable,
    Unsupported,
)
from fleetui.stores.batches import Replacement, batches
from fleetui.stores.dating import STILL_THE_LATEST, TICK, is_late, made_at, time_to_record
from fleetui.stores.entries import SdkEntry, decode, encode, uuid_of
from fleetui.stores.places import Discovery
from fleetui.stores.summary import Summary, fold

TIMEOUT = 4.0
"""Seconds of silence after which a server counts as hung."""
READERS = 8
"""How many requests one call may have in flight."""
WRITTEN = "written"
"""What `_write` returns if the store tells no version. The caller is given a receipt for it."""
_UUIDS_REMEMBERED = 300_000
_SUMMARIES_REMEMBERED = 30_000
_ATTEMPTS = 1_000
_LOCKS = 64
_RESTARTS = 5
_LONGEST_PAUSE = 0.05


class _KnownStream(Struct):
    """What a writer remembers of a stream, as of one version."""

    version: str = ABSENT
    anchor: str = ""
    uuids: set[str] = set()
    summary: Summary = {}

    def new_among(self, entries: Sequence[SdkEntry | None]) -> tuple[list[int], set[str]]:
        """The positions of the entries that are no duplicates, and their uuids."""
        positions, uuids = [], set()
        for position, uuid in enumerate(map(uuid_of, entries)):
            if uuid is None:
                positions.append(position)
            elif uuid not in uuids and uuid not in self.uuids:
                positions.append(position)
                uuids.add(uuid)
        return positions, uuids

    @property
    def receipt(self) -> str:
        """Stands for a version that the store did not tell, until a `uuid` comes or goes."""
        uuids = "\n".join(sorted(self.uuids)).encode(errors="surrogatepass")
        return f"{WRITTEN} {blake2b(uuids, digest_size=12).hexdigest()}"

    @property
    def weight(self) -> int:
        return len(self.uuids) + 10


class _KnownStreamCache:
    """The streams last used, up to a total weight. One that is in use is taken out."""

    def __init__(self) -> None:
        self._streams: OrderedDict[Key, _KnownStream] = OrderedDict()
        self._weight = 0
        self._lock = Lock()

    def take(self, key: Key) -> _KnownStream:
        with self._lock:
            if known := self._streams.pop(key, None):
                self._weight -= known.weight
        return known or _KnownStream()

    def keep(self, key: Key, known: _KnownStream) -> None:
        self.take(key)
        with self._lock:
            while self._weight > _UUIDS_REMEMBERED and self._streams:
                self._weight -= self._streams.popitem(last=False)[1].weight
            self._streams[key] = known
            self._weight += known.weight


class Store(Backend):
    """A `Backend`, and the calls behind the SDK's methods."""

    enumerable = True
    missing: frozenset[str] = frozenset()
    pace = 900.0
    batch_bytes = PAGE_BYTES
    """The most that one write carries, unless a single entry is larger."""
    takes_a_time = True
    """Whether a write can be told what time to record."""
    discovery: Discovery | None = None
    """If the URL leaves open where in the server the sessions are."""

    def __init__(self, label: str, identity: str) -> None:
        self.label = label
        self.identity = identity
        self._cache = _KnownStreamCache()
        self._writing = [Lock() for _ in range(_LOCKS)]
        self._summaries: dict[Key, tuple[str, Summary]] = {}

    @abstractmethod
    def sessions(self, project: str) -> dict[Key, Stamp]:
        """The main transcripts of one project."""

    @abstractmethod
    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        """Those of these sessions' summaries that were saved at exactly these versions."""

    @abstractmethod
    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, at: int | None
    ) -> str:
        """Add lines and save the summary in one step, and return the new version.

        `at` is the time to record, in milliseconds; None for now. A stream's time never goes back.
        Raises `Conflict` if the stream no longer ends as it did at `version`.
        """

    @abstractmethod
    def _rewrite(self, key: Key, lines: Replacement, version: str) -> str:
        """Put these in place of all that is there, with its time or, if that is later, theirs.

        Returns the new version. Raises `Conflict` unless the stream is at `version`.
        """

    @abstractmethod
    def _projects_that_may_hold(self, session: str) -> Iterable[str]:
        """Every project that has this session, and perhaps others."""

    @property
    def rivals(self) -> Sequence[str]:
        return ()

    def doubt(self) -> Doubt | None:
        return None

    def why_not_replace(self, *, only_inserts: bool) -> str | None:
        return None

    def prepare(self) -> None:
        """Do whatever it takes to know what is `missing`."""

    def recall_place(self) -> bool:
        """Follow a change of place that any process has made. Returns whether there was one."""
        return False

    def was_written_by_fleetui(self, project: str) -> bool:
        """Whether each session's last write was: no other adapter saves fleetui's summaries."""
        stamps = self.sessions(project)
        return self._saved_summaries(project, stamps).keys() == stamps.keys()

    def subpaths(self, key: Key) -> list[str]:
        return sorted(stream.subpath for stream in self.stamps([key]) if stream.subpath)

    def list_all(self, projects: Collection[str] = ()) -> dict[Key, Stamp]:
        page = self.list_page("", projects)
        stamps = page.stamps
        while page.cursor is not None:
            page = self.list_page(page.cursor, projects)
            stamps |= page.stamps
        return stamps

    def find(
        self, session: str, projects: Collection[str], *, everywhere: bool = False
    ) -> dict[Key, Stamp]:
        found = self._find_in(session, projects)
        if found or not everywhere:
            return found
        return self._find_in(session, {*self._projects_that_may_hold(session)} - {*projects})

    def _find_in(self, session: str, projects: Collection[str]) -> dict[Key, Stamp]:
        return self.stamps([Key(project, session) for project in projects])

    def read_pages(self, key: Key, after: str = ABSENT) -> Iterator[StreamPage]:
        starts = 0
        while starts < _RESTARTS:
            yield (page := self.read_page(key, after))
            if not page.more:
                return
            after, starts = page.position, starts + (not page.continued)
        raise changed(key)

    def read(self, key: Key, after: str = ABSENT) -> StreamPage:
        entries: list[bytes] = []
        continued = True
        for page in self.read_pages(key, after):
            if not page.continued:
                entries, continued = [], False
            entries += page.entries
        return StreamPage(entries, page.version, continued, anchor=page.anchor)

    def append(
        self, key: Key, entries: Iterable[bytes], version: str | None = None, *, dated: bool = False
    ) -> str:
        self.recall_place()
        dated, latest = dated and not key.subpath, 0
        with self._writing[hash(key) % _LOCKS]:
            for number, lines in enumerate(batches(entries, self.batch_bytes)):
                decoded = [decode(line) for line in lines]
                written = self._append(key, lines, decoded, version, dated, goes_on=number > 0)
                version = None if version is None else written
                latest = max(latest, made_at(decoded) if dated and not self.takes_a_time else 0)
        if latest and is_late(latest):
            with log.tolerating("keeping the latest session on top", StoreError):
                self._keep_the_latest_on_top(key)
        return written

    def append_batches(self, key: Key, batches: Iterable[Iterable[bytes]], version: str) -> None:
        self.append(key, chain.from_iterable(batches), version, dated=True)

    def _keep_the_latest_on_top(self, written: Key) -> None:
        times = {key: at.modified or 0 for key, at in self.sessions(written.project).items()}
        times.pop(written, None)
        ahead = max(times, key=times.__getitem__, default=None)
        if ahead and made_at(self.load(ahead)) > made_at(self.load(written)):
            time.sleep(TICK)
            self.append_entries(ahead, [STILL_THE_LATEST])

    def append_entries(self, key: Key, entries: Sequence[SdkEntry]) -> None:
        with self._writing[hash(key) % _LOCKS]:
            done = 0
            for lines in batches(map(encode, entries), self.batch_bytes):
                self._append(key, lines, entries[done : done + len(lines)], None, False)
                done += len(lines)

    def _append(
        self,
        key: Key,
        lines: Sequence[bytes],
        entries: Sequence[SdkEntry | None],
        at: str | None,
        dated: bool,
        *,
        goes_on: bool = False,
    ) -> str:
        """One that `goes_on` from its own last batch leaves the check to the write itself.

        Reading first may cost as much as the stream is long.
        """
        known = self._cache.take(key)
        try:
            # Read again before skipping a remembered uuid: the stream may have been deleted.
            unsure = at is not None and not (goes_on and at == known.version)
            unsure |= not known.uuids.isdisjoint(map(uuid_of, entries))
            for attempt in range(_ATTEMPTS):
                if unsure or attempt:
                    self._catch_up(key, known)
                if at is not None and not self._is_at(key, known, at):
                    break
                try:
                    written = self._add_new(key, known, lines, entries, dated)
                    return known.receipt if written == WRITTEN and at is not None else written
                except Conflict:
                    time.sleep(random.uniform(0, min(attempt / 1000, _LONGEST_PAUSE)))
            raise changed(key)
        finally:
            self._cache.keep(key, known)

    def _is_at(self, key: Key, known: _KnownStream, version: str) -> bool:
        """Whether the stream, which has just been read into `known`, is still at this version."""
        if version.startswith(WRITTEN):
            return known.version != ABSENT and version == known.receipt
        return version == known.version or self._is_also_at(key, version)

    def _is_also_at(self, key: Key, version: str) -> bool:
        """For a store that has two versions for the same entries."""
        return False

    def _add_new(
        self,
        key: Key,
        known: _KnownStream,
        lines: Sequence[bytes],
        entries: Sequence[SdkEntry | None],
        dated: bool,
    ) -> str:
        positions, uuids = known.new_among(entries)
        if positions:
            summary = _folded(key, known.summary, (entries[at] for at in positions))
            fresh = [lines[at] for at in positions]
            mtime = time_to_record(entries, is_first=not known.version) if dated else None
            known.version = self._write(key, fresh, known.version, encode(summary), mtime)
            known.anchor = self._anchor(fresh[-1])
            known.uuids |= uuids
            known.summary = summary
        return known.version

    def _anchor(self, last: bytes) -> str:
        """The `StreamPage.anchor` of a stream that ends with this entry."""
        return ""

    def _catch_up(self, key: Key, known: _KnownStream, kept: list[SdkEntry] | None = None) -> None:
        """Bring `known` up to date, and add to `kept` the entries that were new to it."""
        for page in self.read_pages(key, known.version + known.anchor):
            if not page.continued:
                known.uuids, known.summary = set(), {}
            entries = [entry for entry in map(decode, page.entries) if entry is not None]
            positions, uuids = known.new_among(entries)
            fresh = [entries[at] for at in positions]
            known.version, known.anchor = page.version, page.anchor
            known.summary = _folded(key, known.summary, fresh)
            known.uuids |= uuids
            if kept is not None:
                kept[len(kept) if page.continued else 0 :] = fresh

    def replace(self, key: Key, entries: Iterable[bytes], version: str) -> None:
        if reason := self.why_not_replace(only_inserts=True):
            raise Unsupported(reason)
        self._replace(key, entries, version)

    def supersede(self, key: Key, entry: bytes, version: str) -> str:
        return self._replace(key, [entry], version)

    def _replace(self, key: Key, entries: Iterable[bytes], version: str) -> str:
        with Replacement() as lines:
            summary: Summary = {}
            for batch in batches(entries, self.batch_bytes):
                decoded = [decode(line) for line in batch]
                summary = _folded(key, summary, decoded)
                lines.made_at = max(lines.made_at, made_at(decoded))
                lines.add(batch)
            if not lines.count:
                raise Unsupported("a stream cannot be replaced by nothing; delete it")
            lines.summary = encode(summary)
            self._cache.take(key)
            return self._rewrite(key, lines, version)

    def load(self, key: Key) -> list[SdkEntry]:
        """Every whole entry, without the duplicates that another adapter may have let in."""
        known = _KnownStream()
        entries: list[SdkEntry] = []
        self._catch_up(key, known, entries)
        self._cache.keep(key, known)
        return entries

    def summaries(self, project: str) -> list[tuple[Key, Stamp, Summary]]:
        """Always current: where another adapter wrote last, it is folded from the entries."""
        from concurrent.futures import ThreadPoolExecutor

        stamps = self.sessions(project)
        known = {key: self._summaries.get(key, (ABSENT, {})) for key in stamps}
        stale = {key: stamp for key, stamp in stamps.items() if known[key][0] != stamp.version}
        for key, saved in (self._saved_summaries(project, stale) if stale else {}).items():
            if (summary := decode(saved)) is not None:
                known[key] = stale.pop(key).version, summary
        with ThreadPoolExecutor(READERS) as pool:
            known.update(zip(stale, pool.map(self._summarise, stale), strict=True))
        if len(self._summaries) > _SUMMARIES_REMEMBERED:
            self._summaries = {}
        self._summaries.update(known)
        return [(key, stamp, dict(known[key][1])) for key, stamp in stamps.items()]

    def _summarise(self, key: Key) -> tuple[str, Summary]:
        known = _KnownStream()
        try:
            self._catch_up(key, known)
        except StreamUnreadable:  # The project's other sessions must still be listed.
            return ABSENT, {}
        return known.version, known.summary


def _folded(key: Key, summary: Summary, entries: Iterable[SdkEntry | None]) -> Summary:
    return {} if key.subpath else fold(summary, (entry for entry in entries if entry is not None))


def changed(key: Key) -> Conflict:
    """The error for a write or a read that found the stream at another version."""
    return Conflict(f"{'/'.join(filter(None, key))} changed in the store since it was read")


def current(
    project: str, stamps: Mapping[Key, Stamp], saved: Iterable[tuple[str, str, bytes]]
) -> dict[Key, bytes]:
    """Of summaries by session and version, those that the stamps show to be current."""
    return {
        key: summary
        for session, version, summary in saved
        if (stamp := stamps.get(key := Key(project, session))) and stamp.version == version
    }
