"""Writing a stream in Redis only if it is still at a version, in commands that are all short.

A rewrite builds the new list under another name, and renames it into place.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from fleetui import log
from fleetui.stores.backend import ABSENT, Key, StoreError
from fleetui.stores.batches import Replacement, batches
from fleetui.stores.dating import LATE_WRITES_KEPT_MS, is_late, next_mtime, now_ms
from fleetui.stores.redis_keys import EPOCHS, LATE, SESSIONS, STAGED, SUMMARIES, Keyspace, texts
from fleetui.stores.redis_link import RedisLink
from fleetui.stores.store import changed

BATCH_BYTES = 1 << 20
_STAGED_FOR_MS = 120_000
"""A staged list expires, so that a rewrite which dies leaves nothing behind."""
_ROOM_LEFT = 0.1
"""The share of `maxmemory` that staging leaves to the server's other clients."""
_PUT = """
local function put(list, staged, count, first)
  if count == '0' then
    for at = first, #ARGV, 1000 do
      redis.call('RPUSH', list, unpack(ARGV, at, math.min(at + 999, #ARGV)))
    end
    return
  end
  if redis.call('LLEN', staged) ~= tonumber(count) then
    error({err = 'BUSY the new copy was evicted before it was whole'})
  end
  local life = redis.call('PTTL', list)
  if life > 0 then redis.call('PEXPIRE', staged, life) else redis.call('PERSIST', staged) end
  redis.call('UNLINK', list)
  redis.call('RENAME', staged, list)
end
"""
"""Appends the arguments from `first` on or, given its count, puts the staged list in place."""
_WRITE = f"""{_PUT}
local list, staged, index, epochs, summaries = unpack(KEYS)
local member, stream, expected, count, epoch, mtime, summary = unpack(ARGV, 1, 7)
local main = member == stream
local length = redis.call('LLEN', list)
local score = main and tonumber(redis.call('ZSCORE', index, member)) or 0
local earlier = redis.call('HGET', epochs, stream) or ''
local function version(token) return string.format('%s:%d:%d', token, length, score) end
if (length > 0 and version(earlier) or '') ~= expected then return false end

if length == 0 or count ~= '0' then redis.call('HSET', epochs, stream, epoch)
else epoch = earlier end
put(list, staged, count, 8)
length = redis.call('LLEN', list)
if main then
  score = math.max(tonumber(mtime), math.floor(score) + (count == '0' and 1 or 0))
  redis.call('ZADD', index, string.format('%d', score), member)
  redis.call('HSET', summaries, member, version(epoch) .. ' ' .. summary)
else
  redis.call('SADD', index, member)
end
return version(epoch)
"""
_WRITE_LIST = f"""{_PUT}
if redis.call('LLEN', KEYS[1]) ~= tonumber(ARGV[1]) then return false end
put(KEYS[1], KEYS[2], ARGV[2], 3)
return redis.call('LLEN', KEYS[1])
"""
_SWAP_EPOCH = """
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return false end
return redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
"""


def stream_field(key: Key) -> str:
    """A stream's field in its project's hash of epochs."""
    return f"{key.session}:{key.subpath}" if key.subpath else key.session


def version_of(epoch: bytes | None, length: int, score: Any) -> str:
    return f"{(epoch or b'').decode()}:{length}:{int(float(score or 0))}"


class ListWriter:
    """Each write returns the new version, or raises `Conflict`."""

    def __init__(self, link: RedisLink, keyspace: Keyspace) -> None:
        self._link, self._keyspace = link, keyspace

    def append(
        self, key: Key, lines: Sequence[bytes], version: str, summary: bytes, at: int | None
    ) -> str:
        self._keyspace.settle()
        name = self._keyspace.name(*key)
        written = self._write(key, version, summary, lines, name, 0, next_mtime(0, at))
        if is_late(at):
            with log.tolerating("noting a late write", StoreError):  # An audit finds it too.
                self._note_late_write(key)
        return written

    def rewrite(self, key: Key, lines: Replacement, version: str) -> str:
        self._keyspace.settle()
        mtime = lines.made_at or (0 if version else now_ms())
        with self._staged(key, lines) as staged:
            return self._write(key, version, lines.summary, (), staged, lines.count, mtime)

    def _note_late_write(self, key: Key) -> None:
        """Its score will not show it to a watcher that goes by the scores."""
        name, now = self._keyspace.name(LATE), now_ms()
        self._link.each(
            [
                ("ZADD", name, now, ":".join(key[:2])),
                ("ZREMRANGEBYSCORE", name, 0, now - LATE_WRITES_KEPT_MS),
            ]
        )

    def discard_staged(self, key: Key) -> None:
        """Remove what any rewrite has staged for a subpath, or with a main key, for a session."""
        index, stem = self._staging_index(key), self._staging_stem(key)
        [names] = self._link.each([("SMEMBERS", index)])
        for name in texts(names or ()):
            if not key.subpath or name.rsplit(":", 2)[0] == stem:
                self._link.in_order(("UNLINK", name), ("SREM", index, name))

    def _staging_index(self, key: Key) -> str:
        """The set of a session's staged lists, by which a delete finds them without a scan."""
        return self._keyspace.name(key.project, key.session, STAGED)

    def _staging_stem(self, key: Key) -> str:
        """In a cluster, braces keep a staged list in the slot of the list that it replaces."""
        name = self._keyspace.name(*key)
        is_tagged = re.match(r"[^{]*\{[^}]+\}", name)
        return name if is_tagged else f"{self._keyspace.prefix}{{{name}}}"

    @contextmanager
    def _staged(self, key: Key, lines: Replacement) -> Iterator[str]:
        if lines.size > BATCH_BYTES:
            self._require_room(self._keyspace.name(*key), lines.size)
        index = self._staging_index(key)
        staged = f"{self._staging_stem(key)}:{os.urandom(6).hex()}:{STAGED}"
        listing = ("SADD", index, staged), ("PEXPIRE", index, 2 * _STAGED_FOR_MS)
        try:
            for batch in batches(lines, BATCH_BYTES):
                adding = ("RPUSH", staged, *batch), ("PEXPIRE", staged, _STAGED_FOR_MS)
                self._link.each([*listing, *adding])
            yield staged
        finally:
            with suppress(StoreError):  # Both expire.
                self._link.each([("UNLINK", staged), ("SREM", index, staged)])

    def _require_room(self, name: str, size: int) -> None:
        memory = self._link.info(self._link.node_of(name), "memory")
        if limit := memory.get("maxmemory"):
            room = max(0, int(limit * (1 - _ROOM_LEFT)) - memory["used_memory"])
            if size * 1.25 > room:  # The allocator rounds each entry up by as much as a quarter.
                raise StoreError(
                    f"a rewrite needs room for a second copy of {size >> 20:,} MB, and Redis can "
                    f"spare {room >> 20:,} MB; raise its maxmemory"
                )

    def _write(
        self,
        key: Key,
        version: str,
        summary: bytes,
        lines: Sequence[bytes],
        staged: str,
        count: int,
        mtime: int,
    ) -> str:
        if self._link.is_cluster:
            return self._write_in_steps(key, version, summary, lines, staged, count, mtime)
        name = self._keyspace.name
        hashes = name(key.project, EPOCHS), name(key.project, SUMMARIES)
        keys = name(*key), staged, self._keyspace.index_of(key), *hashes
        head = key.subpath or key.session, stream_field(key), version, count, _new_epoch()
        written: bytes | None = self._link.call(
            "EVAL", _WRITE, len(keys), *keys, *head, mtime, summary, *lines
        )
        if written is None:
            raise changed(key)
        return written.decode()

    def _write_in_steps(
        self,
        key: Key,
        version: str,
        summary: bytes,
        lines: Sequence[bytes],
        staged: str,
        count: int,
        mtime: int,
    ) -> str:
        """A cluster has a stream's list and its indexes on different nodes.

        The list's length guards the write itself. A rewrite changes the epoch before and after, so
        that no version read before it, or during it, is taken for one of the new list.
        """
        link, name, field = self._link, self._keyspace.name, stream_field(key)
        epochs, length = name(key.project, EPOCHS), int(version.split(":")[1]) if version else 0
        epoch, score = link.each(
            [("HGET", epochs, field), ("ZSCORE", name(key.project, SESSIONS), key.session)]
        )
        score = 0 if key.subpath else int(score or 0)
        if version not in (ABSENT, version_of(epoch, length, score)):
            raise changed(key)
        swap = "EVAL", _SWAP_EPOCH, 1, epochs, field, epoch or "", _new_epoch()
        if count and link.call(*swap) is None:
            raise changed(key)
        if not (
            now := link.call("EVAL", _WRITE_LIST, 2, name(*key), staged, length, count, *lines)
        ):
            raise changed(key)
        if count or not length:
            link.call("HSET", epochs, field, epoch := _new_epoch())
        if key.subpath:
            link.call("SADD", self._keyspace.index_of(key), key.subpath)
            return version_of(epoch, now, 0)
        score = max(score, mtime) if count else next_mtime(score, mtime)
        written = version_of(epoch, now, score)
        link.each(
            [
                ("ZADD", self._keyspace.index_of(key), "GT", score, key.session),
                (
                    "HSET",
                    name(key.project, SUMMARIES),
                    field,
                    b"%s %s" % (written.encode(), summary),
                ),
            ]
        )
        return written


def _new_epoch() -> bytes:
    return os.urandom(6).hex().encode()
