"""`restore`: writing the true copy of a session to a home that lasts."""

import os
from contextlib import nullcontext

from fleetui.mirror.backups import Backup
from fleetui.mirror.choosing import Choice, describe_sides, lasting_home
from fleetui.mirror.holdings import Holding, Streams, identities
from fleetui.mirror.merging import adds_to, branches, merge, merge_branch
from fleetui.mirror.subject import Subject
from fleetui.mirror.writing_out import lay_out
from fleetui.model.change import Change, Keep
from fleetui.model.errors import Refused
from fleetui.model.text import count, entries, one_line
from fleetui.observe.homes import Home
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError


def restore(
    context: Context,
    subject: Subject,
    source: Keep | None = None,
    home: str | None = None,
    folder: str | None = None,
    *,
    dry_run: bool = False,
    locked: bool = False,
) -> Change:
    """Make `home` hold all of a session, or with `source`, that side of it.

    `folder` is the project folder to put it in, if not its own. `locked` says that the caller
    holds the session's lock, and has made sure that nothing is writing it.
    """
    ref = subject.ref
    target = lasting_home(context, subject)
    if home:
        target = Home(ref.harness, os.path.realpath(home), "extra")
    alone = nullcontext() if locked else subject.alone(context, dry_run)
    with subject.audited(context, "restore", dry_run) as audit, alone:
        change = _restore(context, subject, source, target, folder, dry_run)
        audit.result = change.outcome
        if change.outcome == "done":
            said = f"{entries(change.entries)} written to {target.path}"
            context.events.record("mirror.restored", ref, said)
    return change


def _restore(
    context: Context,
    subject: Subject,
    source: Keep | None,
    home: Home,
    folder: str | None,
    dry_run: bool,
) -> Change:
    change, backup = subject.change("restore"), Backup(context, subject.ref)
    if subject.parent:
        _restore_parent(context, subject.parent, home, change, dry_run)
    holdings = _read(context, subject, source, change)
    if choice := _choice(context, subject, holdings, source, change):
        wanted = _choose(choice, change, backup, home, dry_run)
        holdings = holdings if dry_run else _read(context, subject, source, change)
    elif change.sides:
        return change
    else:
        wanted = merge(holdings)
    _write_out(
        subject, _holding_in(home, holdings, folder), wanted, folder, change, backup, dry_run
    )
    if change.steps:
        change.outcome = "planned" if dry_run else "done"
    change.backup = backup.folder
    return change


def _read(context: Context, subject: Subject, source: Keep | None, change: Change) -> list[Holding]:
    try:
        return subject.read(context)
    except StoreError as error:
        if source != "local" and not (subject.row and subject.row.mirror == "off"):
            raise
        change.warnings.append(f"Only local copies were used: {error}")
        return subject.read(context, ask_store=False)


def _choice(
    context: Context, subject: Subject, holdings: list[Holding], source: Keep | None, change: Change
) -> Choice | None:
    """What `source` leaves out, if anything. Branches with no `source` refuse the change."""
    found = branches(subject.facet, holdings)
    if len(found) > 1:
        change.sides = describe_sides(context, subject, holdings, found)
        if source:
            kept = found.pop(0 if source == "store" else 1)
            return Choice(context, subject, holdings, kept, found)
        change.outcome = "refused"
        change.reason = (
            "its copies are different branches; choose with --from local or --from store"
        )
    elif source:
        kept = [one for one in holdings if (one.home is None) == (source == "store")]
        if not any(one.streams for one in kept):
            raise Refused(f"this session has no {source} copy")
        chosen = merge_branch(kept, holdings)
        if any(adds_to(one, chosen) for one in holdings):
            return Choice(context, subject, holdings, kept, [holdings])
    return None


def _choose(choice: Choice, change: Change, backup: Backup, home: Home, dry_run: bool) -> Streams:
    try:
        choice.make(change, backup, home, dry_run)
    except Refused as refusal:
        change.warnings.append(f"Its new turns will not be mirrored, because {refusal}.")
    return choice.wanted


def _holding_in(home: Home, holdings: list[Holding], folder: str | None) -> Holding:
    here = [one for one in holdings if one.home and one.home.path == home.path]
    if here:
        return max(reversed(here), key=lambda one: one.project == folder)
    fullest = max(
        holdings, key=lambda one: (not one.home, len(identities(one.streams))), default=None
    )
    return Holding(project=fullest.project if fullest else "", home=home)


def _write_out(
    subject: Subject,
    there: Holding,
    wanted: Streams,
    folder: str | None,
    change: Change,
    backup: Backup,
    dry_run: bool,
) -> None:
    outlay, unpacked = lay_out(subject.facet, subject.ref.id, there, wanted, folder)
    if (main := unpacked.main_path(subject.ref.id)) is None:
        raise Refused("no copy of this session has a transcript that belongs in a harness's home")
    change.path = os.path.join(outlay.home, main)
    change.warnings += (f"Skipped {name}: it has no place in a home." for name in unpacked.skipped)
    if subject.row and subject.row.mirror == "lost":
        change.warnings.append("Some entries are in no copy: a resume may forget them.")
    if not outlay:
        return
    change.entries = len(identities(wanted) - identities(there.streams))
    if replaced := outlay.replaces:
        change.steps.append(f"Back up {count(len(replaced), 'file')} that this replaces.")
    files = count(len(outlay.write) + len(outlay.append), "file")
    change.steps.append(f"Write {files} in {outlay.home}, adding {entries(change.entries)}.")
    if not dry_run:
        outlay.apply(backup)


def _restore_parent(
    context: Context, parent: Subject, home: Home, change: Change, dry_run: bool
) -> None:
    which = f"its parent {one_line(parent.ref.id)}"
    here = any(copy.home and copy.home.path == home.path for copy in parent.copies.local)
    try:
        theirs = restore(context, parent, home=home.path, dry_run=dry_run, locked=not here)
    except (Refused, StoreError) as error:
        if not here:
            change.warnings.append(f"A resume may need {which}, but {error}.")
        return
    if theirs.steps:
        change.steps.append(f"Restore {which}, which holds the start of its history.")
