"""Looking at the scratch home as a one-shot command does."""

from fleetui.sessions.table import Survey
from fleetui.state.context import Context


def rows(**settings):
    """Every session by id, from a new survey that shares only the files on disk with the last."""
    survey = Survey(Context.load(settings)).refresh()
    survey.close()
    return {ref.id: row for ref, row in survey.sessions.items()}


def row(author, **settings):
    return rows(**settings)[author.id]


def event_kinds():
    return [event.kind for event in Context.load().events.after() if event.kind != "audit"]
