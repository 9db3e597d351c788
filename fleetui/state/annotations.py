"""What a person has said of a session on this host: its name, and that it is done with."""

from msgspec import Struct
from msgspec.structs import replace

from fleetui.model.session import SessionRef
from fleetui.state.database import Database
from fleetui.state.mirror_state import key_of_session
from fleetui.state.records import Records


class Annotation(Struct, frozen=True, omit_defaults=True):
    """It is kept here and not in the transcript, which is the harness's."""

    ref: SessionRef
    title: str | None = None
    archived_at: float | None = None


class Annotations(Records[Annotation]):
    """By session."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "annotations", Annotation)

    def change(self, ref: SessionRef, **fields: str | float | None) -> None:
        self.update(key_of_session(ref), lambda kept: replace(kept or Annotation(ref), **fields))

    def forget(self, ref: SessionRef) -> None:
        if self.get(key_of_session(ref)):
            self.change(ref, title=None, archived_at=None)
