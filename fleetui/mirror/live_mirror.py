"""Mirroring one session as it is written. A flush costs only what is new."""

import os
import time
from collections.abc import Callable
from contextlib import closing, suppress

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import TRANSCRIPT
from fleetui.harnesses.mirroring import Entry, File
from fleetui.harnesses.reading import Facts, Reading
from fleetui.mirror.transfer.backups import Backup
from fleetui.mirror.transfer.loaded_copies import (
    FileProgress,
    LoadedCopy,
    Rewritten,
    StreamName,
    list_files,
    read_local,
    read_onward,
    read_stored,
    require_memory,
)
from fleetui.mirror.transfer.merging import adds_to, branches, mended
from fleetui.mirror.transfer.to_store import (
    StoreWriter,
    in_sending_order,
    needed_writes,
    put_snapshot,
)
from fleetui.model.errors import FAILURES, Refused
from fleetui.model.session import SessionRef
from fleetui.model.text import entries
from fleetui.observe.cursor import FileVersion, chunks, open_file, version_of
from fleetui.observe.failure_logs.reports import record_failure
from fleetui.observe.homes import Home
from fleetui.observe.indexing.index import Index
from fleetui.state.context import Context
from fleetui.state.mirror_state import Failure, MirrorStates
from fleetui.stores.backend import ABSENT, Conflict, Key, StoreError

_SEARCH_EVERY = 5.0


class LiveMirror:
    """For the one process that mirrors a session's writer. It belongs to one thread.

    `allowed` is asked before each write to the store. The local files are the only backlog: after
    any failure the next flush sends whatever the store lacks, in order.
    """

    def __init__(
        self,
        context: Context,
        ref: SessionRef,
        home: str,
        allowed: Callable[[], bool] = lambda: True,
    ) -> None:
        self.error: str | None = None
        """Why the last flush failed."""
        self._context = context
        self._ref = ref
        self._home = Home(ref.harness, os.path.realpath(home), "extra")
        self._facet = HARNESSES[ref.harness].mirroring
        self._allowed = allowed
        self._transcripts: list[str] = []
        self._search_at = 0.0
        self._sent: dict[File, FileVersion] = {}
        self._project: str | None = None
        self._progress: dict[File, FileProgress] | None = None
        """None until the store is known to end exactly where these files have been read to."""
        self._versions: dict[StreamName, str] = {}
        self._snapshots: dict[StreamName, tuple[int, int]] = {}
        """How many of each the store has, and a hash of the last."""
        self._has_begun = False

    def flush(self) -> bool:
        """Send what is new, and say whether the store now has it all."""
        try:
            self._record_beginning()
            self.send()
        except FAILURES as error:
            self.error = str(error)
            log.failure(f"mirroring {self._ref.id}", error)
            return False
        self.error = None
        return True

    def finish(self) -> bool:
        """The last flush. If it fails, that is recorded, and a dashboard or node takes over."""
        self._search_at = 0
        with suppress(StoreError):  # The flush will meet the same error, and report it.
            self._forget_what_the_store_lost()
        done = self.flush() or self.flush()  # A connection that lay idle may have been dropped.
        recording = log.tolerating(f"recording the last flush of {self._ref.id}", *FAILURES)
        with recording, self._context.database.transaction():
            MirrorStates(self._context.database).end_mirroring(self._ref, flushed=done)
            if not done and self._transcripts:
                path = os.path.join(self._home.path, self._transcripts[0])
                failure = Failure(time.time(), f"the last flush failed: {self.error}", path=path)
                record_failure(self._context, self._ref, failure)
        return done

    def _forget_what_the_store_lost(self) -> None:
        """It may have lost what it took, as a Redis does that restarts without its data."""
        main = Key(self._project or "", self._ref.id)
        if sent := self._versions.get(StreamName(self._ref.id)):
            stamp = self._context.store.stamps([main]).get(main)
            if stamp is None or stamp.version != sent:
                self._sent, self._progress = {}, None

    def _record_beginning(self) -> None:
        if not self._has_begun:
            store = self._context.store.identity
            MirrorStates(self._context.database).begin_mirroring(self._ref, store)
            self._has_begun = True

    def send(self) -> None:
        """As `flush`, but it raises, and leaves the session's mirror state alone."""
        files = self._files()
        if files == self._sent or not files:
            return
        if not self._sent:
            self._send_parent()
        if self._project is None:
            self._choose_project(list(files))
        try:
            if self._progress is None:
                raise Rewritten
            changed = [file for file in files if files[file] != self._sent.get(file)]
            for file in sorted(changed, key=lambda file: in_sending_order(StreamName.of(file))):
                with suppress(FileNotFoundError):
                    self._send_onward(file, self._progress)
        except (Rewritten, Conflict):
            self._progress = None
            self._reconcile(list(files))
        self._sent = files

    def _files(self) -> dict[File, FileVersion]:
        """Looking for new transcripts costs more, so an idle session is searched less often."""
        files = self._stat()
        if files != self._sent or time.monotonic() >= self._search_at or not files:
            self._transcripts = self._facet.transcripts(self._home.path, self._ref.id)
            self._search_at = time.monotonic() + _SEARCH_EVERY
            files = self._stat()
        return files

    def _stat(self) -> dict[File, FileVersion]:
        versions = {}
        for file in list_files(self._facet, self._home, self._transcripts):
            with suppress(FileNotFoundError):
                status = os.stat(os.path.join(self._home.path, file.path))
                versions[file] = version_of(status)
        return versions

    def _choose_project(self, files: list[File]) -> None:
        """A session stays under the project that the store has it in, wherever its folder went."""
        store, own = self._context.store, files[0].place.project
        with closing(Index(self._context.path("cache"))) as index:
            places = [source.place for source in index.sources(store.identity).values()]
        projects = {own, *(place.project for place in places if place.id == self._ref.id)}
        found = store.stamps(
            {Key(project, file.place.id) for project in projects for file in files}
        )
        if not found and self._was_stored():
            found = {
                key: stamp for key, stamp in store.list_all().items() if key.session == self._ref.id
            }
        holders = {key.project for key in found}
        self._project = own if own in holders else min(holders, default=own)
        self._progress = None if found else {}

    def _was_stored(self) -> bool:
        state = MirrorStates(self._context.database).of(self._ref)
        return state.store == self._context.store.identity

    def _send_onward(self, file: File, progress: dict[File, FileProgress]) -> None:
        name = StreamName.of(file)
        is_new = not file.replaced and file not in progress
        if is_new and any(StreamName.of(file) == name for file in progress if not file.replaced):
            raise Rewritten  # The transcript has moved.
        for batch, reached in read_onward(
            self._facet, self._home, file, progress.get(file, FileProgress())
        ):
            if batch:
                self._send_batch(name, batch)
            progress[file] = reached

    def _send_batch(self, name: StreamName, batch: list[Entry]) -> None:
        held, last = self._snapshots.get(name, (0, None))
        if name.is_snapshot and last == hash(batch[-1].text):
            return
        self._require_allowed()
        store, key = self._context.store, Key(self._project or "", *name)
        version = self._versions.get(name, ABSENT)
        if name.is_snapshot:
            self._versions[name], held = put_snapshot(store, key, batch[-1], version, held)
            self._snapshots[name] = held, hash(batch[-1].text)
        else:
            self._versions[name] = store.append(key, [entry.text for entry in batch], version)

    def _reconcile(self, files: list[File]) -> None:
        """Read both copies whole, and repair or extend the store's."""
        facet, store = self._facet, self._context.store
        require_memory([(self._home, files)])
        stored = read_stored(facet, store, self._project or "", set(map(StreamName.of, files)))
        local = read_local(facet, self._home, files)
        if len(branches(self._ref, [local, stored])) > 1:
            raise Refused("the store holds another branch of this session")
        wanted = mended(self._ref, [local, stored])
        store_writer = StoreWriter(facet, store, stored, Backup(self._context, self._ref))
        for write in needed_writes(self._ref, stored, wanted):
            self._require_allowed()
            if write.rewrite and not store_writer.obstacle(write):
                store_writer.rewrite(write)
                said = f"{entries(write.missing)} added to the store"
                self._context.events.record("mirror.repaired", self._ref, said)
            elif write.tail:
                store_writer.append(write)
        self._go_on_from(local, stored)

    def _go_on_from(self, local: LoadedCopy, stored: LoadedCopy) -> None:
        """Where the store is ahead, a new local entry may start a branch, so each is checked."""
        shared = {name: stream for name, stream in stored.streams.items() if name in local.streams}
        if not adds_to(LoadedCopy(project="", streams=shared), local.streams):
            self._progress, self._versions = local.progress, stored.versions
            self._snapshots = {
                name: (len(held), hash(local.streams.get(name, held)[-1].text))
                for name, held in stored.streams.items()
                if name.is_snapshot
            }

    def _send_parent(self) -> None:
        path = os.path.join(self._home.path, self._transcripts[0])
        reading = Reading(path, self._ref.id, Facts())
        with open_file(path) as file:
            _, start = next(chunks(file, path), (0, b""))
        HARNESSES[self._ref.harness].reader.fold(reading, TRANSCRIPT, start)
        if reading.facts.borrows_history and (parent := reading.facts.forked_from):
            ref = SessionRef(self._ref.harness, parent)
            # If the store has another branch of the parent, that is the parent's alarm.
            with log.tolerating(f"mirroring the parent of {self._ref.id}", Refused, RecursionError):
                LiveMirror(self._context, ref, self._home.path, self._allowed).send()

    def _require_allowed(self) -> None:
        if not self._allowed():
            raise Refused("this host does not hold the session's lease")
