"""Reaching a wanted order by adding lines alone, for a store that cannot rewrite."""

import json
from collections import Counter
from collections.abc import Sequence

from fleetui.stores.entries import decode, uuid_of


def with_insertions(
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
