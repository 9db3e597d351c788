"""How an agent that fleetui did not start was launched, as far as its process tells."""

import os
from collections.abc import Sequence
from itertools import takewhile

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.arguments import parse, to_remember
from fleetui.harnesses.endpoints import endpoint_of
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import BadSettings, Site
from fleetui.harnesses.liveness import arguments_of
from fleetui.observe.live.processes import SystemProcess
from fleetui.observe.paths import describe_folder
from fleetui.state.runs import LaunchRecord


def asks_for_trust(process: SystemProcess, home: str) -> bool:
    harness = HARNESSES[process.harness or ""]
    try:
        return harness.can_launch and bool(harness.launching.untrusted(_site(process, home)))
    except (BadSettings, OSError):
        return False


def launch_of(
    harness: Harness, process: SystemProcess, home: str, words: Sequence[str] | None
) -> LaunchRecord:
    """Less its prompt, its logins, and whatever chose its session. `words` replace its own."""
    flags, name = harness.launching.FLAGS, harness.launching.PROGRAM
    if words is None:
        own = arguments_of(name, process.argv)
        words = process.argv[1:] if own is None else own
    given = parse(list(takewhile("--".__ne__, words)), flags)
    extra = to_remember((it for it in given if it.flag and it.flag not in flags.refused), flags)
    site = _site(process, home, extra)
    try:
        endpoint = endpoint_of(harness, site) if site.env else None
    except (BadSettings, OSError):
        endpoint = None
    command = process.argv[0] if process.argv else ""
    is_named_in_full = os.path.isabs(command) and os.path.basename(command) == name
    # npm's package starts its program by a full path that the next upgrade takes away.
    program = command if is_named_in_full and "/node_modules/" not in command else None
    return LaunchRecord(program=program, extra=extra, endpoint=endpoint, by_service=False)


def _site(process: SystemProcess, home: str, extra: Sequence[str] = ()) -> Site:
    folder = describe_folder(process.cwd or "/")
    return Site(home, process.environment(), folder.path, folder.worktree, folder.repo, extra)
