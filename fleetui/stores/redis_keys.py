"""The names of a store's keys in Redis, and finding them without holding the server up."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from fleetui.stores.backend import Doubt, Key
from fleetui.stores.places import Discovery, PlaceMemory, choices
from fleetui.stores.redis_link import RedisLink

SESSIONS, SUBKEYS, SUMMARIES, EPOCHS = "__sessions", "__subkeys", "__summaries", "__epochs"
STAGED = "__staged"
LATE = "fleetui.late"
"""When each session was last given entries that its score dates earlier."""
RESERVED = (SESSIONS, SUBKEYS, SUMMARIES, EPOCHS, STAGED)
_SCAN_STEP = 5_000
_SAMPLED = 10
_SCORES_AT_ONCE = 1_000

Index = tuple[str, ...]
"""`(project, __sessions)` or `(project, session, __subkeys)`."""


class KeyScan(Struct, array_like=True):
    """How far a scan of every node's keys has got."""

    node: str = ""
    cursor: int = 0
    is_done: bool = False


class Keyspace:
    """The keys under one prefix. With a `memory`, that is the one which holds sessions."""

    def __init__(
        self, link: RedisLink, identity: str, prefix: str, memory: PlaceMemory | None
    ) -> None:
        self._link = link
        self.discovery = Discovery(memory, identity, _option, "") if memory else None
        self._prefix = None if memory else prefix and f"{prefix}:"
        self._has_scanned = False
        self._samples: dict[str, list[Index]] = {}
        """Some indexes of each prefix, from the scan that is under way."""

    @property
    def prefix(self) -> str:
        """What every key starts with. The first use may have to look for it."""
        if self.discovery and self._prefix is None:
            self._prefix = self.discovery.place
        if self._prefix is None:
            self.discover()
        return self._prefix or ""

    @property
    def is_settled(self) -> bool:
        return not self.discovery or self.discovery.place is not None

    @property
    def rivals(self) -> list[str]:
        return self.discovery.rivals if self.discovery else []

    def name(self, *names: str) -> str:
        return self.prefix + ":".join(filter(None, names))

    def index_of(self, key: Key) -> str:
        """The set or sorted set that lists a stream."""
        return self.name(*((*key[:2], SUBKEYS) if key.subpath else (key.project, SESSIONS)))

    def parts(self, name: str) -> list[str]:
        """A key's project, session and subpath, as far as it has them and is ours."""
        return name[len(self.prefix) :].split(":", 2) if name.startswith(self.prefix) else []

    def settle(self) -> None:
        """Before a write: fix the prefix."""
        if self.discovery:
            if not self.is_settled:
                self.discover()  # The store was empty at the last look, but may not be now.
            self._prefix = self.discovery.settle([""])

    def recall_again(self) -> bool:
        if self.discovery and self.discovery.recall_again():
            self._prefix = self.discovery.place
            return True
        return False

    def doubt(self) -> Doubt | None:
        if not (discovery := self.discovery):
            return None
        if not self._has_scanned or discovery.place is None:
            self.discover()
        if discovery.rivals:
            options = choices([_option(self._prefix or ""), *discovery.rivals])
            return Doubt("rivals", f"add one of {options} to its URL")
        fix = "add the service's ?prefix=NAME to its URL, or a bare ?prefix= if it has none"
        if discovery.place is None:
            return Doubt("unseen", fix)
        return None if discovery.place else Doubt("default", fix)

    def discover(self) -> None:
        scan = KeyScan()
        samples: dict[str, list[Index]] = {}
        while not scan.is_done:
            _add_samples(samples, self._any_indexes(scan, _SCAN_STEP))
        self._choose(samples)

    def scan(self, scan: KeyScan, pattern: str, step: int = _SCAN_STEP) -> list[str]:
        """The names that match among about `step` more keys."""
        nodes = self._link.nodes()
        places = list(nodes)
        if scan.node not in nodes:
            scan.node, scan.cursor = places[0], 0
        command = "SCAN", scan.cursor, "MATCH", pattern, "COUNT", step
        scan.cursor, names = self._link.ask(nodes[scan.node], *command)
        if not scan.cursor:
            later = places[places.index(scan.node) + 1 :]
            scan.node, scan.is_done = (later[0], False) if later else ("", True)
        return texts(names)

    def indexes(self, scan: KeyScan, step: int = _SCAN_STEP) -> list[Index]:
        """The indexes among about `step` more keys. A whole scan also renews `rivals`."""
        if scan == KeyScan():
            if not self.is_settled:
                self.discover()
            self._samples = {}
        prefix, found = self.prefix, self._any_indexes(scan, step)
        _add_samples(self._samples, found)
        if scan.is_done and self.is_settled:
            self._choose(self._samples)
        return [index for start, index in found if start == prefix]

    def scored_since(self, since: float, at_once: int) -> Iterator[dict[Key, float]]:
        """The main transcripts written since a time, with their times: a round trip a step."""
        scan = KeyScan()
        while not scan.is_done:
            projects = [index[0] for index in self.indexes(scan) if index[-1] == SESSIONS]
            yield {}
            for start in range(0, len(projects), at_once):
                yield from self.scores(projects[start : start + at_once], since)
        yield self._late_writes(since)

    def _late_writes(self, since: float) -> dict[Key, float]:
        command = "ZRANGEBYSCORE", self.name(LATE), since * 1000, "+inf", "WITHSCORES"
        flat = self._link.each([command])[0] or ()
        return {
            Key(*name.split(":", 1)): float(score) / 1000
            for member, score in zip(flat[::2], flat[1::2], strict=True)
            for name in texts([member])
        }

    def scores(self, projects: Iterable[str], since: float) -> Iterator[dict[Key, float]]:
        # Oldest first, so that a session which is written meanwhile is met again and not lost.
        starts = dict.fromkeys(projects, (since * 1000, 0))
        while starts:
            replies = self._link.each(
                (
                    *("ZRANGEBYSCORE", self.name(project, SESSIONS), score, "+inf", "WITHSCORES"),
                    *("LIMIT", skipped, _SCORES_AT_ONCE),
                )
                for project, (score, skipped) in starts.items()
            )
            found: dict[Key, float] = {}
            for (project, start), flat in zip(list(starts.items()), replies, strict=True):
                scores = [float(score) for score in (flat or ())[1::2]]
                for member, score in zip((flat or ())[::2], scores, strict=True):
                    found |= {Key(project, session): score / 1000 for session in texts([member])}
                if len(scores) < _SCORES_AT_ONCE:
                    del starts[project]
                else:
                    is_one_score = scores[-1] == start[0]
                    starts[project] = scores[-1], start[1] + len(scores) if is_one_score else 0
            yield found

    def _any_indexes(self, scan: KeyScan, step: int) -> list[tuple[str, Index]]:
        """Each with its prefix."""
        start = "" if self.discovery else escape(self._prefix or "")
        split = (name.split(":") for name in self.scan(scan, f"{start}*:__s[eu][sb]*s", step))
        return [
            (":".join([*names[:-own], ""]), tuple(names[-own:]))
            for names in split
            if (own := {SESSIONS: 2, SUBKEYS: 3}.get(names[-1])) and own <= len(names)
        ]

    def _choose(self, samples: dict[str, list[Index]]) -> None:
        if self.discovery:
            in_use = [
                start for start, some in [*samples.items()] if self._has_sessions(start, some)
            ]
            self._prefix = self.discovery.choose(in_use) or ""
            self._has_scanned = True

    def _has_sessions(self, prefix: str, indexes: list[Index]) -> bool:
        """Keys of other programs may look like indexes.

        A project key that was made from a path shows by its name. A pinned one can be any word, so
        its index has to lead to a list.
        """
        if any(is_plainly_a_project(index[0]) for index in indexes):
            return True
        sample = [(prefix + ":".join(index[:-1]), index[-1]) for index in indexes]
        members = self._link.each(
            ("ZRANGE", f"{owner}:{index}", -_SAMPLED, -1)
            if index == SESSIONS
            else ("SRANDMEMBER", f"{owner}:{index}", _SAMPLED)
            for owner, index in sample
        )
        lengths = self._link.each(
            ("LLEN", f"{owner}:{member}")
            for (owner, _), listed in zip(sample, members, strict=True)
            for member in texts(listed or ())
        )
        return any(lengths)


def _add_samples(samples: dict[str, list[Index]], found: Iterable[tuple[str, Index]]) -> None:
    for prefix, index in found:
        if len(some := samples.setdefault(prefix, [])) < _SAMPLED:
            some.append(index)
        elif is_plainly_a_project(index[0]):
            some[0] = index


def is_plainly_a_project(name: str) -> bool:
    return name.startswith(("-", "fleetui."))


def escape(text: str) -> str:
    """For a pattern of SCAN."""
    return re.sub(r"([][*?\\])", r"\\\1", text)


def _option(prefix: str) -> str:
    return f"?prefix={prefix.removesuffix(':')}"


def texts(names: Iterable[bytes]) -> list[str]:
    """A name that is not UTF-8 is no session's."""
    decoded = []
    for name in names:
        with suppress(UnicodeDecodeError):
            decoded.append(name.decode())
    return decoded
