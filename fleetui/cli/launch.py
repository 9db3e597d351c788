"""`new`, `resume`, `continue`, `fork`, `restart` and `switch`."""

import os
from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from fleetui.actions.local import LocalOperator
from fleetui.cli.output import confirm, print_json, say
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.cli.plans import exit_code, print_plan
from fleetui.harnesses import HARNESSES
from fleetui.model.errors import Refused
from fleetui.model.plan import LaunchAction, Plan, Request
from fleetui.state.context import Context
from fleetui.state.runs import Runs


def new(parser: ArgumentParser) -> None:
    parser.add_argument(
        "harness", metavar="HARNESS", choices=[*HARNESSES], help=", ".join(HARNESSES)
    )
    _add_options(parser, "new")
    add_examples(
        parser,
        "new claude",
        "new codex --ticket SHOP-101 --worktree --prompt 'Fix the totals' --detach",
        "new claude --profile gateway",
        "new claude --isolate -- --model opus",
    )


def resume(parser: ArgumentParser) -> None:
    add_session(parser, optional=True)
    _add_options(parser, "resume")
    add_examples(parser, "resume 3f2a", "resume SHOP-101 --dry-run", "resume 3f2a --from store")


def continue_(parser: ArgumentParser) -> None:
    parser.add_argument("--harness", choices=[*HARNESSES], help="take only this harness's sessions")
    _add_options(parser, "continue")
    add_examples(parser, "continue", "continue --cwd ~/shop --harness codex --detach")


def fork(parser: ArgumentParser) -> None:
    add_session(parser)
    _add_options(parser, "fork")
    add_examples(
        parser,
        "fork 3f2a --prompt 'Try it with a queue instead'",
        "fork SHOP-101 --ticket SHOP-101b --worktree --base HEAD",
    )


def restart(parser: ArgumentParser) -> None:
    add_session(parser, optional=True)
    _add_options(parser, "restart")
    add_examples(parser, "restart SHOP-101 --detach", "restart 3f2a -- --model opus")


def switch(parser: ArgumentParser) -> None:
    add_session(parser, optional=True)
    parser.add_argument("--to", choices=[*HARNESSES], help="the harness that takes over")
    parser.add_argument("--back", action="store_true", help="go back to the work's earlier session")
    _add_options(parser, "switch")
    add_examples(parser, "switch SHOP-101 --to codex", "switch SHOP-101 --back")


def _add_options(parser: ArgumentParser, action: LaunchAction) -> None:
    def flag(name: str, summary: str) -> None:
        parser.add_argument(name, action="store_true", help=summary)

    parser.description = f"{parser.description}. What follows `--` is given to the harness."
    flag("--dry-run", "show the checks and the command, and start nothing")
    flag("--detach", "leave it in the background")
    add_json(parser)
    parser.add_argument("--prompt", metavar="TEXT", help="the first thing to say to it")
    parser.add_argument("--cwd", metavar="DIR", help="the folder to run in")
    parser.add_argument("--ticket", metavar="T", help="the ticket that this is the work of")
    if action in ("new", "fork"):
        flag("--worktree", "make a git worktree for the ticket, from the default branch")
        parser.add_argument("--base", metavar="REF", help="start the worktree from this instead")
        parser.add_argument("--branch", metavar="NAME", help="its branch; a remote's is tracked")
    flag("--trust", "record that the folder is trusted, if the harness would ask")
    parser.add_argument("--profile", metavar="NAME", help="one of the `profiles` setting, or none")
    flag("--isolate", "give it a harness home of its own")
    parser.add_argument("--home", metavar="DIR", help="the harness home to run in")
    if action in ("new", "fork", "switch"):
        parser.add_argument("--id", "--session-id", metavar="UUID", help="the new session's id")
    if action != "new":
        sides = ("local", "store")
        parser.add_argument("--from", dest="side", choices=sides, help="the copy to go on from")
        flag("--reset-args", "leave out the arguments that it was launched with")
        flag("--take-over", "start although a silent host or an unseen process may be writing it")
    flag("--no-lease", "start although the fleet does not answer")
    if action in ("resume", "continue", "restart"):
        flag("--no-service", "use the harness's CLI, not the folder's configured service")
    parser.set_defaults(run=_run, action=action)


def _run(context: Context, arguments: Namespace) -> int:
    given = {name: getattr(arguments, name, None) for name in Request.__struct_fields__}
    given["extra"] = tuple(arguments.extra)
    request = Request(**{name: value for name, value in given.items() if value is not None})
    has_person = os.isatty(0) and os.isatty(1) and not arguments.json
    operator = LocalOperator(context)
    if arguments.dry_run:
        plan = operator.plan(request)
    else:
        plan = _start_and_ask(operator, request) if has_person else operator.attempt(request)
    if arguments.json:
        print_json(plan)
    else:
        print_plan(plan, in_full=arguments.dry_run)
    # One that is still in a dialog is attached too, so that the person can answer.
    if plan.run and plan.pid and has_person and not arguments.detach:
        say(operator.attach(plan.run))
        if (run := Runs(context.database).get(plan.run)) and run.opened:
            return 0
    return exit_code(plan)


def _start_and_ask(operator: LocalOperator, request: Request) -> Plan:
    """Ask before taking a session over or joining a service's, and offer to trust the folder."""
    if request.take_over or request.action in ("resume", "continue"):
        plan = operator.plan(request)
        can_go = all(check.option == "trust" for check in plan.failures)
        if (
            can_go
            and (check := plan.reason_to_fork)
            and _agrees(f"{check.detail} Fork it instead?")
        ):
            return _start_and_ask(operator, plan.as_fork(request))
        for check in plan.checks if request.take_over else ():
            if check.option == "take_over":
                confirm(f"{check.detail} Take it over?")
    plan = operator.attempt(request)
    if [check.option for check in plan.failures] == ["trust"]:
        confirm(f"{plan.failures[0].detail} Trust it?")
        return operator.attempt(replace(request, trust=True))
    return plan


def _agrees(question: str) -> bool:
    try:
        confirm(question)
    except Refused:
        return False
    return True
