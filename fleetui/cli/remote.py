"""Running a command on another host: with `--on HOST`, or because its session is there."""

import sys
from argparse import Namespace

from fleetui.actions.operators import ROUTED_COMMANDS, Operators
from fleetui.cli import run_here
from fleetui.cli.output import show_progress, warn
from fleetui.cli.parser import SETTING_FLAGS, bind_values
from fleetui.state.context import Context


def dispatch(context: Context, arguments: Namespace, words: list[str]) -> int:
    operators = Operators(context)
    if not (remote := operators.remote(_host(operators, arguments))):
        return run_here(context, arguments)
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    argv = _without_local_flags(words, arguments)
    return remote.run_command(argv, terminal=terminal, verbose=arguments.verbose)


def _host(operators: Operators, arguments: Namespace) -> str:
    if hasattr(arguments, "on"):
        return str(arguments.on)
    name = getattr(arguments, "session", None)
    command = arguments.action if arguments.command == "mirror" else arguments.command
    if not name or command not in ROUTED_COMMANDS:
        return operators.context.settings.host
    route = operators.route(command, name, arguments.harness, show_progress)
    if route.is_a_guess:
        warn("note: other hosts cannot be asked, as the fleet's server is down; try --on HOST")
    return route.host


def _without_local_flags(words: list[str], arguments: Namespace) -> list[str]:
    """That host has its own settings, and ours may hold passwords."""
    given = {"--" + key.replace("_", "-") for key in arguments.settings}
    local = {flag for flag, metavar, _ in SETTING_FLAGS if metavar and flag in given}
    local |= {"--on"} if hasattr(arguments, "on") else set()
    kept, rest = list[str](), iter(bind_values(words))
    for word in rest:
        if word == "--":
            return [*kept, word, *rest]
        if word in local:
            next(rest)
        elif word.partition("=")[0] not in local:
            kept.append(word)
    return kept
