"""Filters, as typed in the dashboard and after `ls`: `state:waiting repo:shop age:<2h words`."""

import re
import time
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import get_args

from fleetui.model.errors import UsageError
from fleetui.model.labels import true_copy
from fleetui.model.session import Authority, Mirror, Session, State

Test = Callable[[Session], bool]
_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_CHOICES: dict[str, tuple[tuple[str, ...], Callable[[Session], tuple[object, ...]]]] = {
    "state": (get_args(State), lambda row: (row.state,)),
    "authority": ((*get_args(Authority), "neither"), lambda row: (row.authority, true_copy(row))),
    "mirror": (
        (*get_args(Mirror), "at_risk", "alarm"),
        lambda row: (row.mirror, row.at_risk and "at_risk", row.alarm and "alarm"),
    ),
}
_TEXTS: dict[str, Callable[[Session], str | None]] = {
    "harness": lambda row: row.harness,
    "host": lambda row: row.writer_host or row.host,
    "repo": lambda row: (row.repo or row.cwd or "").rpartition("/")[2],
    "ticket": lambda row: row.ticket,
    "branch": lambda row: row.branch,
    "model": lambda row: row.model,
}


def duration(text: str) -> float:
    """Seconds from `90d`, `2h`, `1.5m`."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower())):
        raise UsageError(f"{text!r} is not a duration; write it like 30m, 2h or 90d")
    return float(found[1]) * _UNITS[found[2]]


class Filter:
    """A parsed filter. All terms must hold. `key:a,b` means either, and `key:!a` not."""

    def __init__(self, tests: list[Test], words: list[str]) -> None:
        self.words = words
        """The terms that are not `key:value`."""
        self.tests = tests
        self.folded = [word.casefold() for word in words]
        """Each has to be in a session's `row_text`."""

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Filter":
        tests, words = [], []
        for term in " ".join(texts).split():
            key, colon, value = term.partition(":")
            if not colon or key.lower() not in (*_CHOICES, *_TEXTS, "age"):
                words.append(term)
            elif value.lstrip("!"):
                test = _test(key.lower(), value.lstrip("!").casefold())
                tests.append(_negated(test) if value.startswith("!") else test)
        return cls(tests, words)

    def admits(self, session: Session) -> bool:
        """Whether the `key:value` terms hold."""
        for test in self.tests:  # noqa: SIM110 (a generator costs more, at each key and row)
            if not test(session):
                return False
        return True

    def matches(self, session: Session) -> bool:
        """Whether they hold, and the row itself has each of the words."""
        return self.admits(session) and all(word in row_text(session) for word in self.folded)


def row_text(session: Session) -> str:
    fields = (session.title, session.id, session.cwd, session.ticket, session.branch)
    return " ".join(filter(None, fields)).casefold()


def _negated(test: Test) -> Test:
    return lambda session: not test(session)


def _test(key: str, value: str) -> Test:
    wanted = [name for name in value.split(",") if name]
    if key == "age":
        limit, older = duration(value.lstrip("<>")), value.startswith(">")
        return lambda row: bool(row.updated_at and (time.time() - row.updated_at > limit) == older)
    if key in _TEXTS:
        text_of = _TEXTS[key]
        is_wanted = cache(lambda text: any(_is_named(text, name) for name in wanted))
        return lambda row: is_wanted(text_of(row))
    choices, values_of = _CHOICES[key]
    chosen = {choice for choice in choices if choice.startswith(tuple(wanted))}
    if unknown := [name for name in wanted if not any(c.startswith(name) for c in choices)]:
        raise UsageError(f"there is no {key}:{unknown[0]}; choose from {', '.join(choices)}")
    return lambda row: not chosen.isdisjoint(values_of(row))


def _is_named(text: str | None, name: str) -> bool:
    """The whole name, so that `ticket:T-1` is not also T-10; `*` stands for any text."""
    return text is not None and fnmatchcase(text.casefold(), name.replace("[", "[[]"))
