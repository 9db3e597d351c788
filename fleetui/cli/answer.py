"""`approve`, `deny` and `interrupt`, which mean the same in every harness."""

from argparse import ArgumentParser, Namespace
from functools import partial

from fleetui.actions.local import LocalOperator
from fleetui.cli.output import print_json, say
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.cli.terminal import find_target, identity_of
from fleetui.model.dialogs import Decision
from fleetui.state.context import Context


def approve(parser: ArgumentParser) -> None:
    _add_decision(parser, "approve")


def deny(parser: ArgumentParser) -> None:
    _add_decision(parser, "deny")


def interrupt(parser: ArgumentParser) -> None:
    add_session(parser)
    add_json(parser)
    add_examples(parser, "interrupt 3f2a", "interrupt TICKET-101 --json")
    parser.set_defaults(run=_interrupt)


def _add_decision(parser: ArgumentParser, decision: Decision) -> None:
    add_session(parser)
    summary = "only if it is still the dialog with this id in `peek --json`"
    parser.add_argument("--dialog", metavar="ID", help=summary)
    add_json(parser)
    add_examples(parser, f"{decision} 3f2a", f"{decision} TICKET-101 --dialog 5c1e90aa")
    parser.set_defaults(run=partial(_decide, decision))


def _decide(decision: Decision, context: Context, arguments: Namespace) -> int:
    target = find_target(context, arguments)
    dialog = LocalOperator(context).decide(target, decision, arguments.dialog)
    if arguments.json:
        print_json({"ok": True, **identity_of(context, target), "dialog": dialog})
    else:
        say("Approved, this once:" if decision == "approve" else "Denied:")
        say(dialog.text)
    return 0


def _interrupt(context: Context, arguments: Namespace) -> int:
    target = find_target(context, arguments)
    interrupted = LocalOperator(context).interrupt(target)
    if arguments.json:
        print_json({"ok": True, **identity_of(context, target), "interrupted": interrupted})
    else:
        say("interrupted" if interrupted else "it had no turn under way")
    return 0
