"""A person's choice between branches. The others are kept as forks, with new ids."""

import hashlib
import os
from uuid import UUID

from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.harnesses.mirroring import only_in
from fleetui.mirror.backups import Backup
from fleetui.mirror.filling import Filler, needed_writes
from fleetui.mirror.follow import Follower
from fleetui.mirror.holdings import Holding, Name, Streams, identities
from fleetui.mirror.merging import adds_to, merge, merge_branch
from fleetui.mirror.subject import Subject
from fleetui.mirror.writing_out import Outlay, lay_out, unpack
from fleetui.model.change import Change, Keep, Side
from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.model.text import entries
from fleetui.observe.homes import Home
from fleetui.state.context import Context
from fleetui.state.notes import Notes

Branch = list[Holding]


def describe_sides(
    context: Context, subject: Subject, holdings: list[Holding], found: list[Branch]
) -> list[Side]:
    """The store's branch, and the latest other one."""
    merged = [merge_branch(branch, holdings) for branch in found[:2]]
    mains = [streams.get(Name(subject.ref.id), []) for streams in merged]
    names: tuple[Keep, Keep] = ("store", "local")
    return [
        Side(
            names[at],
            [one.home.path if one.home else context.store.label for one in found[at]],
            len(identities(merged[at])),
            only_in(mains[at], mains[1 - at]),
        )
        for at in (1, 0)
    ]


def lasting_home(context: Context, subject: Subject) -> Home:
    """The home that has the session already, or else the harness's default one."""
    harness = subject.ref.harness
    homes = [copy.home for copy in subject.copies.local if copy.home and copy.home.lasts]
    return homes[-1] if homes else Home(harness, HARNESSES[harness].home(context.env), "default")


class Choice(Struct):
    context: Context
    subject: Subject
    holdings: list[Holding]
    kept: Branch
    others: list[Branch]

    @property
    def wanted(self) -> Streams:
        """The chosen branch, with the other branches' subagents and files, which do no harm."""
        kept, session_id = merge_branch(self.kept, self.holdings), self.subject.ref.id
        spare = {
            name: stream
            for name, stream in merge(self.holdings).items()
            if name.id != session_id or name.is_snapshot or name.part.startswith(SUBAGENTS)
        }
        return spare | kept

    def make(self, change: Change, backup: Backup, home: Home, dry_run: bool) -> None:
        """Fork first, so that however this ends, running it again finishes it and loses nothing."""
        facet, store, wanted = self.subject.facet, self.context.store, self.wanted
        losers = [one for one in self.holdings if adds_to(one, wanted)]
        fillers = [Filler(facet, store, one, backup) for one in losers if not one.home]
        for filler in fillers:
            for write in needed_writes(filler.stored, wanted):
                if write.rewrite and (obstacle := filler.obstacle(write)):
                    raise Refused(
                        f"the store's branch cannot be replaced: {obstacle}; keep the store's "
                        "side instead, and the local one lives on as a fork"
                    )
        for branch in self.others:
            streams = merge_branch(branch, self.holdings)
            self._fork(streams, branch[0].project, home, change, dry_run)
        for filler in fillers:
            change.steps.append("Back up the store's copy, and replace it with the chosen branch.")
            if not dry_run:
                _replace_stored(filler, wanted)
        for there in losers:
            if there.home:
                change.steps.append(f"Back up the copy in {there.home.path}, and replace it.")
                if not dry_run:
                    self._replace_local(there, wanted, backup)

    def _replace_local(self, there: Holding, wanted: Streams, backup: Backup) -> None:
        outlay, _ = lay_out(self.subject.facet, self.subject.ref.id, there, wanted)
        with Notes(self.context.database).editing(self.subject.ref) as note:
            note.set_aside += (os.path.join(outlay.home, path) for path in outlay.remove)
        outlay.apply(backup)

    def _fork(
        self, streams: Streams, project: str, home: Home, change: Change, dry_run: bool
    ) -> None:
        ref, facet = self.subject.ref, self.subject.facet
        own = {name: stream for name, stream in streams.items() if name.id == ref.id}
        seed = repr(sorted(identities(own))).encode()
        fork = SessionRef(
            ref.harness, str(UUID(bytes=hashlib.sha256(seed).digest()[:16], version=4))
        )
        change.forks.append(fork.id)
        count = entries(len(identities(own)))
        change.steps.append(f"Keep the other branch, of {count}, as the new session {fork.id}.")
        if dry_run:
            return
        if not facet.transcripts(home.path, fork.id):
            unpacked = unpack(facet, own, project, (ref.id, None)).files.values()
            files = {path: data for one in unpacked for path, data in one.items()}
            outlay = Outlay(home.path)
            for path, data in facet.fork(files, ref.id, fork.id).items():
                (outlay.append if path in facet.SHARED_FILES else outlay.write)[path] = data
            outlay.apply(Backup(self.context, fork))
        if not Follower(self.context, fork, home.path).finish():
            change.warnings.append(f"The fork {fork.id} is not in the store yet.")


def _replace_stored(filler: Filler, wanted: Streams) -> None:
    for write in needed_writes(filler.stored, wanted):
        (filler.rewrite if write.rewrite else filler.append)(write)
    for name in filler.stored.streams.keys() - wanted.keys():
        filler.delete(name)
