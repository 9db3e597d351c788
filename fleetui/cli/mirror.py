"""`mirror sync`, `repair`, `restore`, `rm` and `prune`."""

import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from fleetui.cli.output import confirm, print_json, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.mirror import retention
from fleetui.mirror.repair import needs_repair, needs_sync, repair, sync, was_removed
from fleetui.mirror.restore import restore
from fleetui.mirror.target import ActionTarget
from fleetui.model.change import Change, MirrorAction
from fleetui.model.errors import FAILURES, Refused, UsageError
from fleetui.model.filters import duration
from fleetui.model.session import SessionRef
from fleetui.model.text import count, entries, one_line
from fleetui.sessions.names import find_session, may_be_named
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError

Operation = Callable[..., Change]
_SIDES = ("local", "store")


def mirror(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="chore", metavar="ACTION", required=True, prog=parser.prog)
    add_examples(parser, "mirror repair --dry-run", "mirror sync 3f2a", "mirror restore SHOP-101")

    def add(name: str, summary: str, run: Callable[..., int], *examples: str) -> ArgumentParser:
        action: ArgumentParser = actions.add_parser(name, help=summary, description=summary)
        if name != "prune":
            add_session(action, optional=name in ("sync", "repair"))
        action.add_argument("--dry-run", action="store_true", help="show it, and change nothing")
        action.add_argument("--yes", "-y", action="store_true", help="do not ask first")
        add_json(action)
        add_examples(action, *(f"mirror {name} {example}" for example in examples))
        action.set_defaults(run=run, harness=None)
        return action

    add(
        "sync", "store a session, or every local one", _sync, "3f2a", "--dry-run", "--yes"
    ).add_argument("--removed", action="store_true", help="also those removed from the store")
    add(
        "repair", "fill the holes in the store's copy", _repair, "--dry-run", "3f2a --keep local"
    ).add_argument(
        "--keep", "--from", choices=_SIDES, help="the branch to go on with; the other is forked"
    )
    restoring = add("restore", "write the true copy to a lasting home", _restore, "3f2a")
    restoring.add_argument(
        "--from", dest="source", choices=_SIDES, help="take that side alone; the other is forked"
    )
    restoring.add_argument("--home", metavar="DIR", help="the harness home to write to")
    add("rm", "delete a session from the store", _rm, "3f2a --dry-run", "3f2a --yes")
    add(
        "prune", "delete old sessions from the store", _prune, "--older-than 90d --dry-run"
    ).add_argument("--older-than", metavar="AGE", required=True, help="such as 90d or 12h")


def _sync(context: Context, arguments: Namespace) -> int:
    table = _table(context, arguments)
    if arguments.session is not None:
        return _one(table, arguments, "sync", sync)
    refs = [
        ref
        for ref, row in table.sessions.items()
        if needs_sync(table, row) or (arguments.removed and was_removed(table, row))
    ]
    return _many(table, arguments, refs, "sync", sync)


def _repair(context: Context, arguments: Namespace) -> int:
    if arguments.keep and arguments.session is None:
        raise UsageError("a branch is never chosen in bulk: name the session that --keep is for")
    table = _table(context, arguments)
    if arguments.session is not None:
        return _one(table, arguments, "repair", partial(repair, keep=arguments.keep))
    refs = [ref for ref, row in table.sessions.items() if needs_repair(row)]
    return _many(table, arguments, refs, "repair", repair)


def _restore(context: Context, arguments: Namespace) -> int:
    operation = partial(restore, source=arguments.source, home=arguments.home)
    return _one(_table(context, arguments), arguments, "restore", operation)


def _rm(context: Context, arguments: Namespace) -> int:
    table = _table(context, arguments)
    ref = _named(table, arguments)
    return _one(table, arguments, "rm", retention.remover(table, [ref]))


def _prune(context: Context, arguments: Namespace) -> int:
    cutoff = time.time() - duration(arguments.older_than)
    table = _table(context, arguments)
    refs = retention.older_than(table, cutoff)
    retention.require_delete(context.store)
    return _many(table, arguments, refs, "rm", retention.remover(table, refs))


def _table(context: Context, arguments: Namespace) -> SessionTable:
    if not arguments.dry_run:
        context.require_writable()
    # A removal must see every session, for the forks that need it.
    name = None if arguments.chore in ("rm", "prune") else arguments.session
    choose = None if name is None else may_be_named(name)
    return SessionTable(context).refresh(progress=show_progress, choose=choose)


def _require_store(table: SessionTable) -> None:
    if error := table.store.error:
        raise StoreError(f"the {table.context.store.label} store does not answer: {error}")


def _named(table: SessionTable, arguments: Namespace) -> SessionRef:
    try:
        return find_session(arguments.session, table.sessions.values(), arguments.harness).ref
    except Refused:
        _require_store(table)  # It may well be there.
        raise


def _one(
    table: SessionTable, arguments: Namespace, action: MirrorAction, operation: Operation
) -> int:
    """Naming a session is consent enough, except to delete it."""
    ref = _named(table, arguments)
    asks = action == "rm" and not (arguments.yes or arguments.dry_run)
    change = _attempt(table, ref, action, operation, arguments.dry_run or asks)
    if asks and change.outcome == "planned":
        _confirm(table, [change])
        change = _attempt(table, ref, action, operation, dry_run=False)
    if arguments.json:
        print_json(change)
    elif change.outcome in ("refused", "failed") and not (change.steps or change.sides):
        warn(f"fleetui: {change.reason}")
    else:
        _print(change, say)
    return {"refused": 3, "failed": 1}.get(change.outcome, 0)


def _many(
    table: SessionTable,
    arguments: Namespace,
    refs: Sequence[SessionRef],
    action: MirrorAction,
    operation: Operation,
) -> int:
    def each(refs: Sequence[SessionRef], dry_run: bool) -> dict[SessionRef, Change]:
        changes = {}
        for done, ref in enumerate(refs, 1):
            changes[ref] = _attempt(table, ref, action, operation, dry_run)
            show_progress((done, len(refs)), "comparing" if dry_run else action)
        return changes

    _require_store(table)
    refs = [ref for ref in refs if arguments.harness in (None, ref.harness)]
    # An SDK continues the session that the store saw last, so the newest is written last.
    refs.sort(key=lambda ref: table.sessions[ref].updated_at or 0)
    changes = each(refs, dry_run=arguments.dry_run or not arguments.yes)
    due = [ref for ref, change in changes.items() if change.outcome in ("planned", "queued")]
    if due and not (arguments.dry_run or arguments.yes):
        _confirm(table, list(changes.values()))
        changes |= each(due, dry_run=False)
    listed = [change for change in changes.values() if change.outcome != "unchanged"]
    if arguments.json:
        print_json(listed)
    else:
        for change in listed:
            _print(change, say)
        say(_summary(listed))
    # Passing over a live session is what pruning is meant to do.
    problems = ("failed",) if action == "rm" else ("failed", "refused")
    if undone := [change for change in listed if change.outcome in problems]:
        first = f"{one_line(undone[0].id)}: {undone[0].reason}"
        warn(f"fleetui: {count(len(undone), 'session')} not done; the first is {first}")
    return int(bool(undone))


def _attempt(
    table: SessionTable, ref: SessionRef, action: MirrorAction, operation: Operation, dry_run: bool
) -> Change:
    target = ActionTarget.of(table, ref)
    try:
        if action != "restore":  # Which may have enough in the local copies.
            _require_store(table)
        return operation(table.context, target, dry_run=dry_run)
    except FAILURES as error:
        change = target.change(action)
        change.outcome = "refused" if isinstance(error, Refused) else "failed"
        change.reason = one_line(str(error), 1_000)
        return change


def _confirm(table: SessionTable, changes: list[Change]) -> None:
    for change in changes:
        if change.outcome != "unchanged":
            _print(change, warn)
    warn(_summary(changes))
    confirm("Go ahead?")
    table.writers.process_table.refresh()  # An agent may have started while the question stood.
    table.take_writers()


def _print(change: Change, out: Callable[[str], None]) -> None:
    outcome = "nothing to do" if change.outcome == "unchanged" else change.outcome
    title = f"  {one_line(change.title, 60)}" if change.title else ""
    out(f"{change.harness} {one_line(change.id)}{title}: {outcome}")
    sides = [
        f"{side.name}: {entries(side.entries)}, {len(side.own):,} of its own, in "
        + ", ".join(side.where)
        for side in change.sides
    ]
    reason = f"{change.reason[:1].upper()}{change.reason[1:]}." if change.reason else None
    backup = f"What was replaced is in {change.backup}" if change.backup else None
    for line in filter(
        None, (*sides, *change.steps, reason, *change.warnings, change.path, backup)
    ):
        out(f"  {line}")


def _summary(changes: list[Change]) -> str:
    outcomes = Counter(change.outcome for change in changes if change.outcome != "unchanged")
    parts = [f"{count(number, 'session')} {outcome}" for outcome, number in outcomes.items()]
    if only := sum(change.only_copy for change in changes):
        parts.append(f"{only:,} of them with no other copy")
    return ", ".join(parts) + "." if parts else "Nothing to do."
