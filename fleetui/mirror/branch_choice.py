"""A person's choice between branches. The others are kept as forks, with new ids."""

import hashlib
import os
from uuid import UUID

from msgspec import Struct

from fleetui.harnesses.layout import SUBAGENTS
from fleetui.harnesses.mirroring import Fork, only_in
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.mirror.task import Task
from fleetui.mirror.transfer.loaded_copies import Holding, Name, Streams, identities
from fleetui.mirror.transfer.merging import adds_to, branches, merge, merge_branch
from fleetui.mirror.transfer.to_home import Outlay, lay_out, unpack
from fleetui.mirror.transfer.to_store import Filler, needed_writes
from fleetui.model.change import Keep, Side
from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.model.text import entries
from fleetui.observe.homes import Home
from fleetui.state.mirror_state import Notes

Branch = list[Holding]
_POSITIONS: dict[Keep, int] = {"store": 0, "local": 1}
_BRANCHED = "its copies are different branches; choose one with {how}, and the other becomes a fork"


class Choice(Struct):
    task: Task
    holdings: list[Holding]
    kept: Branch
    others: list[Branch]

    @property
    def wanted(self) -> Streams:
        """The chosen branch, with the other branches' subagents and files, which do no harm."""
        session_id = self.task.subject.ref.id
        spare = {
            name: stream
            for name, stream in merge(self.holdings).items()
            if name.id != session_id or name.is_snapshot or name.part.startswith(SUBAGENTS)
        }
        return spare | merge_branch(self.kept, self.holdings)

    def make(self, home: Home) -> None:
        """Fork first, so that however this ends, running it again finishes it and loses nothing."""
        task, wanted = self.task, self.wanted
        losers = [one for one in self.holdings if adds_to(one, wanted)]
        facet, store = task.subject.facet, task.context.store
        fillers = [Filler(facet, store, one, task.backup) for one in losers if not one.home]
        for filler in fillers:
            for write in needed_writes(filler.stored, wanted):
                if write.rewrite and (obstacle := filler.obstacle(write)):
                    raise Refused(
                        f"the store's branch cannot be replaced: {obstacle}; keep the store's "
                        "side instead, and the local one lives on as a fork"
                    )
        for branch in self.others:
            _fork(task, merge_branch(branch, self.holdings), wanted, branch[0].project, home)
        for filler in fillers:
            if task.step("Back up the store's copy, and replace it with the chosen branch."):
                _replace_stored(filler, wanted)
        for there in losers:
            if there.home and task.step(f"Back up the copy in {there.home.path}, and replace it."):
                _replace_local(task, there, wanted)


def choose(task: Task, holdings: list[Holding], keep: Keep | None, how: str) -> Choice | None:
    """If the copies are branches, describe them, and without `keep`, refuse and say `how`."""
    found = branches(task.subject.facet, holdings)
    if len(found) < 2:
        return None
    task.change.sides = [_side(task, holdings, found, name) for name in ("local", "store")]
    if keep is None:
        task.hold_back("refused", _BRANCHED.format(how=how))
        return None
    return Choice(task, holdings, found.pop(_POSITIONS[keep]), found)


def _side(task: Task, holdings: list[Holding], found: list[Branch], name: Keep) -> Side:
    at, main = _POSITIONS[name], Name(task.subject.ref.id)
    ours, theirs = merge_branch(found[at], holdings), merge_branch(found[1 - at], holdings)
    where = [one.home.path if one.home else task.context.store.label for one in found[at]]
    own = only_in(ours.get(main, ()), theirs.get(main, ()))
    return Side(name, where, len(identities(ours)), own)


def _fork(task: Task, streams: Streams, kept: Streams, project: str, home: Home) -> None:
    """Its id follows from its entries, so a second try makes no second fork."""
    ref, facet = task.subject.ref, task.subject.facet
    own = {name: stream for name, stream in streams.items() if name.id == ref.id}
    held = sorted(identities(own))
    new_id = str(UUID(bytes=hashlib.sha256(repr(held).encode()).digest()[:16], version=4))
    task.change.forks.append(new_id)
    if not task.step(f"Keep the other branch ({entries(len(held))}) as the session {new_id}."):
        return
    if not facet.transcripts(home.path, new_id):
        files = unpack(facet, own, project, (ref.id, None)).by_path
        outlay = Outlay(home.path)
        shared = {entry_id for _, entry_id in identities(kept)}
        fork = Fork(ref.id, new_id, f"{task.change.title or ref.id} (fork)", shared)
        for path, data in facet.fork(files, fork).items():
            (outlay.append if path in facet.SHARED_FILES else outlay.write)[path] = data
        outlay.apply(task.backup)
    if not LiveMirror(task.context, SessionRef(ref.harness, new_id), home.path).finish():
        task.change.warnings.append(f"The fork {new_id} is not in the store yet.")


def _replace_local(task: Task, there: Holding, wanted: Streams) -> None:
    outlay, _ = lay_out(task.subject.facet, task.subject.ref.id, there, wanted)
    with Notes(task.context.database).editing(task.subject.ref) as note:
        note.set_aside += (os.path.join(outlay.home, path) for path in outlay.remove)
    outlay.apply(task.backup)


def _replace_stored(filler: Filler, wanted: Streams) -> None:
    for write in needed_writes(filler.stored, wanted):
        (filler.rewrite if write.rewrite else filler.append)(write)
    for name in filler.stored.streams.keys() - wanted.keys():
        filler.delete(name)
