"""The runs and tickets that any process writes, kept in memory, and mirror states by session."""

from typing import Any, TypeVar

from fleetui.model.session import SessionRef
from fleetui.state.annotations import Annotation, Annotations
from fleetui.state.database import Database
from fleetui.state.looks import Looks
from fleetui.state.mirror_state import NOTHING_KNOWN, MirrorState, MirrorStates
from fleetui.state.records import Records
from fleetui.state.runs import Run, Runs
from fleetui.state.sightings import Sighting, Sightings
from fleetui.state.tickets import Switches, Ticket, Tickets

T = TypeVar("T")
_MIRROR_STATES_KEPT = 4_000


class StateCache:
    """Answers by session without a query. `refresh` reads only what has changed."""

    def __init__(self, database: Database) -> None:
        self.runs: dict[str, Run] = {}
        self.latest_run: dict[SessionRef, Run] = {}
        self.sightings: dict[SessionRef, Sighting] = {}
        self.looked_at: dict[SessionRef, float] = {}
        self.annotations: dict[SessionRef, Annotation] = {}
        self.tickets: dict[str, Ticket] = {}
        self.ticket_of: dict[SessionRef, str] = {}
        self.switched_from: dict[SessionRef, SessionRef] = {}
        self.switched_to: dict[SessionRef, SessionRef] = {}
        self.mirror_records = MirrorStates(database)
        self._tables = Runs(database), Tickets(database), Switches(database), Sightings(database)
        self._looks, self._annotations = Looks(database), Annotations(database)
        self._revisions: dict[Records[Any], int] = {}
        self.mirror_revision = self.mirror_records.revision()
        """`mirror_changes` goes on from here."""
        self._mirror_states: dict[SessionRef, MirrorState] = {}
        self._touched: set[SessionRef] = set()
        """Kept here, so that a refresh that fails half-way leaves them for the next."""

    def mirror_state(self, ref: SessionRef) -> MirrorState:
        if (state := self._mirror_states.get(ref)) is None:
            state = self._mirror_states[ref] = self.mirror_records.of(ref)
        return state

    def forget_some(self) -> None:
        """Call it between pieces of work, so that memory does not grow with the store."""
        if len(self._mirror_states) > _MIRROR_STATES_KEPT:
            self._mirror_states = {}

    def mirror_changes(self, limit: int) -> dict[SessionRef, MirrorState]:
        """The next of the mirror states that have changed."""
        changed, self.mirror_revision = self.mirror_records.changes(self.mirror_revision, limit)
        states = {ref: state or NOTHING_KNOWN for ref, state in changed.items()}
        self._mirror_states |= states
        return states

    def refresh(self) -> set[SessionRef]:
        """Catch up with all but the mirror states, and return the sessions that are affected."""
        runs, tickets, switches, sightings = self._tables
        touched = self._touched
        for run_id, run in self._changes(runs).items():
            touched |= self._take_run(run_id, run)
        for name, ticket in self._changes(tickets).items():
            for holder, label in ((self.tickets.get(name), None), (ticket, name)):
                for ref in holder.history if holder else ():
                    touched.add(ref)
                    _assign(self.ticket_of, ref, label)
            _assign(self.tickets, name, ticket)
        for switch in filter(None, self._changes(switches).values()):
            self.switched_to[switch.source] = switch.target
            self.switched_from[switch.target] = switch.source
            self.switched_to.pop(switch.target, None)  # The work may have come back to it.
            touched |= {switch.source, switch.target}
        for key, sighting in self._changes(sightings).items():
            touched.add(ref := SessionRef(*key.split("/", 1)))
            _assign(self.sightings, ref, sighting)
        for key, looked_at in self._changes(self._looks).items():
            if looked_at:
                touched.add(SessionRef(*key.split("/", 1)))
            _assign(self.looked_at, SessionRef(*key.split("/", 1)), looked_at)
        for annotation in filter(None, self._changes(self._annotations).values()):
            touched.add(annotation.ref)
            self.annotations[annotation.ref] = annotation
        self._touched = set()
        return touched

    def _take_run(self, run_id: str, run: Run | None) -> set[SessionRef]:
        before = self.runs.get(run_id)
        _assign(self.runs, run_id, run)
        old, new = (version.row_ref if version else None for version in (before, run))
        if old and self.latest_run.get(old) is before:
            del self.latest_run[old]
        if run and new and run.started_at >= self.latest_run.get(new, run).started_at:
            self.latest_run[new] = run
        return {ref for ref in (old, new) if ref}

    def _changes(self, table: Records[T]) -> dict[str, T | None]:
        changed, self._revisions[table] = table.changes(self._revisions.get(table, 0))
        return changed


def _assign(mapping: dict[Any, T], key: object, value: T | None) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value
