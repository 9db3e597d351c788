"""Batches that `guard` has accepted and a store does not hold yet.

`spool/v1/<store>/<stream>/<order>-<entries>-<random>.jsonl` is one batch: a line that names its
key, then its entries. Whoever holds the lock on a stream's folder may deliver and remove them.
`spool/v1/<store>.json` is a `Witness`. `spool/v1/<store>.withheld/` is a spool of the batches whose
session the store no longer had, which are kept for a while in case that was a mistake.
"""

import fcntl
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256

import msgspec
from msgspec import Struct

from fleetui.files import is_draft, private_folder, sync_path, write_atomically
from fleetui.harnesses.jsonl import read_document
from fleetui.model.text import age, count, entries, printable
from fleetui.state.context import Context
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry, decode, encode, uuid_of

_FORMAT = "v1"
_ERROR = "error"
_IN_FLIGHT = 2.0
"""Seconds for which a batch that has not failed counts as on its way, rather than waiting."""
_ABANDONED_DRAFT = 3_600
_RACES = 10
_KEEP_WITHHELD = 7 * 86_400
_is_batch = re.compile(r"\d{1,20}-\d{1,9}-\w+\.jsonl", re.ASCII).fullmatch


class BatchQueue:
    """The batches of one stream, oldest first."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def batches(self) -> list[str]:
        return sorted(name for name in _names(self.folder) if _is_batch(name))

    def strays(self) -> list[str]:
        """The paths of files here that fleetui did not write. They are left alone."""
        foreign = (name for name in _names(self.folder) if not (_is_batch(name) or _is_ours(name)))
        return [f"{self.folder}/{name}" for name in foreign]

    def put(self, key: Key, lines: Sequence[bytes]) -> str:
        """Once this returns, the batch outlives the process. After `sync`, also the machine."""
        after = [_order(name) + 1 for name in self.batches()[-1:]]
        name = f"{max([time.time_ns(), *after]):020d}-{len(lines)}-{os.urandom(4).hex()}.jsonl"
        content = b"\n".join([encode(key._asdict()), *lines])
        for _ in range(_RACES):
            with suppress(FileNotFoundError):  # Another process has just tidied the folder away.
                return self._write(name, content)
        return self._write(name, content)

    def _write(self, name: str, content: bytes) -> str:
        write_atomically(f"{self.folder}/{name}", [content], sync=False)
        return name

    def sync(self, name: str) -> None:
        with suppress(FileNotFoundError):
            path = f"{self.folder}/{name}"
            for _ in ("batch", "stream", "store", "format", "spool", "state"):
                sync_path(path)
                path = os.path.dirname(path)

    def read(self, name: str) -> list[SdkEntry]:
        """Nothing, if it has been delivered meanwhile."""
        with suppress(FileNotFoundError), open(f"{self.folder}/{name}", "rb") as file:
            file.readline()
            return [entry for entry in map(decode, file) if entry is not None]
        return []

    def uuids(self) -> set[str]:
        return {
            uuid for name in self.batches() for entry in self.read(name) if (uuid := uuid_of(entry))
        }

    def key(self) -> Key | None:
        """None if there is no batch, or only one that a power cut left unreadable."""
        for name in self.batches():
            with suppress(FileNotFoundError), open(f"{self.folder}/{name}", "rb") as file:
                header = decode(file.readline()) or {}
                parts = [header.get(field) for field in Key._fields]
                if all(isinstance(part, str) for part in parts):
                    return Key(*map(str, parts))
        return None

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/{name}")

    def clear(self) -> None:
        for name in self.batches():
            self.remove(name)

    def move(self, names: Sequence[str], other: "BatchQueue") -> None:
        for name in names:
            os.rename(f"{self.folder}/{name}", f"{private_folder(other.folder)}/{name}")

    def discard(self) -> None:
        """Remove its batches, and its folder unless somebody is busy with that."""
        with self.locked():
            self.clear()

    @property
    def error(self) -> str | None:
        """Why the store last did not take a batch."""
        with suppress(FileNotFoundError), open(f"{self.folder}/{_ERROR}", "rb") as file:
            return file.read().decode(errors="replace")
        return None

    def save_error(self, error: str) -> None:
        write_atomically(f"{self.folder}/{_ERROR}", [error.encode()])

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """False at once if another has the lock. An empty queue's folder goes on release."""
        try:
            descriptor = os.open(self.folder, os.O_RDONLY)
        except FileNotFoundError:
            yield False
            return
        try:
            if held := self._lock(descriptor):
                yield held
                self._tidy()
            else:
                yield False
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
            os.close(descriptor)

    def _lock(self, descriptor: int) -> bool:
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(descriptor), os.stat(self.folder))
        return False

    def _tidy(self) -> None:
        with suppress(OSError):  # A batch has just arrived, or there is a stray file.
            if not self.batches():
                for name in filter(_is_ours, _names(self.folder)):
                    written = os.path.getmtime(f"{self.folder}/{name}")
                    if name == _ERROR or written < time.time() - _ABANDONED_DRAFT:
                        self.remove(name)
                os.rmdir(self.folder)


class Witness(Struct):
    """An entry that a user's adapter stored. A node that reads it back has the same store."""

    address: set[str]
    key: Key
    uuid: str


class Spool:
    """The queues that are meant for one store."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    @classmethod
    def of(cls, context: Context, destination: str) -> "Spool":
        return cls(context.path("spool", _FORMAT, _digest(destination)))

    @property
    def withheld(self) -> "Spool":
        return Spool(f"{self.folder}.withheld")

    def expire_withheld(self, *, is_store_lost: bool = False) -> None:
        """While the store is known to have lost data, their time starts again instead."""
        for queue in self.withheld.queues():
            with suppress(FileNotFoundError):  # Another process was first.
                if is_store_lost:
                    os.utime(queue.folder)
                elif os.path.getmtime(queue.folder) < time.time() - _KEEP_WITHHELD:
                    queue.discard()

    @property
    def witness(self) -> Witness | None:
        return read_document(f"{self.folder}.json", Witness)

    def save_witness(self, witness: Witness) -> None:
        write_atomically(f"{self.folder}.json", [msgspec.json.encode(witness)])

    def queue(self, key: Key) -> BatchQueue:
        return BatchQueue(f"{self.folder}/{_digest(repr(tuple(key)))}")

    def queues(self) -> list[BatchQueue]:
        return [BatchQueue(f"{self.folder}/{name}") for name in _names(self.folder)]


class StreamBacklog(Struct):
    """One stream's backlog."""

    queue: BatchQueue
    key: Key
    entries: int
    first: float
    last: float
    """When its oldest and its newest batch were accepted."""
    error: str | None

    @property
    def is_overdue(self) -> bool:
        return self.error is not None or abs(time.time() - self.first) > _IN_FLIGHT


def waiting(queues: Sequence[BatchQueue]) -> list[StreamBacklog]:
    found = []
    for queue in queues:
        if (names := queue.batches()) and (key := queue.key()):
            total = sum(int(name.split("-")[1]) for name in names)
            first, last = _order(names[0]) / 1e9, _order(names[-1]) / 1e9
            found.append(StreamBacklog(queue, key, total, first, last, queue.error))
    return found


def spools(context: Context) -> list[Spool]:
    top = context.path("spool", _FORMAT)
    return [Spool(f"{top}/{name}") for name in _names(top) if "." not in name]


def backlog(context: Context) -> list[StreamBacklog]:
    """All that waits on this host, for whichever store."""
    return waiting([queue for spool in spools(context) for queue in spool.queues()])


def backlog_notices(context: Context) -> list[str]:
    notices = [
        f"{context.path('spool', name)} is from a newer fleetui and was left untouched. Upgrade."
        for name in _names(context.path("spool"))
        if name != _FORMAT and name.startswith("v")
    ]
    notices += (
        f"{printable(path)} is not one of guard's batches, and is ignored."
        for spool in spools(context)
        for queue in spool.queues()
        for path in queue.strays()
    )
    if overdue := [queued for queued in backlog(context) if queued.is_overdue]:
        oldest = min(overdue, key=lambda queued: queued.first)
        sessions = count(len({queued.key.session for queued in overdue}), "session")
        held = entries(sum(queued.entries for queued in overdue))
        notices.append(
            f"Backlog: guard holds {held} of {sessions} "
            f"for the store, the oldest for {age(time.time() - oldest.first)}"
            + (f" ({oldest.error})" if oldest.error else "")
            + ". Its service delivers it, now or when it next starts."
        )
    return notices


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _is_ours(name: str) -> bool:
    """Whether it is one of the files that fleetui keeps beside the batches."""
    return name == _ERROR or is_draft(name)


def _order(name: str) -> int:
    return int(name.partition("-")[0])


def _digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]
