"""Reading what is new in a transcript for the search index: its prompts and replies."""

import os
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.model.words import fold
from fleetui.observe.chunks import CHUNK, Unreadable, anchor, chunks, is_compressed, open_file
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_reader import key_of
from fleetui.stores.backend import ABSENT, Backend
from fleetui.transcripts.abridging import LONG_LINE, abridged
from fleetui.transcripts.line_reader import split, stored_lines

SpokenText = tuple[int, str, str]
"""An entry's offset, `prompt` or `reply`, and its text."""
_LONGEST_TEXT = 1_000_000
_LONGEST_PASSAGE = 2_000_000


class Mark(Struct, gc=False, array_like=True):
    """How far a source has been read. The fields mean what they do in a `Source`."""

    version: str | tuple[int, int, int]
    offset: int = 0
    anchor: int = 0


class Passage(Struct, gc=False, array_like=True):
    """What one reading found."""

    path: str
    mark: Mark
    continued: bool
    unfinished: bool = False
    """It stopped short, to keep memory bounded. Another reading goes on from its mark."""
    prompts: bytes = b""
    """Folded, for finding words in."""
    replies: bytes = b""
    said: bytes = b""
    """A packed `list[Said]`, for snippets."""


def read_file(source: Source, before: Mark | None) -> Passage:
    """A file that cannot be read holds nothing to find, and its session's row says why."""
    passage = Passage(source.path, Mark(source.version), continued=False)
    said, length = list[SpokenText](), 0
    try:
        with open_file(source.path) as file:
            status, mark = os.fstat(file.fileno()), passage.mark
            mark.version = (status.st_ino, status.st_size, status.st_mtime_ns)
            plain = not is_compressed(source.path)
            if before and plain and _may_go_on(before, mark.version):
                passage.continued = anchor(file, before.offset) == before.anchor
                mark.offset = before.offset if passage.continued else 0
            for offset, chunk in chunks(file, source.path, mark.offset, lambda _: None):
                if plain and length > _LONGEST_PASSAGE:
                    mark.version, passage.unfinished = (status.st_ino, offset, 0), True
                    break
                said += (heard := list(_speech(source, chunk, offset)))
                length += sum(len(text) for _, _, text in heard)
                mark.offset = offset + len(chunk)
            mark.anchor = anchor(file, mark.offset) if plain else 0
    except Unreadable:
        pass  # It will be no better until it changes.
    except OSError:
        passage.mark.version = ""
    return _filled(passage, said)


def _may_go_on(before: Mark, version: tuple[int, int, int]) -> bool:
    was = before.version
    grew = isinstance(was, tuple) and was[0] == version[0] and was[1] < version[1]
    return grew or was == version


def read_stored(store: Backend, source: Source, before: Mark | None) -> Passage:
    page = store.read(key_of(source), str(before.version) if before else ABSENT)
    offset = before.offset if before and page.continued else 0
    chunk = b"".join(line for _, line in stored_lines(source, page.entries))
    passage = Passage(source.path, Mark(page.version, offset + len(chunk)), page.continued)
    return _filled(passage, list(_speech(source, chunk, offset)))


def _speech(source: Source, chunk: bytes, offset: int) -> Iterable[SpokenText]:
    conversation = HARNESSES[source.harness].conversation
    lines, offsets = split(chunk, offset)
    if len(chunk) > LONG_LINE:
        lines = [_shortened(line) if len(line) > LONG_LINE else line for line in lines]
    for index, entry in conversation.ENTRIES.by_line(lines, chunk):
        if message := conversation.speech(entry):
            yield offsets[index], message.kind, message.text


def _shortened(line: bytes) -> bytes:
    return abridged((line[at : at + CHUNK] for at in range(0, len(line), CHUNK)), _LONGEST_TEXT)


def _filled(passage: Passage, said: list[SpokenText]) -> Passage:
    if said:
        passage.prompts, passage.replies = (
            "\n".join(fold(text) for _, by, text in said if by == kind).encode()
            for kind in ("prompt", "reply")
        )
        passage.said = msgspec.msgpack.encode(said)
    return passage
