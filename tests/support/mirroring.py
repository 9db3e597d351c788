"""Acting on the scratch home's sessions as a one-shot command does, and faking an SDK's store."""

import json
from contextlib import closing
from pathlib import Path

from fleetui.harnesses import HARNESSES
from fleetui.mirror.target import ActionTarget
from fleetui.model.session import SessionRef
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.stores.backend import Key


def ref_of(author):
    return SessionRef(type(author).__module__.split(".")[-2], author.id)


def act(operation, session, *arguments, context=None, **options):
    """Run an operation on an author's session, or on a `SessionRef`, after a new survey."""
    context = context or Context.load()
    ref = session if isinstance(session, SessionRef) else ref_of(session)
    with closing(SessionTable(context)) as table:
        target = ActionTarget.of(table.refresh(), ref)
    return operation(context, target, *arguments, **options)


def lines(path):
    return [line for line in Path(path).read_bytes().split(b"\n") if line.strip()]


def uuids(entries):
    return [uuid for entry in entries if (uuid := json.loads(entry).get("uuid"))]


def without_joins(entries):
    return [entry for entry in entries if b"fleetui.join" not in entry]


def claude_key(author):
    return Key(author.path.parent.name, author.id)


def claude_turns(author, *prompts):
    """Write turns, and return each as the batch that an SDK would send."""
    batches = []
    for prompt in prompts:
        before = len(lines(author.path)) if author.path.exists() else 0
        author.turn(prompt)
        batches.append(lines(author.path)[before:])
    return batches


def session_files(home, harness, session_id):
    """The bytes of each file that should travel, by its path in the home."""
    facet = HARNESSES[harness].mirroring
    return {
        file.path: Path(home, file.path).read_bytes()
        for transcript in facet.transcripts(str(home), session_id)
        for file in facet.files(str(home), transcript)
    }


def verdict(row):
    return row.authority, row.mirror
