"""Something that happened, kept across restarts."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from fleetui.model.session import SessionRef

EventKind = Literal[
    "mirror.error", "mirror.dropped", "mirror.lost", "mirror.healed", "mirror.removed",
    "mirror.rescued", "mirror.repaired", "mirror.restored", "mirror.delivered",
    "rescue.failed", "repair.failed", "turn.abandoned",
    "store.down", "store.up", "fleet.down", "fleet.up",
    "store.lost", "store.read_only", "repair.flood",
    "run.started", "run.refused", "run.failed", "run.exited", "run.scheduled", "run.skipped",
    "host.silent", "lease.seized", "lease.lost",
    "alert.sent", "audit", "demo",
]  # fmt: skip
"""docs/command-line.md says when each is recorded."""

if TYPE_CHECKING:
    _ReceivedKind = EventKind
else:
    _ReceivedKind = str  # A newer release may record kinds that this one does not know.


class Event(Struct, kw_only=True, frozen=True):
    """One thing that happened. It never holds a prompt, a title or a password: it is published."""

    time: float
    kind: _ReceivedKind
    harness: str | None = None
    id: str | None = None
    host: str
    detail: str = ""
    seq: int = 0
    """The event's position in its host's log."""

    @property
    def ref(self) -> SessionRef | None:
        return SessionRef(self.harness, self.id) if self.harness and self.id else None
