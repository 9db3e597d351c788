"""The operator of this host's sessions."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from fleetui import launch
from fleetui.actions.copy_map import CopyMap, copy_map, identities_of
from fleetui.actions.operator import Chore, Following
from fleetui.engine.loop import Engine
from fleetui.mirror.acknowledge import acknowledge_loss
from fleetui.model.change import Change, Keep
from fleetui.model.plan import Plan, Request
from fleetui.model.session import Session
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.terminal.attach import attach
from fleetui.terminal.client import ScreenFollower, send
from fleetui.terminal.screen import Screen
from fleetui.terminal.stop import stop

T = TypeVar("T")


class LocalOperator:
    """With a live engine to ask, it need not survey the host for each action."""

    def __init__(self, context: Context, engine: Engine | None = None) -> None:
        self._context = context
        self._engine = engine

    def plan(self, request: Request) -> Plan:
        if self._context.settings.fleet:
            # Other hosts' copies are weighed too, and the engine must not wait for the fleet.
            return launch.plan(request, self._context)
        return launch.check(self._ask(partial(launch.resolve, request)))

    def start(self, request: Request) -> Plan:
        return launch.start(request, self._context)

    def continue_at_reset(self, sessions: list[Session]) -> None:
        launch.continue_at_reset(self._context, sessions)

    def follow(self, session: Session, on_screen: Callable[[Screen | None], None]) -> Following:
        return ScreenFollower(self._context, session, on_screen)

    def attach(self, session: Session) -> str:
        return attach(self._context, session)

    def send(self, session: Session, text: str) -> None:
        send(self._context, session, text)

    def stop(self, session: Session) -> None:
        stop(self._context, session)

    def copy_map(self, session: Session, read: bool) -> CopyMap:
        return copy_map(self._context, self._ask(partial(identities_of, session.ref)), read)

    def accept_loss(self, session: Session) -> None:
        self._ask(lambda table: acknowledge_loss(table, session.ref))

    def mend(self, chore: Chore, session: Session, keep: Keep | None, dry_run: bool) -> Change:
        # The Terminal pane needs an operator at once, and none of this.
        from fleetui.mirror.repair import repair, sync
        from fleetui.mirror.restore import restore
        from fleetui.mirror.target import ActionTarget

        context, target = (
            self._context,
            self._ask(lambda table: ActionTarget.of(table, session.ref)),
        )
        if chore == "sync":
            return sync(context, target, dry_run=dry_run)
        if chore == "repair":
            return repair(context, target, keep=keep, dry_run=dry_run)
        return restore(context, target, source=keep, dry_run=dry_run)

    def _ask(self, question: Callable[[SessionTable], T]) -> T:
        if self._engine:
            return self._engine.ask(question).result()
        return question(SessionTable(self._context).refresh())
