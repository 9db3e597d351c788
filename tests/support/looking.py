"""Looking at the scratch home as a one-shot command does."""

from contextlib import closing

from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context


def rows(**settings):
    """Every session by id, from a new survey that shares only the files on disk with the last."""
    with closing(SessionTable(Context.load(settings))) as table:
        return {row.id: row for row in table.refresh().sessions.values()}


def row(author, **settings):
    return rows(**settings)[author.id]


def event_kinds():
    return [event.kind for event in Context.load().events.after() if event.kind != "audit"]
