"""What an action needs to know of a session, taken from the table so that any thread can act."""

import os

from msgspec import Struct
from msgspec.structs import replace

from fleetui.fleet.leases import holder
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.harnesses.mirroring import Mirroring
from fleetui.mirror.placing import Placing, is_a_services
from fleetui.mirror.transfer.loaded_copies import (
    LoadedCopy,
    StreamName,
    leave_out_cut,
    list_files,
    read_local,
    read_stored,
)
from fleetui.mirror.transfer.scratch import Scratch
from fleetui.model.change import Change, MirrorAction
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.verdicts.copies import Copies, Copy

_ANCESTORS_FOLLOWED = 100


class ActionTarget(Struct, kw_only=True):
    """A session to act on: its copies, its row and its writer, as they were when it was chosen."""

    ref: SessionRef
    copies: Copies
    row: Session | None = None
    writer: str | None = None
    """What is, or may be, writing it on this host."""
    parent: "ActionTarget | None" = None
    """The session whose files hold the start of this fork's history."""
    leaves_out_cut: bool = False
    """Local copies are read without what a retention job has deleted from the store.

    Only for actions that write to no home, or the home would lose those entries too.
    """
    was_named: bool = False
    """A person chose this one session, rather than all that are due."""
    store_seen_at: float = 0
    moved_to: dict[str, str] = {}
    """The project keys that it has left since it was chosen, and where it went from each."""

    @classmethod
    def of(cls, table: SessionTable, ref: SessionRef, depth: int = 0) -> "ActionTarget":
        """It reads nothing, so it can run on the engine's thread."""
        row = table.sessions.get(ref) or table.hidden.get(ref)
        target = cls(ref=ref, copies=table.all_copies(ref), row=row)
        target.store_seen_at = table.store.as_of(ref)
        if writer := table.writer(ref):
            target.writer = writer.doubt or f"process {writer.pid} is writing it"
        if (parent := needed_parent(target.copies)) and depth < _ANCESTORS_FOLLOWED:
            target.parent = cls.of(table, parent, depth + 1)
        return target

    def without_cut(self) -> "ActionTarget":
        return replace(self, leaves_out_cut=True, parent=self.parent and self.parent.without_cut())

    @property
    def facet(self) -> Mirroring:
        return HARNESSES[self.ref.harness].mirroring

    def change(self, action: MirrorAction) -> Change:
        title = self.row.title if self.row else None
        return Change(action=action, harness=self.ref.harness, id=self.ref.id, title=title)

    def writer_elsewhere(self, context: Context) -> str | None:
        return other.detail if (other := holder(context, self.ref)) else None

    def read(self, context: Context, *, ask_store: bool = True) -> list[LoadedCopy]:
        """Each copy as it is now: the local ones, oldest first, then the store's.

        The store is read first, so that it never seems ahead of a file that has merely grown.
        """
        facet, copies = self.facet, self.copies
        listed = [
            (copy.home, list_files(facet, copy.home, _transcripts(copy)))
            for copy in copies.local
            if copy.home
        ]
        scratch = Scratch(context)
        known = {StreamName.of(file) for _, files in listed for file in files}
        known |= {StreamName(source.place.id) for copy in copies.stored for source in copy.sources}
        projects = self._projects(context, {name.id for name in known}) if ask_store else []
        stored = [
            read_stored(facet, context.store, project, known, scratch) for project in projects
        ]
        local = [read_local(facet, home, files, scratch) for home, files in listed]
        if self.leaves_out_cut:
            leave_out_cut(context, self.ref, local)
        return local + stored

    def _projects(self, context: Context, ids: set[str]) -> list[str]:
        """Those that hold it in the store, or else the one that it belongs in."""
        if self.copies.stored or not (lead := self.copies.fullest_local):
            now = (self.moved_to.get(copy.project, copy.project) for copy in self.copies.stored)
            return list(dict.fromkeys(now))
        placing = Placing.since(context, self.store_seen_at)
        return placing.holders(self.ref, lead.project, ids) or [
            placing.project_for(
                self.ref, lead.project, by_service=is_a_services(self.ref, lead.facts)
            )
        ]

    def require_known_place(self, context: Context) -> None:
        """Before the first write of a session that the store has nothing of."""
        if (lead := self.copies.fullest_local) and is_a_services(self.ref, lead.facts):
            Placing.since(context, self.store_seen_at).require_known_place(self.ref, lead.project)


def needed_parent(copies: Copies) -> SessionRef | None:
    facts = lead.facts if (lead := copies.fullest) else None
    if facts and facts.borrows_history and facts.forked_from:
        return SessionRef(copies.ref.harness, facts.forked_from)
    return None


def _transcripts(copy: Copy) -> list[str]:
    """Where there is none, a file that lay beside one stands for it."""
    assert copy.home is not None
    return [
        os.path.relpath(source.path, copy.home.path)
        for source in copy.streams.values() or copy.sources[:1]
        if not source.place.part.startswith(SUBAGENTS)
    ]
