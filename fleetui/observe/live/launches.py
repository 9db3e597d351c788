"""How an agent that fleetui did not start was launched, as far as its process tells."""

import os
from collections.abc import Sequence

from fleetui import system
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.arguments import less_its_prompt, to_remember
from fleetui.harnesses.endpoints import endpoint_of
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import BadSettings, Site
from fleetui.harnesses.liveness import arguments_of
from fleetui.observe.live.processes import SystemProcess
from fleetui.observe.live.shells import is_a_plain_parent
from fleetui.observe.live.writers import Writer
from fleetui.observe.paths import describe_folder
from fleetui.state.runs import LaunchRecord


def asks_for_trust(process: SystemProcess, home: str) -> bool:
    harness = HARNESSES[process.harness or ""]
    try:
        return harness.can_launch and bool(harness.launching.untrusted(_site(process, home)))
    except (BadSettings, OSError):
        return False


def launch_of(harness: Harness, process: SystemProcess, home: str, writer: Writer) -> LaunchRecord:
    """Less its prompt, its logins, and whatever chose its session."""
    flags, name = harness.launching.FLAGS, harness.launching.PROGRAM
    words: Sequence[str] | None = writer.arguments
    if words is None:
        own = arguments_of(name, process.argv)
        words = process.argv[1:] if own is None else own
    extra = to_remember(less_its_prompt(words, flags), flags)
    site = _site(process, home, extra)
    try:
        endpoint = endpoint_of(harness, site) if site.env else None
    except (BadSettings, OSError):
        endpoint = None
    command = process.argv[0] if process.argv else ""
    is_named_in_full = os.path.isabs(command) and os.path.basename(command) == name
    # npm's package starts its program by a full path that the next upgrade takes away.
    program = command if is_named_in_full and "/node_modules/" not in command else None
    return LaunchRecord(
        program=program,
        extra=extra,
        endpoint=endpoint,
        by_service=False,
        may_have_been_confined=_may_be_confined(process, writer),
    )


def _may_be_confined(process: SystemProcess, writer: Writer) -> bool:
    """Its command line shows nothing of a `bwrap` or a `sandbox-exec` that came before it."""
    # npm's package puts a launcher of the harness's own between the shell and the program.
    parent = next((it for it in process.ancestors() if it.harness != process.harness), None)
    pids = {process.pid, writer.daemon.pid if writer.daemon else process.pid}
    return not (parent and is_a_plain_parent(parent.argv)) or any(map(system.may_be_confined, pids))


def _site(process: SystemProcess, home: str, extra: Sequence[str] = ()) -> Site:
    folder = describe_folder(process.cwd or "/")
    return Site(home, process.environment(), folder.path, folder.worktree, folder.repo, extra)
