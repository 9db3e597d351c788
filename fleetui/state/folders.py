"""Places in the state folder that more than one layer must find."""

import os
from contextlib import suppress
from glob import glob
from urllib.parse import quote, unquote

from fleetui.model.session import SessionRef
from fleetui.state.context import Context

RESCUED = "rescued"
"""Holds `<harness>/<name>/`, each a home."""


def tell_watchers(rescued_home: str) -> None:
    """Call this after changing a rescued home. There are too many to watch the insides of each."""
    with suppress(FileNotFoundError):
        os.utime(rescued_home)


def backups_of(context: Context, ref: SessionRef) -> str:
    return context.path("backups", ref.harness, path_part(ref.id))


def with_backups(context: Context) -> list[SessionRef]:
    folders = (path.split("/") for path in glob("*/*", root_dir=context.path("backups")))
    return [SessionRef(harness, unquote(name)) for harness, name in folders]


def search_lock(context: Context) -> str:
    """The folder for which those who change the search index take turns."""
    return context.path("cache", "text-lock")


def path_part(name: str) -> str:
    """A name from a store as one harmless part of a path."""
    return quote(name, safe="").replace(".", "%2E")[:240]
