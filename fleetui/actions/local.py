"""Acting on this host. Each method imports what it needs, so that no command pays for another's."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from fleetui import launch, log
from fleetui.actions import annotating
from fleetui.actions.obstacles import CopyAction, SessionAction, require
from fleetui.model.errors import FAILURES, Refused, UsageError
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.names import find_session
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from fleetui.state.tickets import Tickets, ticket_name
from fleetui.stores.backend import StoreError

if TYPE_CHECKING:
    from fleetui.actions.copy_map import CopyMap
    from fleetui.actions.operators import Following
    from fleetui.engine.loop import Engine
    from fleetui.launch.resets import Wakeup
    from fleetui.model.change import Change, Settlement
    from fleetui.model.dialogs import AgentDialog, Decision
    from fleetui.model.plan import Plan, Request
    from fleetui.model.worktree import FinishPlan, WorktreeChanges
    from fleetui.terminal.connection import Target
    from fleetui.terminal.screen import Screen, Size
    from fleetui.transcripts.session_transcripts import SessionTranscripts

T = TypeVar("T")


class LocalOperator:
    """The `Operator` of this host, with the further actions and options that only commands have.

    It learns about sessions from `source`: a live engine, or a table that a command has just
    refreshed. With neither, it reads them afresh for each action.
    """

    def __init__(self, context: Context, source: Engine | SessionTable | None = None) -> None:
        self._context = context
        self._source = source

    def ask(self, question: Callable[[SessionTable], T], about: SessionRef | None = None) -> T:
        """Put a question to the session table. With `about`, it needs no other session's row."""
        if isinstance(self._source, SessionTable):
            return question(self._source)
        if self._source:
            return self._source.ask(question).result()
        choose = (lambda _: [about]) if about else None
        return question(SessionTable(self._context).refresh(choose=choose))

    def row(self, ref: SessionRef) -> Session:
        return self.rows([ref])[0]

    def rows(self, refs: list[SessionRef]) -> list[Session]:
        """Always read afresh, and the store is asked about these alone."""
        if not refs:
            return []
        table = SessionTable(self._context).refresh(refs, choose=lambda _: refs)
        return [find_session(ref.id, table.sessions.among([ref]), ref.harness) for ref in refs]

    def transcripts(self, ref: SessionRef) -> SessionTranscripts:
        from fleetui.transcripts.session_transcripts import SessionTranscripts

        return self.ask(lambda table: SessionTranscripts.of(table, ref), ref)

    # Launches

    def plan(self, request: Request) -> Plan:
        if isinstance(self._source, SessionTable):
            return launch.plan(request, table=self._source)
        # With a fleet, other hosts' copies are weighed too, and an engine must not wait for those.
        if self._source is None or self._context.settings.fleet:
            return launch.plan(request, self._context)
        return launch.check(self.ask(partial(launch.resolve, request)))

    def start(self, request: Request) -> Plan:
        return launch.start(request, self._context)

    def attempt(self, request: Request) -> Plan:
        """As `start`, but a refusal or a failure is in the plan."""
        from fleetui.launch.starting import attempt

        return attempt(request, self._context)

    def start_all(self, requests: Sequence[Request], at_once: int) -> Iterator[Plan]:
        return launch.start_all(requests, self._context, at_once)

    def interrupted(self) -> list[Request]:
        """A restart for each run that a crash or a reboot ended."""
        return self.ask(launch.interrupted)

    def limited(self) -> list[Session]:
        """The sessions at a limit whose work has not gone to another harness."""
        from fleetui.sessions.endings import is_handed_on

        def still_waiting(table: SessionTable) -> list[Session]:
            rows = table.sessions.in_memory()
            return [
                row
                for row in rows
                if row.state == "limited" and not is_handed_on(table.state, row.ref)
            ]

        return self.ask(still_waiting)

    def continue_at_reset(
        self,
        sessions: list[Session],
        prompt: str | None = None,
        gap: float | None = None,
        dry_run: bool = False,
    ) -> list[Wakeup]:
        from fleetui.launch.resets import GAP, schedule

        gap = GAP if gap is None else gap
        if dry_run or not sessions:
            return schedule(sessions, gap)
        return launch.continue_at_reset(self._context, sessions, prompt, gap)

    # Terminals

    def peek(self, target: Target) -> Screen | None:
        from fleetui.terminal.client import peek

        return peek(self._context, target)

    def follow(self, target: Target, on_screen: Callable[[Screen | None], None]) -> Following:
        from fleetui.terminal.client import ScreenFollower

        return ScreenFollower(self._context, target, on_screen)

    def attach(self, target: Target) -> str:
        from fleetui.terminal.attach import attach

        self._require("attach", target)
        ended = attach(self._context, target)
        self.mark_read(target)
        return ended

    def mark_read(self, target: Target) -> None:
        """Someone who may only watch does not take the mark from those who act on it."""
        from fleetui.state.looks import Looks
        from fleetui.terminal.connection import ref_of, run_of

        ref = ref_of(target, run_of(self._context, target))
        if ref and not self._context.settings.read_only:
            with log.tolerating("recording that a session was read", *FAILURES):
                Looks(self._context.database).note(ref)

    def fit(self, session: Session, size: Size) -> None:
        from fleetui.terminal.client import fit

        if not self._context.settings.read_only:
            fit(self._context, session, size)

    def send(
        self, target: Target, text: str, submit: bool = True, *, expected: str | None = None
    ) -> list[str]:
        from fleetui.terminal.client import send

        self._require("send", target)
        return send(self._context, target, text, submit, expected)

    def press(self, target: Target, keys: Sequence[str], gap: float | None = None) -> None:
        from fleetui.terminal.client import press

        self._require("send", target)
        press(self._context, target, keys, gap)

    def dialog(self, target: Target) -> AgentDialog | None:
        from fleetui.terminal.client import dialog_of

        return dialog_of(self._context, target)

    def decide(self, target: Target, decision: Decision, expected: str | None) -> AgentDialog:
        from fleetui.terminal.answering import decide

        self._require(decision, target)
        return decide(self._context, target, decision, expected)

    def interrupt(self, target: Target) -> bool:
        from fleetui.terminal.answering import interrupt

        self._require("interrupt", target)
        return interrupt(self._context, target)

    def stop(self, target: Target, grace: float | None = None) -> bool:
        """Returns False if nothing was running."""
        from fleetui.terminal.stop import GRACE, stop

        self._require("stop", target)
        return stop(self._context, target, GRACE if grace is None else grace)

    def _require(self, action: SessionAction, target: Target) -> None:
        if isinstance(target, Session):
            require(self._context, action, target, audited_as=action)

    # Closing work out

    def worktree_changes(self, session: Session, with_commits: bool) -> WorktreeChanges:
        from fleetui.launch.workspace.changes import read_changes

        if not (session.worktree and session.repo):
            raise Refused("its folder is not in a git repository")
        return read_changes(session.worktree, with_commits=with_commits)

    def plan_finish(self, session: Session) -> FinishPlan:
        from fleetui.actions.finishing import plan_finish

        return plan_finish(self._context, session)

    def finish(self, session: Session, agreed: Sequence[str] | None) -> FinishPlan:
        from fleetui.actions.finishing import finish

        return finish(self._context, session, agreed, self.stop)

    def archive(self, session: Session, undo: bool) -> None:
        annotating.archive(self._context, session, undo=undo)

    def rename(self, session: Session, title: str) -> None:
        annotating.rename(self._context, session, title)

    def assign(self, session: Session, ticket: str) -> None:
        held = Tickets(self._context.database).get(ticket_name(ticket))
        refs = [held.current] if held and held.current else []
        table = SessionTable(self._context).refresh((), choose=lambda _: refs)
        holder = next(iter(table.sessions.among(refs)), None)
        annotating.assign(self._context, session, ticket, holder)

    # Copies

    def copy_map(self, session: Session, read: bool) -> CopyMap:
        from fleetui.actions.copy_map import copy_map, identities_of

        identities = self.ask(partial(identities_of, session.ref), session.ref)
        return copy_map(self._context, identities, read)

    def accept_loss(self, session: Session) -> None:
        """All that this host knows to be lost, which may be more than the given row says."""
        ref = session.ref
        with self._context.action("ack", ref):
            row = self.ask(lambda table: table.sessions.get(ref), ref)
            if not (row and row.losses):
                mirror = (row or session).mirror
                raise Refused(f"nothing of this session is lost: its mirror is {mirror}")
            MirrorStates(self._context.database).accept_loss(ref, row.losses)

    def change_copies(
        self,
        action: CopyAction,
        session: Session,
        keep: Settlement | None,
        dry_run: bool,
        home: str | None = None,
        *,
        in_bulk: bool = False,
    ) -> Change:
        """Sync, repair or restore a session. `home` is where to restore it."""
        from fleetui.mirror.repair import repair, sync
        from fleetui.mirror.restore import restore
        from fleetui.mirror.target import ActionTarget

        def find(table: SessionTable) -> ActionTarget:
            if action != "restore":  # Which may have enough in the local copies.
                require_store(table)
            return ActionTarget.of(table, session.ref)

        context, target = self._context, self.ask(find, session.ref)
        target.was_named = not in_bulk
        require(context, action, target.row or session, None if dry_run else f"mirror {action}")
        if action == "sync":
            return sync(context, target, dry_run=dry_run)
        if action == "repair":
            chooses = keep in ("local", "store")  # Which rewrites local copies too.
            return repair(
                context, target if chooses else target.without_cut(), keep, dry_run=dry_run
            )
        if keep == "both":
            raise UsageError("a restore takes one side; `mirror repair --keep both` joins them")
        return restore(context, target, source=keep, home=home, dry_run=dry_run)

    def remover(
        self, sessions: list[Session], take_over: bool = False
    ) -> Callable[[Session, bool], Change]:
        """A function that removes any one of these, or with True previews that.

        They are given together because a parent may go only if its forks go too.
        """
        from fleetui.mirror import retention
        from fleetui.mirror.target import ActionTarget

        refs = [row.ref for row in sessions]
        remove = self.ask(lambda table: retention.remover(table, refs, take_over))

        def remove_one(session: Session, dry_run: bool) -> Change:
            self.ask(require_store)
            target = self.ask(lambda table: ActionTarget.of(table, session.ref))
            return remove(self._context, target, dry_run=dry_run)

        return remove_one

    def due_for_sync(self, removed_too: bool) -> list[Session]:
        from fleetui.mirror.repair import needs_sync, was_removed

        return self._rows_where(
            lambda table, row: needs_sync(table, row) or (removed_too and was_removed(table, row)),
            self.ask(lambda table: list(table.hidden.values())),
        )

    def lost_without_a_copy(self) -> int:
        """How many sessions of an open `store.lost` cannot be put back from this host."""

        def number(table: SessionTable) -> int:
            owed = table.state.mirror_records.each("owed")
            return sum(state.awaits_the_store and not table.sources(ref) for ref, state in owed)

        return self.ask(number)

    def removed(self) -> list[Session]:
        """Deleted sessions that no listing shows, and of which fleetui still keeps something."""
        from fleetui.mirror.retention import removed_sessions

        return list(self.ask(removed_sessions).values())

    def due_for_repair(self) -> list[Session]:
        from fleetui.mirror.repair import needs_repair

        return self._rows_where(lambda _, row: needs_repair(row))

    def due_for_pruning(self, age: float) -> list[Session]:
        from fleetui.mirror import retention

        retention.require_delete(self._context.store)
        old = set(self.ask(lambda table: retention.older_than(table, time.time() - age)))
        return self._rows_where(lambda _, row: row.ref in old, self.removed())

    def _rows_where(
        self, wanted: Callable[[SessionTable, Session], bool], unlisted: Sequence[Session] = ()
    ) -> list[Session]:
        """Oldest first, since an SDK continues the session that the store saw last."""

        def select(table: SessionTable) -> list[Session]:
            require_store(table)
            return [row for row in (*table.sessions.values(), *unlisted) if wanted(table, row)]

        return sorted(self.ask(select), key=lambda row: row.updated_at or 0)


def require_store(table: SessionTable) -> None:
    """A store that is down must not pass for an empty one."""
    if error := table.store.error:
        raise StoreError(f"the {table.context.store.label} store cannot be read: {error}")
