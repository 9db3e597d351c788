"""`wait`: block until a session is in a state."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from math import isfinite
from typing import get_args

from fleetui.cli.output import print_json, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.engine.view import snapshot
from fleetui.engine.waiting import wait_for
from fleetui.model import labels
from fleetui.model.session import State
from fleetui.model.text import one_line
from fleetui.sessions.names import find_session, may_be_named
from fleetui.state.context import Context

TIMED_OUT = 124
"""As timeout(1) has it."""


def wait(parser: ArgumentParser) -> None:
    add_session(parser)
    summary = f"any of {', '.join(get_args(State))}"
    parser.add_argument(
        "--until", required=True, type=_states, metavar="STATE[,STATE]", help=summary
    )
    summary = f"give up after this long, with exit code {TIMED_OUT}"
    parser.add_argument("--timeout", type=_seconds, metavar="SECONDS", help=summary)
    add_json(parser)
    add_examples(parser, "wait T-101 --until idle,waiting --timeout 900")
    parser.set_defaults(run=_run)


def _states(text: str) -> set[str]:
    states = {name.strip().lower() for name in text.split(",")}
    if unknown := sorted(states.difference(known := get_args(State))):
        raise ArgumentTypeError(f"there is no state {unknown[0]!r}; choose from {', '.join(known)}")
    return states


def _seconds(text: str) -> float:
    try:
        if isfinite(seconds := float(text)) and seconds >= 0:
            return seconds
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of seconds")


def _run(context: Context, arguments: Namespace) -> int:
    name = arguments.session.strip()
    seen = snapshot(context, show_progress, may_be_named(name))
    session = find_session(name, seen.sessions, arguments.harness)
    ticket = name if session.ticket == name else None
    outcome, session = wait_for(context, session, arguments.until, arguments.timeout, ticket)
    state = one_line(labels.state_label(session))
    if arguments.json:
        print_json({"ok": outcome == "reached", "outcome": outcome, "session": session})
    elif outcome == "reached":
        say(session.state)
    elif outcome == "timeout":
        warn(f"fleetui: after {arguments.timeout:g} s it is still {state}")
    else:
        warn(f"fleetui: {'it has been removed' if outcome == 'removed' else f'it is {state}'}")
    return {"reached": 0, "timeout": TIMED_OUT}.get(outcome, 1)
