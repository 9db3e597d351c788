"""`fleetui`, with no command."""

import sys
from argparse import ArgumentParser, Namespace

from fleetui.cli.output import show_log
from fleetui.model.errors import UsageError
from fleetui.state.context import Context
from fleetui.tui.start import run_dashboard


def dashboard(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_run, shows_log_itself=True)


def _run(context: Context, arguments: Namespace) -> int:
    if not sys.stdin.isatty():
        raise UsageError("the dashboard needs a terminal; in a script, use `fleetui ls` or `node`")
    if arguments.verbose:
        show_log(context.settings.state_dir, follow=False)
    return run_dashboard(context, verbose=arguments.verbose)
