"""S3, in the layout of the SDKs' example adapters: one object, or part, for each batch.

A part carries the session's summary as metadata, with the version that it followed. So fleetui
adds no object of its own, and an append is two requests: a look at the last part, and a put.
"""

import json
import os
import re
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import blake2b

from fleetui.stores import refusals
from fleetui.stores.backend import (
    ABSENT,
    Conflict,
    Doubt,
    Key,
    Stamp,
    StoreError,
    StreamPage,
    Unsupported,
)
from fleetui.stores.entries import decode, uuid_of
from fleetui.stores.places import PlaceMemory, choices
from fleetui.stores.s3_bucket import Bucket, S3Object
from fleetui.stores.store import READERS, Store, changed, next_mtime

_PART = re.compile(r"([^/]+)/([^/]+)/(?:(.+)/)?(part-\d{13}-[0-9a-f]{6}\.jsonl)").fullmatch
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ID = re.compile(_UUID).fullmatch
_UNDER_A_PREFIX = re.compile(rf"(.+?)/[^/]+/{_UUID}(/|$)").match
_METADATA_LIMIT = 1_800
"""S3 allows 2 KB in all. A longer summary is folded again by whoever lists."""
_NOTHING = "0 0"
"""The count and digest of no parts."""
_READ_ATTEMPTS = 3
_ONLY_INSERTS = (
    "S3 cannot swap several objects in one step, so entries can be put into a stream but not "
    "removed or reordered"
)


def from_url(url: str, memory: PlaceMemory | None) -> "S3Store":
    return S3Store(Bucket(url))


class S3Store(Store):
    """A store in a bucket, with a folder for each stream."""

    def __init__(self, bucket: Bucket) -> None:
        super().__init__("s3", bucket.location)
        self._bucket = bucket
        self._rivals: list[str] | None = None

    @property
    def rivals(self) -> Sequence[str]:
        return self._rivals or ()

    def doubt(self) -> Doubt | None:
        if self._rivals is None:
            self.list_all()
        if self._rivals:
            return Doubt("rivals", f"if the service has a prefix, use {choices(self._rivals)}")
        fix = (
            f"add the service's prefix to its URL, or if it has none, a slash: {self._bucket.path}"
        )
        return None if self._bucket.is_named else Doubt("default", fix)

    def why_not_replace(self, *, only_inserts: bool) -> str | None:
        return None if only_inserts else _ONLY_INSERTS

    def list_all(self, projects: Collection[str] = ()) -> dict[Key, Stamp]:
        """A session under a further prefix looks like a subpath, with its id too far along."""
        stamps = _stamps(self._bucket.list(""))
        deeper = {
            key: found[1]
            for key in stamps
            if key.subpath and not _ID(key.session) and (found := _UNDER_A_PREFIX("/".join(key)))
        }
        self._rivals = sorted({self._bucket.path + prefix for prefix in deeper.values()})
        return {key: stamp for key, stamp in stamps.items() if key not in deeper}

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

    def read(self, key: Key, after: str = ABSENT) -> StreamPage:
        for _ in range(_READ_ATTEMPTS):
            parts = self._parts(key)
            known = int(after.partition(" ")[0] or 0)
            start = known if _version(parts[:known]) == after else 0
            with suppress(Conflict):  # A part changed since the listing, so list again.
                lines = [line for part in self._lines(parts[start:]) for line in part]
                return StreamPage(lines, _version(parts), continued=start > 0)
        raise changed(key)

    @refusals.writing()
    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, *, rewrite: bool
    ) -> str:
        if rewrite and version:
            return self._fill(key, lines, version)
        end = version.split(" ")[2:]
        # The last part is listed too, to see that it is still there.
        found = self._parts(key, after=end[0][:-1] if end else "")
        if [field for part in found for field in (_file(part), part.etag)] != end:
            raise changed(key)
        mtime = next_mtime(_mtime(found[-1]) if found else 0)
        name = f"{_folder(key)}part-{mtime:013d}-{os.urandom(3).hex()}.jsonl"
        packed = b64encode(zlib.compress(summary)).decode()
        saving = not key.subpath and len(packed) < _METADATA_LIMIT
        metadata = {"follows": version or _NOTHING, "summary": packed} if saving else {}
        return _version([self._bucket.put(name, _body(lines), metadata)], version)

    def _fill(self, key: Key, lines: list[bytes], version: str) -> str:
        """Fill each hole by rewriting one part to hold more lines.

        Other adapters only add parts, so neither a crash here nor an append loses an entry.
        """
        parts = self._parts(key)
        if _version(parts) != version:
            raise changed(key)
        before = self._lines(parts)
        if (filled := _with_insertions(before, lines)) is None:
            raise Unsupported(_ONLY_INSERTS)
        if self._parts(key) != parts:
            raise changed(key)
        return _version(
            [
                part if new == old else self._bucket.put(part.name, _body(new), {}, part.etag)
                for part, old, new in zip(parts, before, filled, strict=True)
            ]
        )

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


def _stamps(objects: Iterable[S3Object]) -> dict[Key, Stamp]:
    streams: dict[Key, list[S3Object]] = {}
    for part in sorted(objects):
        if (match := _PART(part.name)) and not {"", ".", ".."} & set(part.name.split("/")):
            streams.setdefault(Key(match[1], match[2], match[3] or ""), []).append(part)
    return {key: Stamp(_version(parts), _mtime(parts[-1]) / 1000) for key, parts in streams.items()}


def _with_insertions(
    parts: Sequence[Sequence[bytes]], wanted: Sequence[bytes]
) -> list[list[bytes]] | None:
    """The parts, with each wanted line that they lack put before the next one that they hold.

    None if they hold a `uuid` that is not wanted, or hold them in another order.
    """
    identities = [[_identity(line) for line in part] for part in parts]
    held = Counter(identity for part in identities for identity in part)
    uuids = [identity for identity in held if isinstance(identity, str)]
    before: dict[object, list[bytes]] = {}
    lacking: list[bytes] = []
    for line in wanted:
        identity = _identity(line)
        if not held[identity]:
            lacking.append(line)
        elif isinstance(identity, bytes):
            held[identity] -= 1
        elif identity not in before:
            before[identity], lacking = lacking, []
    if list(before) != uuids:
        return None
    filled: list[list[bytes]] = [[] for _ in parts]
    for lines, part, names in zip(filled, parts, identities, strict=True):
        for line, identity in zip(part, names, strict=True):
            lines += (*before.pop(identity, ()), line)
    filled[-1] += lacking
    return filled


def _identity(line: bytes) -> str | bytes:
    """An entry's `uuid`, or for one that has none, its content."""
    if (entry := decode(line)) is None:
        return line
    return uuid_of(entry) or json.dumps(entry, sort_keys=True).encode()
