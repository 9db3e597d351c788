"""`sync` and `repair`: making the store hold all of a session, in order."""

import time
from contextlib import ExitStack

from fleetui.harnesses import HARNESSES
from fleetui.mirror.backlog import SessionBacklog
from fleetui.mirror.branch_choice import choose, write_both_to_homes
from fleetui.mirror.placing import Placing, is_a_services
from fleetui.mirror.target import ActionTarget
from fleetui.mirror.task import MirrorTask
from fleetui.mirror.transfer.loaded_copies import LoadedCopy, StreamName, identities, ids_of
from fleetui.mirror.transfer.merging import mended
from fleetui.mirror.transfer.to_store import StoreWriter, StreamWrite, needed_writes
from fleetui.model.change import Change, Settlement
from fleetui.model.errors import Refused
from fleetui.model.session import Session
from fleetui.model.text import count, entries, one_line
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from fleetui.stores.backend import Conflict

_TRIES = 4


def needs_repair(row: Session) -> bool:
    """Whether the store is meant to hold it, and a local copy has more or better."""
    if not HARNESSES[row.harness].can_mirror:
        return False
    if row.losses or row.mirror in ("lost", "pending"):
        return bool(row.missing_in_store or row.forgets)
    return row.mirror in ("dropped", "behind")


def needs_no_choice(row: Session) -> bool:
    """Whether a repair has work that takes no person. Only a person steps over a hole."""
    return bool(row.missing_in_store) if row.losses else row.mirror == "dropped"


def was_removed(table: SessionTable, row: Session) -> bool:
    """What the user removed from the store goes back only when they name it."""
    state = table.state.mirror_state(row.ref)
    return row.mirror == "off" and state.was_in(table.context.store.identity)


def needs_sync(table: SessionTable, row: Session) -> bool:
    has_lost_its_transcript = bool(row.home) and row.entries is None and not (row.empty or row.pid)
    has_something = bool(row.entries) or has_lost_its_transcript
    never_stored = row.mirror == "off" and has_something and not was_removed(table, row)
    return HARNESSES[row.harness].can_mirror and (never_stored or needs_repair(row))


def sync(context: Context, target: ActionTarget, *, dry_run: bool = False) -> Change:
    """Store all of a session, with what a resume needs. Holes are repaired on the way."""
    return _run(MirrorTask(context, target, "sync", dry_run), None)


def repair(
    context: Context, target: ActionTarget, keep: Settlement | None = None, *, dry_run: bool = False
) -> Change:
    """As `sync`, but a store that lacks no entry is left alone. `keep` chooses among branches."""
    return _run(MirrorTask(context, target, "repair", dry_run), keep)


def _run(task: MirrorTask, keep: Settlement | None) -> Change:
    target = task.target
    with ExitStack() as last_write, task.audited():
        SessionBacklog(task).deliver()
        for tries_left in reversed(range(_TRIES)):
            try:
                if target.copies.local or target.copies.stored:
                    _settle_and_fill(task, keep)
                break
            except Conflict:  # The service has written meanwhile, so start from what is there now.
                if not tries_left:
                    raise
        if target.parent and target.parent.copies.local and not task.change.reason:
            _sync_parent(task, target.parent)
        task.warn_of_loss()
        if target.row and target.row.writer_unseen and not task.change.steps:
            task.change.warnings.append("What only its writer's host has must be repaired there.")
        if not task.dry_run:
            # With the audit event, so that the two wait for the disk once.
            last_write.enter_context(task.context.database.transaction())
            _remember(task)
    return task.change


def _settle_and_fill(task: MirrorTask, keep: Settlement | None) -> None:
    target = task.target
    loaded = target.read(task.context)
    if target.copies.stored and not any(copy.versions for copy in loaded):
        raise Refused("it has just been removed from the store; name it again to put it back")
    if not any(copy.versions for copy in loaded):
        target.require_known_place(task.context)
    elif _move_apart(task, loaded):
        loaded = target.read(task.context)
    how = f"`fleetui mirror repair {one_line(target.ref.id)} --keep local` or `--keep store`"
    if HARNESSES[target.ref.harness].recall:
        how += " (`--keep both` puts them in one conversation)"
    if choice := choose(task, loaded, keep, how):
        with task.alone():
            choice.make(task.lasting_home())
            if not task.dry_run:
                _fill(task, target.without_cut().read(task.context))
    elif not task.change.sides:
        _fill(task, loaded)
        if keep == "both" and not task.change.reason:
            write_both_to_homes(task)


def _move_apart(task: MirrorTask, loaded: list[LoadedCopy]) -> bool:
    """A write among a service's sessions could make this one what its `continue` picks."""
    context, target, lead = task.context, task.target, task.target.copies.fullest_local
    if lead is None or is_a_services(target.ref, lead.facts):
        return False
    placing = Placing.since(context, target.store_seen_at)
    projects = placing.misplaced(target.ref, (copy.project for copy in loaded if not copy.home))
    if not projects or target.writer_elsewhere(context):
        return False
    if is_real := task.step(
        "Move it to a project key of its own, apart from a service's sessions."
    ):
        target.moved_to |= {
            project: placing.move_apart(target.ref, project) for project in projects
        }
    return is_real


def _fill(task: MirrorTask, loaded: list[LoadedCopy]) -> None:
    target = task.target
    in_flight = _leave_out_what_is_on_its_way(task, loaded)
    wanted, has_local = mended(target.ref, loaded), any(copy.home for copy in loaded)
    jobs = [
        (StoreWriter(target.ref, task.context.store, stored, task.backup), write)
        for stored in loaded
        if not stored.home and (has_local or not stored.damaged)
        for write in needed_writes(target.ref, stored, wanted)
    ]
    # Bookkeeping alone is not worth a repair, nor a race with a writer that may be mirroring.
    wants_all = task.change.action == "sync" and not target.writer
    if not any(wants_all or write.missing or write.rewrite for _, write in jobs):
        if in_flight and target.row and target.row.mirror != "pending":
            task.hold_back("queued", f"its last turn may be on its way: {target.writer}")
        elif in_flight:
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


def _leave_out_what_is_on_its_way(task: MirrorTask, loaded: list[LoadedCopy]) -> bool:
    """A live SDK will store its own latest turn. Stored twice, that could undo a join."""
    target, row = task.target, task.target.row
    if not (target.writer and row and row.sdk and row.mirror != "off"):
        return False
    since = time.time() - task.context.settings.grace
    if row.state in ("working", "waiting", "stalled"):
        since = min(since, row.updated_at or since)
    homes = {copy.home for copy in target.copies.local if copy.modified >= since}
    held = {entry for copy in loaded if not copy.home for entry in identities(copy.streams)}
    in_flight = False
    for copy in (copy for copy in loaded if copy.home in homes):
        for name, stream in list(copy.streams.items()):
            ends = (at + 1 for at, entry in enumerate(stream) if (name, entry.id) in held)
            if not name.is_snapshot and ids_of(stream[(end := max(ends, default=0)) :]):
                copy.streams[name], in_flight = stream[:end], True
        copy.streams = {name: stream for name, stream in copy.streams.items() if stream}
    return in_flight


def _fill_transcript(task: MirrorTask, store_writer: StoreWriter, write: StreamWrite) -> None:
    """Where it cannot be put right now, it still gets its tail, if that disturbs nothing."""
    name, target = write.name, task.target
    is_own = name.id == target.ref.id
    what = "the store's " + one_line(
        name.part or ("transcript" if is_own else f"subagent {name.id}")
    )
    if write.rewrite and (_rewrite(task, store_writer, write, what) or write.rejoins):
        return
    added = len(ids_of(write.tail))
    if added or (write.tail and not write.rewrite):
        if task.step(f"Append {entries(added) if added else 'bookkeeping'} to {what}."):
            store_writer.append(write)
        task.change.entries += added


def _rewrite(task: MirrorTask, store_writer: StoreWriter, write: StreamWrite, what: str) -> bool:
    """Returns whether the stream is put right now."""
    target, remedy = task.target, store_writer.remedy(write)
    is_main = write.name == StreamName(target.ref.id)
    recall = HARNESSES[target.ref.harness].recall if is_main else None
    is_atomic = task.context.store.why_not_replace(only_inserts=False) is None
    if remedy is None:
        task.hold_back("refused", f"{what} needs a rewrite, but {store_writer.obstacle(write)}")
        return False
    # A client that stays open may never exit. If its next turn undoes the join, that is redone.
    is_between_turns = target.row and target.row.sdk and target.row.state in ("idle", "failed")
    if target.writer and not (is_atomic or is_between_turns):
        task.hold_back("queued", f"{what} needs a rewrite, which must wait: {target.writer}")
        return False
    adding = f", adding {entries(write.missing)}" if write.missing else ""
    how = {
        "rewrite": "rewrite it with its turns rejoined" if write.rejoins else "rewrite it in order",
        "amend": "put it in order by appending",
        "join": "rejoin its turns by appending",
    }[remedy]
    if task.step(f"Back up {what}, and {how}{adding}."):
        store_writer.put_right(write)
    task.change.entries += write.missing
    task.change.rejoined |= write.rejoins
    # Inserting leaves a batch that was stored twice where it is, and that may cost turns too.
    has_inserted = remedy == "rewrite" and not (task.dry_run or is_atomic)
    now_held = store_writer.stored.streams.get(write.name, [])
    if recall and has_inserted and not recall.shows_as_much(now_held, write.wanted):
        raise Conflict("its turns are still not on one chain")
    return True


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
    has_mended = change.entries or change.rejoined or change.forks or task.backup.folder
    if has_mended and not change.reason and (was_faulty or change.action == "repair"):
        said = f"{entries(change.entries)} added to the store"
        if change.rejoined:
            said = (
                f"its turns were rejoined, and {said}"
                if change.entries
                else "its turns were rejoined"
            )
        if change.forks:
            said = f"a branch was chosen; the other is now {', '.join(change.forks)}"
        context.events.record("mirror.repaired", target.ref, said, actor=context.actor)
