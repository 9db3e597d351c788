"""Erasing a session's text from the state folder. A harness's home and the store are left alone."""

import os
import shutil
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from glob import escape, glob

from fleetui.files import taking_turns
from fleetui.harnesses import HARNESSES
from fleetui.model.session import SessionRef
from fleetui.state.annotations import Annotations
from fleetui.state.context import Context
from fleetui.state.database import Database, discard_cache, remove_database
from fleetui.state.folders import RESCUED, backups_of, search_lock, tell_watchers
from fleetui.state.mirror_state import MirrorStates
from fleetui.state.runs import HANDOFF, LAST_SCREEN, LaunchRecords, Runs, run_folder
from fleetui.state.search_text import erase_text

URGENT = 1e12
"""In the index's log, a change of this rank or more comes before any to the store's history."""
_OWN = "harness = ?1 AND id = ?2"
_FROM_INDEX = (
    f"DELETE FROM ledgers WHERE path IN (SELECT path FROM sources WHERE {_OWN})",
    f"DELETE FROM sources WHERE {_OWN} AND home IS NULL",
    # A file's name stays, so that one which a harness keeps is read again.
    f"UPDATE sources SET version = NULL, source = NULL WHERE {_OWN}",
    f"REPLACE INTO changes VALUES (NULL, ?1, ?2, {URGENT})",
)
_FILES_FROM_INDEX = ("DELETE FROM ledgers WHERE path = ?", "DELETE FROM sources WHERE path = ?")
_FROM_ROWS = (
    f"DELETE FROM rows WHERE {_OWN}",
    f"REPLACE INTO unfinished VALUES (?1, ?2, {URGENT})",
)


def erase_traces(context: Context, ref: SessionRef) -> None:
    """For a session that has been deleted on purpose. It blocks, and never reaches the store.

    Raises `OSError`, `sqlite3.Error` or `FleetuiError` if any is left; it can be called again.
    """
    states = MirrorStates(context.database)
    # First, so that a running watch does not take the files' going for a loss.
    states.deleted_on_purpose(ref)
    with suppress(FileNotFoundError):
        shutil.rmtree(backups_of(context, ref))
    erase_copies(context, [ref])
    states.copies_were_erased(ref)


def erase_copies(context: Context, refs: Collection[SessionRef]) -> None:
    """All but the backups: rescued copies, handoffs, last screens, and all in the indexes."""
    for ref in refs:
        homes = glob(escape(context.path(RESCUED, ref.harness)) + "/*")
        _erase_rescued(ref, homes if HARNESSES[ref.harness].can_mirror else [])
        LaunchRecords(context.database).forget(ref)
        Annotations(context.database).forget(ref)
    for run in Runs(context.database).all().values():
        names = [HANDOFF, LAST_SCREEN] if run.ref in refs else []
        names += [HANDOFF] if run.switched_from in refs else []
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(run_folder(context, run.id), name))
    _scrub(_newest_cache(context, "index"), _FROM_INDEX, refs)
    erase_derived_text(context, refs)


def erase_derived_text(context: Context, refs: Collection[SessionRef]) -> None:
    """From the rows and the search index. What is still in a transcript will come back."""
    _scrub(glob(escape(context.path("cache", "rows")) + "-*.db"), _FROM_ROWS, refs)
    with taking_turns(search_lock(context)):
        erase_text(context.path("cache"), refs)


def erase_rescued_files(context: Context, ref: SessionRef, paths: Mapping[str, str]) -> None:
    """Some of a session's rescued copies, given by each file's path and its home."""
    _erase_rescued(ref, set(paths.values()))
    _scrub(_newest_cache(context, "index"), _FILES_FROM_INDEX, [(path,) for path in paths])
    erase_derived_text(context, [ref])


def _erase_rescued(ref: SessionRef, homes: Collection[str]) -> None:
    harness = HARNESSES[ref.harness]
    for home in homes:
        facet = harness.mirroring
        was_here = False
        while transcripts := facet.transcripts(home, ref.id):  # One project's at a time.
            was_here = True
            files = [file for found in transcripts for file in facet.files(home, found)]
            # The transcript goes last: it is how the others are found.
            for path in (*(file.path for file in reversed(files)), *transcripts):
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(home, path))
        if was_here and not any(names for folder, _, names in os.walk(home) if folder != home):
            shutil.rmtree(home, ignore_errors=True)
        elif was_here:
            tell_watchers(home)


def _newest_cache(context: Context, name: str) -> list[str]:
    """The file of the latest format, if there is one. Those of earlier formats go whole."""
    pattern = escape(context.path("cache", name)) + "-*.db"
    paths = sorted(glob(pattern), key=lambda path: (len(path), path))
    for path in paths[:-1]:
        remove_database(path)
    return paths[-1:]


def _scrub(paths: list[str], deletions: Sequence[str], keys: Collection[Sequence[str]]) -> None:
    """Delete rows from some caches and their write-ahead logs."""
    for path in paths:
        try:
            with closing(Database(path, durable=False)) as database:
                database.execute("PRAGMA secure_delete=ON")
                with database.transaction():
                    # Another process may have made the file, and not yet its tables.
                    for deletion in deletions if database.query("SELECT 1 FROM formats") else ():
                        database.execute_many(deletion, list(keys))
                database.empty_log()
        except sqlite3.DatabaseError as damage:
            if "no such" in str(damage):  # It is of an earlier format, which is of no more use.
                remove_database(path)
                continue
            discard_cache(path, damage)
