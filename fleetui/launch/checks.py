"""The checks of a launch, each with its fix, and the plan that reports them all at once."""

import os
import re
from collections.abc import Iterator
from contextlib import closing

from fleetui.fleet.leases import LeaseHolder, holder
from fleetui.fleet.server import FleetDown
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import BadSettings, History
from fleetui.harnesses.layout import UUID
from fleetui.launch.endpoints import check_endpoint
from fleetui.launch.invocation import profiles_for
from fleetui.launch.resolution.found import FoundSession
from fleetui.launch.resolution.resolving import ResolvedRequest, refresh_for, resolve_with_fleet
from fleetui.launch.spec import LaunchSpec, own_live_run, steps
from fleetui.launch.workspace.programs import version_note
from fleetui.model.labels import clock, how_to_deliver
from fleetui.model.plan import Check, Plan, Request
from fleetui.model.session import SessionRef
from fleetui.model.text import count, entries
from fleetui.observe.live.processes import find_process
from fleetui.observe.paths import Folder
from fleetui.sessions.problems import OBSOLETE, REMEDIES, cut_short, failure
from fleetui.sessions.table import SessionTable
from fleetui.sessions.unseen_writers import unseen_writer
from fleetui.state.context import Context
from fleetui.state.locks import is_locked
from fleetui.state.runs import Run, unopened_runs

_USUAL_BRANCHES = (None, "main", "master")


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
    plan = _bare_plan(spec.resolved, [*_check_sessions(spec), *_check_program(spec)])
    fill_in(plan, spec)
    try:
        plan.checks += _check_cli(spec) if spec.uses_cli else _check_service(spec)
        plan.steps = [step.description for step in steps(spec)]
    except BadSettings as error:
        plan.checks.append(Check("settings", False, str(error), "Repair that file."))
    plan.checks += _check_limit(spec.resolved, spec.harness)
    plan.ok = not plan.failures
    # Asking for the version runs the program, which a refusal must never do. A profile's command
    # would answer with its own.
    if plan.ok and spec.uses_cli and not spec.invocation.command and (program := spec.program):
        plan.checks += filter(None, [version_note(spec.context, spec.harness, program)])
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
        yield _check_session(history, spec.call.history)
        yield from _check_transcript(history)
    if resolved.request.id:
        yield _check_chosen_id(resolved, spec.harness, resolved.request.id)
    if outgoing and resolved.request.action == "switch":
        yield _check_handoff(outgoing, spec.harness)
    folder = _check_folder(resolved, spec.base_folder, outgoing or history)
    yield spec.worktree.check if spec.worktree and folder.ok else folder
    yield _check_home(resolved, spec.harness, spec.site.home, history)
    for found in spec.exclusive:
        yield _check_writer(resolved, found)
        yield from _check_lease(resolved, found.ref)
    yield from _check_other_agent(resolved)
    if history:
        yield _check_authority(resolved, history)
    elif outgoing and not outgoing.session.home and outgoing.session.mirror == "unreachable":
        yield _check_authority(resolved, outgoing)


# The session: whether it opens with all of its history, and in its own folder.


def _check_session(found: FoundSession, history: History | None) -> Check:
    harness, session_id = found.ref
    has_conversation = found.fullest and found.fullest.facts.has_conversation
    if not re.fullmatch(UUID, session_id):
        detail = f"Its id is not a UUID, so {harness} would not find it."
        return Check("session", False, detail, "Go on from it with `fleetui switch`.")
    if not (has_conversation or (history and HARNESSES[harness].launching.remembers(history))):
        if found.session.fallback_entries:
            detail = "Its conversation waits in the fallback."
            return Check("session", False, detail, f"{how_to_deliver(found.session)}.")
        detail = f"{session_id} holds no conversation."
        return Check("session", False, detail, f"Start one with `fleetui new {harness}`.")
    if found.fullest and found.fullest.facts.is_obsolete:
        return Check("session", False, OBSOLETE, "Go on from it with `fleetui switch`.")
    return Check("session", True, f"{session_id} is a {harness} session with a conversation.")


def _check_transcript(found: FoundSession) -> Iterator[Check]:
    """What the harness will meet in it, and say nothing of."""
    if found.fullest is None:
        return
    facts = found.fullest.facts
    if failed := failure(facts):
        fix = REMEDIES.get(facts.failure)
        yield Check("transcript", True, failed, fix, warning=True)
    opened = found.copy or found.fullest
    if opened.facts.damaged or (found.writer is None and cut_short(opened)):
        detail = "Its transcript has a damaged line, so the model may forget a turn."
        fix = f"`fleetui log {found.ref.id}` shows where."
        yield Check("transcript", True, detail, fix, warning=True)


def _check_handoff(source: FoundSession, target: Harness) -> Check:
    if source.ref.harness == target.name:
        detail = f"It is a {target.name} session already."
        return Check("handoff", False, detail, "Use `fleetui restart` or `fleetui fork`.")
    if source.fullest is None:
        fix = f"Stop it, and use `fleetui new {target.name}`."
        return Check("handoff", False, "It has no conversation to hand over.", fix)
    return Check("handoff", True, f"Its work can be handed to {target.title}.")


def _check_chosen_id(resolved: ResolvedRequest, harness: Harness, chosen: str) -> Check:
    fix = "Choose another, or leave out --id."
    if not harness.launching.TAKES_ID:
        return Check("id", False, f"{harness.title} chooses its own ids.", "Leave out --id.")
    if not re.fullmatch(UUID, chosen):
        return Check("id", False, f"{harness.title} takes only a UUID as an id.", fix)
    if other := resolved.same_id:
        return Check("id", False, f"A {other.harness} session already has that id.", fix)
    if resolved.store_error:
        return Check("id", False, "The store cannot say whether that id is in use.", fix)
    return Check("id", True, "No session has that id.")


def _check_folder(resolved: ResolvedRequest, folder: Folder, found: FoundSession | None) -> Check:
    def refuse(detail: str) -> Check:
        return Check("cwd", False, detail, "Name the folder to run in with --cwd.", option="cwd")

    if not folder.path:
        return refuse("The folder that it ran in, or is to run in, is not known.")
    if not folder.exists:
        return refuse(f"The folder {folder.path} does not exist.")
    if not os.access(folder.path, os.X_OK):
        return refuse(f"This user cannot enter {folder.path}.")
    # A main checkout without its `.git` still holds the work. Another branch's folder may not.
    was_worktree = found and (folder.worktree or found.session.branch not in _USUAL_BRANCHES)
    if was_worktree and folder.repo is None and not resolved.request.cwd:
        return refuse(f"{folder.path} is no longer a git worktree.")
    if found and found.session.cwd not in (None, folder.path):
        detail = f"It will run in {folder.path}, though it ran in {found.session.cwd}."
        return Check("cwd", True, detail, warning=True)
    return Check("cwd", True, f"It will run in {folder.path}.")


def _check_home(
    resolved: ResolvedRequest, harness: Harness, home: str, found: FoundSession | None
) -> Check:
    lasting = {
        home.path for home in resolved.homes if home.harness == harness.name and home.is_usable
    }
    if resolved.request.home and home not in lasting:
        detail = f"{home} is not a lasting {harness.title} home that fleetui watches."
        return Check("home", False, detail, "Add it to the `homes` setting.")
    if found and found.copy and found.rivals:
        paths = " and ".join(copy.sources[0].path for copy in (found.copy, *found.rivals))
        detail = f"The same id has different turns in {paths}."
        return Check("home", False, detail, "Choose with --home or --cwd.", option="home")
    if os.path.exists(home) and not os.access(home, os.W_OK):
        detail = f"This user cannot write to {home}."
        return Check("home", False, detail, "Name another home with --home.", option="home")
    return Check("home", True, f"Its home is {home}.")


def home_was_changed(harness: Harness, home: str) -> Check:
    detail = f"Its command runs it in the home {home}, which the checks did not look at."
    fix = f'Put env.{harness.layout.HOME_VARIABLE} = "{home}" in a profile, so that it is watched.'
    return Check("home", True, detail, fix, warning=True)


def _check_authority(resolved: ResolvedRequest, found: FoundSession) -> Check:
    session, side = found.session, resolved.request.side
    has_local = session.home is not None

    def refuse(detail: str, fix: str) -> Check:
        return Check("authority", False, detail, fix, option="side")

    if side == "local" and not has_local:
        return refuse("This host has no copy of it.", "Leave out --from local.")
    if session.mirror == "unreachable" and side != "local":
        local = "; or use --from local, which may lack turns" if has_local else ""
        detail = "The store does not answer, so the true copy cannot be told."
        return refuse(detail, f"Restore the connection{local}.")
    if side == "store" and not session.store_entries:
        return refuse("The store has no copy of it.", "Leave out --from store.")
    if session.authority == "diverged" and not side:
        fix = "Choose with --from local or --from store, or run `fleetui mirror repair`."
        return refuse(session.evidence[0], fix)
    if resolved.fuller_elsewhere and not side:
        fix = "Run `fleetui mirror sync` there first, or go on without them with --from."
        return refuse(f"{resolved.fuller_elsewhere}.", fix)
    if left_out := _left_out(resolved, found):
        return Check("authority", True, left_out, warning=True)
    if found.is_a_services and not (resolved.context.settings.store or session.store_entries):
        detail = (
            "An SDK wrote this session, and no `store` is set. If it has since run from a store, "
            "those turns are only there, and the model will not be shown them."
        )
        return Check("authority", True, detail, "Set `store` to the service's store.", warning=True)
    known = "the store has" if session.writer_unseen else "there is"
    return Check("authority", True, f"The harness will be given every turn that {known}.")


def _left_out(resolved: ResolvedRequest, found: FoundSession) -> str | None:
    session, side = found.session, resolved.request.side
    if session.mirror == "unreachable":
        return "The store does not answer, and may hold turns that the local copy lacks."
    if other := {"local": session.missing_locally, "store": session.missing_in_store}.get(
        side or ""
    ):
        return f"Going on from the {side} copy leaves out {entries(other)} of the other."
    if side == "store" and session.forgets:
        return f"Going on from the store's copy forgets {count(session.forgets, 'turn')}."
    fullest = found.fullest if found.fullest and found.fullest.home else None
    if found.copy and fullest and fullest.entries > found.copy.entries and not found.is_overtaken:
        return f"Another local copy has {entries(fullest.entries - found.copy.entries)} more."
    if session.fallback_entries and session.writer_unseen:
        return f"The model will not be shown what waits in the fallback: {how_to_deliver(session)}."
    if session.authority == "unknown":
        return "The store lacks a batch that its writer may have. The model will not be shown it."
    if session.mirror == "lost" or (found.fullest and found.fullest.facts.gaps):
        return "Some of its entries are in no copy, so the model will not be shown them."
    if resolved.is_fleet_down:
        return "The fleet's server does not answer, and another host may hold turns of it."
    return resolved.fuller_elsewhere and f"{resolved.fuller_elsewhere}."


def _check_stored_copy(resolved: ResolvedRequest, found: FoundSession) -> Iterator[Check]:
    """An SDK resumes from any copy that the store has, however little of the session it is."""
    session = found.session
    can_be_filled = session.mirror in ("dropped", "behind", "pending") and not session.losses
    is_short = session.forgets or can_be_filled
    if found.is_set_apart:
        detail = "It is a person's session, stored under a project key that no service reads."
        yield Check("store", False, detail, f"Use `fleetui resume {session.id}`.")
    elif session.store_entries and is_short:
        detail = "A service resumes from the store's copy, which is incomplete."
        fix = f"Run `fleetui mirror repair {session.id}` first, or choose it with --from."
        chosen = resolved.request.side is not None
        yield Check("store", chosen, detail, None if chosen else fix, chosen, "side")


def _check_limit(resolved: ResolvedRequest, harness: Harness) -> Iterator[Check]:
    if limited := resolved.limited:
        until = f" until {clock(limited.resets_at)}" if limited.resets_at else ""
        detail = f"{harness.title} is at a rate or usage limit{until}."
        yield Check("limit", True, detail, warning=True)


# Its writers: there may be only one, on this host and in the whole fleet.


def is_within(pid: int | None, run: Run) -> bool:
    """Whether this is the run's process, or one that it started."""
    while pid and pid != run.pid:
        process = find_process(pid)
        pid = process.parent if process else None
    return bool(pid)


def _check_writer(resolved: ResolvedRequest, found: FoundSession) -> Check:
    session_id, writer, run = found.ref.id, found.writer, own_live_run(resolved.context, found)
    if run and not (writer and writer.pid and not is_within(writer.pid, run)):
        if found is resolved.outgoing:
            return Check("writer", True, "Its only writer is fleetui's own run.")
        fix = f"Use `fleetui attach {session_id}`, `fleetui restart` or `fleetui fork`."
        return Check("writer", False, f"It is already running, as process {run.pid}.", fix)
    if writer and writer.pid:
        detail = f"Process {writer.pid} has it open, and two writers would fork its history."
        fix = f"End that with `fleetui stop {session_id}`, or use `fleetui fork`."
        return Check("writer", False, detail, fix)
    if writer:
        return _may_be_running(resolved, writer.doubt)
    if other := unseen_writer(resolved.context, found.session, found.target.copies):
        if not other.is_certain:
            return _may_be_running(resolved, other.detail)
        fix = f"Wait for that to end, or use `fleetui fork {session_id}`."
        return Check("writer", False, f"It is running: {other.detail}.", fix)
    if found.ref not in resolved.locked and is_locked(resolved.context, found.ref):
        return lock_is_taken(found.ref)
    if found.session.writer_unseen:
        detail = "Its writer cannot be seen from here."
        if found.session.sdk:
            detail += " By default an SDK stores a turn only at its end, so one may be under way."
        return Check("writer", True, detail, warning=True)
    return Check("writer", True, "No process on this host is writing it.")


def _may_be_running(resolved: ResolvedRequest, doubt: str | None) -> Check:
    fix = "If you are sure that nothing is writing it, use --take-over."
    detail, sure = f"It may be running: {doubt}.", resolved.request.take_over
    return Check("writer", sure, detail, None if sure else fix, sure, "take_over")


def lock_is_taken(ref: SessionRef) -> Check:
    detail = "Another launch, a repair or a service holds its lock."
    return Check("writer", False, detail, f"Wait for that to end; see `fleetui show {ref.id}`.")


def _check_lease(resolved: ResolvedRequest, ref: SessionRef) -> Iterator[Check]:
    if not resolved.context.settings.fleet:
        return
    try:
        other = holder(resolved.context, ref)
    except FleetDown as error:
        yield fleet_is_down(error, overridden=resolved.request.no_lease)
        return
    if other is None:
        yield Check("lease", True, "No other host has its lease, or a node that sees it running.")
    else:
        yield lease_is_held(other, take_over=resolved.request.take_over)


def fleet_is_down(error: Exception, *, overridden: bool) -> Check:
    detail = f"The fleet cannot say whether another host is writing it: {error}."
    fix = None if overridden else "If you are sure that none is, use --no-lease."
    return Check("lease", overridden, detail, fix, overridden, "no_lease")


def lease_is_held(other: LeaseHolder, *, take_over: bool) -> Check:
    host, silent, detail = other
    if not silent:
        fix = f"Use `fleetui attach` or `fleetui stop` with `--on {host}`, or `fleetui move`."
        return Check("lease", False, f"{detail}.", fix)
    fix = f"If you are sure that it has stopped on {host}, use --take-over."
    return Check(
        "lease", take_over, f"{detail}.", None if take_over else fix, take_over, "take_over"
    )


def _check_other_agent(resolved: ResolvedRequest) -> Iterator[Check]:
    """An old session may be resumed beside a ticket's agent. A new one would take its ticket."""
    is_meant = resolved.request.action not in ("new", "switch")
    own = [found.ref for found in (resolved.resumed, resolved.outgoing) if found]
    unopened = unopened_runs(resolved.context) if resolved.ticket_name else []
    if other := resolved.other_agent:
        detail = f"This work is already being done by {other.harness} {other.id}."
        fix = f"Use `fleetui switch` or `fleetui restart` on that, or `fleetui stop {other.id}`."
        yield Check("ticket", is_meant, detail, fix, is_meant)
    elif run := next(
        (run for run in unopened if run.ticket == resolved.ticket_name and run.ref not in own), None
    ):
        detail = f"A {run.harness} has been started for this work, and has not opened its session."
        fix = f"Use `fleetui attach {run.id}` or `fleetui stop {run.id}`."
        yield Check("ticket", is_meant, detail, fix, is_meant)


# The program: whether it starts without stopping to ask anything.


def _check_program(spec: LaunchSpec) -> Iterator[Check]:
    if spec.caller_starts:
        return
    name, invocation = spec.argv[0], spec.invocation
    if (path := spec.program) and invocation.kept_program not in (None, path):
        detail = f"Its program, {invocation.kept_program}, is gone. It is now {path}."
        yield Check("installed", True, detail, warning=True)
    elif path:
        what = spec.harness.launching.PROGRAM if name == path else name
        yield Check("installed", True, f"{what} is {path}.")
    elif invocation.command:
        detail = f"The command of the profile {invocation.profile_name} cannot be found."
        fix = f"Correct {name} in the `profiles` setting. For an alias, give what it stands for."
        yield Check("installed", False, detail, fix)
    elif spec.service:
        yield Check(
            "installed", False, f"{name} cannot be found.", "Correct the `services` setting."
        )
    else:
        fix = f"Run `{spec.harness.launching.INSTALL}`, add its folder to PATH, or use a profile."
        yield Check("installed", False, f"{name} is not on PATH.", fix)
    yield from invocation.checks()


def _check_cli(spec: LaunchSpec) -> Iterator[Check]:
    launching, history = spec.harness.launching, spec.resolved.history
    yield from check_endpoint(spec.harness, spec.login_site, spec.invocation)
    login = launching.login(spec.login_site)
    if login.warning and spec.login_site is not spec.site:
        fix = "An isolated home needs one in a file or in the environment."
        login = Check("login", False, login.detail, fix)
    elif not login.ok and spec.invocation.command:
        login = Check("login", True, "Its login is left to the profile's command.", warning=True)
    yield login
    if login.ok and (set_up := launching.set_up(spec.login_site)):
        detail = f"{spec.harness.title} is told that {set_up.says}, so that it does not ask."
        yield Check("setup", True, detail, warning=True)
    if spec.base_folder.exists:
        yield _check_trust(spec)
    yield from launching.obstacles(spec.login_site, spec.call)
    for parent in history.ancestors if history else ():
        if parent.copies.fullest is None:
            detail = f"Its earlier turns are in the session {parent.ref.id}, which is gone."
            yield Check("parent", False, detail, "Put that session back, from a backup.")
    if history and (history.session.sdk or history.is_a_services):
        yield _check_services_session(spec, history)


def _check_services_session(spec: LaunchSpec, found: FoundSession) -> Check:
    detail = "An SDK service ran this session. The CLI lacks its tools, prompt and permissions."
    if not (spec.resolved.resumed and found.is_a_services):
        return Check("service", True, detail, "The `services` setting can start it instead.", True)
    detail += " The service's model will see all that is said here, at its next resume."
    fix = (
        f"To keep out of its conversation, use `fleetui fork {found.ref.id}`. "
        "The `services` setting can start the service instead."
    )
    return Check("service", True, detail, fix, warning=True, offers_fork=True)


def _check_trust(spec: LaunchSpec) -> Check:
    title, folder = spec.harness.title, spec.harness.launching.untrusted(spec.login_site)
    if folder is None:
        return Check("trust", True, f"{title} will not ask about the folder.")
    if spec.resolved.request.trust:
        return Check("trust", True, f"{folder} will be recorded as trusted.", warning=True)
    detail = f"{title} would stop to ask whether {folder} is trusted."
    return Check("trust", False, detail, "If you trust what is in it, use --trust.", option="trust")


def _check_service(spec: LaunchSpec) -> Iterator[Check]:
    if history := spec.resolved.history:
        yield from _check_stored_copy(spec.resolved, history)
    if spec.service:
        detail = f"The service configured for {spec.service.cwd} starts it, not the CLI."
        yield Check("service", True, detail)
        if spec.resolved.request.prompt and not any(
            "{prompt}" in word for word in spec.service.command
        ):
            detail = "The service's command has no {prompt}, so the prompt would be lost."
            yield Check("prompt", False, detail, "Leave out --prompt, or use --no-service.")
