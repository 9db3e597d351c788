"""One batch as `guard` keeps it, on disk or in the fallback. docs/spool.md is the format.

clients/typescript/src/batch.ts is its twin, and clients/typescript/vectors.json holds both to it.
"""

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec import Struct

from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry, decode, encode, uuid_of

UNNAMED = "unnamed "
"""How the name begins that is made up for a store with none."""
is_batch_name = re.compile(r"\d{1,20}-\d{1,9}-\w+\.jsonl", re.ASCII).fullmatch


class SeenEntry(NamedTuple):
    """An entry that a store is known to have held."""

    key: Key
    uuid: str


class KeptBatch(Struct):
    """The entries of one `append`, with where they are meant to go."""

    name: str
    """`<order>-<entries>-<random>.jsonl`, where the order is a time in nanoseconds."""
    store: str
    """The name of its store. Empty in format 1."""
    key: Key
    follows: str | None
    """The `uuid` of the entry at which its writer last knew the stream to end."""
    entries: list[SdkEntry]
    witness: SeenEntry | None = None
    """Only if its store has no name."""

    @classmethod
    def new(
        cls, store: str, key: Key, follows: str | None, entries: list[SdkEntry], after: str = ""
    ) -> "KeptBatch":
        """It is ordered later than the batch named `after`, even if the clock has gone back."""
        order = max(time.time_ns(), order_of(after) + 1 if after else 0)
        name = f"{order:020d}-{len(entries)}-{os.urandom(4).hex()}.jsonl"
        return cls(name, store, key, follows, entries)

    @classmethod
    def parse(cls, name: str, lines: Iterable[bytes]) -> "KeptBatch | None":
        """None if its first line is unreadable, as after a power cut."""
        decoded = map(decode, lines)
        header = next(decoded, None) or {}
        parts = [header.get(field) for field in Key._fields]
        if not (is_batch_name(name) and all(isinstance(part, str) for part in parts)):
            return None
        store, follows = str(header.get("store", "")), header.get("follows")
        entries = [entry for entry in decoded if entry is not None]
        key = Key(*map(str, parts))
        batch = cls(name, store, key, follows if isinstance(follows, str) else None, entries)
        with suppress(msgspec.ValidationError):
            batch.witness = msgspec.convert(header.get("witness"), SeenEntry | None)
        return batch

    def content(self) -> bytes:
        header = {"store": self.store, **self.key._asdict(), "follows": self.follows}
        if self.witness:
            header["witness"] = [[*self.witness.key], self.witness.uuid]
        return b"".join(encode(line) + b"\n" for line in (header, *self.entries))

    @property
    def proof(self) -> SeenEntry | None:
        """An entry that its store has. The witness comes first, since an older clone lacks that."""
        return self.witness or (SeenEntry(self.key, self.follows) if self.follows else None)

    @property
    def uuids(self) -> list[str]:
        return [uuid for entry in self.entries if (uuid := uuid_of(entry))]


def covers(key: Key, other: Key) -> bool:
    """A main key stands for all of its session's streams."""
    return other == key or (not key.subpath and other[:2] == key[:2])


def order_of(name: str) -> int:
    return int(name.partition("-")[0])


def accepted_at(name: str) -> float:
    return order_of(name) / 1e9


def size_of(name: str) -> int:
    return int(name.split("-")[1])


def digest(*parts: str) -> str:
    return sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:24]


def in_order(batches: Iterable[KeptBatch]) -> list[KeptBatch]:
    """By name, except that none comes before the one that it follows: pods' clocks differ."""
    waiting = sorted(batches, key=lambda batch: batch.name)
    holders = {uuid: batch.name for batch in reversed(waiting) for uuid in batch.uuids}
    ordered: dict[str, KeptBatch] = {}

    def is_ready(batch: KeptBatch) -> bool:
        holder = holders.get(batch.follows or "", batch.name)
        return holder == batch.name or holder in ordered

    while waiting:
        batch = waiting.pop(next((at for at, each in enumerate(waiting) if is_ready(each)), 0))
        ordered[batch.name] = batch
    return list(ordered.values())


def not_landed(batches: Iterable[KeptBatch], stored: Sequence[SdkEntry]) -> list[KeptBatch]:
    """A batch with no `uuid` has landed if the store has its entries after the one it follows."""
    positions = {uuid: at for at, entry in enumerate(stored) if (uuid := uuid_of(entry))}

    def has_landed(batch: KeptBatch) -> bool:
        if uuids := batch.uuids:
            return all(uuid in positions for uuid in uuids)
        if batch.follows is None:
            later = stored
        else:
            later = stored[positions.get(batch.follows, len(stored)) :]
        return all(entry in later for entry in batch.entries)

    return [batch for batch in batches if not has_landed(batch)]
