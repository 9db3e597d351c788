"""The command line. Only the module of the command being run is imported."""

import atexit
import gc
import io
import os
import sqlite3
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleetui.model.errors import FleetuiError
from fleetui.model.text import printable, redact

if TYPE_CHECKING:
    from fleetui.state.context import Context

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    # Imports and a first read make many objects and no garbage, and at exit none is worth finding.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 (None if it was closed)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    from fleetui.cli.parser import parse
    from fleetui.state.context import Context

    try:
        words = sys.argv[1:] if argv is None else list(argv)
        arguments = parse(words)
        context = Context.load(arguments.settings)
        if context.settings.fleet or hasattr(arguments, "on"):
            from fleetui.cli.remote import dispatch

            code = dispatch(context, arguments, words)
        else:
            code = run_here(context, arguments)
        sys.stdout.flush()
    except FleetuiError as error:
        return _fail(error, error.exit_code)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OSError, sqlite3.Error) as error:
        return _fail(error, 1)
    return code


def run_here(context: "Context", arguments: Namespace) -> int:
    """Run a parsed command on this host."""
    if arguments.verbose and not hasattr(arguments, "shows_log_itself"):
        from fleetui.cli.output import show_log

        show_log(context.settings.state_dir, follow=True)
    code: int = arguments.run(context, arguments)
    return code


def _fail(error: Exception, code: int) -> int:
    print(f"fleetui: {printable(redact(str(error)))}", file=sys.stderr)
    return code
