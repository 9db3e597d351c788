"""`restore`: writing the true copy of a session to a home that lasts."""

import os
from contextlib import nullcontext

from fleetui.mirror.branch_choice import BranchChoice, choose
from fleetui.mirror.target import ActionTarget
from fleetui.mirror.task import MirrorTask
from fleetui.mirror.transfer.loaded_copies import LoadedCopy, Streams, identities
from fleetui.mirror.transfer.merging import adds_to, fullest_first, mended
from fleetui.mirror.transfer.to_home import lay_out
from fleetui.model.change import Change, Keep
from fleetui.model.errors import Refused
from fleetui.model.text import count, entries, one_line
from fleetui.observe.homes import Home
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError


def restore(
    context: Context,
    target: ActionTarget,
    source: Keep | None = None,
    home: str | None = None,
    *,
    dry_run: bool = False,
    locked: bool = False,
) -> Change:
    """Make `home` hold all of a session, or with `source`, that side of it.

    `locked` says that the caller holds the session's lock, and that nothing is writing it.
    """
    task = MirrorTask(context, target, "restore", dry_run)
    named = Home(target.ref.harness, os.path.realpath(home), "extra") if home else None
    with task.audited(), nullcontext() if locked else task.alone():
        _restore(task, source, named or task.lasting_home())
    return task.change


def _restore(task: MirrorTask, source: Keep | None, home: Home) -> None:
    loaded = _read(task, source)
    choice = choose(task, loaded, source, "`--from local` or `--from store`")
    if task.change.sides and not choice:
        return
    if task.target.parent:
        _restore_parent(task, task.target.parent, home)
    if choice := choice or (source and _one_side(task, loaded, source)):
        try:
            choice.make(home)
        except Refused as refusal:
            task.change.warnings.append(f"Its new turns will not be mirrored: {refusal}.")
        loaded = _read(task, source)
    wanted = choice.wanted if choice else mended(task.target.ref, loaded, for_a_home=True)
    _write_out(task, _copy_in(home, loaded, task.target.ref.id), wanted)


def _read(task: MirrorTask, source: Keep | None) -> list[LoadedCopy]:
    target = task.target
    try:
        return target.read(task.context)
    except StoreError as error:
        if source != "local" and not (target.row and target.row.mirror == "off"):
            raise StoreError(
                f"the {task.context.store.label} store cannot be read: {str(error).rstrip('.')}; "
                "`--from local` uses the local copies alone"
            ) from error
        task.change.warnings.append(f"Only local copies were used: {error}")
        return target.read(task.context, ask_store=False)


def _one_side(task: MirrorTask, loaded: list[LoadedCopy], source: Keep) -> BranchChoice | None:
    """Taking the shorter of two copies is a choice too: the later turns become a fork."""
    kept = [copy for copy in loaded if (copy.home is None) == (source == "store")]
    if not any(copy.streams for copy in kept):
        raise Refused(f"this session has no {source} copy")
    choice = BranchChoice(task, loaded, kept, [loaded])
    wanted = choice.wanted
    return choice if any(adds_to(copy, wanted) for copy in loaded) else None


def _copy_in(home: Home, loaded: list[LoadedCopy], session_id: str) -> LoadedCopy:
    """What the home holds. If nothing, an empty copy under the project that the store has it in."""
    if here := [copy for copy in loaded if copy.home and copy.home.path == home.path]:
        return here[-1]
    stored = [copy for copy in loaded if not copy.home]
    ranked = fullest_first(stored or loaded, session_id)
    return LoadedCopy(project=ranked[0].project if ranked else "", home=home)


def _write_out(task: MirrorTask, there: LoadedCopy, wanted: Streams) -> None:
    ref, change = task.target.ref, task.change
    changes, unpacked = lay_out(task.target.facet, ref.id, there, wanted)
    main, lead = unpacked.main_path(ref.id), task.target.copies.fullest
    if lead and lead.main is None:  # Its harness may resume from what lay beside the transcript.
        folders = (folder for folder in map(os.path.dirname, unpacked.by_path) if ref.id in folder)
        main = main or min(folders, default=None)
    if main is None:
        raise Refused("no copy of this session has a transcript that belongs in a harness's home")
    change.path = os.path.join(changes.home, main)
    change.warnings += (f"Skipped {name}: it has no place in a home." for name in unpacked.skipped)
    task.warn_of_loss()
    if not task.dry_run:
        changes.clear_drafts(unpacked.by_path)
    if not changes:
        return
    change.entries = len(identities(wanted) - identities(there.streams))
    if replaced := changes.replaces:
        task.step(f"Back up {count(len(replaced), 'file')} that this replaces.")
    files, added = count(len(changes.write) + len(changes.append), "file"), entries(change.entries)
    if task.step(f"Write {files} in {changes.home}, adding {added}."):
        changes.apply(task.backup)
        task.context.events.record("mirror.restored", ref, f"{added} written to {changes.home}")


def _restore_parent(task: MirrorTask, parent: ActionTarget, home: Home) -> None:
    """One that this home has may be running in it, and is then left as it is."""
    which = f"its parent {one_line(parent.ref.id)}"
    here = any(copy.home and copy.home.path == home.path for copy in parent.copies.local)
    try:
        theirs = restore(
            task.context, parent, None, home.path, dry_run=task.dry_run, locked=not here
        )
    except (Refused, StoreError) as error:
        theirs = parent.change("restore")
        theirs.reason = str(error)
    if theirs.steps:
        task.step(f"Restore {which}, which holds the start of its history.")
    if theirs.reason and not here:
        task.change.warnings.append(f"A resume needs {which}, but {theirs.reason}.")
