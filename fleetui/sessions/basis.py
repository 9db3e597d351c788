"""What a saved row depends on that no log announces, so that it can be looked at again."""

import os

import msgspec
from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.model.session import Session, SessionRef
from fleetui.observe.indexing.index import Index
from fleetui.observe.paths import on_host
from fleetui.sessions.rows import RowBuilder
from fleetui.sessions.saved_rows import Basis
from fleetui.state.cache import StateCache
from fleetui.state.context import Context
from fleetui.verdicts.copies import Copies

_pack = msgspec.msgpack.Encoder().encode


class _About(Struct, frozen=True, array_like=True):
    """What to look at. Sessions of one folder mostly have the same."""

    harness: str
    folders: tuple[str, ...]
    home: str | None
    """Its settings say when a transcript expires."""
    project: str | None
    """An SDK's session is expected in the store once another of this project is there."""
    id: str | None
    """Given for a session that has a run, a ticket, a switch or an annotation."""


_unpack_about = msgspec.msgpack.Decoder(_About).decode


class MirroredSince(dict[tuple[str, str], float]):
    """By harness and project, when the first of an SDK's sessions in the store began."""

    def __init__(self, index: Index, store: str) -> None:
        self._index, self._store = index, store

    def __missing__(self, key: tuple[str, str]) -> float:
        since = self[key] = self._index.sdk_since(self._store, key[1]) or float("inf")
        return since

    def is_moved_by(self, copies: Copies) -> bool:
        """Whether this session is in the store, and began before an answer that was given."""
        return any(
            facts.sdk and (facts.created_at or since) < since
            for copy in copies.stored
            if (since := self.get((copies.ref.harness, copy.project)))
            for facts in (source.facts for source in copy.sources)
        )


class Bases:
    """Makes each row's `Basis`, and tells whether one still holds."""

    def __init__(
        self, context: Context, index: Index, state: StateCache, builder: RowBuilder
    ) -> None:
        self.mirrored_since = MirroredSince(index, context.store.identity)
        self.vouched_for: set[SessionRef] = set()
        """The sessions with a run, a ticket or a switch whose basis was found to hold."""
        self._settings, self._state, self._builder = context.settings, state, builder
        self._shared: dict[_About, Basis] = {}
        self._retention: dict[tuple[str, str], float | None] = {}

    def look_afresh(self) -> None:
        self.mirrored_since.clear()
        self.vouched_for, self._shared, self._retention = set(), {}, {}

    def of(self, row: Session, copies: Copies, cwds: list[str | None]) -> Basis:
        may_be_expected = self._settings.store and row.sdk and copies.local and not copies.stored
        about = _About(
            row.harness,
            tuple(map(self._standing_for, filter(None, cwds))),
            row.home,
            copies.local[-1].project if may_be_expected else None,
            row.id if any(self._marks(row.ref)) else None,
        )
        if about.id or not (basis := self._shared.get(about)):
            basis = self._shared[about] = Basis(_pack(about), self._find(about))
        return basis

    def holds(self, about: bytes, found: bytes) -> bool:
        unpacked = _unpack_about(about)
        if (holds := self._find(unpacked) == found) and unpacked.id:
            self.vouched_for.add(SessionRef(unpacked.harness, unpacked.id))
        return holds

    def _standing_for(self, cwd: str) -> str:
        """A folder that is missing, by its outermost missing parent: pods' folders share one."""
        if self._builder.folder(cwd).exists or on_host(cwd, self._settings.path_map) != cwd:
            return cwd
        while (parent := os.path.dirname(cwd)) not in (cwd, "") and not os.path.isdir(parent):
            cwd = parent
        return cwd

    def _find(self, about: _About) -> bytes:
        harness, home = about.harness, about.home
        if home and (harness, home) not in self._retention:
            self._retention[harness, home] = HARNESSES[harness].layout.retention(home)
        return _pack(
            (
                [self._builder.folder(cwd) for cwd in about.folders],
                home and self._retention[harness, home],
                about.project and self.mirrored_since[harness, about.project],
                about.id and self._marks(SessionRef(harness, about.id)),
            )
        )

    def _marks(self, ref: SessionRef) -> tuple[object, ...]:
        state = self._state
        ticket = state.tickets.get(state.ticket_of.get(ref, ""))
        switches = state.switched_from.get(ref), state.switched_to.get(ref)
        said = state.annotations.get(ref)
        agents = state.latest_run.get(ref), state.sightings.get(ref)
        return *agents, ticket and (ticket.name, ticket.current), *switches, said
