"""A fleet's state in Redis: a hash of records, and a sorted set that indexes it twice.

A field is `topic/key`, and holds `revision time value`. The index has `k field` for finding by
prefix, and `r topic/revision field` for finding what has changed.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection, Sequence
from itertools import chain
from typing import cast

from fleetui.state.shared.server import FleetDown, Page, Put, Record, Topic
from fleetui.stores import redis_link
from fleetui.stores.backend import StoreError

# With no colon in them, these cannot be taken for a store's keys.
_KEYS = ("fleetui.fleet.records", "fleetui.fleet.index")
_PRELUDE = """
local time = redis.call('TIME')
local now = string.format('%d.%06d', time[1], time[2])
local head = tonumber(redis.call('HGET', KEYS[1], 'head')) or 0
local function digits(revision) return string.format('%016.0f', revision) end
"""
_READ = f"""{_PRELUDE}
local found = {{now, digits(head)}}
for at = 2, #ARGV, 2 do
    local members = redis.call(
        'ZREVRANGEBYLEX', KEYS[2], ARGV[at + 1], ARGV[at], 'LIMIT', 0, ARGV[1])
    for from = 1, #members, 1000 do
        local fields = {{}}
        for n = from, math.min(from + 999, #members) do
            fields[#fields + 1] = members[n]:sub((members[n]:find(' ', 3, true) or 2) + 1)
        end
        for n, held in ipairs(redis.call('HMGET', KEYS[1], unpack(fields))) do
            if held then found[#found + 1] = fields[n] .. ' ' .. held end
        end
    end
end
return table.concat(found, '\\n')
"""
_WRITE = f"""{_PRELUDE}
local function revision_of(field)
    local held = redis.call('HGET', KEYS[1], field)
    return held and tonumber(held:sub(1, 16)) or 0
end
local function in_order(field, revision)
    return 'r ' .. string.match(field, '^[^/]*/') .. digits(revision) .. ' ' .. field
end
if ARGV[1] ~= '' and revision_of(ARGV[2]) ~= tonumber(ARGV[1]) then return false end
head = math.max(head + 1, time[1] * 1000000 + time[2])
redis.call('HSET', KEYS[1], 'head', digits(head))
for at = 2, #ARGV, 2 do
    local field, value = ARGV[at], ARGV[at + 1]
    redis.call('ZREM', KEYS[2], 'k ' .. field, in_order(field, revision_of(field)))
    if value == '-' then
        redis.call('HDEL', KEYS[1], field)
    else
        redis.call('HSET', KEYS[1], field, digits(head) .. ' ' .. now .. ' ' .. value)
        redis.call('ZADD', KEYS[2], 0, 'k ' .. field, 0, in_order(field, head))
    end
end
return now .. '\\n' .. digits(head)
"""
_ERASE = b"-"


class RedisServer:
    """Values are in base64, so that a whole answer can be one string, which is quick to parse."""

    label = "redis"

    def __init__(self, url: str) -> None:
        self._redis = redis_link.client(url)

    def changes(self, topics: Collection[Topic], after: int = 0, last: int | None = None) -> Page:
        ranges = ((f"[r {topic}/{after + 1:016d}", f"(r {topic}/\x7f") for topic in topics)
        return _page(self._run(_READ, -1 if last is None else last, *chain(*ranges)))

    def find(self, prefixes: Collection[tuple[Topic, str]]) -> Page:
        ranges = ((f"[k {topic}/{start}", f"(k {topic}/{start}\x7f") for topic, start in prefixes)
        return _page(self._run(_READ, -1, *chain(*ranges)))

    def write(self, puts: Sequence[Put], expect: int | None = None) -> Page | None:
        pairs = (
            (f"{topic}/{key}", _ERASE if value is None else b64encode(value))
            for topic, key, value in puts
        )
        words = (word for field, value in pairs for word in (field.encode(), value))
        answer = self._run(_WRITE, "" if expect is None else expect, *words)
        return _page(answer) if answer else None

    def close(self) -> None:
        self._redis.close()

    def _run(self, script: str, *arguments: str | bytes | int) -> bytes:
        try:
            with redis_link.errors():
                return cast(bytes, self._redis.register_script(script)(_KEYS, arguments))
        except StoreError as error:
            raise FleetDown(self.label, error) from error


def _page(answer: bytes) -> Page:
    now, head, *lines = answer.decode(errors="replace").split("\n")
    return Page(float(now), int(head), sorted(map(_record, lines), key=lambda one: one.revision))


def _record(line: str) -> Record:
    """One that something else has damaged is passed on as a malformed value."""
    field, _, held = line.partition(" ")
    topic, _, key = field.partition("/")
    try:
        revision, at, value = held.split(" ")
        return Record(cast(Topic, topic), key, b64decode(value), int(revision), float(at))
    except ValueError:
        return Record(cast(Topic, topic), key, b"?", 0, 0)
