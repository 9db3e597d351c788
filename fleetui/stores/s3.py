"""S3, in the layout of the SDKs' example adapters: one object, or part, for each batch.

A part carries the session's summary as metadata, with the version that it followed. So fleetui
adds no object of its own, and an append is two requests: a look at the last part, and a put.
"""

import os
import re
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from hashlib import blake2b
from itertools import islice

from fleetui.harnesses.jsonl import canonical_json
from fleetui.stores import refusals
from fleetui.stores.backend import (
    ABSENT,
    PAGE_BYTES,
    Conflict,
    Doubt,
    Feed,
    Key,
    ListingPage,
    Stamp,
    StoreError,
    StreamPage,
    Unsupported,
)
from fleetui.stores.batches import Replacement, batches
from fleetui.stores.dating import next_mtime
from fleetui.stores.entries import decode, uuid_of
from fleetui.stores.feeds import ListingFeed
from fleetui.stores.places import PlaceMemory, choices
from fleetui.stores.s3_bucket import Bucket, S3Object
from fleetui.stores.store import READERS, Store, changed

_PART = re.compile(r"([^/]+)/([^/]+)/(?:(.+)/)?(part-\d{13}-[0-9a-f]{6}\.jsonl)").fullmatch
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ID = re.compile(_UUID).fullmatch
_UNDER_A_PREFIX = re.compile(rf"(.+?)/[^/]+/{_UUID}(/|$)").match
_METADATA_LIMIT = 1_800
"""S3 allows 2 KB in all. A longer summary is folded again by whoever lists."""
_NOTHING = "0 0"
"""The count and digest of no parts."""
_READ_ATTEMPTS = 3
_PARTS_A_PAGE = 200
_PROJECTS_SAMPLED = 5
_RANKS_A_MILLISECOND = 16**6
_ONLY_INSERTS = (
    "S3 cannot swap several objects in one step, so entries can be put into a stream but not "
    "removed or reordered"
)

TimeOf = Callable[[Sequence[S3Object]], float]
_Run = dict[int, int]
"""Lines that go in at one place: the size of each, by its number among the wanted lines."""


def from_url(url: str, memory: PlaceMemory | None) -> "S3Store":
    return S3Store(Bucket(url))


class S3Store(Store):
    """A store in a bucket, with a folder for each stream."""

    pace = 5.0
    """At AWS's price for a listing, that is $65 a month."""

    def __init__(self, bucket: Bucket) -> None:
        super().__init__("s3", bucket.location)
        self._bucket = bucket
        self._rivals: list[str] | None = None
        self._deeper_prefixes: set[str] = set()
        """Those seen so far in the listing that is under way."""

    @property
    def sent(self) -> float:
        return self._bucket.sent

    @property
    def rivals(self) -> Sequence[str]:
        return self._rivals or ()

    def doubt(self) -> Doubt | None:
        if self._rivals is None:
            self.list_page()
        if self._rivals:
            return Doubt("rivals", f"if the service has a prefix, use {choices(self._rivals)}")
        fix = (
            f"add the service's prefix to its URL, or if it has none, a slash: {self._bucket.path}"
        )
        return None if self._bucket.is_named else Doubt("default", fix)

    def why_not_replace(self, *, only_inserts: bool) -> str | None:
        return None if only_inserts else _ONLY_INSERTS

    def follow(self, position: str = "", projects: Collection[str] = ()) -> Feed:
        return ListingFeed(self, position, lambda cursor, since: self._arrivals(cursor), pause=1.0)

    def written_since(self, since: float, projects: Collection[str] = ()) -> Iterator[list[Key]]:
        cursor: str | None = ""
        while cursor is not None:
            page = self._arrivals(cursor)
            times = [(stamp.modified or 0, Key(*key[:2])) for key, stamp in page.stamps.items()]
            yield [*{key: None for at, key in sorted(times, reverse=True) if at >= since}]
            cursor = page.cursor

    def list_page(self, cursor: str = "", projects: Collection[str] = ()) -> ListingPage:
        return self._list_page(cursor, _named_time)

    def _arrivals(self, cursor: str) -> ListingPage:
        """A page whose times also show a late write, whose part is named for an earlier time."""
        return self._list_page(cursor, _arrival_time)

    def _list_page(self, cursor: str, time_of: TimeOf) -> ListingPage:
        """A page ends between two sessions, since a version needs all of a stream's parts."""
        page, token = self._bucket.list_page("", after=cursor)
        objects = list(page)
        while token and not (objects and _owner(objects[0]) != _owner(objects[-1])):
            page, token = self._bucket.list_page("", after=cursor, token=token)
            objects += page
        if token:
            unfinished = _owner(objects[-1])
            objects = [found for found in objects if _owner(found) != unfinished]
        stamps = _stamps(objects, time_of)
        # A session under a further prefix looks like a subpath, with its id too far along.
        deeper = {
            key: self._bucket.path + found[1]
            for key in stamps
            if key.subpath and not _ID(key.session) and (found := _UNDER_A_PREFIX("/".join(key)))
        }
        self._deeper_prefixes = {*deeper.values(), *(self._deeper_prefixes if cursor else ())}
        self._rivals = sorted({*self._deeper_prefixes, *(self.rivals if token else ())})
        stamps = {key: stamp for key, stamp in stamps.items() if key not in deeper}
        return ListingPage(stamps, max(objects).name if token else None)

    def size(self, projects: Collection[str] = ()) -> int:
        if (page := self.list_page()).cursor is None:
            return len({key[:2] for key in page.stamps})
        names = list(self._bucket.folders(""))
        sample = names[:: -(-len(names) // _PROJECTS_SAMPLED)]
        counted = sum(len([*islice(self._bucket.folders(f"{name}/"), 5_000)]) for name in sample)
        return counted * len(names) // len(sample)

    def _projects_that_may_hold(self, session: str) -> Iterable[str]:
        return [name for name in self._bucket.folders("") if name.strip(".")]

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        with ThreadPoolExecutor(READERS) as pool:
            found = pool.map(lambda key: _stamps(self._bucket.list(_folder(key))), sessions)
            return {key: stamp for stamps in found for key, stamp in stamps.items()}

    def sessions(self, project: str) -> dict[Key, Stamp]:
        stamps = _stamps(self._bucket.list(f"{project}/"))
        return {key: stamp for key, stamp in stamps.items() if not key.subpath}

    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        def saved(key: Key) -> bytes | None:
            version = stamps[key].version
            _, _, name, etag = version.split(" ")
            # Another adapter's part has no summary. The caller then makes one from the entries.
            with suppress(Conflict, KeyError, ValueError, zlib.error):
                metadata = self._bucket.metadata(_folder(key) + name)
                if _version([S3Object(name, etag)], metadata["follows"]) == version:
                    return zlib.decompress(b64decode(metadata["summary"]))
            return None

        with ThreadPoolExecutor(READERS) as pool:
            found = zip(stamps, pool.map(saved, stamps), strict=True)
            return {key: summary for key, summary in found if summary}

    def read_page(self, key: Key, after: str = ABSENT, limit: int = PAGE_BYTES) -> StreamPage:
        for _ in range(_READ_ATTEMPTS):
            parts = self._parts(key)
            known = int(after.partition(" ")[0] or 0)
            start = known if _version(parts[:known]) == after else 0
            some = next(_groups(parts[start:], limit), ())
            end = start + len(some)
            with suppress(Conflict):  # A part changed since the listing, so list again.
                lines = [line for part in self._lines(some) for line in part]
                return StreamPage(lines, _version(parts[:end]), start > 0, more=end < len(parts))
        raise changed(key)

    @refusals.writing()
    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, at: int | None
    ) -> str:
        end = version.split(" ")[2:]
        # The last part is listed too, to see that it is still there.
        found = self._parts(key, after=end[0][:-1] if end else "")
        if [field for part in found for field in (_file(part), part.etag)] != end:
            raise changed(key)
        mtime = next_mtime(_mtime(found[-1]) if found else 0, at)
        name = _part_name(key, mtime)
        packed = b64encode(zlib.compress(summary)).decode()
        saving = not key.subpath and len(packed) < _METADATA_LIMIT
        metadata = {"follows": version or _NOTHING, "summary": packed} if saving else {}
        return _version([self._bucket.put(name, _body(lines), metadata)], version)

    @refusals.writing()
    def _rewrite(self, key: Key, lines: Replacement, version: str) -> str:
        """Fill each hole by rewriting one part to hold more lines, or a long one with new parts.

        Other adapters only add parts, so neither a crash here nor an append loses an entry.
        """
        if not version:
            return self.append(key, lines, version, dated=True)
        parts = self._parts(key)
        if _version(parts) != version:
            raise changed(key)
        held = [
            [_identity(line) for line in part]
            for group in _groups(parts, PAGE_BYTES)
            for part in self._lines(group)
        ]
        if (insertions := _insertions(held, lines)) is None:
            raise Unsupported(_ONLY_INSERTS)
        if self._parts(key) != parts:
            raise changed(key)
        before, at_the_end = insertions
        numbered, filled = enumerate(lines), list[S3Object]()

        def texts(run: _Run) -> Iterator[bytes]:
            return (next(line for at, line in numbered if at == number) for number in run)

        is_later, is_long = lines.made_at > _mtime(parts[-1]), _is_long(at_the_end)
        for part, identities in zip(parts, held, strict=True):
            first = next((name for name in identities if isinstance(name, str)), None)
            if _is_long(run := before.get(first, {})) and (
                names := _names_between(key, filled[-1:], part, len(run))
            ):
                for batch, name in zip(batches(texts(run), PAGE_BYTES), names, strict=False):
                    filled.append(self._put_beside(part, name, batch))
                del before[first]
            tail = at_the_end if part == parts[-1] and not (is_later or is_long) else {}
            if tail or any(before.get(identity) for identity in identities):
                old = zip(self._lines([part])[0], identities, strict=True)
                new = [each for line, name in old for each in (*texts(before.pop(name, {})), line)]
                part = self._bucket.put(part.name, _body([*new, *texts(tail)]), {}, part.etag)
            filled.append(part)
        if is_long:
            return self.append(key, texts(at_the_end), _version(filled), dated=True)
        if at_the_end and is_later:  # In a part of its own, whose name gives the session its time.
            name = _part_name(key, lines.made_at)
            filled.append(self._put_beside(filled[-1], name, texts(at_the_end)))
        return _version(filled)

    def _put_beside(self, neighbour: S3Object, name: str, lines: Iterable[bytes]) -> S3Object:
        """Add a part, and take it back if its neighbour has gone: the session has been deleted."""
        added = self._bucket.put(name, _body(lines), {})
        try:
            self._bucket.metadata(neighbour.name)
        except Conflict:
            self._bucket.delete([added])
            raise
        return added

    @refusals.writing()
    def supersede(self, key: Key, entry: bytes, version: str) -> str:
        earlier = self._parts(key)
        self.append(key, [entry], version)
        self._bucket.delete(earlier)
        return _version(self._parts(key))

    @refusals.writing()
    def delete(self, key: Key) -> None:
        objects = self._bucket.list(_folder(key), deep=not key.subpath)
        # Main parts go last, so that a delete that fails halfway leaves the session listed.
        self._bucket.delete(sorted(objects, key=lambda part: -part.name.count("/")))

    def close(self) -> None:
        self._bucket.close()

    def _parts(self, key: Key, after: str = "") -> list[S3Object]:
        folder = _folder(key)
        objects = self._bucket.list(folder, deep=False, after=after and folder + after)
        return sorted(part for part in objects if _PART(part.name))

    def _lines(self, parts: Sequence[S3Object]) -> list[list[bytes]]:
        with ThreadPoolExecutor(READERS) as pool:
            bodies = (pool.map if len(parts) > 1 else map)(self._bucket.get, parts)
            return [[line for line in body.split(b"\n") if line.strip()] for body in bodies]


def _folder(key: Key) -> str:
    folder = "/".join(key if key.subpath else key[:2])
    if "/" in key.project + key.session or {"", ".", ".."} & set(folder.split("/")):
        raise StoreError(f"{folder!r} cannot be a folder in S3")
    return f"{folder}/"


def _part_name(key: Key, mtime: int) -> str:
    return f"{_folder(key)}part-{mtime:013d}-{os.urandom(3).hex()}.jsonl"


def _names_between(key: Key, earlier: Sequence[S3Object], later: S3Object, count: int) -> list[str]:
    """For so many parts, to be listed just before `later`. None if they do not fit."""
    end = _rank(later)
    start = _rank(earlier[-1]) if earlier else max(end - _RANKS_A_MILLISECOND, 0)
    step = (end - start) // (count + 1)
    ranks = range(start + step, end, step)[:count] if step else ()
    return [
        "{}part-{:013d}-{:06x}.jsonl".format(_folder(key), *divmod(rank, _RANKS_A_MILLISECOND))
        for rank in ranks
    ]


def _rank(part: S3Object) -> int:
    """The two numbers in its name as one, by which parts are in order."""
    return _mtime(part) * _RANKS_A_MILLISECOND + int(_file(part).removesuffix(".jsonl")[-6:], 16)


def _is_long(run: _Run) -> bool:
    return sum(run.values()) > PAGE_BYTES


def _owner(found: S3Object) -> list[str]:
    return found.name.split("/")[:2]


def _groups(parts: Sequence[S3Object], limit: int) -> Iterator[Sequence[S3Object]]:
    """The parts in order, about `limit` bytes at a time."""
    start = size = 0
    for end, part in enumerate(parts, 1):
        size += part.size
        if size >= limit or end - start == _PARTS_A_PAGE or end == len(parts):
            yield parts[start:end]
            start, size = end, 0


def _file(part: S3Object) -> str:
    return part.name.rpartition("/")[2]


def _mtime(part: S3Object) -> int:
    return int(_file(part).split("-")[1])


def _body(lines: Iterable[bytes]) -> bytes:
    return b"\n".join(lines) + b"\n"


def _version(parts: Sequence[S3Object], earlier: str = ABSENT) -> str:
    """How many parts there are, a running digest of them, and the name and ETag of the last."""
    if not parts:
        return earlier
    count, digest = (earlier or _NOTHING).split(" ")[:2]
    for part in parts:
        digest = blake2b(f"{digest}{_file(part)}{part.etag}".encode(), digest_size=8).hexdigest()
    return f"{int(count) + len(parts)} {digest} {_file(parts[-1])} {parts[-1].etag}"


def _named_time(parts: Sequence[S3Object]) -> float:
    return _mtime(parts[-1]) / 1000


def _arrival_time(parts: Sequence[S3Object]) -> float:
    arrived = datetime.fromisoformat(max(part.arrived for part in parts))
    return max(_named_time(parts), arrived.timestamp())


def _stamps(objects: Iterable[S3Object], time_of: TimeOf = _named_time) -> dict[Key, Stamp]:
    streams: dict[Key, list[S3Object]] = {}
    for part in sorted(objects):
        if (match := _PART(part.name)) and not {"", ".", ".."} & set(part.name.split("/")):
            streams.setdefault(Key(match[1], match[2], match[3] or ""), []).append(part)
    return {key: Stamp(_version(parts), time_of(parts)) for key, parts in streams.items()}


def _insertions(
    identities: Sequence[Sequence[str | bytes]], wanted: Iterable[bytes]
) -> tuple[dict[object, _Run], _Run] | None:
    """The wanted lines that the parts lack: those to put before each `uuid`, and those to put last.

    None if the parts hold a `uuid` that is not wanted, or hold them in another order.
    """
    held = Counter(identity for part in identities for identity in part)
    uuids = [identity for identity in held if isinstance(identity, str)]
    before: dict[object, _Run] = {}
    lacking: _Run = {}
    for number, line in enumerate(wanted):
        identity = _identity(line)
        if not held[identity]:
            lacking[number] = len(line)
        elif isinstance(identity, bytes):
            held[identity] -= 1
        elif identity not in before:
            before[identity], lacking = lacking, {}
    return (before, lacking) if list(before) == uuids else None


def _identity(line: bytes) -> str | bytes:
    """An entry's `uuid`, or for one that has none, a digest of its content."""
    if uuid := uuid_of(entry := decode(line)):
        return uuid
    content = line if entry is None else canonical_json(entry).encode()
    return blake2b(content, digest_size=16).digest()
