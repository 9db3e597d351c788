"""Reading what is new in a transcript for the search index: what was said, run and edited."""

import os
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.model.words import fold
from fleetui.observe.cursor import (
    CHUNK,
    Cursor,
    Unreadable,
    chunks,
    is_compressed,
    open_file,
    version_of,
)
from fleetui.observe.indexing.source import Source
from fleetui.state.search_text import Folded
from fleetui.stores.backend import ABSENT, Backend
from fleetui.transcripts.abridging import LONG_LINE, abridged
from fleetui.transcripts.line_reader import split, stored_lines, stored_pages

SpokenText = tuple[int, str, str]
"""An entry's offset, `prompt`, `reply`, `command` or `file`, and its text."""
ACTIONS = ("command", "file")
_LONGEST_TEXT = 1_000_000
_LONGEST_PASSAGE = 2_000_000


class Passage(Struct, gc=False, array_like=True):
    """The text that one reading of a transcript found."""

    path: str
    cursor: Cursor
    continued: bool
    unfinished: bool = False
    """It stopped short, to keep memory bounded. Another reading goes on from its cursor."""
    folded: Folded = (b"", b"", b"")
    said: bytes = b""
    """A packed `list[SpokenText]`, for snippets."""


def read_file(source: Source, before: Cursor | None) -> Passage:
    """A file that cannot be read holds nothing to find, and its session's row says why."""
    passage = Passage(source.path, Cursor(source.version), continued=False)
    said, length = list[SpokenText](), 0
    try:
        with open_file(source.path) as file:
            version = version_of(os.fstat(file.fileno()))
            passage.continued = before is not None and before.can_go_on_in(file, source.path)
            end = before.offset if before and passage.continued else 0
            for offset, chunk in chunks(file, source.path, end, lambda _: None):
                if length > _LONGEST_PASSAGE and not is_compressed(source.path):
                    # As if the file had ended here, so that the next reading finds it grown.
                    version, passage.unfinished = (version[0], offset, 0), True
                    break
                said += (heard := list(_speech(source, chunk, offset)))
                length += sum(len(text) for _, _, text in heard)
                end = offset + len(chunk)
            passage.cursor = Cursor.at(file, end, version)
    except (Unreadable, FileNotFoundError):
        pass  # Its version is recorded, so it is not tried again until it changes.
    except OSError as error:
        log.failure(f"indexing {source.path} for search", error)
        passage.cursor = Cursor()
    return _filled(passage, said)


def read_stored(store: Backend, source: Source, before: Cursor | None) -> Passage:
    said, end, continued = list[SpokenText](), before.offset if before else 0, True
    for page in stored_pages(store, source, str(before.version) if before else ABSENT):
        if not page.continued:
            said, end, continued = [], 0, False
        chunk = b"".join(line for _, line in stored_lines(source, page.entries))
        said += _speech(source, chunk, end)
        end += len(chunk)
    return _filled(Passage(source.path, Cursor(page.version, end), continued), said)


def _speech(source: Source, chunk: bytes, offset: int) -> Iterable[SpokenText]:
    conversation = HARNESSES[source.harness].conversation
    lines, offsets = split(chunk, offset)
    if len(chunk) > LONG_LINE:
        lines = [_shortened(line) if len(line) > LONG_LINE else line for line in lines]
    for index, entry in conversation.ENTRIES.by_line(lines, chunk):
        if message := conversation.speech(entry):
            yield offsets[index], message.kind, message.text
        for kind, text in conversation.actions(entry):
            yield offsets[index], kind, text


def _shortened(line: bytes) -> bytes:
    return abridged((line[at : at + CHUNK] for at in range(0, len(line), CHUNK)), _LONGEST_TEXT)


def _filled(passage: Passage, said: list[SpokenText]) -> Passage:
    if said:
        prompts, replies, actions = (
            "\n".join(fold(text) for _, kind, text in said if kind in kinds).encode()
            for kinds in (("prompt",), ("reply",), ACTIONS)
        )
        passage.folded = prompts, replies, actions
        passage.said = msgspec.msgpack.encode(said)
    return passage
