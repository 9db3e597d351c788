"""From what was resolved to a plan: every check at once, the steps, and the command."""

from collections.abc import Iterator
from contextlib import closing

from fleetui.harnesses.launching import BadSettings
from fleetui.launch.checks import session_checks, writer_checks
from fleetui.launch.checks.argument_checks import check_extra
from fleetui.launch.draft import Draft, Ids
from fleetui.launch.resolution.resolving import Look, look_afresh
from fleetui.launch.steps import steps
from fleetui.launch.workspace.programs import version_note
from fleetui.model.plan import Check, Plan, Request
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context


def plan(
    request: Request, context: Context | None = None, *, table: SessionTable | None = None
) -> Plan:
    """What `start` would do. It changes nothing, and a failed check is in the plan."""
    if table:
        return check(look_afresh(request, table))
    with closing(SessionTable(context or Context.load())) as own:
        return check(look_afresh(request, own.refresh()))


def check(look: Look) -> Plan:
    """The plan for what `resolve` found."""
    return consider(look, Ids.new())[0]


def consider(look: Look, ids: Ids, *, lent: bool = False) -> tuple[Plan, Draft | None]:
    request = look.request
    plan = Plan(
        ok=False,
        action=request.action,
        harness=look.harness,
        host=look.context.settings.host,
        ticket=look.ticket_name,
    )
    if look.unresolved or look.harness is None:
        plan.checks = [look.unresolved] if look.unresolved else []
        return plan, None
    draft = Draft(look, look.harness, ids, lent=lent)
    plan.id, plan.cwd, plan.home = draft.call.id, draft.folder.path or None, draft.site.home
    plan.argv = draft.argv
    source = look.outgoing or look.history
    plan.source = source.ref if source and source is not look.resumed else None
    plan.checks = [*_check_sessions(draft), *_check_program(draft)]
    try:
        plan.checks += _check_cli(draft) if draft.uses_cli else _check_service(draft)
        plan.steps = [step.text for step in steps(draft)]
    except BadSettings as error:
        plan.checks.append(Check("settings", False, str(error), "Repair that file."))
    plan.checks += session_checks.check_limit(look, draft.harness)
    plan.ok = not plan.failures
    # Asking for the version runs the program, which a refusal must never do.
    if plan.ok and draft.uses_cli and (program := draft.program):
        plan.checks += filter(None, [version_note(look.context, draft.harness, program)])
    return plan, draft


def _check_sessions(draft: Draft) -> Iterator[Check]:
    look, history, outgoing = draft.look, draft.look.history, draft.look.outgoing
    if history:
        yield session_checks.check_session(history, draft.call.history)
    if look.request.id:
        yield session_checks.check_chosen_id(look, draft.harness, look.request.id)
    if outgoing and look.request.action == "switch":
        yield session_checks.check_handoff(outgoing, draft.harness)
    folder = session_checks.check_folder(look, draft.origin, outgoing or history)
    yield draft.worktree_check if draft.worktree_check and folder.ok else folder
    yield session_checks.check_home(look, draft.harness, draft.site.home, history)
    for found in draft.exclusive:
        yield writer_checks.check_writer(look, found)
        yield from writer_checks.check_lease(look, found.ref)
    yield from writer_checks.check_colleague(look)
    if history:
        yield session_checks.check_authority(look, history)
    elif outgoing and not outgoing.session.home and outgoing.session.authority == "unknown":
        yield session_checks.check_authority(look, outgoing)


def _check_program(draft: Draft) -> Iterator[Check]:
    if draft.lent:
        return
    name = draft.argv[0]
    if path := draft.program:
        yield Check("installed", True, f"{name} is {path}.")
    elif draft.service:
        yield Check(
            "installed", False, f"{name} cannot be found.", "Correct the `services` setting."
        )
    else:
        fix = f"Run `{draft.harness.launching.INSTALL}`, or add its folder to PATH."
        yield Check("installed", False, f"{name} is not on PATH.", fix)


def _check_cli(draft: Draft) -> Iterator[Check]:
    launching, history = draft.harness.launching, draft.look.history
    if draft.extra:
        yield check_extra(draft.extra, launching.FLAGS)
    login = launching.login(draft.lender)
    if login.warning and draft.lender is not draft.site:
        fix = "An isolated home needs one in a file or in the environment."
        login = Check("login", False, login.detail, fix)
    yield login
    if login.ok and (set_up := launching.set_up(draft.lender)):
        detail = f"{draft.harness.title} is told that {set_up.says}, so that it does not ask."
        yield Check("setup", True, detail, warning=True)
    if draft.origin.exists:
        yield _check_trust(draft)
    yield from launching.obstacles(draft.lender, draft.call)
    for parent in history.ancestors if history else ():
        if parent.copies.fullest is None:
            detail = f"Its earlier turns are in the session {parent.ref.id}, which is gone."
            yield Check("parent", False, detail, "Put that session back, from a backup.")
    if history and history.session.sdk:
        detail = "An SDK service ran this session. The CLI lacks its tools, prompt and permissions."
        yield Check("service", True, detail, "The `services` setting can start it instead.", True)


def _check_trust(draft: Draft) -> Check:
    title, folder = draft.harness.title, draft.harness.launching.untrusted(draft.lender)
    if folder is None:
        return Check("trust", True, f"{title} will not ask about the folder.")
    if draft.look.request.trust:
        return Check("trust", True, f"{folder} will be recorded as trusted.", warning=True)
    detail = f"{title} would stop to ask whether {folder} is trusted."
    return Check("trust", False, detail, "If you trust what is in it, use --trust.", option="trust")


def _check_service(draft: Draft) -> Iterator[Check]:
    if history := draft.look.history:
        yield from session_checks.check_stored_copy(draft.look, history)
    if draft.service:
        detail = f"The service configured for {draft.service.cwd} starts it, not the CLI."
        yield Check("service", True, detail)
        if draft.look.request.prompt and not any(
            "{prompt}" in word for word in draft.service.command
        ):
            detail = "The service's command has no {prompt}, so the prompt would be lost."
            yield Check("prompt", False, detail, "Leave out --prompt, or use --no-service.")
