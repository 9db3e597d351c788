"""Redis, in the layout of the SDKs' example adapters.

Beside their keys, each project has two hashes: `__summaries`, and `__epochs`, a random token for
each stream that changes when it is begun or rewritten. Only writing uses Lua, so a user who may
only read can watch.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any
from zlib import crc32

from redis import OutOfMemoryError, ResponseError
from redis.client import Pipeline
from redis.commands.core import Script

from fleetui.stores import redis_link, refusals
from fleetui.stores.address import take_options
from fleetui.stores.backend import ABSENT, Doubt, Key, Stamp, StreamPage
from fleetui.stores.places import Discovery, PlaceMemory, choices
from fleetui.stores.store import Store, changed, current, next_mtime

_SESSIONS, _SUBKEYS, _SUMMARIES, _EPOCHS = "__sessions", "__subkeys", "__summaries", "__epochs"
_SCAN_STEP = 5_000
_SAMPLED = 10
_WRITE = """
local list, index, epochs, summaries = unpack(KEYS)
local member, stream, expected, rewrite, epoch, now, summary = unpack(ARGV, 1, 7)
local main = member == stream
local length = redis.call('LLEN', list)
local score = main and tonumber(redis.call('ZSCORE', index, member)) or 0
local earlier = redis.call('HGET', epochs, stream) or ''
local function version(token) return string.format('%s:%d:%d', token, length, score) end
if (length > 0 and version(earlier) or '') ~= expected then return false end

if length == 0 or rewrite == '1' then redis.call('HSET', epochs, stream, epoch)
else epoch = earlier end
if rewrite == '1' then redis.call('DEL', list) end
for first = 8, #ARGV, 1000 do
  length = redis.call('RPUSH', list, unpack(ARGV, first, math.min(first + 999, #ARGV)))
end
if main then
  if rewrite == '0' or score == 0 then score = math.max(tonumber(now), math.floor(score) + 1) end
  redis.call('ZADD', index, string.format('%d', score), member)
  redis.call('HSET', summaries, member, version(epoch) .. ' ' .. summary)
else
  redis.call('SADD', index, member)
end
return version(epoch)
"""
_DELETE = """
local project, session = unpack(ARGV)
for _, subpath in ipairs(#ARGV > 2 and {ARGV[3]} or redis.call('SMEMBERS', KEYS[1])) do
  redis.call('DEL', project .. session .. ':' .. subpath)
  redis.call('HDEL', project .. '__epochs', session .. ':' .. subpath)
  redis.call('SREM', KEYS[1], subpath)
end
if #ARGV == 2 then
  redis.call('DEL', project .. session)
  redis.call('ZREM', project .. '__sessions', session)
  redis.call('HDEL', project .. '__epochs', session)
  redis.call('HDEL', project .. '__summaries', session)
end
"""


def from_url(url: str, memory: PlaceMemory | None) -> "RedisStore":
    prefix = take_options(url, "prefix")[1].get("prefix")
    return RedisStore(url, (prefix or "").rstrip(":"), memory if prefix is None else None)


class RedisStore(Store):
    """A store in Redis, with a list for each stream."""

    def __init__(self, url: str, prefix: str, memory: PlaceMemory | None) -> None:
        self._redis: Any = redis_link.client(url)
        suffix = f"?prefix={prefix}" if prefix else ""
        super().__init__("redis", redis_link.location(self._redis) + suffix)
        self._discovery = memory and Discovery(memory, self.identity, _option)
        self._has_scanned = False
        self._prefix = None if memory else prefix and f"{prefix}:"
        """What every key starts with. None until it has been discovered."""
        self._last_read: dict[Key, tuple[str, int]] = {}

    @property
    def rivals(self) -> Sequence[str]:
        return self._discovery.rivals if self._discovery else ()

    def doubt(self) -> Doubt | None:
        if not (discovery := self._discovery):
            return None
        if not self._has_scanned or discovery.place is None:
            with redis_link.errors():
                self._indexes()
        if discovery.rivals:
            options = choices([_option(self._prefix or ""), *discovery.rivals])
            return Doubt("rivals", f"add one of {options} to its URL")
        fix = "add the service's ?prefix=NAME to its URL, or a bare ?prefix= if it has none"
        if discovery.place is None:
            return Doubt("unseen", fix)
        return None if discovery.place else Doubt("default", fix)

    def list_all(self, projects: Collection[str] = ()) -> dict[Key, Stamp]:
        with redis_link.errors():
            indexes = self._indexes()
            # A session whose main batches were all dropped has only its `__subkeys`.
            owners = [Key(*names[:2]) for names in indexes if len(names) == 3]
            listed = self._listed([names[0] for names in indexes if len(names) == 2])
            return self._stamps(listed | dict.fromkeys(self._subkeys(owners), 0))

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        with redis_link.errors():
            scores = self._each(
                ("ZSCORE", self._name(key.project, _SESSIONS), key.session) for key in sessions
            )
            mains = dict(zip(sessions, scores, strict=True))
            return self._stamps(mains | dict.fromkeys(self._subkeys(sessions), 0))

    def sessions(self, project: str) -> dict[Key, Stamp]:
        with redis_link.errors():
            return self._stamps(self._listed([project]))

    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        sessions = [key.session for key in stamps]
        with redis_link.errors():
            values = self._redis.hmget(self._name(project, _SUMMARIES), sessions)
        saved = zip(sessions, ((value or b"").partition(b" ") for value in values), strict=True)
        return current(
            project, stamps, ((session, at.decode(), text) for session, (at, _, text) in saved)
        )

    def read(self, key: Key, after: str = ABSENT) -> StreamPage:
        """Another adapter may have deleted the list and written a longer one. So a read carries on
        only from a version that this process has read, if the entry then last is still in place.
        """
        version, checksum = self._last_read.get(key, (ABSENT, 0))
        if after and after == version:
            epoch, length, _ = after.split(":")
            page = self._read(key, int(length) - 1)
            grew = len(page.entries) > 1 and page.version.startswith(f"{epoch}:")
            if (grew or page.version == after) and crc32(page.entries[0]) == checksum:
                return StreamPage(page.entries[1:], page.version, continued=True)
        return self._read(key, 0)

    def _read(self, key: Key, start: int) -> StreamPage:
        with redis_link.errors():
            try:
                epoch, score, entries = self._fetch(key, start, transaction=True)
            except OutOfMemoryError:  # A full server refuses even a transaction that only reads.
                epoch, score, entries = self._fetch(key, start, transaction=False)
        if not entries:
            self._last_read.pop(key, None)
            return StreamPage([], ABSENT)
        version = _version(epoch, start + len(entries), 0 if key.subpath else score)
        self._last_read[key] = version, crc32(entries[-1])
        return StreamPage(entries, version)

    def _fetch(self, key: Key, start: int, *, transaction: bool) -> list[Any]:
        """The entries come last, so that their version can be too old but never too new."""
        pipeline: Pipeline = self._redis.pipeline(transaction=transaction)
        pipeline.hget(self._name(key.project, _EPOCHS), _stream(key))
        pipeline.zscore(self._name(key.project, _SESSIONS), key.session)
        pipeline.lrange(self._name(*key), start, -1)
        return pipeline.execute()

    @refusals.writing()
    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, *, rewrite: bool
    ) -> str:
        project, session, subpath = key
        with redis_link.errors():
            if self._discovery and self._discovery.place is None:
                self._indexes()  # The store was empty at the last look, but may not be now.
            if self._discovery:
                self._prefix = self._discovery.settle([""])
            index = (session, _SUBKEYS) if subpath else (_SESSIONS,)
            names = [key[1:], index, (_EPOCHS,), (_SUMMARIES,)]
            head = subpath or session, _stream(key), version, int(rewrite), os.urandom(6).hex()
            written: bytes | None = self._write_script(
                [self._name(project, *name) for name in names],
                [*head, next_mtime(0), summary, *lines],
            )
        if written is None:
            raise changed(key)
        self._last_read[key] = written.decode(), crc32(lines[-1])
        return written.decode()

    @cached_property
    def _write_script(self) -> Script:
        return Script(self._redis, _WRITE)

    @refusals.writing()
    def delete(self, key: Key) -> None:
        with redis_link.errors():
            subkeys = self._name(key.project, key.session, _SUBKEYS)
            names = f"{self._name(key.project)}:", *filter(None, key[1:])
            self._redis.eval(_DELETE, 1, subkeys, *names)

    def close(self) -> None:
        self._redis.close()

    def _name(self, *names: str) -> str:
        if self._discovery and self._prefix is None:
            self._prefix = self._discovery.place
        if self._prefix is None:
            self._indexes()
        return (self._prefix or "") + ":".join(filter(None, names))

    def _indexes(self) -> list[list[str]]:
        """Each `[project, __sessions]` and `[project, session, __subkeys]` under the prefix."""
        prefix = "" if self._discovery else self._prefix or ""
        pattern = re.sub(r"([][*?\\])", r"\\\1", prefix) + "*:__s[eu][sb]*s"
        by_prefix: dict[str, list[list[str]]] = {}
        for name in _texts(set(self._redis.scan_iter(pattern, _SCAN_STEP))):
            names = name.split(":")
            if own := {_SESSIONS: 2, _SUBKEYS: 3}.get(names[-1]):
                by_prefix.setdefault(":".join([*names[:-own], ""]), []).append(names[-own:])
        if self._discovery:
            in_use = [found for found in by_prefix if self._has_sessions(found, by_prefix[found])]
            prefix = self._prefix = self._discovery.choose(in_use) or ""
            self._has_scanned = True
        return by_prefix.get(prefix, [])

    def _has_sessions(self, prefix: str, indexes: list[list[str]]) -> bool:
        """Keys of other programs may look like indexes.

        A project key that was made from a path shows by its name. A pinned one can be any word, so
        its index has to lead to a list.
        """
        if any(names[0].startswith(("-", "fleetui.")) for names in indexes):
            return True
        sample = [(prefix + ":".join(names[:-1]), names[-1]) for names in indexes[:_SAMPLED]]
        members = self._each(
            ("ZRANGE", f"{owner}:{index}", -_SAMPLED, -1)
            if index == _SESSIONS
            else ("SRANDMEMBER", f"{owner}:{index}", _SAMPLED)
            for owner, index in sample
        )
        lengths = self._each(
            ("LLEN", f"{owner}:{member}")
            for (owner, _), listed in zip(sample, members, strict=True)
            for member in _texts(listed or ())
        )
        return any(lengths)

    def _listed(self, projects: list[str]) -> dict[Key, Any]:
        commands = (
            ("ZRANGE", self._name(project, _SESSIONS), 0, -1, "WITHSCORES") for project in projects
        )
        return {
            Key(project, session): score
            for project, flat in zip(projects, self._each(commands), strict=True)
            if flat
            for member, score in zip(flat[::2], flat[1::2], strict=True)
            for session in _texts([member])
        }

    def _subkeys(self, sessions: Collection[Key]) -> list[Key]:
        sets = self._each(("SMEMBERS", self._name(*key[:2], _SUBKEYS)) for key in sessions)
        return [
            Key(key.project, key.session, subpath)
            for key, members in zip(sessions, sets, strict=True)
            for subpath in _texts(members or ())
        ]

    def _stamps(self, scores: Mapping[Key, Any]) -> dict[Key, Stamp]:
        by_project: dict[str, list[Key]] = {}
        for key in scores:
            by_project.setdefault(key.project, []).append(key)
        keys = [key for keys in by_project.values() for key in keys]
        lengths = self._each(("LLEN", self._name(*key)) for key in keys)
        epochs = self._each(
            ("HMGET", self._name(project, _EPOCHS), *map(_stream, keys))
            for project, keys in by_project.items()
        )
        return {
            key: Stamp(_version(epoch, length, scores[key]), float(scores[key] or 0) / 1000 or None)
            for key, length, epoch in zip(keys, lengths, chain(*epochs), strict=True)
            if length
        }

    def _each(self, commands: Iterable[tuple[object, ...]]) -> list[Any]:
        """The replies to commands sent together. A key of a foreign type reads as absent."""
        pipeline = self._redis.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        replies = pipeline.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, ResponseError) and "WRONGTYPE" not in str(reply):
                raise reply
        return [None if isinstance(reply, ResponseError) else reply for reply in replies]


def _option(prefix: str) -> str:
    return f"?prefix={prefix.removesuffix(':')}"


def _stream(key: Key) -> str:
    return f"{key.session}:{key.subpath}" if key.subpath else key.session


def _version(epoch: bytes | None, length: int, score: Any) -> str:
    return f"{(epoch or b'').decode()}:{length}:{int(float(score or 0))}"


def _texts(names: Iterable[bytes]) -> list[str]:
    """A name that is not UTF-8 is no session's."""
    texts = []
    for name in names:
        with suppress(UnicodeDecodeError):
            texts.append(name.decode())
    return texts
