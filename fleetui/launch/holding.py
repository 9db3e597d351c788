"""The spawner's checks, lock and lease, lent to a service that starts its own agents."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fleetui.launch.checks.writer_checks import is_within
from fleetui.launch.claiming import claim, command_of
from fleetui.model.errors import UsageError
from fleetui.model.plan import Plan, Request
from fleetui.state.context import Context
from fleetui.state.runs import Runs, is_live
from fleetui.state.tickets import Tickets


@contextmanager
def hold(session: str | Request, context: Context | None = None) -> Iterator[Plan]:
    """Be a session's only writer, on every host, for the block. Raises `LaunchRefused`.

    Give an id, a prefix or a ticket to resume, or a request to `resume`, `continue` or start a
    `new` session. The plan has the `id` and the `cwd` to give the agent.
    """
    request = Request(action="resume", session=session) if isinstance(session, str) else session
    context = context or Context.load()
    if request.action not in ("new", "resume", "continue") or request.worktree or request.isolate:
        raise UsageError("a service can hold a session to resume, to continue, or that is new")
    if plan := _held_by_own_keeper(request, context):
        yield plan
        return
    with ExitStack() as held:
        with context.action(f"hold: {command_of(request)}") as audit:
            claimed = held.enter_context(claim(request, context, lent=True))
            claimed.secure()
            plan = claimed.plan
            audit.ref = plan.ref
            if claimed.lease:
                held.enter_context(claimed.lease.kept())
            if plan.ticket and plan.ref and plan.cwd:
                Tickets(context.database).bind(plan.ticket, plan.ref, plan.cwd)
        yield plan


def _held_by_own_keeper(request: Request, context: Context) -> Plan | None:
    """A service that fleetui has just started for this session has passed the checks already."""
    for run in Runs(context.database).all().values():
        is_for_it = request.session is not None and run.session == request.session
        if is_for_it and is_live(context, run) and is_within(os.getpid(), run):
            return Plan(
                ok=True,
                action=request.action,
                harness=run.harness,
                id=run.session,
                cwd=run.cwd,
                run=run.id,
            )
    return None
