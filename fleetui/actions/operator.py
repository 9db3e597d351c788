"""What can be done to a session, whichever host it is on.

Every method blocks, and fails with a `FleetuiError` whose message is meant for a person.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, Protocol

from fleetui.model.change import Change, Keep
from fleetui.model.plan import Plan, Request
from fleetui.model.session import Session

if TYPE_CHECKING:
    from fleetui.actions.copy_map import CopyMap
    from fleetui.terminal.screen import Screen

Chore = Literal["repair", "sync", "restore"]


class Following(Protocol):
    def close(self) -> None: ...


class Operator(Protocol):
    def plan(self, request: Request) -> Plan:
        """A failed check is in the plan, and is not raised."""

    def start(self, request: Request) -> Plan: ...

    def continue_at_reset(self, sessions: list[Session]) -> None: ...

    def follow(self, session: Session, on_screen: Callable[[Screen | None], None]) -> Following:
        """Returns at once. Another thread passes on the screen, and then each change to it."""

    def attach(self, session: Session) -> str:
        """Takes over this process's terminal. Returns why that ended."""

    def send(self, session: Session, text: str) -> None: ...

    def stop(self, session: Session) -> None: ...

    def copy_map(self, session: Session, read: bool) -> CopyMap: ...

    def accept_loss(self, session: Session) -> None: ...

    def mend(self, chore: Chore, session: Session, keep: Keep | None, dry_run: bool) -> Change:
        """`keep` chooses between the branches of a conversation that has diverged."""
