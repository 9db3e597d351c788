"""Rewriting a stream that can only be appended to. docs/stores.md describes the entry.

Deleting it and writing it again would lose whatever a service stored just before the delete, and
leave no session at all after a crash. So nothing is removed: one entry says how to read the rest.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any, Protocol, runtime_checkable

import msgspec
from msgspec import Struct

from fleetui.harnesses.jsonl import canonical_json
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry, uuid_of

AMENDMENT = "fleetui.amendment.v1"


@runtime_checkable
class Amendable(Protocol):
    """A store that reads its streams through their amendments."""

    def amend(self, key: Key, entries: Iterable[bytes], version: str) -> None:
        """As `Backend.replace`, for fleetui's readers. What is written meanwhile comes after."""


class _Amendment(Struct):
    """Rows by their names. They may come before this entry or after it."""

    order: list[str] = []
    hidden: list[str] = []


def is_amendment(row: Any) -> bool:
    return isinstance(row, dict) and row.get("type") == AMENDMENT


def as_amended(rows: Sequence[Any]) -> Sequence[Any]:
    """The rows that the last amendment orders, and then those that it does not name."""
    if not (amendments := [row for row in rows if is_amendment(row)]):
        return rows
    amendment, rows = _Amendment(), [row for row in rows if not is_amendment(row)]
    with suppress(msgspec.ValidationError):
        amendment = msgspec.convert(amendments[-1], _Amendment)
    places = _places(rows)
    ordered = [places[name].popleft() for name in amendment.order if places[name]]
    for name in amendment.hidden:
        if places[name]:
            places[name].popleft()
    shown = [rows[at] for at in (*ordered, *sorted(at for left in places.values() for at in left))]
    return _each_once(shown) if amendment.order else shown


def amending(rows: Sequence[Any], wanted: Sequence[SdkEntry]) -> list[SdkEntry]:
    """What to append. The amendment goes first, so that any part of this leaves a sound stream."""
    places = _places([row for row in rows if not is_amendment(row)])
    order, lacking = [*map(_name_of, wanted)], []
    for name, entry in zip(order, wanted, strict=True):
        if places[name]:
            places[name].popleft()
        else:
            lacking.append(entry)
    amendment = {"type": AMENDMENT, "hidden": [name for name in places for _ in places[name]]}
    if [*map(_name_of, as_amended([*rows, amendment, *lacking]))] != order:
        amendment["order"] = order
    return [amendment, *lacking]


def to_repeat(rows: Sequence[Any]) -> list[SdkEntry]:
    """What to append again for a reader that takes the last row for the end, as the SDK does."""
    shown = [row for row in as_amended(rows) if _uuid_of(row)]
    last_at = {uuid: at for at, row in enumerate(rows) if (uuid := _uuid_of(row))}
    places = [last_at[row["uuid"]] for row in shown]
    misplaced = (at for at in range(1, len(places)) if places[at] < places[at - 1])
    return shown[next(misplaced, len(shown)) :]


def _places(rows: Sequence[Any]) -> defaultdict[str, deque[int]]:
    places = defaultdict[str, deque[int]](deque)
    for at, row in enumerate(rows):
        places[_name_of(row)].append(at)
    return places


def _each_once(rows: list[Any]) -> list[Any]:
    first = {_uuid_of(row): at for at, row in reversed(list(enumerate(rows)))}
    return [row for at, row in enumerate(rows) if not _uuid_of(row) or first[row["uuid"]] == at]


def _uuid_of(row: Any) -> str | None:
    return uuid_of(row) if isinstance(row, dict) else None


def _name_of(row: Any) -> str:
    """Its `uuid`, or else a digest that does not depend on the order of its fields."""
    if uuid := _uuid_of(row):
        return uuid
    return blake2b(canonical_json(row).encode(), digest_size=12).hexdigest()
