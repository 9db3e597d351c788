"""The second store, in which a batch outlasts its pod. docs/spool.md has the layout.

Each batch is a session of its own there, so adding one never races with removing another, and any
SDK store with `list_sessions` and `delete` will do.
"""

import math
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import anyio
import msgspec
from msgspec import Struct

from fleetui.guard.batch import KeptBatch, accepted_at, digest
from fleetui.guard.causes import cause_of
from fleetui.guard.names import StoreNames
from fleetui.guard.unnamed import ASK_AGAIN_AFTER, Evidence, is_unnamed
from fleetui.model.errors import UsageError
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.entries import SdkEntry, uuid_of
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.methods import has_method
from fleetui.stores.sdk import SessionStore
from fleetui.stores.urls import open_backend

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCHES, DELETED, WITNESSES = "fleetui-batches-v2", "fleetui-deleted-v2", "fleetui-witnesses-v2"
TIMEOUT = 3.0
LOOKUP_TIMEOUT = 5.0
"""Seconds that a request waits for all of its reads there together."""
CLAIM_FOR = 30.0
_REST = 5.0
"""Seconds for which a fallback that has timed out is not waited for again."""
_WITNESSES_TRIED, _WITNESSES_KEPT = 5, 100
_AT_ONCE = 8
_TOMBSTONES_LAST = 7 * 86_400
_EXPIRE_EVERY = 3_600.0
_NO_ANSWER = "the fallback did not answer in time"


class FallbackDown(StoreError):
    """The fallback did not answer or did not accept."""


class Claim(Struct):
    """A process's word that it is delivering a stream. One with `until` 0 takes that back."""

    by: str
    until: float


class FallbackBatch(Struct):
    """A batch in the fallback, with the claims that have been made on it, oldest first."""

    batch: KeptBatch
    claims: list[Claim]

    @property
    def claimant(self) -> str | None:
        """Whose is the earliest claim that still stands."""
        standing: list[Claim] = []
        for claim in self.claims:
            if not claim.until:
                standing = [other for other in standing if other.by != claim.by]
            elif claim.until > time.time():
                standing.append(claim)
        return standing[0].by if standing else None


def open_fallback(given: Any) -> Any:
    """The SDK store for a URL, or a user's own if it has the methods that a fallback needs."""
    if isinstance(given, str):
        # Writers and readers must agree on the place, so none is discovered.
        given = SessionStore(open_backend(given, discover=False))
    for method in ("append", "load", "list_sessions", "delete"):
        if not has_method(given, method):
            raise UsageError(f"a fallback is a store's URL, or a store with `{method}`")
    return given


def lookup_deadline() -> float:
    """For a request that begins now."""
    return anyio.current_time() + LOOKUP_TIMEOUT


@contextmanager
def answering_by(deadline: float) -> Iterator[None]:
    """Raises `FallbackDown` if the calls inside are not done by then."""
    with anyio.CancelScope(deadline=deadline) as scope:
        yield
    if scope.cancelled_caught:
        raise FallbackDown(_NO_ANSWER)


def batch_id(key: Key, name: str) -> str:
    """A listing is searched by its start: first for the session, then for the stream."""
    return _as_uuid(digest(key.session)[:12] + digest(*key)[:4] + digest(name)[:16])


def witnesses_id(store_name: str) -> str:
    return _as_uuid(digest(store_name).ljust(32, "0"))


def _as_uuid(digits: str) -> str:
    """Some adapters keep a session's id in a column of that type."""
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


class Fallback:
    """One store's batches in a fallback. A call ends soon, and raises `FallbackDown` if it fails.

    Besides that store's `names`, another counts once `load` reads one of its witnesses back there.
    A batch with no name counts on `evidence`.
    """

    def __init__(
        self,
        store: Any,
        names: StoreNames,
        load: Callable[[Key], Awaitable[list[SdkEntry]]],
        evidence: Evidence,
    ) -> None:
        self._evidence = evidence
        self._store, self._names, self._load_from_store = store, names, load
        self._claimant = os.urandom(8).hex()
        self._headers: dict[str, KeptBatch] = {}
        self._proven: set[str] = set()
        self._unproven_until: dict[str, float] = {}
        self._rests_until = 0.0
        self._next_expiry = -math.inf

    async def put(self, batch: KeptBatch, claim_for: float = 0) -> None:
        name = batch_id(batch.key, batch.name)
        text = batch.content().decode()
        entries = [{"type": "fleetui.batch", "uuid": name, "name": batch.name, "text": text}]
        if claim_for:
            entries.append(self._claim(time.time() + claim_for))
        await self._call("append", _key(BATCHES, name), entries)

    async def of_stream(self, key: Key) -> list[FallbackBatch]:
        found = await _for_each(self._read, await self._list(batch_id(key, "")[:18]))
        own = [kept for kept in found if kept and kept.batch.key == key]
        ours = {batch.name for batch in await self.ours_among([kept.batch for kept in own])}
        return [kept for kept in own if kept.batch.name in ours]

    async def headers(self, session: str | None = None) -> list[KeptBatch]:
        """The batches that are meant for any store, without their entries."""
        names = await self._list(batch_id(Key("", session), "")[:13] if session else "")
        known = {name: self._headers[name] for name in names if name in self._headers}

        async def learn(name: str) -> None:
            if kept := await self._read(name):
                known[name] = self._headers[name] = msgspec.structs.replace(kept.batch, entries=[])

        await _for_each(learn, [name for name in names if name not in known])
        if session is None:
            self._headers = dict(known)
        return [batch for batch in known.values() if session in (None, batch.key.session)]

    async def waiting(self, session: str | None = None) -> list[KeptBatch]:
        """The `headers` of this store's batches."""
        return await self.ours_among(await self.headers(session))

    async def with_entries(self, headers: Sequence[KeptBatch]) -> list[KeptBatch]:
        """Those of these batches that are still there."""
        found = await _for_each(self._read, [batch_id(batch.key, batch.name) for batch in headers])
        return [kept.batch for kept in found if kept]

    async def claim(self, batches: Sequence[FallbackBatch]) -> bool:
        """Whether this process may deliver these. Two that did at once would store them twice."""
        if any(kept.claimant not in (None, self._claimant) for kept in batches):
            return False
        if batches[0].claimant is None:
            name = batch_id(batches[0].batch.key, batches[0].batch.name)
            await self._call("append", _key(BATCHES, name), [self._claim(time.time() + CLAIM_FOR)])
            kept = await self._read(name)
            return kept is not None and kept.claimant == self._claimant
        return True

    async def release(self, key: Key) -> None:
        """Take back this process's claims on a stream that it could not deliver."""
        for kept in await self.of_stream(key):
            if kept.claimant == self._claimant:
                name = batch_id(key, kept.batch.name)
                await self._call("append", _key(BATCHES, name), [self._claim(0)])

    async def remove(self, batches: Sequence[KeptBatch]) -> None:
        """In this order. Each leaves a tombstone, for the pod that still has it on disk.

        A delivered one does too: its session may be deleted before that pod tries again.
        """

        async def leave_tombstone(name: str) -> None:
            await self._call("append", _key(DELETED, name), [{"type": "fleetui.deleted"}])

        names = [batch_id(batch.key, batch.name) for batch in batches]
        await _for_each(leave_tombstone, names)
        for name in names:
            await self._call("delete", _key(BATCHES, name))

    async def removed_among(self, batches: Sequence[KeptBatch], taken: set[str]) -> list[KeptBatch]:
        """Of some that are not here, those delivered or deleted. `taken` names any that were."""

        async def is_removed(batch: KeptBatch) -> bool:
            if batch.name in taken and accepted_at(batch.name) < time.time() - _TOMBSTONES_LAST:
                return True  # Its tombstone may have expired.
            return bool(await self._call("load", _key(DELETED, batch_id(batch.key, batch.name))))

        answers = await _for_each(is_removed, batches)
        return [batch for batch, answer in zip(batches, answers, strict=True) if answer]

    async def expire_tombstones(self) -> None:
        """Does nothing if it has lately been done."""
        if time.monotonic() < self._next_expiry:
            return
        self._next_expiry = time.monotonic() + _EXPIRE_EVERY
        expiry = (time.time() - _TOMBSTONES_LAST) * 1000
        listed = await self._call("list_sessions", DELETED)
        old = [_key(DELETED, each["session_id"]) for each in listed if 0 < each["mtime"] < expiry]
        await _for_each(lambda place: self._call("delete", place), old)

    async def add_witness(self, store_name: str, key: Key, uuid: str) -> None:
        place = _key(WITNESSES, witnesses_id(store_name))
        if len(await self._call("load", place) or ()) >= _WITNESSES_KEPT:
            await self._call("delete", place)
        await self._call("append", place, [{"type": "fleetui.witness", "key": [*key], "has": uuid}])

    async def ours_among(self, batches: Sequence[KeptBatch]) -> list[KeptBatch]:
        """Raises whatever the store does, if that has to be asked."""
        unnamed = [batch for batch in batches if is_unnamed(batch.store)]
        named = [batch for batch in batches if not is_unnamed(batch.store)]
        ours = [batch for batch in named if await self._is_ours(batch.store)]
        return ours + await self._evidence.ours_among(unnamed)

    async def _is_ours(self, store_name: str) -> bool:
        if store_name in self._proven or store_name in self._names:
            return True
        was_just_asked = time.monotonic() < self._unproven_until.get(store_name, 0)
        if was_just_asked or not self._names.may_be_witnessed(store_name):
            return False
        witnesses = await self._call("load", _key(WITNESSES, witnesses_id(store_name))) or []
        for witness in reversed(witnesses[-_WITNESSES_TRIED:]):
            with suppress(msgspec.ValidationError):
                key, uuid = msgspec.convert(
                    (witness.get("key"), witness.get("has")), tuple[Key, str]
                )
                if uuid in map(uuid_of, await self._load_from_store(key)):
                    self._proven.add(store_name)
                    return True
        self._unproven_until[store_name] = time.monotonic() + ASK_AGAIN_AFTER
        return False

    async def _list(self, start: str) -> list[str]:
        listed = await self._call("list_sessions", BATCHES)
        return [each["session_id"] for each in listed if each["session_id"].startswith(start)]

    async def _read(self, name: str) -> FallbackBatch | None:
        entries = await self._call("load", _key(BATCHES, name)) or []
        claims, batch = [], None
        for entry in entries:
            if entry.get("type") == "fleetui.batch":
                lines = str(entry.get("text")).encode(errors="backslashreplace").split(b"\n")
                batch = batch or KeptBatch.parse(str(entry.get("name")), lines)
            elif entry.get("type") == "fleetui.claim":
                with suppress(msgspec.ValidationError):
                    claims.append(msgspec.convert(entry, Claim))
        if entries and len(claims) == len(entries):  # They came just after their batch had gone.
            with suppress(FallbackDown):
                await self._call("delete", _key(BATCHES, name))
        return FallbackBatch(batch, claims) if batch else None

    def _claim(self, until: float) -> SdkEntry:
        return {"type": "fleetui.claim", "by": self._claimant, "until": until}

    async def _call(self, method: str, *arguments: object) -> Any:
        if time.monotonic() < self._rests_until:
            raise FallbackDown(_NO_ANSWER)
        try:
            with anyio.fail_after(TIMEOUT):
                return await getattr(self._store, method)(*arguments)
        except TimeoutError:
            self._rests_until = time.monotonic() + _REST
            raise FallbackDown(_NO_ANSWER) from None
        except Exception as error:
            raise FallbackDown(f"the fallback failed: {cause_of(error)}") from None


async def _for_each(
    call: Callable[[Item], Awaitable[Result]], items: Sequence[Item]
) -> list[Result]:
    """Several at a time. The first `FallbackDown` ends them all."""
    results: dict[int, Result] = {}
    failures: list[FallbackDown] = []
    numbered = enumerate(items)

    async def work() -> None:
        try:
            for at, item in numbered:
                results[at] = await call(item)
        except FallbackDown as error:
            failures.append(error)
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for _ in items[:_AT_ONCE]:
            group.start_soon(work)
    if failures:
        raise failures[0]
    return [results[at] for at in range(len(items))]


def _key(project: str, name: str) -> dict[str, str]:
    return key_to_sdk(Key(project, name))
