"""`rm` and `prune`: the only code that deletes a session from a store."""

import os
from collections.abc import Callable, Collection

from fleetui.guard.spool import backlog
from fleetui.mirror.backlog import SessionBacklog
from fleetui.mirror.rescue import discard
from fleetui.mirror.target import ActionTarget, needed_parent
from fleetui.mirror.task import MirrorTask
from fleetui.mirror.transfer.loaded_copies import StreamName, identities
from fleetui.model.change import Change
from fleetui.model.errors import Refused
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count, entries
from fleetui.observe.indexing.store_reader import key_of
from fleetui.sessions.table import SessionTable
from fleetui.sessions.unseen_writers import unseen_writer
from fleetui.state.context import Context
from fleetui.state.erasure import erase_traces
from fleetui.state.folders import backups_of, with_backups
from fleetui.state.mirror_state import MirrorStates
from fleetui.stores.backend import Backend, Key


def older_than(table: SessionTable, cutoff: float) -> list[SessionRef]:
    """Sessions that the store or a rescue keeps, of which no copy was written since `cutoff`."""
    old, unsent = [], {queued.key.session for queued in backlog(table.context)}
    for ref, row in table.sessions.items():
        if table.state.mirror_state(ref).in_fallback:
            continue
        copies = table.copies(ref)
        written = [copy.modified for copy in (*copies.local, *copies.stored)]
        if (copies.stored or row.rescued) and 0 < max(written) < cutoff and ref.id not in unsent:
            old.append(ref)
    for ref in removed_sessions(table):
        written = [copy.modified for copy in table.all_copies(ref).local]
        if max(written, default=table.state.mirror_state(ref).removed_at or 0) < cutoff:
            old.append(ref)
    return old


def removed_sessions(table: SessionTable) -> dict[SessionRef, Session]:
    """Those that have no row, though some of their text may still be in the state folder."""
    context, rows = table.context, dict(table.hidden)
    unerased = (ref for ref, _ in table.state.mirror_records.each("unerased"))
    for ref in {*unerased, *table.sessions.held, *with_backups(context)}:
        state = table.state.mirror_state(ref)
        is_unlisted = ref not in table.sessions and ref not in rows and table.is_removed(ref)
        if is_unlisted and (not state.erased or os.path.isdir(backups_of(context, ref))):
            rows[ref] = Session(harness=ref.harness, id=ref.id, host=context.settings.host)
    return rows


def remover(
    table: SessionTable, refs: Collection[SessionRef], take_over: bool = False
) -> Callable[..., Change]:
    """`remove` for these sessions, sparing those that a stored fork cannot be resumed without."""
    going = {ref for ref in refs if not table.writer(ref)}
    forks: dict[SessionRef, SessionRef] = {}
    for ref in set(table.catalog.borrowers()) - going:
        copies = table.copies(ref)
        while copies.stored and (parent := needed_parent(copies)) and parent not in forks:
            forks[parent], copies = ref, table.copies(parent)

    def remove_unless_needed(context: Context, target: ActionTarget, *, dry_run: bool) -> Change:
        if fork := forks.get(target.ref):
            raise Refused(f"its fork {fork.id} needs it for its history; remove that first")
        return remove(context, target, dry_run=dry_run, take_over=take_over)

    return remove_unless_needed


def require_delete(store: Backend) -> None:
    if "delete" in store.missing:
        raise Refused("this store's adapter has no `delete`, so nothing can be removed from it")


def remove(
    context: Context, target: ActionTarget, *, dry_run: bool = False, take_over: bool = False
) -> Change:
    """Delete the store's copy and fleetui's own. What a harness keeps in its home stays."""
    task = MirrorTask(context, target, "rm", dry_run)
    with task.audited(), task.alone():
        _require_no_unseen_writer(task, take_over)
        _remove(task)
    return task.change


def _require_no_unseen_writer(task: MirrorTask, take_over: bool) -> None:
    if (row := task.target.row) is None:
        return
    if (writer := unseen_writer(task.context, row, task.target.copies)) is None:
        if row.writer_unseen:
            task.change.warnings.append("Its writer cannot be seen from here.")
    elif writer.is_certain:
        raise Refused(f"this session is live: {writer.detail}; wait for that to end")
    elif take_over:
        task.change.warnings.append(f"It may be running: {writer.detail}.")
    else:
        fix = "if you are sure that nothing is writing it, use --take-over"
        raise Refused(f"it may be running: {writer.detail}; {fix}")


def _remove(task: MirrorTask) -> None:
    context, target, change = task.context, task.target, task.change
    store, ref = context.store, target.ref
    loaded = target.read(context)
    stored = [copy for copy in loaded if not copy.home and copy.versions]
    rescued = [copy for copy in loaded if copy.home and copy.home.kind == "rescued"]
    if stored:
        require_delete(store)
    seen = {
        key_of(source): source.version for copy in target.copies.stored for source in copy.sources
    }
    now = {copy.key(name): version for copy in stored for name, version in copy.versions.items()}
    if any(now.get(key, version) != version for key, version in seen.items()):
        raise Refused("something has just written it to the store, so it may be live elsewhere")
    doomed = {entry for copy in (*stored, *rescued) for entry in identities(copy.streams)}
    lasting = [copy for copy in loaded if copy.home and copy.home.lasts]
    kept = SessionBacklog(task)
    if kept.fallback_error:
        raise Refused(f"batches that would bring it back cannot be removed: {kept.fallback_error}")
    spooled = kept.queued
    doomed |= {
        (StreamName(*queued.key[1:]), uuid) for queued in spooled for uuid in queued.queue.uuids()
    }
    unique = doomed.difference(*(identities(copy.streams) for copy in lasting))
    change.entries, change.only_copy = len(doomed), bool(unique or kept.in_fallback)
    backups = backups_of(context, ref)
    if stored:
        task.step(f"Delete it from the {store.label} store.")
    if rescued:
        task.step(f"Delete {count(len(rescued), 'rescued copy', 'rescued copies')}.")
    if os.path.isdir(backups):
        task.step(f"Delete {count(len(os.listdir(backups)), 'backup')}.")
    if undelivered := kept.size:
        task.step(f"Drop {entries(undelivered)} that a guard has yet to deliver.")
    state = MirrorStates(context.database).of(ref)
    if state.is_gone and not (state.erased or change.steps):
        task.step("Erase what is left of it in fleetui's indexes and last screens.")
    if unique:
        change.warnings.append(f"This deletes the only copy of {entries(len(unique))}.")
    if task.dry_run or not change.steps:
        return
    kept.drop()
    for copy in stored:
        # The session's own key goes last, so that a second try still finds its subagents.
        for owner in sorted({name.id for name in copy.versions}, key=ref.id.__eq__):
            store.delete(Key(copy.project, owner))
    MirrorStates(context.database).removed_by_a_person(ref, store.identity)
    for copy in rescued:
        assert copy.home is not None
        discard(copy.home, copy.progress)
    erase_traces(context, ref)
