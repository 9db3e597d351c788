"""`finish`, `archive`, `rename` and `assign`."""

from argparse import ArgumentParser, Namespace

from msgspec import to_builtins

from fleetui.actions.local import LocalOperator
from fleetui.cli.output import confirm, print_json, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.engine.view import snapshot
from fleetui.model.session import Session
from fleetui.model.text import count, one_line
from fleetui.sessions.names import find_session, may_be_named
from fleetui.state.context import Context


def finish(parser: ArgumentParser) -> None:
    add_session(parser)
    summary = "delete the worktree's ignored files, such as .env, without asking"
    parser.add_argument("--yes", "-y", action="store_true", help=summary)
    parser.add_argument("--dry-run", action="store_true", help="only check, and say what would go")
    add_json(parser)
    add_examples(parser, "finish T-101", "finish T-101 --dry-run")
    parser.set_defaults(run=_run_finish)


def _run_finish(context: Context, arguments: Namespace) -> int:
    here, session = _find(context, arguments)
    if not arguments.dry_run:
        context.require_writable()
    plan = here.plan_finish(session)
    if plan.ignored:
        warn("These are ignored by git, and go with the worktree:")
        warn("\n".join(f"  {one_line(name, 4_096)}" for name in plan.ignored))
    if not arguments.dry_run:
        if plan.ignored and not arguments.yes:
            confirm(f"Delete {count(len(plan.ignored), 'file or folder', 'files and folders')}?")
        plan = here.finish(session, None if arguments.yes else plan.ignored)
    if arguments.json:
        print_json({"ok": True, "dry_run": arguments.dry_run, **to_builtins(plan)})
    else:
        say("\n".join(f"{'·' if arguments.dry_run else '✓'} {step}" for step in plan.steps))
    return 0


def archive(parser: ArgumentParser) -> None:
    add_session(parser)
    parser.add_argument("--undo", action="store_true", help="bring it back")
    add_examples(parser, "archive 3f2a", "archive 3f2a --undo")
    parser.set_defaults(run=_run_archive)


def _run_archive(context: Context, arguments: Namespace) -> int:
    here, session = _find(context, arguments)
    here.archive(session, arguments.undo)
    return 0


def rename(parser: ArgumentParser) -> None:
    add_session(parser)
    parser.add_argument("title", metavar="TITLE", help="an empty one gives it back its own")
    add_examples(parser, "rename 3f2a 'Fix the checkout'")
    parser.set_defaults(run=_run_rename)


def _run_rename(context: Context, arguments: Namespace) -> int:
    here, session = _find(context, arguments)
    here.rename(session, arguments.title)
    return 0


def assign(parser: ArgumentParser) -> None:
    add_session(parser)
    parser.add_argument("ticket", metavar="TICKET", help="it becomes this ticket's current session")
    add_examples(parser, "assign 3f2a T-101")
    parser.set_defaults(run=_run_assign)


def _run_assign(context: Context, arguments: Namespace) -> int:
    here, session = _find(context, arguments)
    here.assign(session, arguments.ticket)
    return 0


def _find(context: Context, arguments: Namespace) -> tuple[LocalOperator, Session]:
    seen = snapshot(context, show_progress, may_be_named(arguments.session))
    session = find_session(arguments.session, seen.table.sessions.values(), arguments.harness)
    return LocalOperator(context, seen.table), session
