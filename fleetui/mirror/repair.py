"""`sync` and `repair`: making the store hold all of a session, in order."""

from contextlib import ExitStack

from fleetui.harnesses import HARNESSES
from fleetui.mirror.branch_choice import choose
from fleetui.mirror.target import ActionTarget
from fleetui.mirror.task import MirrorTask
from fleetui.mirror.transfer.loaded_copies import LoadedCopy, ids_of
from fleetui.mirror.transfer.merging import merge
from fleetui.mirror.transfer.to_store import StoreWriter, StreamWrite, needed_writes
from fleetui.model.change import Change, Keep
from fleetui.model.errors import Refused
from fleetui.model.session import Session
from fleetui.model.text import count, entries, one_line
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates


def needs_repair(row: Session) -> bool:
    """Whether the store is meant to hold it, and a local copy has more or better."""
    if not HARNESSES[row.harness].can_mirror:
        return False
    return row.mirror in ("dropped", "behind") or bool(
        row.missing_in_store and row.mirror in ("lost", "pending")
    )


def was_removed(table: SessionTable, row: Session) -> bool:
    """What the user removed from the store goes back only when they name it."""
    last_held_by = table.state.mirror_state(row.ref).store
    return row.mirror == "off" and last_held_by == table.context.store.identity


def needs_sync(table: SessionTable, row: Session) -> bool:
    never_stored = row.mirror == "off" and bool(row.entries) and not was_removed(table, row)
    return HARNESSES[row.harness].can_mirror and (never_stored or needs_repair(row))


def sync(context: Context, target: ActionTarget, *, dry_run: bool = False) -> Change:
    """Store all of a session, with what a resume needs. Holes are repaired on the way."""
    return _run(MirrorTask(context, target, "sync", dry_run), None)


def repair(
    context: Context, target: ActionTarget, keep: Keep | None = None, *, dry_run: bool = False
) -> Change:
    """As `sync`, but a store that lacks no entry is left alone. `keep` chooses among branches."""
    return _run(MirrorTask(context, target, "repair", dry_run), keep)


def _run(task: MirrorTask, keep: Keep | None) -> Change:
    target = task.target
    with ExitStack() as last_write, task.audited():
        loaded = target.read(task.context)
        if target.copies.stored and not any(copy.versions for copy in loaded):
            raise Refused("it has just been removed from the store; name it again to put it back")
        how = f"`fleetui mirror repair {one_line(target.ref.id)} --keep local` or `--keep store`"
        if choice := choose(task, loaded, keep, how):
            with task.alone():
                choice.make(task.lasting_home())
                if not task.dry_run:
                    _fill(task, target.read(task.context))
        elif not task.change.sides:
            _fill(task, loaded)
        if target.parent and target.parent.copies.local and not task.change.reason:
            _sync_parent(task, target.parent)
        task.warn_of_loss()
        if not task.dry_run:
            # With the audit event, so that the two wait for the disk once.
            last_write.enter_context(task.context.database.transaction())
            _remember(task)
    return task.change


def _fill(task: MirrorTask, loaded: list[LoadedCopy]) -> None:
    target, wanted = task.target, merge(loaded)
    has_local = any(copy.home for copy in loaded)
    jobs = [
        (StoreWriter(target.facet, task.context.store, stored, task.backup), write)
        for stored in loaded
        if not stored.home and (has_local or not stored.damaged)
        for write in needed_writes(stored, wanted)
    ]
    # Bookkeeping alone is not worth a repair, nor a race with a writer that may be mirroring.
    wants_all = task.change.action == "sync" and not target.writer
    if not any(wants_all or write.missing or write.rewrite for _, write in jobs):
        return
    if target.writer and target.row and target.row.sdk and target.row.mirror == "pending":
        task.change.warnings.append("Its own writer is mirroring it: the rest is on its way.")
    elif elsewhere := target.writer_elsewhere(task.context):
        task.hold_back("queued", elsewhere)
    else:
        files = [(store_writer, write) for store_writer, write in jobs if write.name.is_snapshot]
        if files and task.step(f"Store {count(len(files), 'file')} that a resume needs."):
            for store_writer, write in files:
                store_writer.append(write)
        for store_writer, write in jobs:
            if not write.name.is_snapshot:
                _fill_transcript(task, store_writer, write)


def _fill_transcript(task: MirrorTask, store_writer: StoreWriter, write: StreamWrite) -> None:
    """Where it cannot be rewritten now, it still gets its tail, which disturbs nothing."""
    name, writer = write.name, task.target.writer
    is_own = name.id == task.target.ref.id
    what = "the store's " + one_line(
        name.part or ("transcript" if is_own else f"subagent {name.id}")
    )
    if write.rewrite and (obstacle := store_writer.obstacle(write)):
        task.hold_back("refused", f"{what} needs a rewrite, but {obstacle}")
    elif write.rewrite and writer:
        task.hold_back("queued", f"{what} needs a rewrite, which must wait: {writer}")
    elif write.rewrite:
        task.change.entries += write.missing
        adding = f", adding {entries(write.missing)}" if write.missing else ""
        if task.step(f"Back up {what}, and rewrite it in order{adding}."):
            store_writer.rewrite(write)
        return
    added = len(ids_of(write.tail))
    if added or (write.tail and not write.rewrite):
        task.change.entries += added
        if task.step(f"Append {entries(added) if added else 'bookkeeping'} to {what}."):
            store_writer.append(write)


def _sync_parent(task: MirrorTask, parent: ActionTarget) -> None:
    theirs = sync(task.context, parent, dry_run=task.dry_run)
    which = f"its parent {one_line(parent.ref.id)}"
    if theirs.steps:
        task.step(f"Sync {which}, which holds the start of its history.")
    if theirs.reason:
        task.change.warnings.append(f"A resume needs {which}, but {theirs.reason}.")


def _remember(task: MirrorTask) -> None:
    context, target, change = task.context, task.target, task.change
    MirrorStates(context.database).repair_ended(
        target.ref,
        context.store.identity,
        wrote=bool(change.steps),
        queued=change.outcome == "queued",
        is_live=target.writer is not None,
    )
    was_faulty = target.row is not None and target.row.mirror in ("dropped", "lost")
    if change.steps and not change.reason and (was_faulty or change.action == "repair"):
        said = f"{entries(change.entries)} added to the store"
        if change.forks:
            said = f"a branch was chosen; the other is now {', '.join(change.forks)}"
        context.events.record("mirror.repaired", target.ref, said)
