"""Redis, in the layout of the SDKs' example adapters.

Beside their keys, each project has two hashes: `__summaries`, and `__epochs`, a random token for
each stream that changes when it is begun or rewritten. Only writing uses Lua, so a user who may
only read can watch.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any
from zlib import crc32

from msgspec import Struct, field
from redis import ResponseError

from fleetui.stores import refusals
from fleetui.stores.address import take_options
from fleetui.stores.backend import (
    ABSENT,
    PAGE_BYTES,
    Doubt,
    Key,
    ListingPage,
    Stamp,
    StoreError,
    StreamPage,
)
from fleetui.stores.batches import Replacement
from fleetui.stores.feeds import pack, unpack
from fleetui.stores.places import PlaceMemory
from fleetui.stores.redis_feed import RedisFeed
from fleetui.stores.redis_keys import (
    EPOCHS,
    LATE,
    RESERVED,
    SESSIONS,
    SUBKEYS,
    SUMMARIES,
    Index,
    KeyScan,
    Keyspace,
    escape,
    texts,
)
from fleetui.stores.redis_link import Command, RedisLink
from fleetui.stores.redis_writes import BATCH_BYTES, ListWriter, stream_field, version_of
from fleetui.stores.store import Store, changed, current

_PAGE = 250
"""Streams in a page of the listing, and arguments in one command."""
_KEYS_A_PAGE = 2_000
_SAMPLED = 50
_FIRST_ENTRIES, _MOST_ENTRIES = 16, 32
"""Entries in one command, where nothing says that they are small. Any may be of megabytes."""
_READ_ATTEMPTS = 3
_ANCHORS_REMEMBERED = 10_000


class _ListingCursor(Struct, array_like=True):
    """How far the listing has got."""

    scan: KeyScan = field(default_factory=KeyScan)
    indexes: list[Index] = []
    """Those that the scan has found and that are still to be listed."""
    member: int = 0
    """The cursor within the last of them."""


def from_url(url: str, memory: PlaceMemory | None) -> "RedisStore":
    prefix = take_options(url, "prefix")[1].get("prefix")
    link = RedisLink(url, is_watcher=memory is not None)
    return RedisStore(link, (prefix or "").rstrip(":"), memory if prefix is None else None)


class RedisStore(Store):
    """A store in Redis, with a list for each stream."""

    batch_bytes = BATCH_BYTES

    def __init__(self, link: RedisLink, prefix: str, memory: PlaceMemory | None) -> None:
        super().__init__("redis", link.location + (f"?prefix={prefix}" if prefix else ""))
        self.link = link
        self.keyspace = Keyspace(link, self.identity, prefix, memory)
        self.discovery = self.keyspace.discovery
        self._name = self.keyspace.name
        self._writer = ListWriter(link, self.keyspace)
        self._positions: dict[Key, str] = {}
        """Where this process last read or wrote each stream, for a caller that kept a version."""

    @property
    def sent(self) -> int:
        return self.link.sent

    @property
    def rivals(self) -> Sequence[str]:
        return self.keyspace.rivals

    def doubt(self) -> Doubt | None:
        return self.keyspace.doubt()

    def recall_place(self) -> bool:
        return self.keyspace.recall_again()

    def follow(self, position: str = "", projects: Collection[str] = ()) -> RedisFeed:
        return RedisFeed(self.link, self.keyspace, position)

    def written_since(self, since: float, projects: Collection[str] = ()) -> Iterator[list[Key]]:
        times: dict[Key, float] = {}
        for scores in self.keyspace.scored_since(since, _PAGE):
            times |= scores
            yield []
        keys = sorted(times, key=times.__getitem__, reverse=True)
        yield from _pages(keys)

    def list_page(self, cursor: str = "", projects: Collection[str] = ()) -> ListingPage:
        at = unpack(cursor, _ListingCursor) or _ListingCursor()
        if not at.indexes:
            # Reversed, so that each index keeps its turn when it is taken from the end.
            at.indexes = sorted(self.keyspace.indexes(at.scan, _KEYS_A_PAGE), reverse=True)
        scores: dict[Key, Any] = {}
        owners: list[Key] = []
        for _ in range(_PAGE // 2):
            if not at.indexes or len(scores) + 2 * len(owners) >= _PAGE:
                break
            if at.indexes[-1][-1] == SESSIONS:
                at.member, some = self._members(at.indexes[-1][0], at.member)
                scores |= some
            else:  # A session whose main batches were all dropped has only its `__subkeys`.
                owners.append(Key(*at.indexes[-1][:2]))
            if not at.member:
                at.indexes.pop()
        stamps = self._stamps(scores | dict.fromkeys(self._subkeys(owners), 0))
        return ListingPage(stamps, None if at.scan.is_done and not at.indexes else pack(at))

    def size(self, projects: Collection[str] = ()) -> int:
        """The number of keys, times the share of a sample that are sessions."""
        total = 0.0
        for node in self.link.nodes().values():
            more, names = self.link.ask(node, "SCAN", 0, "COUNT", _KEYS_A_PAGE)
            split = map(self.keyspace.parts, texts(names))
            keys = [Key(*parts) for parts in split if len(parts) == 2 and parts[1] not in RESERVED]
            if sample := keys[:_SAMPLED]:
                share = sum(score is not None for score in self._scores(sample)) / len(sample)
                scale = self.link.ask(node, "DBSIZE") / len(names) if more else 1
                total += len(keys) * share * scale
        return round(total)

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        mains = list({Key(*key[:2]) for key in sessions})
        scores = dict(zip(mains, self._scores(mains), strict=True))
        return self._stamps(scores | dict.fromkeys(self._subkeys(mains), 0))

    def _find_in(self, session: str, projects: Collection[str]) -> dict[Key, Stamp]:
        return self.stamps(
            [key for some in _pages([*projects]) for key in self._existing(session, some)]
        )

    def _existing(self, session: str, projects: Sequence[str]) -> list[Key]:
        """EXISTS counts its keys, so halving finds the one. A cluster takes them only singly."""
        keys = [Key(project, session) for project in projects]
        if len(keys) == 1:
            return keys
        names = [self._name(*key, end) for key in keys for end in ("", SUBKEYS)]
        if self.link.is_cluster:
            found = self.link.each(("EXISTS", name) for name in names)
            return [keys[at // 2] for at, exists in enumerate(found) if exists]
        if not self.link.call("EXISTS", *names):
            return []
        half = len(projects) // 2
        return self._existing(session, projects[:half]) + self._existing(session, projects[half:])

    def _projects_that_may_hold(self, session: str) -> Iterable[str]:
        scan, pattern = KeyScan(), f"{escape(self.keyspace.prefix)}*:{escape(session)}*"
        while not scan.is_done:
            for parts in map(self.keyspace.parts, self.keyspace.scan(scan, pattern)):
                if parts[1:2] == [session]:
                    yield parts[0]

    def sessions(self, project: str) -> dict[Key, Stamp]:
        cursor, scores = self._members(project, 0)
        while cursor:
            cursor, more = self._members(project, cursor)
            scores |= more
        return self._stamps(scores)

    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        sessions = [key.session for key in stamps]
        values = self._fields(SUMMARIES, {project: sessions})
        saved = zip(sessions, ((value or b"").partition(b" ") for value in values), strict=True)
        return current(
            project, stamps, ((session, at.decode(), text) for session, (at, _, text) in saved)
        )

    def read_page(self, key: Key, after: str = ABSENT, limit: int = PAGE_BYTES) -> StreamPage:
        """Another adapter may have cut the list's head, or deleted it and written a longer one. So
        a read carries on only if the entry that was last is still in place, which the anchor shows.
        """
        if "#" not in after:
            known = self._positions.get(key, ABSENT)
            after = known if known.partition("#")[0] == after else ABSENT
        for _ in range(_READ_ATTEMPTS):
            if page := self._read(key, after, limit):
                self._remember(key, page.position)
                return page
            after = ABSENT
        raise changed(key)

    def _read(self, key: Key, after: str, limit: int) -> StreamPage | None:
        """None if the list is not as it was at `after`, or changed its head during the read."""
        name, (earlier, _, anchor) = self._name(*key), after.partition("#")
        start = int(earlier.split(":")[1]) - 1 if after else 0
        # The entries come last, so that their version can be too old but never too new.
        epoch, score, entries = self.link.in_order(
            ("HGET", self._name(key.project, EPOCHS), stream_field(key)),
            ("ZSCORE", self._name(key.project, SESSIONS), key.session),
            ("LRANGE", name, start, start + _FIRST_ENTRIES - 1),
        )
        if after and not (entries and self._anchor(entries[0]) == f"#{anchor}"):
            return None
        if not entries:
            return StreamPage([], ABSENT)
        more = len(entries) == _FIRST_ENTRIES
        if more and sum(map(len, entries)) < limit:
            more = self._read_on(name, start, entries, limit)
            if self.link.call("LINDEX", name, start) != entries[0]:
                return None
        version = version_of(epoch, start + len(entries), 0 if key.subpath else score)
        if after and version.split(":")[0] != earlier.split(":")[0]:
            return None
        fresh = entries[1:] if after else entries
        return StreamPage(fresh, version, bool(after), more, self._anchor(entries[-1]))

    def _read_on(self, name: str, start: int, entries: list[bytes], limit: int) -> bool:
        """Add to `entries` up to about `limit` bytes, and return whether there may be more."""
        is_small = start == 0 and self._weighs_under(name, limit)
        size, last = sum(map(len, entries)), entries
        while size < limit:
            count = min(_MOST_ENTRIES, 1 + BATCH_BYTES // max(1, *map(len, last)))
            count, at = _KEYS_A_PAGE if is_small else count, start + len(entries)
            last = self.link.call("LRANGE", name, at, at + count - 1)
            entries += last
            size += sum(map(len, last))
            if len(last) < count:
                return False
        return True

    def _weighs_under(self, name: str, limit: int) -> bool:
        try:
            return bool((self.link.call("MEMORY USAGE", name, "SAMPLES", 0) or 0) < limit)
        except StoreError as error:
            if isinstance(error.__cause__, ResponseError):  # Some managed servers lack it.
                return False
            raise

    def _anchor(self, last: bytes) -> str:
        return f"#{crc32(last)}"

    def _remember(self, key: Key, position: str) -> None:
        if len(self._positions) >= _ANCHORS_REMEMBERED:
            self._positions = dict(list(self._positions.items())[_ANCHORS_REMEMBERED // 2 :])
        self._positions.pop(key, None)
        self._positions[key] = position

    @refusals.writing()
    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, at: int | None
    ) -> str:
        written = self._writer.append(key, lines, version, summary, at)
        self._remember(key, written + self._anchor(lines[-1]))
        return written

    @refusals.writing()
    def _rewrite(self, key: Key, lines: Replacement, version: str) -> str:
        return self._writer.rewrite(key, lines, version)

    @refusals.writing()
    def delete(self, key: Key) -> None:
        """The main transcript goes last, so that a delete that fails leaves the session listed."""
        self._writer.discard_staged(key)
        streams = [key] if key.subpath else [*self._subkeys([key]), key]
        for some in _pages(streams):
            self.link.each(chain(*map(self._removal, some)), atomic=True)

    def _removal(self, key: Key) -> Iterator[Command]:
        yield "UNLINK", self._name(*key)
        yield "HDEL", self._name(key.project, EPOCHS), stream_field(key)
        if key.subpath:
            yield "SREM", self.keyspace.index_of(key), key.subpath
        else:
            yield "ZREM", self.keyspace.index_of(key), key.session
            yield "HDEL", self._name(key.project, SUMMARIES), key.session
            yield "ZREM", self._name(LATE), ":".join(key[:2])

    def close(self) -> None:
        self.link.close()

    def _members(self, project: str, cursor: int) -> tuple[int, dict[Key, Any]]:
        """A page of a project's sessions with their scores, and the cursor of the next."""
        [reply] = self.link.each([("ZSCAN", self._name(project, SESSIONS), cursor, "COUNT", _PAGE)])
        cursor, members = reply or (0, ())
        return cursor, {
            Key(project, session): score for member, score in members for session in texts([member])
        }

    def _scores(self, sessions: Iterable[Key]) -> list[Any]:
        return self.link.each(
            ("ZSCORE", self._name(key.project, SESSIONS), key.session) for key in sessions
        )

    def _subkeys(self, sessions: Collection[Key]) -> list[Key]:
        keys: dict[Key, None] = {}
        cursors = dict.fromkeys(sessions, 0)
        while cursors:
            replies = self.link.each(
                ("SSCAN", self._name(*key[:2], SUBKEYS), cursor, "COUNT", _PAGE)
                for key, cursor in cursors.items()
            )
            pages = {key: reply for key, reply in zip(cursors, replies, strict=True) if reply}
            for key, (_, members) in pages.items():
                keys |= {key._replace(subpath=subpath): None for subpath in texts(members)}
            cursors = {key: cursor for key, (cursor, _) in pages.items() if cursor}
        return list(keys)

    def _fields(self, hash_name: str, fields: Mapping[str, list[str]]) -> list[Any]:
        """The values of some fields in each project's hash."""
        asked = [(project, some) for project in fields for some in _pages(fields[project])]
        replies = self.link.each(
            ("HMGET", self._name(project, hash_name), *some) for project, some in asked
        )
        pairs = zip(asked, replies, strict=True)
        return [value for (_, some), reply in pairs for value in reply or [None] * len(some)]

    def _stamps(self, scores: Mapping[Key, Any]) -> dict[Key, Stamp]:
        keys = sorted(scores)
        counted = zip(keys, self.link.each(("LLEN", self._name(*key)) for key in keys), strict=True)
        lengths = {key: length for key, length in counted if length}
        fields: dict[str, list[str]] = {}
        for key in lengths:
            fields.setdefault(key.project, []).append(stream_field(key))
        return {
            key: Stamp(version_of(epoch, length, scores[key]), (scores[key] or 0) / 1000 or None)
            for (key, length), epoch in zip(
                lengths.items(), self._fields(EPOCHS, fields), strict=True
            )
        }


def _pages(items: list[Any]) -> Iterator[list[Any]]:
    return (items[start : start + _PAGE] for start in range(0, len(items), _PAGE))
