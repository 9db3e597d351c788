"""What fleetui has learnt about a session's mirror that the copies themselves cannot show."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from fleetui.model.session import ALARMS, Authority, Mirror, SessionRef
from fleetui.state.database import Database
from fleetui.state.records import Records


class Failure(Struct, omit_defaults=True):
    """A batch that a writer reported it could not store, not yet made good."""

    time: float
    error: str
    part: str = ""
    path: str | None = None
    """The local file that the batch was written to, if the report says."""
    spool: str | None = None
    """The folder in which `guard` keeps the batch until it is delivered."""


class MirrorState(Struct, omit_defaults=True):
    store: str | None = None
    """The identity of the store that last held any of the session."""
    removed: bool = False
    """That store has since lost all of it at once, as to a retention job."""
    verdict: tuple[Authority, Mirror] | None = None
    """The last verdict that was neither pending nor unreachable."""
    mirrored_to: str | None = None
    """The identity of the store that fleetui has undertaken to mirror it to."""
    mirroring: bool = False
    """fleetui answers for the tail: a run is being mirrored, or ended without its last flush."""
    failures: list[Failure] = []
    vanished: dict[str, list[str]] = {}
    """By stream, entries seen only in a local copy that is now gone."""
    set_aside: list[str] = []
    """Files that a person's choice of branch moved to a fork, which is no loss."""
    cwd: str | None = None
    repair_queued: bool = False
    acknowledged: int = 0
    """How many losses a person has accepted. A further one is an alarm again."""

    @property
    def is_alarming(self) -> bool:
        return bool(self.failures) or (self.verdict is not None and self.verdict[1] in ALARMS)


class MirrorStates(Records[MirrorState]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, "notes", MirrorState)

    @staticmethod
    def key(ref: SessionRef) -> str:
        return f"{ref.harness}/{ref.id}"

    @staticmethod
    def ref(key: str) -> SessionRef:
        return SessionRef(*key.split("/", 1))

    @contextmanager
    def editing(self, ref: SessionRef) -> Iterator[MirrorState]:
        with self.database.transaction():
            note = self.get(self.key(ref)) or MirrorState()
            yield note
            self.put(self.key(ref), note)
