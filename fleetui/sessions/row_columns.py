"""A row as SQL has it: the columns by which it is sorted, filtered and summed."""

import os
import time
from typing import NamedTuple

from fleetui.model import labels
from fleetui.model.filters import Filter, facets, fits, row_text
from fleetui.model.session import HIDDEN_RANK, Session, urgency
from fleetui.model.totals import conditions_of
from fleetui.model.words import fold
from fleetui.state.database import Database

BY_URGENCY = "urgency, steady, -updated"
TIE_BREAK = "id, harness"
NOT_HIDDEN = f"urgency % 100 != {HIDDEN_RANK}"
"""As the filter `is:!hidden`, but the index that orders the list can answer it."""
LAST = "\U0010ffff"
"""In place of a missing title, repository or ticket, so that it sorts last."""


class Columns(NamedTuple):
    """All that queries know of a session."""

    harness: str
    id: str
    urgency: int
    steady: str
    """Agents at work go by worktree: by latest write they would change places all the time."""
    updated: float
    conditions: str
    tokens: float
    cost: float
    text: str
    facets: str
    place: str
    title: str
    repository: str
    host: str
    ticket: str

    @classmethod
    def of(cls, row: Session, *conditions: str) -> "Columns":
        danger, state, _ = urgency(row)
        place = labels.place_label(row).casefold()
        steady = f"{place} {row.id}" if row.state == "working" else ""
        return cls(
            *(row.harness, row.id, danger * 100 + state, steady),
            row.updated_at or 0,
            " ".join((*conditions_of(row), *conditions)),
            float(row.tokens.total) if row.tokens else 0,
            row.cost_usd or 0,
            *(row_text(row), facets(row), place, fold(row.title or "") or LAST),
            os.path.basename(row.repo or row.cwd or "") or LAST,
            labels.host_label(row),
            row.ticket or LAST,
        )


NAMES = ", ".join(Columns._fields)


def summed(table: str) -> str:
    """The SQL of a table of sums, and of the triggers that keep it in step with a table of rows."""
    add = f"""INSERT INTO {table}_totals VALUES ({{0}}.conditions, {{1}}1, {{1}}{{0}}.tokens,
        {{1}}{{0}}.cost) ON CONFLICT DO UPDATE SET sessions = sessions + excluded.sessions,
        tokens = tokens + excluded.tokens, cost = cost + excluded.cost"""
    return f"""
        CREATE TABLE {table}_totals (conditions TEXT PRIMARY KEY, sessions, tokens, cost);
        CREATE TRIGGER {table}_added AFTER INSERT ON {table} BEGIN {add.format("new", "")}; END;
        CREATE TRIGGER {table}_taken AFTER DELETE ON {table} BEGIN {add.format("old", "-")}; END"""


class Condition(NamedTuple):
    """Part of a query, with the values for its question marks."""

    sql: str = "TRUE"
    values: tuple[object, ...] = ()

    def and_(self, sql: str, *values: object) -> "Condition":
        return Condition(f"{self.sql} AND {sql}", (*self.values, *values))


def admitted_by(wanted: Filter, database: Database) -> Condition:
    """`Filter.admits`, for a query on this database."""
    condition = Condition()
    for seconds, is_older, is_negated in wanted.ages:
        test = f"(updated AND updated {'<' if is_older else '>='} ?)"
        condition = condition.and_(f"NOT {test}" if is_negated else test, time.time() - seconds)
    for patterns, is_negated in wanted.terms:
        if any("*" in pattern or "?" in pattern for pattern in patterns):
            database.define("fits", fits)
            test, values = f"fits(facets{', ?' * len(patterns)})", patterns
        else:
            test = f"(FALSE{' OR instr(facets, ?)' * len(patterns)})"
            values = tuple(f"\n{pattern}\n" for pattern in patterns)
        condition = condition.and_(f"NOT {test}" if is_negated else test, *map(storable, values))
    return condition


def with_words(wanted: Filter, condition: Condition) -> Condition:
    for word in wanted.folded:
        condition = condition.and_("instr(text, ?)", storable(word))
    return condition


def storable(text: str) -> str:
    """An argument need not be UTF-8. Then it matches nothing."""
    return "".join("\uffff" if "\ud800" <= letter <= "\udfff" else letter for letter in text)
