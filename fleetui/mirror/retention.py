"""`rm` and `prune`: the only code that deletes a session from a store."""

import os
import shutil
from collections.abc import Callable, Collection

from fleetui.guard.spool import Waiting, backlog, spools, waiting
from fleetui.mirror.rescue import discard
from fleetui.mirror.target import Subject, needed_parent
from fleetui.mirror.task import Task
from fleetui.mirror.transfer.backups import backups_of
from fleetui.mirror.transfer.loaded_copies import Name, identities
from fleetui.model.change import Change
from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.model.text import count, entries
from fleetui.observe.indexing.store_reader import key_of
from fleetui.sessions.table import Survey
from fleetui.state.context import Context
from fleetui.state.mirror_state import Note, Notes
from fleetui.stores.backend import Backend, Key
from fleetui.transcripts.search_index import purge


def older_than(survey: Survey, cutoff: float) -> list[SessionRef]:
    """Sessions that the store or a rescue keeps, of which no copy was written since `cutoff`."""
    old, unsent = [], {one.key.session for one in backlog(survey.context)}
    for ref, row in survey.sessions.items():
        copies = survey.copies(ref)
        written = [copy.modified for copy in (*copies.local, *copies.stored)]
        if (copies.stored or row.rescued) and 0 < max(written) < cutoff and ref.id not in unsent:
            old.append(ref)
    return old


def remover(survey: Survey, refs: Collection[SessionRef]) -> Callable[..., Change]:
    """`remove` for these sessions, sparing those that a stored fork cannot be resumed without."""
    going = {ref for ref in refs if not survey.writer(ref)}
    forks: dict[SessionRef, SessionRef] = {}
    for ref in survey.sessions.keys() - going:
        copies = survey.copies(ref)
        while copies.stored and (parent := needed_parent(copies)) and parent not in forks:
            forks[parent], copies = ref, survey.copies(parent)

    def remove_unless_needed(context: Context, subject: Subject, *, dry_run: bool) -> Change:
        if fork := forks.get(subject.ref):
            raise Refused(f"its fork {fork.id} needs it for its history; remove that first")
        return remove(context, subject, dry_run=dry_run)

    return remove_unless_needed


def require_delete(store: Backend) -> None:
    if "delete" in store.missing:
        raise Refused("this store's adapter has no `delete`, so nothing can be removed from it")


def remove(context: Context, subject: Subject, *, dry_run: bool = False) -> Change:
    """Delete the store's copy and fleetui's own. What a harness keeps in its home stays."""
    task = Task(context, subject, "rm", dry_run)
    with task.audited(), task.alone():
        _remove(task)
    return task.change


def _remove(task: Task) -> None:
    context, subject, change = task.context, task.subject, task.change
    store, ref = context.store, subject.ref
    holdings = subject.read(context)
    stored = [one for one in holdings if not one.home and one.versions]
    rescued = [one for one in holdings if one.home and one.home.kind == "rescued"]
    if stored:
        require_delete(store)
    seen = {key_of(one): one.version for copy in subject.copies.stored for one in copy.sources}
    now = {one.key(name): version for one in stored for name, version in one.versions.items()}
    if any(now.get(key, version) != version for key, version in seen.items()):
        raise Refused("something has just written it to the store, so it may be live elsewhere")
    doomed = {entry for one in (*stored, *rescued) for entry in identities(one.streams)}
    lasting = [one for one in holdings if one.home and one.home.lasts]
    spooled = _backlog_for_this_store(task)
    doomed |= {(Name(*one.key[1:]), uuid) for one in spooled for uuid in one.queue.uuids()}
    unique = doomed.difference(*(identities(one.streams) for one in lasting))
    change.entries, change.only_copy = len(doomed), bool(unique)
    backups = backups_of(context, ref)
    if stored:
        task.step(f"Delete it from the {store.label} store.")
    if rescued:
        task.step(f"Delete {count(len(rescued), 'rescued copy', 'rescued copies')}.")
    if os.path.isdir(backups):
        task.step(f"Delete {count(len(os.listdir(backups)), 'backup')}.")
    if undelivered := sum(one.entries for one in spooled):
        task.step(f"Drop {entries(undelivered)} that a guard has yet to deliver.")
    if unique:
        change.warnings.append(f"This deletes the only copy of {entries(len(unique))}.")
    if task.dry_run or not change.steps:
        return
    for one in spooled:
        with one.queue.locked() as held:
            if not held:
                raise Refused("a guard is delivering it just now, so it may be live")
            one.queue.clear()
    for holding in stored:
        # The session's own key goes last, so that a second try still finds its subagents.
        for owner in sorted({name.id for name in holding.versions}, key=ref.id.__eq__):
            store.delete(Key(holding.project, owner))
    Notes(context.database).put(Notes.key(ref), Note(store=store.identity, removed=True))
    for holding in rescued:
        assert holding.home is not None
        discard(holding.home, holding.marks)
    if os.path.isdir(backups):
        shutil.rmtree(backups)
    purge(context, ref)


def _backlog_for_this_store(task: Task) -> list[Waiting]:
    ours = []
    for spool in spools(task.context):
        found = [one for one in waiting(spool.queues()) if one.key.session == task.subject.ref.id]
        if found:
            from fleetui.guard.delivery import Delivery

            if Delivery(task.context).is_meant(spool):
                ours += found
            else:
                task.change.warnings.append("A guard's backlog for another store is left as it is.")
    return ours
