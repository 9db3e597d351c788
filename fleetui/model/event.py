"""Something that happened, kept across restarts."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, get_args

from msgspec import Struct

from fleetui.model.errors import UsageError
from fleetui.model.session import SessionRef
from fleetui.model.text import suggestion

EventKind = Literal[
    "mirror.error", "mirror.dropped", "mirror.lost", "mirror.healed", "mirror.removed",
    "mirror.rescued", "mirror.repaired", "mirror.restored", "mirror.delivered",
    "rescue.failed", "repair.failed", "turn.abandoned",
    "store.down", "store.up", "fleet.down", "fleet.up",
    "store.lost", "store.read_only", "store.writable", "repair.flood",
    "run.started", "run.refused", "run.failed", "run.exited", "run.scheduled", "run.skipped",
    "agent.failed", "agent.runaway",
    "host.silent", "lease.seized", "lease.lost",
    "alert.sent", "audit", "demo",
]  # fmt: skip
"""docs/command-line.md says when each is recorded."""

if TYPE_CHECKING:
    _ReceivedKind = EventKind
else:
    _ReceivedKind = str  # A newer release may record kinds that this one does not know.


class Turn(Struct, frozen=True, order=True):
    """An answered turn of a conversation, without its words."""

    answered_at: float
    number: int = 0
    """Its place in the conversation, from 1. It is 0 where only its own batch was seen."""


class Event(Struct, kw_only=True, frozen=True):
    """One thing that happened. It never holds a prompt, a title or a password: it is published."""

    time: float
    kind: _ReceivedKind
    harness: str | None = None
    id: str | None = None
    host: str
    detail: str = ""
    actor: str | None = None
    """Who made a repair or a delivery."""
    turns: tuple[Turn, ...] = ()
    """Those that an alarm about a session's copies is about, or that were delivered."""
    seq: int = 0
    """The event's position in its host's log."""

    @property
    def identity(self) -> tuple[str, int, float]:
        return self.host, self.seq, self.time

    @property
    def ref(self) -> SessionRef | None:
        return SessionRef(self.harness, self.id) if self.harness and self.id else None


def kinds_named(names: Iterable[str]) -> set[str]:
    """A family such as `mirror` stands for all its kinds, and `a,b` for both."""
    known: tuple[str, ...] = get_args(EventKind)
    kinds: set[str] = set()
    for name in filter(None, (name.strip().lower() for name in ",".join(names).split(","))):
        family = name.removesuffix("*").removesuffix(".") + "."
        if not (found := [kind for kind in known if kind == name or kind.startswith(family)]):
            hint = suggestion(name, known) or f"choose from {', '.join(known)}"
            raise UsageError(f"there is no kind of event {name!r}; {hint}")
        kinds.update(found)
    return kinds
