"""The second store, in which a batch outlasts its pod. docs/spool.md has the layout.

Each batch is a session of its own there, so adding one never races with removing another, and any
SDK store with `list_sessions` and `delete` will do.
"""

import os
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from msgspec import Struct

from fleetui import log
from fleetui.guard.batch import KeptBatch, digest
from fleetui.model.errors import UsageError
from fleetui.stores.backend import Key, StoreError
from fleetui.stores.entries import SdkEntry, uuid_of
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.methods import has_method
from fleetui.stores.sdk import SessionStore
from fleetui.stores.urls import open_backend

BATCHES, DELETED, WITNESSES = "fleetui-batches-v2", "fleetui-deleted-v2", "fleetui-witnesses-v2"
TIMEOUT = 3.0
CLAIM_FOR = 30.0
_REST = 5.0
"""Seconds for which a fallback that has timed out is not waited for again."""
_WITNESSES_TRIED, _WITNESSES_KEPT = 5, 100
_ASK_AGAIN_AFTER = 10.0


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

    `is_named` says whether a batch's `store` is the one in question. With `load`, which reads that
    store, another name also counts once one of its witnesses is read back there.
    """

    def __init__(
        self,
        store: Any,
        is_named: Callable[[str], bool],
        load: Callable[[Key], Awaitable[list[SdkEntry]]] | None,
    ) -> None:
        self._store, self._is_named, self._load_from_store = store, is_named, load
        self._claimant = os.urandom(8).hex()
        self._headers: dict[str, KeptBatch] = {}
        self._proven: set[str] = set()
        self._unproven_until: dict[str, float] = {}
        self._rests_until = 0.0

    async def put(self, batch: KeptBatch, claim_for: float = 0) -> None:
        name = batch_id(batch.key, batch.name)
        text = batch.content().decode()
        entries = [{"type": "fleetui.batch", "uuid": name, "name": batch.name, "text": text}]
        if claim_for:
            entries.append(self._claim(time.time() + claim_for))
        await self._call("append", _key(BATCHES, name), entries)

    async def of_stream(self, key: Key) -> list[FallbackBatch]:
        found = [await self._read(name) for name in await self._list(batch_id(key, "")[:18])]
        return [
            kept
            for kept in found
            if kept and kept.batch.key == key and await self.is_ours(kept.batch.store)
        ]

    async def headers(self, session: str | None = None) -> list[KeptBatch]:
        """The batches that are meant for any store, without their entries."""
        names = await self._list(batch_id(Key("", session), "")[:13] if session else "")
        known = {}
        for name in names:
            if name in self._headers:
                known[name] = self._headers[name]
            elif kept := await self._read(name):
                known[name] = self._headers[name] = msgspec.structs.replace(kept.batch, entries=[])
        if session is None:
            self._headers = dict(known)
        return [batch for batch in known.values() if session in (None, batch.key.session)]

    async def waiting(self, session: str | None = None) -> list[KeptBatch]:
        """The `headers` of this store's batches."""
        return [batch for batch in await self.headers(session) if await self.is_ours(batch.store)]

    async def with_entries(self, headers: Sequence[KeptBatch]) -> list[KeptBatch]:
        """Those of these batches that are still there."""
        found = [await self._read(batch_id(batch.key, batch.name)) for batch in headers]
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

    async def remove(self, batches: Iterable[KeptBatch]) -> None:
        for batch in batches:
            await self._call("delete", _key(BATCHES, batch_id(batch.key, batch.name)))

    async def revoke(self, batches: Sequence[KeptBatch]) -> None:
        """Remove a deleted session's batches, and tell the pods that still have them on disk."""
        for batch in batches:
            name = batch_id(batch.key, batch.name)
            await self._call("append", _key(DELETED, name), [{"type": "fleetui.deleted"}])
        await self.remove(batches)

    async def is_revoked(self, batch: KeptBatch) -> bool:
        return bool(await self._call("load", _key(DELETED, batch_id(batch.key, batch.name))))

    async def add_witness(self, store_name: str, key: Key, uuid: str) -> None:
        place = _key(WITNESSES, witnesses_id(store_name))
        if len(await self._call("load", place) or ()) >= _WITNESSES_KEPT:
            await self._call("delete", place)
        await self._call("append", place, [{"type": "fleetui.witness", "key": [*key], "has": uuid}])

    async def is_ours(self, store_name: str) -> bool:
        """Raises whatever the store does, if that has to be asked."""
        if store_name in self._proven or self._is_named(store_name):
            return True
        load = self._load_from_store
        if not load or time.monotonic() < self._unproven_until.get(store_name, 0):
            return False
        witnesses = await self._call("load", _key(WITNESSES, witnesses_id(store_name))) or []
        for witness in reversed(witnesses[-_WITNESSES_TRIED:]):
            with suppress(msgspec.ValidationError):
                key, uuid = msgspec.convert(
                    (witness.get("key"), witness.get("has")), tuple[Key, str]
                )
                if uuid in map(uuid_of, await load(key)):
                    self._proven.add(store_name)
                    return True
        self._unproven_until[store_name] = time.monotonic() + _ASK_AGAIN_AFTER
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
            raise FallbackDown("the fallback did not answer in time")
        try:
            with anyio.fail_after(TIMEOUT):
                return await getattr(self._store, method)(*arguments)
        except TimeoutError:
            self._rests_until = time.monotonic() + _REST
            raise FallbackDown("the fallback did not answer in time") from None
        except Exception as error:
            raise FallbackDown(f"the fallback failed: {log.cause(error)}") from None


def _key(project: str, name: str) -> dict[str, str]:
    return key_to_sdk(Key(project, name))
