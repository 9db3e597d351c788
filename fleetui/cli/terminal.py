"""`attach`, `peek`, `send` and `stop`: an agent's terminal from the command line."""

import argparse
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from msgspec.structs import asdict

from fleetui.actions.local import LocalOperator
from fleetui.cli.output import print_json, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.model.errors import FleetuiError, UsageError
from fleetui.model.session import Session
from fleetui.sessions.names import NoSuchSession, find_session, may_be_named
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.runs import Run, Runs, describe_exit, unopened_runs
from fleetui.terminal.connection import Target, run_of
from fleetui.terminal.screen import coloured


def attach(parser: ArgumentParser) -> None:
    add_session(parser)
    add_examples(parser, "attach 3f2a          ctrl+] detaches", "attach TICKET-101")
    parser.set_defaults(run=_attach)


def peek(parser: ArgumentParser) -> None:
    add_session(parser)
    add_json(parser)
    parser.add_argument("--colour", action="store_true", help="keep the screen's colours")
    add_examples(parser, "peek 3f2a", "peek TICKET-101 --colour", "peek 3f2a --json")
    parser.set_defaults(run=_peek)


def send(parser: ArgumentParser) -> None:
    parser.usage = "fleetui send S TEXT [--no-enter] [--keys] [--harness H] [--on HOST] [--json]"
    add_session(parser)
    summary = "what to type, even if it starts with -"
    parser.add_argument(
        "text", metavar="TEXT", nargs=argparse.REMAINDER, action=_TextArgument, help=summary
    )
    parser.add_argument("--no-enter", action="store_true", help="type it, but do not submit it")
    parser.add_argument("--keys", action="store_true", help="TEXT names keys: escape, down, ctrl+c")
    add_json(parser)
    add_examples(
        parser,
        'send 3f2a "run the tests again"',
        "send 3f2a 1                      pick a dialog's choice",
        'send 3f2a "down enter" --keys',
    )
    parser.set_defaults(run=_send)


def stop(parser: ArgumentParser) -> None:
    add_session(parser)
    summary = "how long it is given to end by itself before it is killed (5)"
    parser.add_argument("--timeout", metavar="SECONDS", type=float, default=5, help=summary)
    add_json(parser)
    add_examples(parser, "stop 3f2a", "stop TICKET-101 --timeout 30")
    parser.set_defaults(run=_stop)


class _TextArgument(argparse.Action):
    """Picks the text out of the words after S, whatever it looks like, and parses the others."""

    def __call__(self, parser: ArgumentParser, into: Namespace, words: Any, _: Any = None) -> None:
        if not words:
            return
        if "--" in words[:-1]:
            words.pop(position := words.index("--"))
        else:
            position = -1 if words[0].startswith("--") and " " not in words[0] else 0
        into.text = words.pop(position)
        if any(word.startswith("-") for word in words[:1]):
            parser.parse_args([*words, "--", into.session], into)
        elif words:
            parser.error("TEXT is one argument; put it in quotes")


def find_target(context: Context, arguments: Namespace) -> Target:
    """The store is not asked, since these commands must work while it hangs."""
    name, harness = arguments.session.strip(), arguments.harness

    def is_named(run: Run) -> bool:
        return name in (run.id, run.session, run.ticket) and harness in (None, run.harness)

    # Until it has opened a session, its ticket still stands for the one before.
    if run := next(filter(is_named, unopened_runs(context)), None):
        return run.id
    sessions = (
        SessionTable(context).refresh((), show_progress, may_be_named(name)).sessions.values()
    )
    try:
        return find_session(name, sessions, harness)
    except NoSuchSession:
        # A run that has written nothing has no row once it has ended, but it has a last screen.
        if named := list(filter(is_named, Runs(context.database).all().values())):
            return max(named, key=lambda run: run.started_at).id
        raise


def _attach(context: Context, arguments: Namespace) -> int:
    warn(f"fleetui: {LocalOperator(context).attach(find_target(context, arguments))}")
    return 0


def _peek(context: Context, arguments: Namespace) -> int:
    operator, target = LocalOperator(context), find_target(context, arguments)
    screen = operator.peek(target)
    if screen is None:
        raise FleetuiError(
            "there is no screen: fleetui keeps those of the runs that it starts, and sees those in "
            "tmux; `fleetui log` prints the conversation"
        )
    if not isinstance(target, str) and target.unread:
        operator.mark_read(target)
    if arguments.json:
        print_json({"text": screen.text, **asdict(screen), "dialog": operator.dialog(target)})
        return 0
    if arguments.colour:
        print("\n".join(map(coloured, screen.lines)))
    else:
        say(screen.text)
    if screen.source == "ended":
        sys.stdout.flush()
        warn(f"fleetui: this run has ended: {describe_exit(screen.exit_code)}")
    return 0


def _send(context: Context, arguments: Namespace) -> int:
    if arguments.text is None:
        raise UsageError('send needs the TEXT to type; "" just presses Enter')
    target = find_target(context, arguments)
    operator, notes = LocalOperator(context), []
    if arguments.keys:
        operator.press(target, arguments.text.split())
    else:
        notes = operator.send(target, arguments.text, submit=not arguments.no_enter)
    if arguments.json:
        print_json({"ok": True, **identity_of(context, target), "notes": notes})
    else:
        for note in notes:
            warn(f"note: {note}")
    return 0


def _stop(context: Context, arguments: Namespace) -> int:
    target = find_target(context, arguments)
    stopped = LocalOperator(context).stop(target, arguments.timeout)
    if arguments.json:
        print_json({"ok": True, **identity_of(context, target), "stopped": stopped})
    else:
        say("stopped" if stopped else "it was not running")
    return 0


def identity_of(context: Context, target: Target) -> dict[str, object]:
    if isinstance(target, Session):
        return {"harness": target.harness, "id": target.id, "run": target.run}
    run = run_of(context, target)
    return {"harness": run and run.harness, "id": run and run.session, "run": target}
