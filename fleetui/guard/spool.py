"""Batches that `guard` has accepted and a store does not hold yet. docs/spool.md is the format.

`spool/v2/<store>/<stream>/` has a file for each batch. Whoever holds the lock on that folder may
deliver and remove them. `spool/v2/<store>.json` is a `Witness`. `spool/v2/<store>.withheld/` is a
spool of the batches whose session the store no longer had, kept for a while in case of a mistake.
"""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from fleetui.files import is_draft, private_folder, sync_path, write_atomically
from fleetui.guard.batch import UNNAMED, KeptBatch, accepted_at, digest, is_batch_name, size_of
from fleetui.harnesses.jsonl import read_document
from fleetui.model.labels import clock
from fleetui.model.text import count, entries, printable
from fleetui.state.context import Context
from fleetui.stores.backend import Key

_FORMAT, _RELEASED_FORMAT = "v2", "v1"
_ERROR = "error"
_HANDED_OVER = ".in-fallback"
_FLOCK, _LEASE = "flock", "lease"
"""Node.js has no `flock`, so each language also leaves a file that tells the other to wait."""
_LEASE_LASTS = 10
_IN_FLIGHT = 2.0
"""Seconds for which a batch that has not failed counts as on its way, rather than waiting."""
_ABANDONED_DRAFT = 3_600
_RACES = 10
_ABSENT = (FileNotFoundError, NotADirectoryError)
KEEP_WITHHELD = 7 * 86_400


class BatchQueue:
    """The batches of one stream, oldest first."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def batches(self) -> list[str]:
        return sorted(name for name in _names(self.folder) if is_batch_name(name))

    def head(self) -> str:
        return min(self.batches(), default="")

    def handed_over(self) -> set[str]:
        """The batches that the fallback has taken too."""
        names = _names(self.folder)
        return {name.removesuffix(_HANDED_OVER) for name in names if name.endswith(_HANDED_OVER)}

    def only_here(self) -> list[str]:
        """The batches that would go with this disk."""
        return sorted(set(self.batches()) - self.handed_over())

    def mark_handed_over(self, name: str) -> None:
        with suppress(OSError):  # Without the mark it is only handed over once more.
            Path(self.folder, name + _HANDED_OVER).touch(0o600)

    def strays(self) -> list[str]:
        """The paths of files here that fleetui did not write. They are left alone."""
        names = _names(self.folder)
        foreign = (name for name in names if not (is_batch_name(name) or _is_ours(name)))
        return [f"{self.folder}/{name}" for name in foreign]

    def put(self, batch: KeptBatch) -> None:
        """Once this returns, the batch outlives the process. After `sync`, also the machine."""
        path, content = f"{self.folder}/{batch.name}", [batch.content()]
        for _ in range(_RACES):
            with suppress(FileNotFoundError):  # Another process has just tidied the folder away.
                return write_atomically(path, content, sync=False)
        return write_atomically(path, content, sync=False)

    def sync(self, name: str) -> None:
        with suppress(FileNotFoundError):
            path = f"{self.folder}/{name}"
            for _ in ("batch", "stream", "store", "format", "spool", "state"):
                sync_path(path)
                path = os.path.dirname(path)

    def read(self, name: str, lines: int | None = None) -> KeptBatch | None:
        """None if it has been delivered meanwhile, or a power cut left it unreadable."""
        with suppress(FileNotFoundError), open(f"{self.folder}/{name}", "rb") as file:
            return KeptBatch.parse(name, islice(file, lines))
        return None

    def uuids(self) -> set[str]:
        batches = filter(None, map(self.read, self.batches()))
        return {uuid for batch in batches for uuid in batch.uuids}

    def header(self) -> KeptBatch | None:
        """The first batch that can be read, without its entries."""
        return next(filter(None, (self.read(name, 1) for name in self.batches())), None)

    def key(self) -> Key | None:
        return header.key if (header := self.header()) else None

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/{name}")

    def clear(self) -> None:
        for name in self.batches():
            self.remove(name)

    def move(self, names: Sequence[str], other: "BatchQueue") -> None:
        marked = self.handed_over()
        for name in names:
            os.rename(f"{self.folder}/{name}", f"{private_folder(other.folder)}/{name}")
            if name in marked:
                other.mark_handed_over(name)

    def tidy(self) -> None:
        """Remove its folder if that is empty, and nobody is busy with it."""
        with self.locked():
            pass

    def discard(self) -> None:
        """Remove its batches, and its folder unless somebody is busy with that."""
        with self.locked():
            self.clear()

    @property
    def error(self) -> str | None:
        """Why the store last did not take a batch."""
        with suppress(*_ABSENT), open(f"{self.folder}/{_ERROR}", "rb") as file:
            return file.read().decode(errors="replace")
        return None

    def save_error(self, error: str) -> None:
        write_atomically(f"{self.folder}/{_ERROR}", [error.encode()])

    @contextmanager
    def locked(self, *, expects_more: bool = False) -> Iterator[bool]:
        """False at once if another has the lock. An empty queue's folder goes on release.

        With `expects_more` a healthy one stays, since making it is most of what a batch costs.
        """
        try:
            descriptor = os.open(self.folder, os.O_RDONLY)
        except _ABSENT:
            yield False
            return
        try:
            if not self._lock(descriptor):
                yield False
                return
            try:
                yield (held := not self._is_leased())
            finally:
                self.remove(_FLOCK)
            if held and not (expects_more and self.error is None):
                self._tidy()
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
            os.close(descriptor)

    def _lock(self, descriptor: int) -> bool:
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(descriptor), os.stat(self.folder))
        return False

    def _is_leased(self) -> bool:
        """Each side leaves its own file before it looks for the other's, so one will see it."""
        with suppress(OSError):  # A full disk must not keep the backlog from leaving it.
            Path(self.folder, _FLOCK).touch(0o600)
        with suppress(FileNotFoundError):
            return abs(time.time() - os.path.getmtime(f"{self.folder}/{_LEASE}")) < _LEASE_LASTS
        return False

    def _tidy(self) -> None:
        with suppress(OSError):  # A batch has just arrived, or there is a stray file.
            if not self.batches():
                for name in filter(_is_ours, _names(self.folder)):
                    written = os.path.getmtime(f"{self.folder}/{name}")
                    lasts = _LEASE_LASTS if name == _LEASE else 0
                    lasts = _ABANDONED_DRAFT if is_draft(name) else lasts
                    if not lasts or written < time.time() - lasts:
                        self.remove(name)
                os.rmdir(self.folder)


class Witness(Struct):
    """An entry that a guard saw in its store. Whoever reads it back has the same store."""

    address: set[str]
    """What is known of where that store is, which tells it from a clone."""
    key: Key
    uuid: str
    is_named: bool = msgspec.field(default=False, name="named")


class Spool:
    """The queues that are meant for one store."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    @classmethod
    def of(cls, context: Context, name: str) -> "Spool":
        return cls(context.path("spool", _FORMAT, digest(name)))

    @classmethod
    def released(cls, context: Context, name: str) -> "Spool":
        """The one in format 1, which 0.1.0 wrote."""
        return cls(context.path("spool", _RELEASED_FORMAT, digest(name)))

    def is_for(self, name: str) -> bool:
        return os.path.basename(self.folder) == digest(name)

    def store_name(self) -> str | None:
        return next((first.store for queue in self.queues() if (first := queue.header())), None)

    def adopt(self, other: "Spool") -> None:
        """Take over the queues of another spool for the same store, but for any that is busy."""
        for queue in other.queues():
            with queue.locked() as held:
                if held and (key := queue.key()):
                    queue.move(queue.batches(), self.queue(key))

    def remove_if_empty(self) -> None:
        """Its withheld batches are found through it, so it stays until they have gone."""
        with suppress(FileNotFoundError):
            os.rmdir(self.withheld.folder)
        os.rmdir(self.folder)

    def backlog_of(self, session: str) -> list["StreamBacklog"]:
        return [queued for queued in waiting(self.queues()) if queued.key.session == session]

    @property
    def withheld(self) -> "Spool":
        return Spool(f"{self.folder}.withheld")

    def expire_withheld(self, *, is_store_lost: bool = False) -> None:
        """While the store is known to have lost data, their time starts again instead."""
        for queue in self.withheld.queues():
            with suppress(FileNotFoundError):  # Another process was first.
                if is_store_lost:
                    os.utime(queue.folder)
                elif os.path.getmtime(queue.folder) < time.time() - KEEP_WITHHELD:
                    queue.discard()

    @property
    def witness(self) -> Witness | None:
        return read_document(f"{self.folder}.json", Witness)

    def save_witness(self, witness: Witness) -> None:
        write_atomically(f"{self.folder}.json", [msgspec.json.encode(witness)])

    def queue(self, key: Key) -> BatchQueue:
        is_released = os.path.basename(os.path.dirname(self.folder)) == _RELEASED_FORMAT
        name = digest(repr(tuple(key))) if is_released else digest(*key)
        return BatchQueue(f"{self.folder}/{name}")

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
    only_here: int = 0
    """How many of its entries the fallback does not have, and would go with this disk."""

    @property
    def is_overdue(self) -> bool:
        return self.error is not None or abs(time.time() - self.first) > _IN_FLIGHT


def waiting(queues: Sequence[BatchQueue]) -> list[StreamBacklog]:
    found = []
    for queue in queues:
        if (names := queue.batches()) and (key := queue.key()):
            total, exposed = sum(map(size_of, names)), sum(map(size_of, queue.only_here()))
            first, last = accepted_at(names[0]), accepted_at(names[-1])
            found.append(StreamBacklog(queue, key, total, first, last, queue.error, exposed))
    return found


def spools(context: Context) -> list[Spool]:
    tops = (context.path("spool", version) for version in (_RELEASED_FORMAT, _FORMAT))
    return [Spool(f"{top}/{name}") for top in tops for name in _names(top) if "." not in name]


def backlog(context: Context) -> list[StreamBacklog]:
    """All that waits on this host, for whichever store."""
    return waiting([queue for spool in spools(context) for queue in spool.queues()])


def backlog_notices(context: Context) -> list[str]:
    notices = [
        f"{context.path('spool', name)} is from a newer fleetui and was left untouched. Upgrade."
        for name in _names(context.path("spool"))
        if name not in (_RELEASED_FORMAT, _FORMAT) and name.startswith("v")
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
        # No age in it, since a node logs a notice again whenever it changes.
        notices.append(
            f"Backlog: guard holds {held} of {sessions} "
            f"for the store, since {clock(oldest.first, '%b %d %H:%M')}"
            + (f" ({oldest.error})" if oldest.error else "")
            + ". Its service delivers it, now or when it next starts."
        )
        headers = filter(None, (queued.queue.header() for queued in overdue))
        if unnamed := [head for head in headers if (head.store or UNNAMED).startswith(UNNAMED)]:
            session = printable(min(unnamed, key=lambda head: head.name).key.session)
            notices[-1] += (
                f" If not, as its store has no name, run `fleetui mirror repair {session}`."
            )
    return notices


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except _ABSENT:
        return []


def _is_ours(name: str) -> bool:
    """Whether it is one of the files that fleetui keeps beside the batches."""
    return name in (_ERROR, _FLOCK, _LEASE) or name.endswith(_HANDED_OVER) or is_draft(name)
