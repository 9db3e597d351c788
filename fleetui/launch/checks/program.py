"""Whether the program starts without stopping to ask anything."""

import os
from collections.abc import Iterator
from itertools import takewhile

from fleetui.harnesses.arguments import parse
from fleetui.harnesses.measured import lacking
from fleetui.launch.checks.session import check_stored_copy
from fleetui.launch.endpoints import check_endpoint
from fleetui.launch.resolution.found import FoundSession
from fleetui.launch.spec import LaunchSpec
from fleetui.launch.workspace.programs import check_version, find_program, version_of
from fleetui.model.plan import Check


def check_program(spec: LaunchSpec) -> Iterator[Check]:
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


def check_release(spec: LaunchSpec) -> Iterator[Check]:
    """Fit the launch to the installed release, or refuse it.

    A profile's wrapper is not asked. It most likely runs the program on PATH, so flags which that
    lacks are left out, but nothing is refused on a likelihood.
    """
    name, command = spec.harness.launching.PROGRAM, spec.invocation.command
    is_wrapped = bool(command) and os.path.basename(command[0]) != name
    program = find_program(name, spec.site.env) if is_wrapped else spec.program
    if not (version := program and version_of(spec.context, spec.harness, program)):
        return
    spec.do_without(lacking(spec.harness.name, version))
    words = list(takewhile("--".__ne__, spec.argv[1:]))
    arguments = parse(words, spec.invocation.flags)
    check = check_version(spec.harness, version, (its.flag or its.words[0] for its in arguments))
    if not is_wrapped and (check.warning or not check.ok):
        yield check


def check_cli(spec: LaunchSpec) -> Iterator[Check]:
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


def check_service(spec: LaunchSpec) -> Iterator[Check]:
    if history := spec.resolved.history:
        yield from check_stored_copy(spec.resolved, history)
    if spec.service:
        detail = f"The service configured for {spec.service.cwd} starts it, not the CLI."
        yield Check("service", True, detail)
        if spec.resolved.request.prompt and not any(
            "{prompt}" in word for word in spec.service.command
        ):
            detail = "The service's command has no {prompt}, so the prompt would be lost."
            yield Check("prompt", False, detail, "Leave out --prompt, or use --no-service.")
