"""`mirror sync`, `repair`, `restore`, `rm` and `prune`."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from fleetui.actions.local import LocalOperator, require_store
from fleetui.cli.output import confirm, print_json, say, show_progress, warn
from fleetui.cli.parser import add_examples, add_json, add_session
from fleetui.harnesses import HARNESSES
from fleetui.model.change import Change, MirrorAction
from fleetui.model.errors import FAILURES, Refused, UsageError
from fleetui.model.filters import duration
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count, entries, one_line
from fleetui.sessions.names import NoSuchSession, find_session, may_be_named, rows_named
from fleetui.sessions.refresh import EVERYTHING, OWN, Refresh
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context

_SIDES = ("local", "store")


def mirror(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(
        dest="action", metavar="ACTION", required=True, prog=parser.prog
    )
    add_examples(parser, "mirror repair --dry-run", "mirror sync 3f2a", "mirror restore SHOP-101")

    def add(name: str, summary: str, *examples: str) -> ArgumentParser:
        action: ArgumentParser = actions.add_parser(name, help=summary, description=summary)
        if name != "prune":
            add_session(action, optional=name in ("sync", "repair"))
        action.add_argument("--dry-run", action="store_true", help="show it, and change nothing")
        action.add_argument("--yes", "-y", action="store_true", help="do not ask first")
        add_json(action)
        add_examples(action, *(f"mirror {name} {example}" for example in examples))
        action.set_defaults(
            run=_run, session=None, harness=None, keep=None, home=None, take_over=False
        )
        return action

    add("sync", "store a session, or every local one", "3f2a", "--dry-run", "--yes").add_argument(
        "--removed", action="store_true", help="also those removed from the store"
    )
    add(
        "repair", "fill the holes in the store's copy", "--dry-run", "3f2a --keep local"
    ).add_argument(
        "--keep",
        "--from",
        choices=(*_SIDES, "both"),
        help="the branch to go on with, the other being forked; or both, in one conversation",
    )
    restoring = add("restore", "write the true copy to a lasting home", "3f2a")
    restoring.add_argument(
        "--from", dest="keep", choices=_SIDES, help="take that side alone; the other is forked"
    )
    restoring.add_argument("--home", metavar="DIR", help="the harness home to write to")
    add("rm", "delete a session from the store", "3f2a --dry-run", "3f2a --yes").add_argument(
        "--take-over", action="store_true", help="although a writer that cannot be seen may have it"
    )
    add("prune", "delete old sessions from the store", "--older-than 90d --dry-run").add_argument(
        "--older-than", metavar="AGE", required=True, help="such as 90d or 12h"
    )


def _run(context: Context, arguments: Namespace) -> int:
    if arguments.keep and arguments.session is None:
        raise UsageError("a branch is never chosen in bulk: name the session that --keep is for")
    age = duration(arguments.older_than) if arguments.action == "prune" else 0
    if not arguments.dry_run:
        context.require_writable()
    refresh = Refresh(table := SessionTable(context), show_progress)
    if arguments.session is None:
        refresh.all(OWN if arguments.action == "sync" else EVERYTHING)
    else:
        refresh.some((), may_be_named(arguments.session))
    if arguments.action == "rm" and any(map(_may_have_forks, table.sessions.in_memory())):
        refresh.all()
    if arguments.session is not None:
        return _run_for_one(_Batch(table, arguments, [_named(table, arguments)]), arguments)
    operator = LocalOperator(context, table)
    if arguments.action == "sync":
        due = operator.due_for_sync(arguments.removed)
        if arguments.removed and (lost := operator.lost_without_a_copy()):
            warn(
                f"This host has no copy of {count(lost, 'session')} that the store has lost: see "
                "`fleetui ls mirror:lost`. Restore the store, or run this on a host that has "
                "copies. `fleetui ack store.lost` accepts the loss."
            )
    elif arguments.action == "repair":
        due = operator.due_for_repair()
    else:
        due = operator.due_for_pruning(age)
    sessions = [session for session in due if arguments.harness in (None, session.harness)]
    return _run_for_many(_Batch(table, arguments, sessions), arguments)


def _may_have_forks(session: Session) -> bool:
    """Whether another session may need it for its history, which takes a look at them all."""
    return HARNESSES[session.harness].layout.STORE_PROJECT is not None


def _named(table: SessionTable, arguments: Namespace) -> Session:
    """A deleted session that is hidden can be named too: to erase it now, or to put it back."""
    name, harness = arguments.session, arguments.harness
    with suppress(NoSuchSession):
        return find_session(name, rows_named(table, name), harness)
    is_removal = arguments.action == "rm"
    hidden = LocalOperator(table.context, table).removed() if is_removal else table.hidden.values()
    try:
        return find_session(name, hidden, harness)
    except Refused:
        require_store(table)  # It may well be there.
        raise


class _Batch:
    """The command's action, and the sessions that it is for."""

    def __init__(self, table: SessionTable, arguments: Namespace, sessions: list[Session]) -> None:
        self.sessions = sessions
        self.action: MirrorAction = "rm" if arguments.action == "prune" else arguments.action
        self._table = table
        operator = LocalOperator(table.context, table)

        def change_copies(session: Session, dry_run: bool) -> Change:
            action, keep, home = arguments.action, arguments.keep, arguments.home
            in_bulk = arguments.session is None
            return operator.change_copies(action, session, keep, dry_run, home, in_bulk=in_bulk)

        self._act = (
            operator.remover(sessions, arguments.take_over)
            if self.action == "rm"
            else change_copies
        )

    def attempt(self, session: Session, dry_run: bool) -> Change:
        """A refusal or a failure is in the result."""
        try:
            return self._act(session, dry_run)
        except FAILURES as error:
            return Change(
                action=self.action,
                harness=session.harness,
                id=session.id,
                title=session.title,
                outcome="refused" if isinstance(error, Refused) else "failed",
                reason=one_line(str(error), 1_000),
            )

    def attempt_each(self, sessions: Sequence[Session], dry_run: bool) -> dict[SessionRef, Change]:
        """Those that fail get a second try at the end, for as long as that helps.

        Among thousands of writes, one may well meet a server that stalls for a few seconds.
        """
        changes = {}
        for done, session in enumerate(sessions, 1):
            changes[session.ref] = self.attempt(session, dry_run)
            show_progress((done, len(sessions)), "comparing" if dry_run else self.action)
        for session in sessions:
            if changes[session.ref].outcome == "failed":
                changes[session.ref] = self.attempt(session, dry_run)
                if changes[session.ref].outcome == "failed":
                    break
        return changes

    def confirm(self, previews: list[Change]) -> None:
        for change in previews:
            if change.outcome != "unchanged":
                _print(change, warn)
        warn(_summary(previews))
        confirm("Go ahead?")
        # An agent may have started while the question stood.
        self._table.writers.process_table.refresh()
        self._table.take_writers()


def _run_for_one(batch: _Batch, arguments: Namespace) -> int:
    """Naming a session is consent enough, except to delete it."""
    (session,) = batch.sessions
    asks = batch.action == "rm" and not (arguments.yes or arguments.dry_run)
    change = batch.attempt(session, arguments.dry_run or asks)
    if asks and change.outcome == "planned":
        batch.confirm([change])
        change = batch.attempt(session, dry_run=False)
    if arguments.json:
        print_json(change)
    elif change.outcome in ("refused", "failed") and not (change.steps or change.sides):
        warn(f"fleetui: {change.reason}")
    else:
        _print(change, say)
    return {"refused": 3, "failed": 1}.get(change.outcome, 0)


def _run_for_many(batch: _Batch, arguments: Namespace) -> int:
    changes = batch.attempt_each(batch.sessions, dry_run=arguments.dry_run or not arguments.yes)
    due = [row for row in batch.sessions if changes[row.ref].outcome in ("planned", "queued")]
    if due and not (arguments.dry_run or arguments.yes):
        batch.confirm(list(changes.values()))
        changes |= batch.attempt_each(due, dry_run=False)
    listed = [change for change in changes.values() if change.outcome != "unchanged"]
    if arguments.json:
        print_json(listed)
    else:
        for change in listed:
            _print(change, say)
        say(_summary(listed))
    # Passing over a live session is what pruning is meant to do.
    problems = ("failed",) if batch.action == "rm" else ("failed", "refused")
    if undone := [change for change in listed if change.outcome in problems]:
        first = f"{one_line(undone[0].id)}: {undone[0].reason}"
        warn(f"fleetui: {count(len(undone), 'session')} not done; the first is {first}")
    return int(bool(undone))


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
