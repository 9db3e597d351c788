"""Looking at the scratch home as a one-shot command does."""

from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context


def rows(**settings):
    """Every session by id, from a new survey that shares only the files on disk with the last."""
    table = SessionTable(Context.load(settings)).refresh()
    table.close()
    return {ref.id: row for ref, row in table.sessions.items()}


def row(author, **settings):
    return rows(**settings)[author.id]


def event_kinds():
    return [event.kind for event in Context.load().events.after() if event.kind != "audit"]
