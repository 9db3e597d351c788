"""`fleetui`, with no command."""

import sys
from argparse import ArgumentParser, Namespace

from fleetui.model.errors import UsageError
from fleetui.state.context import Context
from fleetui.tui.start import run_dashboard


def dashboard(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    if not sys.stdin.isatty():
        raise UsageError("the dashboard needs a terminal; in a script, use `fleetui ls` or `node`")
    return run_dashboard(context)
