"""A launch: resolve, check, lock, check again, start. `_launch` has the five steps."""

import os
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NoReturn

from msgspec.structs import replace

from fleetui import log
from fleetui.files import write_atomically
from fleetui.fleet.leases import Lease, LeaseHeld
from fleetui.fleet.server import FleetDown
from fleetui.harnesses.measured import read_contract
from fleetui.launch.checks import planning, writers
from fleetui.launch.checks.session import home_was_changed
from fleetui.launch.keepers.start import screen_text, start_keeper, wait_for_opening
from fleetui.launch.resolution.resolving import ResolvedRequest, refresh_for, resolve_with_fleet
from fleetui.launch.spec import LaunchSpec, StepKind, steps
from fleetui.launch.workspace.finished_homes import home_lock, remove_finished_homes
from fleetui.launch.workspace.handoff import handoff, invitation
from fleetui.launch.workspace.sites import slug, without_secrets
from fleetui.model.errors import FAILURES, FleetuiError, Refused, UsageError
from fleetui.model.plan import Check, LaunchFailed, LaunchRefused, Plan, Request
from fleetui.sessions.names import Named
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.locks import Lock, lock_session, take_lock
from fleetui.state.runs import Run, Runs, describe_exit, is_live
from fleetui.state.tickets import Tickets
from fleetui.terminal.client import dialog_of, send
from fleetui.terminal.stop import stop


class _AtADialog(FleetuiError):
    """The agent is well, but will not open its session until a person has answered it."""


def start(request: Request, context: Context | None = None) -> Plan:
    """Returns once the harness has opened the session. Raises `LaunchRefused` or `LaunchFailed`."""
    with ExitStack() as held:
        return _launch(request, context or Context.load(), held, caller_starts=False)


def attempt(request: Request, context: Context) -> Plan:
    """As `start`, but a refusal or a failure is in the plan."""
    try:
        return start(request, context)
    except (LaunchRefused, LaunchFailed) as error:
        return error.plan
    except Refused as error:  # By `read_only`, before there is any plan.
        check = Check("allowed", False, f"{error}.", "Until then, only --dry-run works.")
        return Plan(ok=False, action=request.action, harness=request.harness, checks=[check])


@contextmanager
def hold(session: str | Request, context: Context | None = None) -> Iterator[Plan]:
    """Be a session's only writer, on every host, for the block. Raises `LaunchRefused`.

    Give an id, a prefix or a ticket to resume, or a request to `resume`, `continue` or start a
    `new` session. The plan has the `id` and the `cwd` to give the agent.
    """
    request = Request(action="resume", session=session) if isinstance(session, str) else session
    context = context or Context.load()
    needs_steps = request.worktree or request.base or request.branch or request.isolate
    if request.profile:
        raise UsageError("a profile is for an agent that fleetui starts, not for `hold`")
    if request.action not in ("new", "resume", "continue") or needs_steps:
        raise UsageError("a service can hold a session to resume, to continue, or that is new")
    with ExitStack() as held:
        plan = _held_by_own_keeper(request, context)
        yield plan or _launch(request, context, held, caller_starts=True)


def _launch(request: Request, context: Context, held: ExitStack, *, caller_starts: bool) -> Plan:
    """The locks stay on `held`, except the session's, which a keeper takes over."""
    command = f"hold: {_command_of(request)}" if caller_starts else _command_of(request)
    with context.action(command) as audit, closing(SessionTable(context)) as table:
        # 1. Resolve the request to the sessions that it is about.
        refresh_for(request, table)
        resolved = resolve_with_fleet(request, table, by_service=caller_starts)

        # 2. Check, before anything is stopped or changed.
        spec, plan = _check(resolved, caller_starts)
        audit.ref = plan.source or plan.ref

        with _reporting_failure(spec, plan):
            # 3. Lock. A run that is being replaced holds its session's lock until it is stopped.
            if old_run := spec.outgoing_run:
                stop(context, old_run.id)
            for other in spec.others_to_stop:
                stop(context, other.session)
            lock = _lock(spec, plan, held)

            # 4. Check again, since another launch may have got in before the lock. Taking the
            # lease is the last check: of all the hosts that try, only one gets it.
            spec = _check_again(spec, plan, table)
            lease = _take_lease(spec, plan)

            # 5. Start.
            if caller_starts:
                _leave_to_caller(context, plan, lease, held)
            else:
                _start_harness(spec, plan, table, lock, lease)
        audit.ref = plan.ref
        if not caller_starts:
            with log.tolerating("removing finished isolated homes", *FAILURES):
                remove_finished_homes(table)
        return plan


def _check(
    resolved: ResolvedRequest, caller_starts: bool, earlier: LaunchSpec | None = None
) -> tuple[LaunchSpec, Plan]:
    """Raises `LaunchRefused` unless every check passes."""
    if resolved.unresolved:
        _refuse(resolved.context, planning.check(resolved))
    spec = LaunchSpec(resolved, caller_starts=caller_starts, earlier=earlier)
    plan = planning.build_plan(spec)
    if not plan.ok:
        _refuse(resolved.context, plan)
    return spec, plan


def _lock(spec: LaunchSpec, plan: Plan, held: ExitStack) -> Lock | None:
    """Lock the ticket and the sessions. Returns the lock of the one that the run will write."""
    context, resolved = spec.context, spec.resolved

    def keep(lock: Lock | None, otherwise: Check) -> Lock:
        return held.enter_context(lock) if lock else _refuse(context, plan, otherwise)

    if ticket := resolved.ticket_name:
        detail = "Another launch on this ticket is under way."
        busy = Check("ticket", False, detail, "Wait for that to end.")
        keep(take_lock(context, ("ticket", slug(ticket))), busy)
    if spec.is_isolated:
        held.enter_context(_wait_for_home(context, spec.site.home))
    refs = filter(None, dict.fromkeys([*(found.ref for found in spec.exclusive), plan.ref]))
    locks = {ref: keep(lock_session(context, ref), writers.lock_is_taken(ref)) for ref in refs}
    resolved.locked = set(locks)
    return locks[plan.ref] if plan.ref else None


def _wait_for_home(context: Context, home: str) -> Lock:
    """Sessions that share an isolated home start in turn. Nothing holds its lock for long."""
    while not (lock := take_lock(context, home_lock(home))):
        time.sleep(0.05)
    return lock


def _check_again(spec: LaunchSpec, plan: Plan, table: SessionTable) -> LaunchSpec:
    """The plan keeps its first checks and steps: later ones leave out what has been done."""
    before, request = spec.resolved, spec.resolved.request
    refs = [found.ref for found in (before.outgoing, before.history) if found]
    if refs:  # It must be the same session, though `continue` might now find a newer one.
        request = replace(request, session=refs[0].id, harness=refs[0].harness)
    table.refresh(None if request.id else refs, choose=Named(*filter(None, [request.id])))
    resolved = resolve_with_fleet(request, table)
    resolved.locked, resolved.replaces = before.locked, before.replaces
    spec, _ = _check(resolved, spec.caller_starts, earlier=spec)
    planning.fill_in(plan, spec)
    return spec


def _take_lease(spec: LaunchSpec, plan: Plan) -> Lease | None:
    context, request = spec.context, spec.resolved.request
    if not (plan.ref and context.settings.fleet):
        return None
    lease = Lease(context, plan.ref, spec.run_id)
    try:
        lease.acquire(take_over=request.take_over)
    except LeaseHeld as error:
        _refuse(context, plan, writers.lease_is_held(error.holder, take_over=False))
    except FleetDown as error:
        # Nobody else can be writing to an id that was made up just now.
        if not (request.no_lease or plan.id == spec.new_session_id):
            _refuse(context, plan, writers.fleet_is_down(error, overridden=False))
    return lease


def _leave_to_caller(context: Context, plan: Plan, lease: Lease | None, held: ExitStack) -> None:
    """Do for the caller's agent what a keeper would: renew the lease, and bind the ticket."""
    if lease:
        held.enter_context(lease.kept())
    if plan.ticket and plan.ref and plan.cwd:
        Tickets(context.database).bind(plan.ticket, plan.ref, plan.cwd)


def _start_harness(
    spec: LaunchSpec, plan: Plan, table: SessionTable, lock: Lock | None, lease: Lease | None
) -> None:
    try:
        spec = _do_steps(spec, plan, table)
        typed = _write_handoff(spec)
        _start_keeper(spec, plan, lock)
    except BaseException:
        if lease:
            lease.release()
        raise
    if not (spec.opens_at_first_prompt and _is_ready_for_a_prompt(spec, plan)):
        _see_it_open(spec, plan)
    if typed:
        send(spec.context, spec.run_id, typed)
        if plan.id is None:
            _see_it_open(spec, plan)
    spec.context.events.record(
        "run.started", plan.ref, f"{plan.action} in {plan.cwd}, pid {plan.pid}"
    )


def _do_steps(spec: LaunchSpec, plan: Plan, table: SessionTable) -> LaunchSpec:
    """The checks run again after the steps, since those change what there is to see."""
    done: set[StepKind] = set()
    while due := {kind: do for kind, _, do in steps(spec) if do and kind not in done}:
        for do in due.values():
            do()
        done.update(due)
        spec = _check_again(spec, plan, table)
    return spec


def _write_handoff(spec: LaunchSpec) -> str | None:
    """Returns whatever the command does not carry, to be typed once the session is open."""
    resolved, typed = spec.resolved, spec.resolved.request.prompt
    if resolved.outgoing and resolved.request.action == "switch":
        document = handoff(
            resolved.context, resolved.outgoing, spec.site.cwd, resolved.first_transcripts
        )
        write_atomically(spec.handoff_path, [document.encode()])
        typed = f"{invitation(resolved.request.prompt)}\n\n{document}"
    return None if spec.call.prompt else typed


def _start_keeper(spec: LaunchSpec, plan: Plan, lock: Lock | None) -> None:
    site, launching = spec.site, spec.harness.launching
    if spec.uses_cli:
        launching.place(site, spec.call)
    run = Run(
        id=spec.run_id,
        harness=spec.harness.name,
        session=plan.id,
        cwd=site.cwd,
        home=site.home,
        launch=spec.record(),
        ticket=plan.ticket,
        switched_from=plan.source if plan.action == "switch" else None,
        started_at=time.time(),
        prompted=bool(spec.call.prompt and not spec.call.prompt.startswith("/")),
    )
    env = launching.environment(site, spec.call)
    env = without_secrets(env) if spec.uses_cli else env
    argv = [spec.program or plan.argv[0], *plan.argv[1:]]
    start_keeper(spec.context, run, argv, env, lock=lock, mirror=spec.uses_cli)
    plan.run = run.id


def _is_ready_for_a_prompt(spec: LaunchSpec, plan: Plan) -> bool:
    ready = read_contract(spec.harness.name)["ready"]
    run = wait_for_opening(spec.context, spec.run_id, ready)
    plan.pid = run.pid
    is_waiting = not run.opened and run.ended_at is None
    return is_waiting and re.search(ready, screen_text(spec.context, run.id)) is not None


def _see_it_open(spec: LaunchSpec, plan: Plan) -> None:
    context = spec.context
    run, name = (
        wait_for_opening(context, spec.run_id),
        spec.harness.name if spec.uses_cli else plan.argv[0],
    )
    expected, plan.id, plan.pid = plan.id, plan.id or run.session, run.pid
    if run.opened and run.ended_at is None and run.session == plan.id:
        if run.home != plan.home:
            plan.home = run.home
            plan.checks.append(home_was_changed(spec.harness, run.home))
        return
    plan.screen = screen_text(context, run.id)
    if run.ended_at is not None:
        plan.pid = None
        raise FleetuiError(f"{name} ended as it started: {describe_exit(run.exit_code)}")
    if run.opened:
        stop(context, run.id)
        plan.pid = None
        raise FleetuiError(f"{name} opened {run.session} in place of {expected}, and was stopped")
    fix = f"use `fleetui attach {run.id}` or `fleetui stop {run.id}`"
    if plan.action == "switch" and not spec.call.prompt:
        fix += f"; it has yet to be given {spec.handoff_path}"
    elif spec.resolved.request.prompt and not spec.call.prompt:
        fix += "; it has yet to be given the prompt"
    if dialog_of(context, run.id):
        raise _AtADialog(f"{name} is waiting at a start-up dialog; {fix}")
    raise FleetuiError(f"{name} is running, but has not opened the session; {fix}")


def _refuse(context: Context, plan: Plan, failed: Check | None = None) -> NoReturn:
    """`failed` takes the place of a check that had passed."""
    if failed:
        plan.ok = False
        plan.checks = [*(check for check in plan.checks if check.name != failed.name), failed]
    said = " ".join(f"{check.name}: {check.detail}" for check in plan.failures)
    is_new = plan.action in ("new", "fork", "switch")
    context.events.record("run.refused", plan.source if is_new else plan.ref, said)
    raise LaunchRefused(plan)


@contextmanager
def _reporting_failure(spec: LaunchSpec, plan: Plan) -> Iterator[None]:
    """Turn an error into `LaunchFailed`, and say how to go back to a run that was stopped."""
    context, old_run, ref = spec.context, spec.outgoing_run, plan.source or plan.ref

    def way_back() -> str | None:
        if old_run and not (plan.pid or is_live(context, old_run)):
            return f"the old run was stopped: `fleetui resume {old_run.session}` goes back"
        return None

    try:
        yield
    except LaunchRefused as refusal:
        refusal.plan.error = way_back()
        raise
    except FAILURES as error:
        if spec.caller_starts:
            raise
        plan.ok, plan.error = False, "; ".join(filter(None, (str(error), way_back())))
        failure = LaunchFailed(plan, spec.program)
        is_well = isinstance(error, _AtADialog)
        context.events.record("run.started" if is_well else "run.failed", ref, failure.recorded)
        raise failure from error


def _held_by_own_keeper(request: Request, context: Context) -> Plan | None:
    """A service that fleetui has just started for this session has passed the checks already."""
    for run in Runs(context.database).all().values():
        is_for_it = request.session is not None and run.session == request.session
        if is_for_it and is_live(context, run) and writers.is_within(os.getpid(), run):
            return Plan(
                ok=True,
                action=request.action,
                harness=run.harness,
                id=run.session,
                cwd=run.cwd,
                run=run.id,
            )
    return None


def _command_of(request: Request) -> str:
    """The request for the audit trail. Extra arguments can hold a system prompt or a key."""
    words = [request.action, *([request.session] if request.session else [])]
    for name in request.__struct_fields__:
        value = getattr(request, name)
        if value and name not in ("action", "session", "prompt", "extra"):
            flag = "--from" if name == "side" else f"--{name.replace('_', '-')}"
            words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)
