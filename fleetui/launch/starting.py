"""Starting a plan, and seeing that the harness has opened the right session."""

import time

from fleetui.files import write_atomically
from fleetui.launch.checks.writer_checks import own_run
from fleetui.launch.claiming import Reservation, claim, command_of
from fleetui.launch.draft import Draft
from fleetui.launch.keepers.start import start_keeper
from fleetui.launch.opening import screen_text, wait_for_opening
from fleetui.launch.steps import steps
from fleetui.launch.workspace.handoff import handoff, invitation
from fleetui.launch.workspace.sites import without_secrets
from fleetui.model.errors import FAILURES, FleetuiError, Refused
from fleetui.model.plan import Check, LaunchFailed, LaunchRefused, Plan, Request
from fleetui.state.context import Context
from fleetui.state.runs import Run, describe_exit, is_live
from fleetui.terminal.client import send
from fleetui.terminal.stop import stop


def start(request: Request, context: Context | None = None) -> Plan:
    """Returns once the harness has opened the session. Raises `LaunchRefused` or `LaunchFailed`."""
    context = context or Context.load()
    with context.action(command_of(request)) as audit, claim(request, context) as claimed:
        audit.ref, look = claimed.plan.source or claimed.plan.ref, claimed.draft.look
        old = own_run(look, look.outgoing) if look.outgoing else None
        try:
            _carry_out(claimed, old)
        except FAILURES as error:
            plan, is_refusal = claimed.plan, isinstance(error, LaunchRefused)
            causes = [] if is_refusal else [str(error)]
            if old and not (plan.pid or is_live(context, old)):
                causes.append(f"the old run was stopped: `fleetui resume {old.session}` goes back")
            plan.ok, plan.error = False, "; ".join(causes) or None
            if is_refusal:
                raise
            context.events.record("run.failed", audit.ref, plan.error or "")
            raise LaunchFailed(plan) from error
        plan = claimed.plan
        audit.ref, said = plan.ref, f"{plan.action} in {plan.cwd}, pid {plan.pid}"
        context.events.record("run.started", plan.ref, said)
        return plan


def attempt(request: Request, context: Context) -> Plan:
    """As `start`, but a refusal or a failure is in the plan."""
    try:
        return start(request, context)
    except (LaunchRefused, LaunchFailed) as error:
        return error.plan
    except Refused as error:  # By `read_only`, before there is any plan.
        check = Check("allowed", False, f"{error}.", "Until then, only --dry-run works.")
        return Plan(ok=False, action=request.action, harness=request.harness, checks=[check])


def _carry_out(claimed: Reservation, old: Run | None) -> None:
    context, first = claimed.context, claimed.plan
    if old:
        stop(context, old.id)
    claimed.secure()
    try:
        _prepare(claimed)
        typed = _write_handoff(claimed.draft)
        _start_keeper(claimed)
    except BaseException:
        if claimed.lease:
            claimed.lease.release()
        raise
    # The last checks saw the steps already done, and would not tell of them.
    claimed.plan.checks, claimed.plan.steps = first.checks, first.steps
    _see_it_open(context, claimed.plan, claimed.draft)
    if typed:
        send(context, claimed.draft.ids.run, typed)


def _prepare(claimed: Reservation) -> None:
    """The checks run again after the steps, since those change what there is to see."""
    done: set[str] = set()
    while due := {text: do for text, do in steps(claimed.draft) if do and text not in done}:
        for do in due.values():
            do()
        done.update(due)
        claimed.check_again()


def _write_handoff(draft: Draft) -> str | None:
    """Returns whatever the command does not carry, to be typed once the session is open."""
    look, typed = draft.look, draft.look.request.prompt
    if look.outgoing and look.request.action == "switch":
        document = handoff(look.context, look.outgoing, draft.site.cwd, look.beginning)
        write_atomically(draft.handoff_path, [document.encode()])
        typed = f"{invitation(look.request.prompt)}\n\n{document}"
    return None if draft.call.prompt else typed


def _start_keeper(claimed: Reservation) -> None:
    draft, plan = claimed.draft, claimed.plan
    site, launching = draft.site, draft.harness.launching
    if draft.uses_cli:
        launching.place(site, draft.call)
    run = Run(
        id=draft.ids.run,
        harness=draft.harness.name,
        session=plan.id,
        cwd=site.cwd,
        home=site.home,
        extra=draft.extra,
        ticket=plan.ticket,
        switched_from=plan.source if plan.action == "switch" else None,
        started_at=time.time(),
        keeper_format=1,
    )
    env = launching.environment(site, draft.call)
    env = without_secrets(env) if draft.uses_cli else env
    argv = [draft.program or plan.argv[0], *plan.argv[1:]]
    start_keeper(claimed.context, run, argv, env, lock=claimed.lock, mirror=draft.uses_cli)
    plan.run = run.id


def _see_it_open(context: Context, plan: Plan, draft: Draft) -> None:
    run, name = wait_for_opening(context, draft.ids.run), plan.argv[0]
    expected, plan.id, plan.pid = plan.id, plan.id or run.session, run.pid
    if run.opened and run.ended_at is None and run.session == plan.id:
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
    if plan.action == "switch" and not draft.call.prompt:
        fix += f"; it has yet to be given {draft.handoff_path}"
    elif draft.look.request.prompt and not draft.call.prompt:
        fix += "; it has yet to be given the prompt"
    raise FleetuiError(f"{name} is running, but has not opened the session; {fix}")
