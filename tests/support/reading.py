"""Reading conversations back, and putting them in the store."""

import msgspec

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.jsonl import numbered_lines
from fleetui.harnesses.wire import LINE, Wrapped
from fleetui.sessions.table import SessionTable
from fleetui.stores.backend import Key
from fleetui.transcripts.session_transcripts import SessionTranscripts


def transcripts_of(context, session_id):
    table = SessionTable(context).refresh()
    return SessionTranscripts.of(table, next(ref for ref in table.sessions if ref.id == session_id))


def said(messages):
    return [message.text for message in messages if message.kind in ("prompt", "reply")]


def read(context, session_id, view="all"):
    with transcripts_of(context, session_id).open(context, view) as transcript:
        return list(transcript.messages())


def store_transcript(context, harness, author):
    """Append what the store lacks of an author's transcript."""
    layout = HARNESSES[harness].layout
    place = layout.place(author.path.relative_to(author.home).parts)
    lines, ids = numbered_lines(author.path.read_bytes(), 0)
    if layout.STORE_PROJECT:
        wrapped = (
            Wrapped(LINE, id, text=f"{line.decode()}\n")
            for line, id in zip(lines, ids, strict=True)
        )
        lines = list(map(msgspec.json.encode, wrapped))
    context.store.append(Key(place.project, place.id, place.part), lines)
