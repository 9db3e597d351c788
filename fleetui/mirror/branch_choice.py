"""A person's choice between branches. The others are kept as forks, with new ids."""

import hashlib
import os
from uuid import UUID

from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.harnesses.mirroring import Fork, difference_of
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.mirror.task import MirrorTask
from fleetui.mirror.transfer.loaded_copies import (
    LoadedCopy,
    StreamName,
    Streams,
    identities,
)
from fleetui.mirror.transfer.merging import adds_to, branches, mended, merge, merge_branch
from fleetui.mirror.transfer.to_home import FileChanges, lay_out, unpack
from fleetui.mirror.transfer.to_store import StoreWriter, needed_writes
from fleetui.model.change import Keep, Settlement, Side
from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.model.text import entries
from fleetui.observe.homes import Home
from fleetui.state.mirror_state import MirrorStates

Branch = list[LoadedCopy]
_POSITIONS: dict[Keep, int] = {"store": 0, "local": 1}
_BRANCHED = "its copies are different branches; choose one with {how}, and the other becomes a fork"


class BranchChoice(Struct):
    """The branch that a person has chosen to keep, and the work of making every copy hold it."""

    task: MirrorTask
    loaded: list[LoadedCopy]
    kept: Branch
    others: list[Branch]
    appended: Streams = {}
    """A transcript as the store has it, if the other branch could only be left behind in it."""

    @property
    def wanted(self) -> Streams:
        """The chosen branch, with the other branches' subagents and files, which do no harm."""
        session_id = self.task.target.ref.id
        spare = {
            name: stream
            for name, stream in merge(self.loaded).items()
            if name.id != session_id or name.is_snapshot or name.part.startswith(SUBAGENTS)
        }
        return spare | merge_branch(self.kept, self.loaded) | self.appended

    def make(self, home: Home) -> None:
        """Fork first, so that however this ends, running it again finishes it and loses nothing."""
        task, wanted, ref = self.task, self.wanted, self.task.target.ref
        losers = [copy for copy in self.loaded if adds_to(copy, wanted)]
        store = task.context.store
        store_writers = [
            StoreWriter(ref, store, copy, task.backup) for copy in losers if not copy.home
        ]
        for store_writer in store_writers:
            for write in needed_writes(ref, store_writer.stored, wanted):
                if write.rewrite and not store_writer.remedy(write):
                    obstacle = store_writer.obstacle(write)
                    raise Refused(
                        f"the store's branch cannot be replaced: {obstacle}; keep the store's "
                        "side instead, and the local one lives on as a fork"
                    )
        for branch in self.others:
            _fork(task, merge_branch(branch, self.loaded), wanted, branch[0].project, home)
        for store_writer in store_writers:
            if task.step("Back up the store's copy, and replace it with the chosen branch."):
                self._replace_stored(store_writer, wanted)
        # A home that lacked what the store keeps would be a branch again at its next turn.
        behind = [copy for copy in self.kept if self.appended and copy.home and copy.home.is_usable]
        wanted |= self.appended
        for there in dict.fromkeys((*losers, *behind)):
            if there.home and task.step(f"Back up the copy in {there.home.path}, and replace it."):
                _replace_local(task, there, wanted)

    def _replace_stored(self, store_writer: StoreWriter, wanted: Streams) -> None:
        ref, stored = self.task.target.ref, store_writer.stored
        for write in needed_writes(ref, stored, wanted):
            if not write.rewrite:
                store_writer.append(write)
                continue
            remedy = store_writer.remedy(write)
            store_writer.put_right(write, is_a_choice=True)
            if remedy == "join":
                self.appended[write.name] = stored.streams[write.name]
        for name in stored.streams.keys() - wanted.keys():
            store_writer.delete(name)


def choose(
    task: MirrorTask, loaded: list[LoadedCopy], keep: Settlement | None, how: str
) -> BranchChoice | None:
    """If the copies are branches, describe them, and without `keep`, refuse and say `how`."""
    found = branches(task.target.ref, loaded)
    if len(found) < 2:
        task.change.sides = []  # An earlier try may have made the choice.
        return None
    task.change.sides = [_side(task, loaded, found, name) for name in ("local", "store")]
    if keep == "both":
        if HARNESSES[task.target.ref.harness].recall is None:
            raise Refused("its two branches cannot be made one conversation; keep one of them")
        task.change.sides = []
        return None
    if keep is None:
        task.hold_back("refused", _BRANCHED.format(how=how))
        return None
    return BranchChoice(task, loaded, found.pop(_POSITIONS[keep]), found)


def write_both_to_homes(task: MirrorTask) -> None:
    """Once the store has the two sides as one, a plain CLI must go on from that too."""
    target = task.target
    loaded = target.read(task.context)
    wanted = mended(target.ref, loaded, for_a_home=True)
    for there in loaded:
        if not (there.home and there.home.is_usable):
            continue
        if not lay_out(target.facet, target.ref.id, there, wanted)[0]:
            continue
        if target.writer:
            task.change.warnings.append(
                f"The copy in {there.home.path} is in use, and lacks the other side: stop its "
                "agent, and run this again."
            )
        elif task.step(f"Back up the copy in {there.home.path}, and write both sides to it."):
            with task.alone():
                _replace_local(task, there, wanted)


def _side(task: MirrorTask, loaded: list[LoadedCopy], found: list[Branch], name: Keep) -> Side:
    at, main = _POSITIONS[name], StreamName(task.target.ref.id)
    ours, theirs = merge_branch(found[at], loaded), merge_branch(found[1 - at], loaded)
    where = [copy.home.path if copy.home else task.context.store.label for copy in found[at]]
    own = difference_of(ours.get(main, ()), theirs.get(main, ())).only_ours
    return Side(name, where, len(identities(ours)), own)


def _fork(task: MirrorTask, streams: Streams, kept: Streams, project: str, home: Home) -> None:
    """Its id follows from its entries, so a second try makes no second fork."""
    ref, facet = task.target.ref, task.target.facet
    own = {name: stream for name, stream in streams.items() if name.id == ref.id}
    held = sorted(identities(own))
    new_id = str(UUID(bytes=hashlib.sha256(repr(held).encode()).digest()[:16], version=4))
    task.change.forks.append(new_id)
    if not task.step(f"Keep the other branch ({entries(len(held))}) as the session {new_id}."):
        return
    if not facet.transcripts(home.path, new_id):
        files = unpack(facet, own, project, (ref.id, None)).by_path
        changes = FileChanges(home.path)
        shared = {entry_id for _, entry_id in identities(kept)}
        fork = Fork(ref.id, new_id, f"{task.change.title or ref.id} (fork)", shared)
        for path, data in facet.fork(files, fork).items():
            (changes.append if path in facet.SHARED_FILES else changes.write)[path] = data
        changes.apply(task.backup)
    mirror = LiveMirror(task.context, SessionRef(ref.harness, new_id), home.path, by_person=True)
    if not mirror.finish():
        task.change.warnings.append(f"The fork {new_id} is not in the store yet.")


def _replace_local(task: MirrorTask, there: LoadedCopy, wanted: Streams) -> None:
    changes, _ = lay_out(task.target.facet, task.target.ref.id, there, wanted)
    removed = [os.path.join(changes.home, path) for path in changes.remove]
    MirrorStates(task.context.database).set_aside(task.target.ref, removed)
    changes.apply(task.backup)
