"""Removing the isolated homes whose work is over, and whose sessions the store holds whole."""

import os
import shutil
import time
from contextlib import ExitStack

from fleetui.files import draft_of
from fleetui.model.session import SessionRef
from fleetui.observe.homes import Home
from fleetui.observe.indexing.scan import walk
from fleetui.sessions.table import SessionTable
from fleetui.state.locks import LockKey, take_lock
from fleetui.state.runs import Run, settle_runs

UNUSED_FOR = 7 * 86_400


def home_lock(path: str) -> LockKey:
    """A launch holds it until its run is recorded, so that its home is not removed meanwhile."""
    return "home", "/".join(path.split("/")[-2:])


def remove_finished_homes(table: SessionTable) -> None:
    context = table.context
    isolated = [home for home in table.inventory.homes if home.kind == "isolated"]
    runs = settle_runs(context) if isolated else []
    for home in [home for home in isolated if _is_over(home, runs)]:
        _remove_if_spare(table, home)


def _remove_if_spare(table: SessionTable, home: Home) -> None:
    """It goes by the files that are there, since the index may not have met them all."""
    context, problems = table.context, dict[str, str]()
    with ExitStack() as held:

        def locks(key: LockKey) -> bool:
            return bool((lock := take_lock(context, key)) and held.enter_context(lock))

        if not locks(home_lock(home.path)) or not _is_over(home, settle_runs(context)):
            return
        files = [file for file in walk(home, problems) if file.place.id]
        refs = {SessionRef(home.harness, file.place.id) for file in files}
        if problems or not all(map(locks, refs)):
            return
        table.refresh(only=refs)
        roots = {table.catalog.root(ref) for ref in refs}
        read = {source.path for root in roots for source in table.catalog.family(root)}
        is_stored = all(_is_stored(table, root, home) for root in roots)
        is_in_use = home.path in table.writers.home_of.values()
        if is_stored and not is_in_use and read.issuperset(file.path for file in files):
            os.rename(home.path, doomed := draft_of(home.path))
            shutil.rmtree(doomed)


def _is_over(home: Home, runs: list[Run]) -> bool:
    """No run is in it or awaits recovery, and its folders are gone or it has long been unused."""
    own = [run for run in runs if run.home == home.path]
    latest = {run.ref: run for run in own}.values()
    is_open = any(run.ended_at is None for run in own)
    if (
        is_open
        or any(run.ending == "interrupted" for run in latest)
        or not os.path.isdir(home.path)
    ):
        return False
    used_at = max([os.path.getmtime(home.path), *(run.ended_at or 0 for run in own)])
    has_no_folder = bool(own) and not any(os.path.isdir(run.cwd) for run in own)
    return has_no_folder or used_at < time.time() - UNUSED_FOR


def _is_stored(table: SessionTable, root: SessionRef, home: Home) -> bool:
    copies, row = table.copies(root), table.sessions.get(root)
    own = [copy for copy in copies.local if copy.home and copy.home.path == home.path]
    if table.writer(root):
        return False
    if not any(copy.facts.has_conversation or copy.facts.damaged for copy in own):
        return not any(source.facts.error for copy in own for source in copy.sources)
    is_stored = row is not None and row.mirror == "synced"
    return is_stored and all(
        any(not copy.adds_to(stored, table.ledger) for stored in copies.stored) for copy in own
    )
