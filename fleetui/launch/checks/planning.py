"""The plan of a launch, which reports all of its checks at once."""

from collections.abc import Iterator
from contextlib import closing

from fleetui.harnesses.launching import BadSettings
from fleetui.launch.checks.program import check_cli, check_program, check_release, check_service
from fleetui.launch.checks.session import (
    check_authority,
    check_chosen_id,
    check_folder,
    check_handoff,
    check_home,
    check_limit,
    check_session,
    check_transcript,
)
from fleetui.launch.checks.writers import check_lease, check_other_agent, check_writer
from fleetui.launch.invocation import profiles_for
from fleetui.launch.resolution.resolving import ResolvedRequest, refresh_for, resolve_with_fleet
from fleetui.launch.spec import LaunchSpec, steps
from fleetui.model.plan import Check, Plan, Request
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context


def plan(
    request: Request, context: Context | None = None, *, table: SessionTable | None = None
) -> Plan:
    """What `start` would do. It changes nothing, and a failed check is in the plan."""
    if table:
        return check(resolve_with_fleet(request, table))
    with closing(SessionTable(context or Context.load())) as own:
        return check(resolve_with_fleet(request, refresh_for(request, own)))


def check(resolved: ResolvedRequest) -> Plan:
    """The plan for what `resolve` found."""
    if resolved.unresolved:
        return _bare_plan(resolved, [resolved.unresolved])
    return build_plan(LaunchSpec(resolved))


def build_plan(spec: LaunchSpec) -> Plan:
    """Run every check, so that a refusal names all that is wrong."""
    plan = _bare_plan(spec.resolved, [*_check_sessions(spec), *check_program(spec)])
    fill_in(plan, spec)
    try:
        plan.checks += check_cli(spec) if spec.uses_cli else check_service(spec)
        plan.steps = [step.description for step in steps(spec)]
    except BadSettings as error:
        plan.checks.append(Check("settings", False, str(error), "Repair that file."))
    plan.checks += check_limit(spec.resolved, spec.harness)
    plan.ok = not plan.failures
    if plan.ok and spec.uses_cli:  # Asking for its version runs the program: no refusal does that.
        plan.checks += check_release(spec)
        plan.argv, plan.ok = spec.argv, not plan.failures
    return plan


def fill_in(plan: Plan, spec: LaunchSpec) -> None:
    """Have a plan say what the spec starts, and where."""
    resolved = spec.resolved
    plan.id, plan.cwd, plan.home = spec.call.id, spec.folder.path or None, spec.site.home
    plan.argv, plan.ticket = spec.argv, resolved.ticket_name
    plan.profile = spec.invocation.profile_name
    if spec.worktree and spec.worktree.branch:  # Once it is made, the plan goes on naming them.
        plan.branch, plan.base = spec.worktree.branch, spec.worktree.base
    source = resolved.outgoing or resolved.history
    plan.source = source.ref if source and source is not resolved.resumed else None


def _bare_plan(resolved: ResolvedRequest, checks: list[Check]) -> Plan:
    return Plan(
        ok=False,
        action=resolved.request.action,
        harness=resolved.harness,
        host=resolved.context.settings.host,
        ticket=resolved.ticket_name,
        profiles=profiles_for(resolved.context.settings, resolved.harness),
        checks=checks,
    )


def _check_sessions(spec: LaunchSpec) -> Iterator[Check]:
    resolved, history, outgoing = spec.resolved, spec.resolved.history, spec.resolved.outgoing
    if history:
        yield check_session(history, spec.call.history)
        yield from check_transcript(history)
    if resolved.request.id:
        yield check_chosen_id(resolved, spec.harness, resolved.request.id)
    if outgoing and resolved.request.action == "switch":
        yield check_handoff(outgoing, spec.harness)
    folder = check_folder(resolved, spec.base_folder, outgoing or history)
    yield spec.worktree.check if spec.worktree and folder.ok else folder
    yield check_home(resolved, spec.harness, spec.site.home, history)
    for found in spec.exclusive:
        yield check_writer(resolved, found)
        yield from check_lease(resolved, found.ref)
    yield from check_other_agent(resolved)
    if history:
        yield check_authority(resolved, history)
    elif outgoing and not outgoing.session.home and outgoing.session.mirror == "unreachable":
        yield check_authority(resolved, outgoing)
