"""The way in to every action: what a host can be asked to do, and which host to ask.

Every method blocks, and fails with a `FleetuiError` whose message is meant for a person. Each
command pays for what this module imports, so it imports an action only when that is wanted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, get_args

from fleetui import log
from fleetui.actions.local import LocalOperator
from fleetui.model.errors import FAILURES
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.names import NoSuchSession, find_session, may_be_named
from fleetui.sessions.table import SessionTable
from fleetui.state.context import ASKED_BY, Context
from fleetui.state.runs import Runs, is_live

if TYPE_CHECKING:
    from fleetui.actions.copy_map import CopyMap
    from fleetui.actions.obstacles import CopyAction
    from fleetui.actions.remote import RemoteOperator
    from fleetui.actions.remote_conversation import RemoteConversation
    from fleetui.engine.loop import Engine
    from fleetui.model.change import Change, Settlement
    from fleetui.model.dialogs import AgentDialog, Decision
    from fleetui.model.message import View
    from fleetui.model.plan import Plan, Request
    from fleetui.model.worktree import FinishPlan, WorktreeChanges
    from fleetui.terminal.screen import Screen
    from fleetui.transcripts.open_conversation import OpenConversation

TerminalCommand = Literal["attach", "peek", "send", "approve", "deny", "interrupt", "stop"]
RoutedCommand = Literal[
    TerminalCommand, "restart", "switch", "fork", "log", "sync", "repair",
    "finish", "archive", "rename", "assign",
]  # fmt: skip
"""These go to their session's host unasked. `resume` and `restore` run where the user says."""
ROUTED_COMMANDS: tuple[RoutedCommand, ...] = get_args(RoutedCommand)
_FLEET_PATIENCE = 1.0


class Following(Protocol):
    """A screen that is being followed."""

    def close(self) -> None: ...


class Operator(Protocol):
    """What any host can be asked to do to its sessions."""

    def row(self, ref: SessionRef) -> Session:
        """The host's own view of a session, as of now."""

    def plan(self, request: Request) -> Plan:
        """A failed check is in the plan, and is not raised."""

    def start(self, request: Request) -> Plan: ...

    def continue_at_reset(self, sessions: list[Session]) -> object: ...

    def follow(self, session: Session, on_screen: Callable[[Screen | None], None], /) -> Following:
        """Returns at once. Another thread passes on the screen, and then each change to it."""

    def attach(self, session: Session, /) -> str:
        """Takes over this process's terminal. Returns why that ended."""

    def send(self, session: Session, text: str, /, *, expected: str | None = None) -> list[str]:
        """Returns notes for the sender, such as what became of a draft.

        `expected` is the id of the dialog that the person saw, or `NO_DIALOG`. None accepts any.
        """

    def press(self, session: Session, keys: Sequence[str], gap: float | None = None, /) -> None:
        """`gap` is the seconds between keys."""

    def dialog(self, session: Session, /) -> AgentDialog | None: ...

    def decide(self, session: Session, decision: Decision, expected: str | None, /) -> AgentDialog:
        """Approve this once, or deny. Returns the dialog, once it has closed."""

    def interrupt(self, session: Session, /) -> bool:
        """Returns False if no turn was under way."""

    def mark_read(self, session: Session, /) -> None: ...

    def stop(self, session: Session, /) -> object: ...

    def worktree_changes(self, session: Session, with_commits: bool) -> WorktreeChanges: ...

    def plan_finish(self, session: Session) -> FinishPlan: ...

    def finish(self, session: Session, agreed: Sequence[str] | None) -> FinishPlan:
        """`agreed` are the ignored files that a person has given up. None gives up all."""

    def archive(self, session: Session, undo: bool) -> None: ...

    def rename(self, session: Session, title: str) -> None: ...

    def assign(self, session: Session, ticket: str) -> None: ...

    def copy_map(self, session: Session, read: bool) -> CopyMap: ...

    def accept_loss(self, session: Session) -> None: ...

    def change_copies(
        self, action: CopyAction, session: Session, keep: Settlement | None, dry_run: bool
    ) -> Change:
        """`keep` chooses between the branches of a conversation that has diverged."""


class Route(NamedTuple):
    """Where a command about a named session is to run."""

    host: str
    is_a_guess: bool = False
    """The fleet's server is down, so the session may be on a host that could not be asked."""


class Operators:
    """The only place that chooses a host. `source` is as for `LocalOperator`."""

    def __init__(self, context: Context, source: Engine | SessionTable | None = None) -> None:
        self.context = context
        self.here = LocalOperator(context, source)

    def on(self, host: str) -> Operator:
        return self.remote(host) or self.here

    def remote(self, host: str) -> RemoteOperator | None:
        """None for this host."""
        if self.is_here(host):
            return None
        from fleetui.actions.remote import RemoteOperator

        return RemoteOperator(self.context, host)

    def is_here(self, host: str) -> bool:
        return host == self.context.settings.host

    def of_agent(self, session: Session) -> Operator:
        """On the host where it runs, or last ran."""
        return self.on(session.host)

    def of_copies(self, session: Session) -> Operator:
        return self.on(self.host_of_copies(session))

    def host_of_copies(self, session: Session) -> str:
        """The host whose copy the verdict is about, which need not be where it runs."""
        return session.judged_on or session.host

    def of_loss(self, session: Session) -> Operator:
        """A request from another host is never passed on: `--on` has chosen this one."""
        return self.here if ASKED_BY in self.context.env else self.of_copies(session)

    def open_conversation(
        self, session: Session, view: View, source_path: str | None = None
    ) -> OpenConversation | RemoteConversation:
        """For following it live, which is far cheaper from the store than over ssh."""
        from fleetui.transcripts.open_conversation import OpenConversation

        transcripts = self.here.transcripts(session.ref)
        is_stored = transcripts.copies.stored and session.mirror in ("synced", "pending", "sole")
        if not (source_path or is_stored) and (remote := self.remote(session.host)):
            try:
                return remote.conversation(session, view)
            except FAILURES as error:
                if not transcripts.copies.fullest:
                    raise
                log.failure(f"reading {session.id} on {session.host}", error)
        return OpenConversation(self.context, transcripts, view, source_path=source_path)

    def route(
        self,
        command: RoutedCommand,
        name: str,
        harness: str | None,
        progress: Callable[[tuple[int, int]], None],
    ) -> Route:
        """A name that fits no session stays here: it may be a run's, or the command refuses it."""
        from fleetui.engine.view import snapshot

        here, is_about_copies = self.context.settings.host, command in ("sync", "repair")
        if not is_about_copies and self._runs_here(name):
            return Route(here)
        if command in get_args(TerminalCommand):
            return self._route_to_terminal(name, harness, progress)
        seen = snapshot(self.context, progress, may_be_named(name))
        if (session := _named(name, seen.sessions, harness)) is None:
            return Route(here, is_a_guess=bool(seen.health.fleet_error))
        is_stored = session.mirror in ("synced", "sole") and not session.pid
        if command == "log" and is_stored and session.ref in seen.table.sessions:
            return Route(here)
        return Route(self.host_of_copies(session) if is_about_copies else session.host)

    def _route_to_terminal(
        self, name: str, harness: str | None, progress: Callable[[tuple[int, int]], None]
    ) -> Route:
        """The store is not asked, and what is here does not wait long for the fleet's server."""
        from fleetui.engine.one_shot import whereabouts

        here = self.context.settings.host
        table = SessionTable(self.context).refresh((), progress, may_be_named(name))
        own = _named(name, table.sessions.values(), harness)
        if (rows := whereabouts(table, _FLEET_PATIENCE if own and own.home else None)) is None:
            return Route(here, is_a_guess=not (own and own.pid))
        return Route(session.host if (session := _named(name, rows, harness)) else here)

    def _runs_here(self, name: str) -> bool:
        """Known without any server, so that a hung one does not keep a person from their agent."""
        runs = Runs(self.context.database).all().values()
        return any(name in (run.session, run.ticket) and is_live(self.context, run) for run in runs)


def _named(name: str, rows: Iterable[Session], harness: str | None) -> Session | None:
    try:
        return find_session(name, rows, harness)
    except NoSuchSession:
        return None
