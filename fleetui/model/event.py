"""Something that happened, kept across restarts."""

from msgspec import Struct

from fleetui.model.session import SessionRef


class Event(Struct, kw_only=True, frozen=True):
    """`detail` never holds a prompt, a title or a password: events leave the machine."""

    time: float
    kind: str
    harness: str | None = None
    id: str | None = None
    host: str
    detail: str = ""
    seq: int = 0
    """The event's position in its host's log."""

    @property
    def ref(self) -> SessionRef | None:
        return SessionRef(self.harness, self.id) if self.harness and self.id else None
