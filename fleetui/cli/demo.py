"""`demo`: the dashboard, or any other command, on simulated agents."""

import subprocess
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import nullcontext

from fleetui.cli.parser import add_examples
from fleetui.demo.opening import LABEL, find_demo, findable, open_demo
from fleetui.model.errors import UsageError
from fleetui.state.context import Context

_KEPT_SETTINGS = ("theme", "keys", "detach_key")
"""The user's tastes carry over. Nothing that names a place of theirs does."""


def demo(parser: ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs=REMAINDER,
        metavar="COMMAND",
        help="run this on the demo that is open, or else on one made for it",
    )
    add_examples(parser, "demo", "demo ls", "demo search thundering herd", "demo peek ticket-201")
    parser.set_defaults(run=_run, shows_log_itself=True)  # The demo has a log of its own.


def _run(context: Context, arguments: Namespace) -> int:
    if arguments.words:
        words = ["--verbose", *arguments.words] if arguments.verbose else arguments.words
        return _run_command(words)
    if not sys.stdin.isatty():
        raise UsageError(
            "the demo's dashboard needs a terminal; in a script, use `fleetui demo ls`"
        )
    from fleetui.tui.start import run_dashboard

    kept = {key: getattr(context.settings, key) for key in _KEPT_SETTINGS}
    kept["read_only"] = arguments.settings.get("read_only", False)
    with open_demo() as sandbox, findable(sandbox):
        return run_dashboard(sandbox.context(kept), LABEL, verbose=arguments.verbose)


def _run_command(words: list[str]) -> int:
    found = find_demo()
    with nullcontext(found) if found else open_demo(wait=True) as sandbox:
        argv = [sys.executable, "-m", "fleetui", *words]
        return subprocess.run(argv, env=sandbox.env, cwd=sandbox.worktree("shop")).returncode
