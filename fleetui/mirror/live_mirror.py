"""Mirroring one session as it is written. A flush costs only what is new."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.confinement import real_path
from fleetui.harnesses.layout import TRANSCRIPT
from fleetui.harnesses.mirroring import Entry, File
from fleetui.harnesses.reading import Facts, Reading
from fleetui.mirror.placing import Placing, is_a_services
from fleetui.mirror.transfer.backups import Backup
from fleetui.mirror.transfer.loaded_copies import (
    FileProgress,
    LoadedCopy,
    Rewritten,
    StreamName,
    leave_out_cut,
    list_files,
    read_local,
    read_onward,
    read_stored,
)
from fleetui.mirror.transfer.merging import adds_to, branches, mended
from fleetui.mirror.transfer.scratch import Scratch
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
from fleetui.observe.store_place import may_be_an_sdks
from fleetui.state.context import Context
from fleetui.state.mirror_state import Failure, MirrorStates
from fleetui.stores.backend import ABSENT, Conflict, Key, StoreError

_SEARCH_EVERY = _REVIEW_EVERY = 5.0


class _MayHaveMoved(Conflict):
    """A person's session is no longer under its folder's key."""


class LiveMirror:
    """For the one process that mirrors a session's writer. It belongs to one thread.

    `allowed` is asked before each write to the store. The local files are the only backlog: after
    any failure the next flush sends whatever the store lacks, in order. `by_person` says that the
    session is no service's, whoever wrote its entries.
    """

    def __init__(
        self,
        context: Context,
        ref: SessionRef,
        home: str,
        allowed: Callable[[], bool] = lambda: True,
        *,
        by_person: bool = False,
    ) -> None:
        self.error: str | None = None
        """Why the last flush failed."""
        self._context = context
        self._ref = ref
        self._home = Home(ref.harness, real_path(home), "extra")
        self._facet = HARNESSES[ref.harness].mirroring
        self._allowed = allowed
        self._transcripts: list[str] = []
        self._search_at = 0.0
        self._sent: dict[File, FileVersion] = {}
        self._by_person = by_person
        self._copies: list[_StoredCopy] = []
        self._has_begun = False
        self._exposed: list[str] = []
        """The keys of a person's session under which a service may yet begin to write."""
        self._peoples: set[Key] = set()
        self._review_at, self._is_review_owed = 0.0, False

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
        self._search_at = self._review_at = 0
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
        for copy in self._copies:
            if copy.forget_if_lost():
                self._sent = {}

    def _record_beginning(self) -> None:
        if not self._has_begun:
            store = self._context.store.identity
            MirrorStates(self._context.database).begin_mirroring(self._ref, store)
            self._has_begun = True

    def send(self) -> None:
        """As `flush`, but it raises, and leaves the session's mirror state alone."""
        files = self._files()
        self._is_review_owed |= files != self._sent
        if self._has_a_service_arrived():
            self._copies, self._sent = [], {}
        try:
            self._send(files)
        except _MayHaveMoved:
            self._copies, self._sent = [], {}
            self._send(files)

    def _has_a_service_arrived(self) -> bool:
        if not (self._exposed and self._is_review_owed and time.monotonic() >= self._review_at):
            return False
        misplaced = Placing(self._context, self._peoples).misplaced(self._ref, self._exposed)
        self._review_at, self._is_review_owed = time.monotonic() + _REVIEW_EVERY, False
        return bool(misplaced)

    def _send(self, files: dict[File, FileVersion]) -> None:
        if files == self._sent or not files:
            return
        if not self._sent:
            self._send_parent()
        self._copies = self._copies or self._find_copies(list(files))
        changed = [file for file in files if files[file] != self._sent.get(file)]
        for copy in self._copies:
            copy.send(list(files), changed)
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

    def _find_copies(self, files: list[File]) -> list["_StoredCopy"]:
        """A session stays under each project that the store has it in, wherever its folder went."""
        context, ref, own = self._context, self._ref, files[0].place.project
        context.store.recall_place()
        placing = Placing(context, self._peoples)
        projects = placing.holders(ref, own, {file.place.id for file in files})
        if not projects and placing.was_stored(ref):
            keys = context.store.list_all()
            projects = sorted({key.project for key in keys if key.session == ref.id})
        by_service = not self._by_person and is_a_services(ref, self._first_facts())
        if is_new := not projects:
            if by_service:
                placing.require_known_place(ref, own)
            projects = [placing.project_for(ref, own, by_service=by_service)]
        elif not by_service and (misplaced := placing.misplaced(ref, projects)):
            self._require_allowed()
            moved = {placing.move_apart(ref, project) for project in misplaced}
            projects = sorted(moved.union(projects).difference(misplaced))
        self._exposed = [] if by_service else list(filter(may_be_an_sdks, projects))
        self._review_at = time.monotonic() + _REVIEW_EVERY
        return [
            _StoredCopy(
                *(context, ref, self._home, project, self._require_allowed),
                is_new=is_new,
                may_move=project in self._exposed,
            )
            for project in projects
        ]

    def _first_facts(self) -> Facts:
        """What the start of its transcript says."""
        path = os.path.join(self._home.path, self._transcripts[0])
        reading = Reading(path, self._ref.id, Facts())
        with open_file(path) as file:
            _, start = next(chunks(file, path), (0, b""))
        HARNESSES[self._ref.harness].reader.fold(reading, TRANSCRIPT, start)
        return reading.facts

    def _send_parent(self) -> None:
        facts = self._first_facts()
        if facts.borrows_history and (parent := facts.forked_from):
            ref = SessionRef(self._ref.harness, parent)
            # If the store has another branch of the parent, that is the parent's alarm.
            with log.tolerating(f"mirroring the parent of {self._ref.id}", Refused, RecursionError):
                LiveMirror(self._context, ref, self._home.path, self._allowed).send()

    def _require_allowed(self) -> None:
        if not self._allowed():
            raise Refused("this host does not hold the session's lease")


class _StoredCopy:
    """The session under one project key, and how much of each file that has been sent."""

    def __init__(
        self,
        context: Context,
        ref: SessionRef,
        home: Home,
        project: str,
        require_allowed: Callable[[], None],
        *,
        is_new: bool,
        may_move: bool,
    ) -> None:
        self._may_move = may_move
        self._context = context
        self._ref = ref
        self._home = home
        self._project = project
        self._require_allowed = require_allowed
        self._facet = HARNESSES[ref.harness].mirroring
        self._progress: dict[File, FileProgress] | None = {} if is_new else None
        """None until the store is known to end exactly where these files have been read to."""
        self._versions: dict[StreamName, str] = {}
        self._snapshots: dict[StreamName, tuple[int, int]] = {}
        """How many of each the store has, and a hash of the last."""

    def forget_if_lost(self) -> bool:
        """Whether the transcript is no longer as it was sent, and so will be compared again."""
        main = Key(self._project, self._ref.id)
        if sent := self._versions.get(StreamName(self._ref.id)):
            stamp = self._context.store.stamps([main]).get(main)
            if stamp is None or stamp.version != sent:
                self._progress = None
                return True
        return False

    def send(self, files: list[File], changed: list[File]) -> None:
        try:
            if self._progress is None:
                raise Rewritten
            for file in sorted(changed, key=lambda file: in_sending_order(StreamName.of(file))):
                with suppress(FileNotFoundError):
                    self._send_onward(file, self._progress)
        except (Rewritten, Conflict):
            self._progress = None
            self._reconcile(files)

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
        store, key = self._context.store, Key(self._project, *name)
        version = self._versions.get(name, ABSENT)
        if name.is_snapshot:
            self._versions[name], held = put_snapshot(store, key, batch[-1], version, held)
            self._snapshots[name] = held, hash(batch[-1].text)
        else:
            lines = [entry.text for entry in batch]
            self._versions[name] = store.append(key, lines, version, dated=True)

    def _reconcile(self, files: list[File]) -> None:
        """Read both copies whole, and repair or extend the store's."""
        facet, store = self._facet, self._context.store
        scratch = Scratch(self._context)
        stored = read_stored(facet, store, self._project, set(map(StreamName.of, files)), scratch)
        if self._may_move and not stored.versions:
            raise _MayHaveMoved("the session has gone from its key")
        local = read_local(facet, self._home, files, scratch)
        leave_out_cut(self._context, self._ref, [local])
        if len(branches(self._ref, [local, stored])) > 1:
            raise Refused("the store holds another branch of this session")
        wanted = mended(self._ref, [local, stored])
        store_writer = StoreWriter(self._ref, store, stored, Backup(self._context, self._ref))
        for write in needed_writes(self._ref, stored, wanted):
            self._require_allowed()
            # The agent goes on from its own chain, so each of its turns would take another join.
            if (
                write.rewrite
                and store_writer.remedy(write)
                and not store_writer.join_can_wait(write)
            ):
                store_writer.put_right(write)
                said = f"{entries(write.missing)} added to the store"
                said = f"its turns were rejoined, and {said}" if write.rejoins else said
                keeper = f"keeper on {self._context.settings.host}"
                self._context.events.record("mirror.repaired", self._ref, said, actor=keeper)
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
