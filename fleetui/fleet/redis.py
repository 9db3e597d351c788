"""A fleet's state in Redis: a hash of records, and a sorted set that indexes it twice.

A field is `topic/key`, and holds `revision time value`. The index has `k field` for finding by
prefix, and `r topic/revision field` for finding what has changed.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, cast

from fleetui.fleet.server import FleetDown, Put, Record, RecordPage, Topic
from fleetui.stores import redis_link
from fleetui.stores.backend import StoreError

# With no colon in them, these cannot be taken for a store's keys.
_RECORDS, _INDEX = "fleetui.fleet.records", "fleetui.fleet.index"
_FIELDS_AT_ONCE = 1_000
_WRITE = """
local function digits(revision) return string.format('%016.0f', revision) end
local function revision_of(field)
    local held = redis.call('HGET', KEYS[1], field)
    return held and tonumber(held:sub(1, 16)) or 0
end
local function in_order(field, revision)
    return 'r ' .. string.match(field, '^[^/]*/') .. digits(revision) .. ' ' .. field
end
if ARGV[1] ~= '' and revision_of(ARGV[2]) ~= tonumber(ARGV[1]) then return false end
local time = redis.call('TIME')
local now = string.format('%d.%06d', time[1], time[2])
local head = math.max(revision_of('head') + 1, time[1] * 1000000 + time[2])
redis.call('HSET', KEYS[1], 'head', digits(head))
for at = 2, #ARGV, 3 do
    local field, is_erased, value = ARGV[at], ARGV[at + 1] == '1', ARGV[at + 2]
    redis.call('ZREM', KEYS[2], 'k ' .. field, in_order(field, revision_of(field)))
    if is_erased then
        redis.call('HDEL', KEYS[1], field)
    else
        redis.call('HSET', KEYS[1], field, digits(head) .. ' ' .. now .. ' ' .. value)
        redis.call('ZADD', KEYS[2], 0, 'k ' .. field, 0, in_order(field, head))
    end
end
return {now, digits(head)}
"""


class RedisServer:
    """A `FleetServer` on Redis."""

    label = "redis"

    def __init__(self, url: str) -> None:
        self._redis: Any = redis_link.client(url)
        self._write = self._redis.register_script(_WRITE)

    def changes(
        self, topics: Collection[Topic], after: int = 0, last: int | None = None
    ) -> RecordPage:
        ranges = ((f"r {topic}/{after + 1:016d}", f"r {topic}/") for topic in topics)
        return self._read(ranges, -1 if last is None else last)

    def find(self, prefixes: Collection[tuple[Topic, str]]) -> RecordPage:
        return self._read(((f"k {topic}/{key}", f"k {topic}/{key}") for topic, key in prefixes), -1)

    def write(self, puts: Sequence[Put], expect: int | None = None) -> RecordPage | None:
        words: list[str | bytes | int] = ["" if expect is None else expect]
        for topic, key, value in puts:
            words += (f"{topic}/{key}", int(value is None), value or b"")
        with self._errors():
            done = self._write((_RECORDS, _INDEX), words)
        return RecordPage(float(done[0]), int(done[1]), []) if done else None

    def close(self) -> None:
        self._redis.close()

    def _read(self, ranges: Iterable[tuple[str, str]], limit: int) -> RecordPage:
        """Each range runs from its first member to the end of a prefix.

        The values are fetched afterwards and in pieces, so that the server's other clients are
        never held up. One may be newer than the page, and then it comes again in the next.
        """
        with self._errors():
            asking = self._redis.pipeline().time().hget(_RECORDS, "head")
            for first, prefix in ranges:
                asking.zrevrangebylex(_INDEX, f"({prefix}\x7f", f"[{first}", 0, limit)
            (seconds, microseconds), head, *members = asking.execute()
            fields = [member.rpartition(b" ")[2] for member in chain(*members)]
            records = []
            for start in range(0, len(fields), _FIELDS_AT_ONCE):
                some = fields[start : start + _FIELDS_AT_ONCE]
                values = zip(some, self._redis.hmget(_RECORDS, some), strict=True)
                records += [_record(field, held) for field, held in values if held is not None]
        records.sort(key=lambda record: record.revision)
        return RecordPage(seconds + microseconds / 1e6, int(head or 0), records)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with redis_link.errors():
                yield
        except StoreError as error:
            raise FleetDown(self.label, error) from error


def _record(field: bytes, held: bytes) -> Record:
    """One that something else has damaged is passed on as a malformed value."""
    topic, _, key = field.decode(errors="replace").partition("/")
    try:
        revision, at, value = held.split(b" ", 2)
        return Record(cast(Topic, topic), key, value, int(revision), float(at))
    except ValueError:
        return Record(cast(Topic, topic), key, b"?", 0, 0)
