"""`move`."""

from argparse import ArgumentParser, Namespace

from fleetui.actions import moving
from fleetui.cli.output import print_json, show_progress
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.cli.plans import exit_code, print_plan
from fleetui.engine.view import snapshot
from fleetui.model.plan import LaunchFailed, LaunchRefused
from fleetui.sessions.names import find_session, may_be_named
from fleetui.state.context import Context


def move(parser: ArgumentParser) -> None:
    add_session(parser)
    parser.add_argument("--to", metavar="HOST", required=True, help="the host to resume it on")
    parser.add_argument("--cwd", metavar="DIR", help="its folder there, if the path differs")
    parser.add_argument("--trust", action="store_true", help="record that folder as trusted")
    add_json(parser)
    add_examples(parser, "move 3f2a --to build-2", "move TICKET-101 --to build-2 --cwd /srv/shop")
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    sessions = snapshot(context, show_progress, may_be_named(arguments.session)).sessions
    session = find_session(arguments.session, sessions, arguments.harness)
    try:
        plan = moving.move(
            context,
            session,
            arguments.to,
            arguments.cwd,
            trust=arguments.trust,
            extra=arguments.extra,
        )
    except (LaunchRefused, LaunchFailed) as error:
        plan = error.plan
    if arguments.json:
        print_json(plan)
    else:
        print_plan(plan, in_full=False)
    return exit_code(plan)
