"""`sync` and `repair`: making the store hold all of a session, in order."""

from fleetui.mirror.backups import Backup
from fleetui.mirror.choosing import Choice, describe_sides, lasting_home
from fleetui.mirror.filling import Filler, Write, needed_writes
from fleetui.mirror.holdings import Holding
from fleetui.mirror.merging import branches, merge
from fleetui.mirror.subject import Subject
from fleetui.mirror.survey import Survey
from fleetui.model.change import Action, Change, Keep
from fleetui.model.errors import Refused
from fleetui.model.session import Session
from fleetui.model.text import count, entries, one_line
from fleetui.state.context import Context
from fleetui.state.notes import Notes

_BRANCHED = (
    "its copies are different branches of the conversation; choose one with "
    "`fleetui mirror repair {id} --keep local` or `--keep store`, and the other is kept as a fork"
)
_WAITS = "a rewrite is safe only when nothing is writing, and {writer}"


def needs_repair(row: Session) -> bool:
    """Whether the store is meant to hold it, and a local copy has more or better."""
    return row.mirror in ("dropped", "behind") or bool(
        row.missing_in_store and row.mirror in ("lost", "pending")
    )


def was_removed(survey: Survey, row: Session) -> bool:
    """What the user removed from the store goes back only when they name it."""
    note = survey.memory.notes.get(row.ref)
    return row.mirror == "off" and note is not None and note.store == survey.context.store.identity


def needs_sync(survey: Survey, row: Session) -> bool:
    never_stored = row.mirror == "off" and bool(row.entries) and not was_removed(survey, row)
    return never_stored or needs_repair(row)


def sync(context: Context, subject: Subject, *, dry_run: bool = False) -> Change:
    """Store all of a session, with what a resume needs. Holes are repaired on the way."""
    return _run(context, subject, "sync", None, dry_run)


def repair(
    context: Context, subject: Subject, keep: Keep | None = None, *, dry_run: bool = False
) -> Change:
    """As `sync`, but a store that lacks no entry is left alone. `keep` chooses among branches."""
    return _run(context, subject, "repair", keep, dry_run)


def _run(
    context: Context, subject: Subject, action: Action, keep: Keep | None, dry_run: bool
) -> Change:
    change, backup = subject.change(action), Backup(context, subject.ref)
    with subject.audited(context, action, dry_run) as audit:
        holdings = subject.read(context)
        if subject.copies.stored and not any(one.versions for one in holdings):
            raise Refused("it has just been removed from the store; name it again to put it back")
        found = branches(subject.facet, holdings)
        if len(found) > 1:
            change.sides = describe_sides(context, subject, holdings, found)
        if len(found) <= 1:
            _fill(context, subject, holdings, change, backup, dry_run)
        elif keep:
            kept = found.pop(0 if keep == "store" else 1)
            _choose(Choice(context, subject, holdings, kept, found), change, backup, dry_run)
        else:
            change.outcome, change.reason = "refused", _BRANCHED.format(id=one_line(subject.ref.id))
        if subject.parent and subject.parent.copies.local and change.outcome != "refused":
            _sync_parent(context, subject.parent, change, dry_run)
        change.backup, audit.result = backup.folder, change.outcome
        if not dry_run:
            _remember(context, subject, change)
    return change


def _fill(
    context: Context,
    subject: Subject,
    holdings: list[Holding],
    change: Change,
    backup: Backup,
    dry_run: bool,
) -> None:
    wanted = merge(holdings)
    has_local = any(one.home for one in holdings)
    jobs = [
        (Filler(subject.facet, context.store, stored, backup), write)
        for stored in holdings
        if not stored.home
        for write in needed_writes(stored, wanted)
        if has_local or not stored.damaged
    ]
    # Bookkeeping alone is not worth a repair, nor a race with a writer that may be mirroring.
    if not any(write.missing or write.rewrite for _, write in jobs) and (
        not jobs or change.action == "repair" or subject.writer
    ):
        return
    if _is_on_its_way(subject):
        change.warnings.append("Its own writer is mirroring it, and its latest turn is on its way.")
        return
    if elsewhere := subject.writer_elsewhere(context):
        change.outcome, change.reason = "queued", elsewhere
        return
    did_any = False
    for filler, write in jobs:
        obstacle = filler.obstacle(write) if write.rewrite else None
        if obstacle:
            change.outcome, change.reason = "refused", f"it needs a rewrite, but {obstacle}"
        elif write.rewrite and subject.writer and not change.reason:
            change.outcome, change.reason = "queued", _WAITS.format(writer=subject.writer)
        rewrites = write.rewrite and not (obstacle or subject.writer)
        if rewrites or write.tail:
            did_any = True
            _describe(change, write, rewrites)
            if not dry_run:
                (filler.rewrite if rewrites else filler.append)(write)
    if files := sum(write.name.is_snapshot for _, write in jobs):
        change.steps.append(f"Store {count(files, 'other file')} that a resume needs.")
    if did_any and dry_run:
        change.outcome = "planned"
    elif did_any and not change.reason:
        change.outcome = "done"


def _is_on_its_way(subject: Subject) -> bool:
    row = subject.row
    return bool(row and subject.writer and row.sdk and row.mirror == "pending")


def _describe(change: Change, write: Write, rewrites: bool) -> None:
    if write.name.is_snapshot:
        return
    own = write.name.id == change.id
    what = one_line(write.name.part or ("the transcript" if own else f"subagent {write.name.id}"))
    added = write.missing if rewrites else sum(bool(entry.id) for entry in write.tail)
    change.entries += added
    if rewrites:
        change.steps.append(f"Back up {what}, and rewrite it in order, adding {entries(added)}.")
    else:
        change.steps.append(f"Append {entries(added) if added else 'bookkeeping'} to {what}.")


def _choose(choice: Choice, change: Change, backup: Backup, dry_run: bool) -> None:
    context, subject = choice.context, choice.subject
    with subject.alone(context, dry_run):
        choice.make(change, backup, lasting_home(context, subject), dry_run)
        if not dry_run:
            _fill(context, subject, subject.read(context), change, backup, dry_run)
    if not change.reason:
        change.outcome = "planned" if dry_run else "done"


def _sync_parent(context: Context, parent: Subject, change: Change, dry_run: bool) -> None:
    theirs, which = sync(context, parent, dry_run=dry_run), f"its parent {one_line(parent.ref.id)}"
    if theirs.steps:
        change.steps.append(f"Sync {which}, which holds the start of its history.")
        change.outcome = theirs.outcome if change.outcome == "unchanged" else change.outcome
    if theirs.reason:
        change.warnings.append(f"A resume needs {which}, but {theirs.reason}.")


def _remember(context: Context, subject: Subject, change: Change) -> None:
    identity = context.store.identity
    with Notes(context.database).editing(subject.ref) as note:
        note.repair_queued = change.outcome == "queued"
        note.mirroring &= subject.writer is not None
        if change.steps or note.repair_queued:
            note.mirrored_to = identity
        if change.steps:
            note.store, note.removed = identity, False
    was_faulty = subject.row is not None and subject.row.mirror in ("dropped", "lost")
    if change.steps and (was_faulty or change.backup or change.action == "repair"):
        forks = "".join(f"; the other branch is now {fork}" for fork in change.forks)
        added = f"{entries(change.entries)} added to the store{forks}"
        context.events.record("mirror.repaired", subject.ref, added)
