"""Closing a ticket's work out: check, stop its agent, check again, remove its worktree, archive."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, suppress

import psutil

from fleetui.harnesses import HARNESSES
from fleetui.launch.workspace.changes import (
    filled_submodules,
    uncommitted_in,
    unseen_by_git,
)
from fleetui.launch.workspace.git import git
from fleetui.launch.workspace.sites import slug
from fleetui.mirror.rescue import keep_copy
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count, one_line
from fleetui.model.worktree import FinishPlan
from fleetui.observe.homes import Home
from fleetui.sessions.names import refs_named
from fleetui.sessions.table import SessionTable
from fleetui.state.annotations import Annotations
from fleetui.state.context import Context
from fleetui.state.locks import LockKey, take_lock

_NAMED = 5


def plan_finish(context: Context, session: Session) -> FinishPlan:
    """Raises `Refused`, with the reason, if it cannot be done."""
    return _checked(session, _rows_of_its_work(context, session))


def finish(
    context: Context,
    session: Session,
    agreed: Collection[str] | None,
    stop: Callable[[Session], object],
) -> FinishPlan:
    """`agreed` are the ignored files that a person has seen and given up. None gives up all."""
    with context.action("finish", session.ref) as audit, ExitStack() as held:
        rows = _rows_of_its_work(context, session)
        plan = _checked(session, rows, agreed)
        for row in (row for row in rows if row.pid):
            stop(row)
        tickets: list[LockKey] = [("ticket", slug(session.ticket))] if session.ticket else []
        for key in (*tickets, *plan.sessions):
            if not (lock := take_lock(context, key)):
                raise Refused("it is being started again, so its worktree was left")
            held.enter_context(lock)
        # An agent may write as it ends, and anything may have begun meanwhile.
        rows = _rows_of_its_work(context, session)
        try:
            plan.ignored = _checked(session, rows, agreed, may_run=False).ignored
        except Refused as refusal:
            if plan.stops:
                raise FleetuiError(f"its agent was stopped, and then: {refusal}") from refusal
            raise
        for row in rows:
            _keep_conversation(context, row)
        _remove_worktree(session)
        for row in rows:
            Annotations(context.database).change(row.ref, archived_at=time.time())
        audit.result = f"removed {plan.worktree}"
        return plan


def _rows_of_its_work(context: Context, session: Session) -> list[Session]:
    """As of now: the session's own, and those of its ticket's other sessions in that worktree."""

    def refs(table: SessionTable) -> list[SessionRef]:
        return list({session.ref, *refs_named(table, session.ticket or "")})

    with closing(SessionTable(context)) as table:
        rows = table.refresh(choose=refs).sessions.among(refs(table))
    return [
        row
        for row in rows
        if row.ref == session.ref
        or (row.ticket and (row.ticket, row.worktree) == (session.ticket, session.worktree))
    ]


def _checked(
    session: Session,
    rows: Sequence[Session],
    agreed: Collection[str] | None = None,
    *,
    may_run: bool = True,
) -> FinishPlan:
    worktree = session.worktree
    if not (worktree and session.repo and os.path.isdir(worktree)):
        raise Refused("it has no worktree; `fleetui archive` only puts its row away")
    if worktree == session.repo:
        raise Refused(f"{worktree} is a main checkout; `fleetui archive` only puts its row away")
    if uncommitted := uncommitted_in(worktree):
        what = _some([file.path for file in uncommitted])
        raise Refused(f"{worktree} has files that are not committed: {what}; commit or delete them")
    branch = git(worktree, "symbolic-ref", "--quiet", "--short", "HEAD").stdout.strip() or None
    _require_removable(worktree, has_branch=branch is not None)
    agents = [row for row in rows if row.pid and may_run]
    if users := list(_users_of(worktree, agents)):
        raise Refused(f"{worktree} is in use by {_some(users)}; end that, or leave the folder")
    ignored = unseen_by_git(worktree)
    if agreed is not None and (new := [name for name in ignored if name not in agreed]):
        raise Refused(f"more ignored files would be deleted than were agreed to: {_some(new)}")
    return FinishPlan(
        worktree=worktree,
        branch=branch,
        sessions=[row.ref for row in rows],
        stops=[row.ref for row in agents],
        ignored=ignored,
    )


def _require_removable(worktree: str, *, has_branch: bool) -> None:
    keeping = ("for-each-ref", "--count=1", "--contains=HEAD", "refs/heads", "refs/remotes")
    if not (has_branch or git(worktree, *keeping, "refs/tags").stdout):
        raise Refused(f"{worktree} has commits on no branch; keep them with `git switch -c NAME`")
    for record in git(worktree, "worktree", "list", "--porcelain").stdout.split("\n\n"):
        path, *attributes = record.removeprefix("worktree ").split("\n")
        if path == worktree and any(line.startswith("locked") for line in attributes):
            raise Refused(f"{worktree} is locked; see `git worktree unlock`")
        if path.startswith(f"{worktree}/") and os.path.isdir(path):
            raise Refused(f"another worktree, {path}, is inside it; finish that one first")
    if filled := filled_submodules(worktree):
        raise Refused(f"{worktree} has submodules, whose work git would not keep: {_some(filled)}")


def _users_of(worktree: str, agents: Sequence[Session]) -> Iterator[str]:
    """The processes that work in it, but for these agents and what they have started."""
    own = {os.getpid()}
    for row in agents:
        with suppress(psutil.NoSuchProcess):
            agent = psutil.Process(row.pid)
            top = (agent.parent() or agent) if row.run else agent  # Its keeper ends with it.
            own |= {top.pid, *(child.pid for child in top.children(recursive=True))}
    for process in psutil.process_iter(["cwd", "name"]):
        if process.pid not in own and f"{process.info['cwd']}/".startswith(f"{worktree}/"):
            yield f"{process.info['name']} (pid {process.pid})"


def _keep_conversation(context: Context, row: Session) -> None:
    """A harness cleans up old transcripts. A copy here outlasts that, and uploads nothing."""
    is_unstored = row.mirror != "synced" and not row.temporary
    if row.home and is_unstored and HARNESSES[row.harness].can_mirror:
        keep_copy(context, Home(row.harness, row.home, "extra"), row.id)


def _remove_worktree(session: Session) -> None:
    """Without `--force`, git refuses too if a file has appeared since the last check."""
    assert session.repo and session.worktree
    seeing_all = ("-c", "status.showUntrackedFiles=all")
    done = git(session.repo, *seeing_all, "worktree", "remove", "--", session.worktree)
    if done.returncode:
        raise FleetuiError(f"git did not remove the worktree: {done.stderr.strip()}")


def _some(names: Sequence[str]) -> str:
    more = f" and {count(len(names) - _NAMED, 'other')}" if len(names) > _NAMED else ""
    return ", ".join(map(one_line, names[:_NAMED])) + more
