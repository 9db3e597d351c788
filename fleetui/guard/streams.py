"""Reading and writing the streams of a guarded store, so that no write makes a resume forget."""

import os
import time
from collections.abc import Sequence
from typing import Any

import anyio

from fleetui import log
from fleetui.files import write_atomically
from fleetui.guard.causes import tolerating
from fleetui.guard.history import Batch, StreamHistory, is_one_chain
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import TRANSCRIPT
from fleetui.harnesses.reading import Facts, Reading
from fleetui.model.session import SessionRef
from fleetui.model.text import one_line
from fleetui.observe.indexing.store_reader import harness_of
from fleetui.state.context import Context
from fleetui.state.folders import backups_of, path_part
from fleetui.stores.backend import Conflict, Key, StoreError, StreamPage
from fleetui.stores.dating import STILL_THE_LATEST, TICK, is_late, made_at
from fleetui.stores.entries import SdkEntry, decode, encode
from fleetui.stores.jsonb import EXACT, from_jsonb, to_jsonb
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.methods import has_method
from fleetui.stores.sdk import SessionStore, in_thread

_JOIN_TRIES = 4
_REORDERING_TIMEOUT = 3.0


def ref_of(key: Key) -> SessionRef:
    return SessionRef(harness_of(key.project), one_line(key.session))


async def history_of(
    key: Key, stored: Sequence[SdkEntry], batches: Sequence[Batch]
) -> StreamHistory:
    if key.subpath or (not batches and is_one_chain(stored)):
        return StreamHistory(stored, batches)
    return await in_thread(lambda: StreamHistory(stored, batches).rejoin())


class Streams:
    """The streams of any SDK store."""

    def __init__(self, context: Context, store: Any) -> None:
        self.store = store
        self._context = context
        is_own = isinstance(store, SessionStore)
        self._can_rewrite = is_own and not store.backend.why_not_replace(only_inserts=False)

    async def load(self, key: Key) -> list[SdkEntry]:
        """Without damaged rows, which an adapter still returns after a repair has hidden them."""
        rows = await self.store.load(key_to_sdk(key)) or ()
        return [_restored(row) if EXACT in row else row for row in rows if isinstance(row, dict)]

    async def send(self, key: Key, batch: Batch) -> None:
        """Append to a store that has just answered a load, and so may be refusing the content."""
        try:
            await self._append_late(key, batch)
        except Exception as error:
            if isinstance(error, TimeoutError) or [*map(_for_jsonb, batch)] == batch:
                raise
            for lacking in StreamHistory(await self.load(key), [batch]).unsent:
                await self._append_late(key, [*map(_for_jsonb, lacking)])

    async def _append_late(self, key: Key, batch: Batch) -> None:
        if isinstance(self.store, SessionStore):
            await self.store.append_late(key, batch)
        else:
            await self.store.append(key_to_sdk(key), batch)

    async def write(self, key: Key, history: StreamHistory) -> bool:
        """Store what is unsent, and leave no turn forgotten. Returns whether that took a join."""
        will_write = bool(history.unsent or history.needs_a_join)
        joined = await self._write(key, history)
        if will_write and not (key.subpath or isinstance(self.store, SessionStore)):
            # The entries are stored, whatever an adapter raises or however long it takes now.
            with (
                tolerating("keeping the latest session on top"),
                anyio.move_on_after(_REORDERING_TIMEOUT),
            ):
                await self._keep_the_latest_on_top(key, made_at(history.entries))
        return joined

    async def _keep_the_latest_on_top(self, written: Key, last_turn: int) -> None:
        if not (is_late(last_turn) and has_method(self.store, "list_sessions")):
            return
        listed = await self.store.list_sessions(written.project)
        times = {Key(written.project, row["session_id"]): row["mtime"] for row in listed}
        times.pop(written, None)
        ahead = max(times, key=times.__getitem__, default=None)
        if ahead and made_at(await self.load(ahead)) > last_turn:
            await anyio.sleep(TICK)
            await self.store.append(key_to_sdk(ahead), [dict(STILL_THE_LATEST)])

    async def _write(self, key: Key, history: StreamHistory) -> bool:
        joined, may_rewrite = False, self._can_rewrite
        for _ in range(_JOIN_TRIES):
            unsent = history.unsent
            if not history.needs_a_join:
                for batch in unsent:
                    await self.send(key, batch)
                if key.subpath or not unsent:
                    return joined
            elif not (may_rewrite and history.stored):
                await self.send(key, await in_thread(history.join_as_appends))
            else:
                try:
                    await self.store.threads.run(self._rewrite, key, unsent)
                except (StoreError, OSError) as error:
                    if not (may_rewrite := isinstance(error, Conflict)):
                        log.failure(f"rewriting {key.session} to rejoin its turns", error)
                    if not (stored := await self.load(key)):
                        raise
                    history = await history_of(key, stored, unsent)
                    continue
            joined |= history.needs_a_join
            # Another writer may have got in between the load and the write.
            history = await history_of(key, await self.load(key), [])
        if history.unsent:
            raise StoreError("the session kept changing while its turns were being rejoined")
        return joined

    def _rewrite(self, key: Key, unsent: list[Batch]) -> None:
        page = self.store.backend.read(key)
        stored = [entry for entry in map(decode, page.entries) if entry is not None]
        if len(stored) < len(page.entries):
            raise StoreError("a rewrite would remove its damaged rows")
        history = StreamHistory(stored, unsent).rejoin()
        if not (stored and history.needs_a_join):
            raise Conflict("it has changed since it was loaded")
        self._back_up(key, page)
        self.store.backend.replace(key, [*map(encode, history.entries)], page.version)

    def _back_up(self, key: Key, page: StreamPage) -> None:
        stamp = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(3).hex()}"
        folder = os.path.join(backups_of(self._context, ref_of(key)), stamp)
        write_atomically(f"{folder}/backup.json", [b'{"format": 1}\n'])
        path = f"{folder}/store/{path_part(key.project)}/{path_part(key.session)}.jsonl"
        write_atomically(path, (line + b"\n" for line in page.entries))


def _for_jsonb(entry: SdkEntry) -> SdkEntry:
    return decode(to_jsonb(encode(entry))) or entry


def _restored(entry: SdkEntry) -> SdkEntry:
    return decode(from_jsonb(encode(entry))) or entry


def read_entries(ref: SessionRef, entries: Sequence[SdkEntry]) -> Reading:
    reading = Reading("", ref.id, Facts())
    HARNESSES[ref.harness].reader.fold(reading, TRANSCRIPT, b"\n".join(map(encode, entries)))
    return reading
