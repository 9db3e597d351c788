"""Filters, as typed in the dashboard and after `ls`: `state:waiting repo:shop age:<2h words`."""

import re
import time
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple, get_args

from fleetui.model.errors import UsageError
from fleetui.model.failures import FailureCause
from fleetui.model.labels import true_copy
from fleetui.model.session import Authority, Mirror, RunawayKind, Session, State

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_CHOICES: dict[str, tuple[str, ...]] = {
    "state": (*get_args(State), "unread"),
    "failure": get_args(FailureCause),
    "runaway": get_args(RunawayKind),
    "authority": (*get_args(Authority), "neither"),
    "mirror": (*get_args(Mirror), "at_risk", "alarm"),
    "is": ("empty", "hidden", "archived"),
}
_VALUES: dict[str, Callable[[Session], tuple[str | None, ...]]] = {
    "state": lambda row: (row.state, "unread" if row.unread else None),
    "failure": lambda row: (row.failure,),
    "runaway": lambda row: tuple(row.runaways),
    "authority": lambda row: (row.authority, true_copy(row)),
    "mirror": lambda row: (
        row.mirror,
        "lost" if row.lost_by_store else None,
        "at_risk" if row.at_risk else None,
        row.alarm and "alarm",
    ),
    "is": lambda row: (
        "empty" if row.empty else None,
        "archived" if row.archived else None,
        "hidden" if row.is_hidden else None,
    ),
    "harness": lambda row: (row.harness,),
    "host": lambda row: (row.writer_host or row.host,),
    "repo": lambda row: ((row.repo or row.cwd or "").rpartition("/")[2],),
    "ticket": lambda row: (row.ticket,),
    "branch": lambda row: (row.branch,),
    "model": lambda row: (row.model,),
}


def duration(text: str) -> float:
    """Seconds from `90d`, `2h`, `1.5m`."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower())):
        raise UsageError(f"{text!r} is not a duration; write it like 30m, 2h or 90d")
    return float(found[1]) * _UNITS[found[2]]


def moment(text: str) -> float:
    """Unix seconds from how long ago it was (`2h`), a time of the last day, or a date and time."""
    from datetime import datetime, timedelta

    try:
        if clock := re.fullmatch(r"(\d\d?):(\d\d)", text.strip()):
            now = datetime.now()
            then = now.replace(hour=int(clock[1]), minute=int(clock[2]), second=0, microsecond=0)
            return (then if then <= now else then - timedelta(days=1)).timestamp()
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        if not re.search(r"[:-]", text):
            return time.time() - duration(text)
    raise UsageError(f"{text!r} is not a time; write it like 2h, 22:00 or '2027-01-04 22:00'")


class Term(NamedTuple):
    """One of a session's `facets` has to fit one of the patterns."""

    patterns: tuple[str, ...]
    is_negated: bool


class AgeTerm(NamedTuple):
    """A session has to be older, or no older, than so many seconds."""

    seconds: float
    is_older: bool
    is_negated: bool


class Filter:
    """A parsed filter. All terms must hold. `key:a,b` means either, and `key:!a` not."""

    def __init__(self, terms: list[Term], ages: list[AgeTerm], words: list[str]) -> None:
        self.terms, self.ages = terms, ages
        self.words = words
        """The terms that are not `key:value`."""
        self.folded = [word.casefold() for word in words]
        """Each has to be in a session's `row_text`."""

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Filter":
        terms, ages, words = [], [], []
        for term in " ".join(texts).split():
            key, colon, value = term.partition(":")
            key, is_negated, value = key.lower(), value.startswith("!"), value.lstrip("!")
            if not colon or key not in (*_VALUES, "age"):
                words.append(term)
            elif value and key == "age":
                ages.append(AgeTerm(duration(value.lstrip("<>")), value[0] == ">", is_negated))
            elif value:
                terms.append(Term(_patterns(key, value.casefold()), is_negated))
        return cls(terms, ages, words)

    @classmethod
    def of_ticket(cls, name: str) -> "Filter":
        return cls([Term((f"ticket:{name.casefold()}",), False)], [], [])

    @property
    def oldest(self) -> float | None:
        """The age in seconds past which no session can match, if there is one."""
        limits = (age.seconds for age in self.ages if not (age.is_older or age.is_negated))
        return min(limits, default=None)

    def admits(self, session: Session) -> bool:
        """Whether the `key:value` terms hold."""
        for seconds, is_older, is_negated in self.ages:
            written = session.updated_at
            if bool(written and (time.time() - written > seconds) == is_older) == is_negated:
                return False
        own = facets(session) if self.terms else ""
        return all(fits(own, *patterns) != is_negated for patterns, is_negated in self.terms)

    def matches(self, session: Session) -> bool:
        """Whether they hold, and the row itself has each of the words."""
        return self.admits(session) and all(word in row_text(session) for word in self.folded)


def row_text(session: Session) -> str:
    fields = (session.title, session.id, session.cwd, session.ticket, session.branch)
    return " ".join(filter(None, fields)).casefold()


def facets(session: Session) -> str:
    """Each `key:value` that it has, between newlines."""
    found = [
        f"{key}:{value}"
        for key, values in _VALUES.items()
        for value in values(session)
        if value is not None
    ]
    return "\n".join(("", *found, "")).casefold()


def fits(its_facets: str, *patterns: str) -> bool:
    """By the whole name, so that `ticket:T-1` is not also T-10; `*` stands for any text."""
    lines = its_facets.split("\n")
    return any(
        fnmatchcase(line, pattern.replace("[", "[[]")) for pattern in patterns for line in lines
    )


def _patterns(key: str, value: str) -> tuple[str, ...]:
    wanted = [name for name in value.split(",") if name]
    if choices := _CHOICES.get(key):
        if unknown := [name for name in wanted if not any(c.startswith(name) for c in choices)]:
            raise UsageError(f"there is no {key}:{unknown[0]}; choose from {', '.join(choices)}")
        wanted = [choice for choice in choices if choice.startswith(tuple(wanted))]
    return tuple(f"{key}:{name}" for name in wanted)
