"""JSON lines as crashes and editors leave them: every whole entry is read, the rest is damage."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, Generic, TypeVar
from zlib import crc32

import msgspec

from fleetui.harnesses.confinement import confined_open

T = TypeVar("T")
BOM = b"\xef\xbb\xbf"
UNREADABLE = (ValueError, RecursionError)
"""What decoding raises for bad syntax, bad UTF-8, a wrong type or too deep a nesting."""
_SALVAGE_TRIES = 200
_FIELDS_DROPPED = 20


def _ignore(offset: int) -> None:
    pass


def is_object(text: bytes) -> bool:
    """Whether this is one whole JSON object."""
    try:
        return isinstance(json.loads(text.decode("utf-8-sig", "replace")), dict)
    except UNREADABLE:
        return False


def canonical_json(value: object) -> str:
    """The same text for deep-equal values. Stored amendments hold digests of it: keep it as is."""
    return json.dumps(value, sort_keys=True, default=str)


def salvage(line: bytes) -> list[bytes]:
    """The whole entries in a damaged line: beside NUL bytes, or written after a torn one."""
    found = []
    for piece in re.split(rb"\0+", line):
        text = piece.decode("utf-8-sig", "replace").strip()
        start = 0
        for _ in range(_SALVAGE_TRIES):
            try:
                end = json.JSONDecoder().raw_decode(text, start)[1]
            except RecursionError:
                break
            except ValueError:
                end = start + 1
            else:
                # An object in the middle of the line is a field of the torn entry.
                if text[start] == "{" and (start == 0 or end == len(text)):
                    found.append(text[start:end].encode())
            if (start := text.find('{"', end)) < 0:
                break
    return found


def numbered_lines(chunk: bytes, position: int) -> tuple[list[bytes], list[str]]:
    """The lines of a format that has no ids, and their identities: position and checksum."""
    lines = list(filter(None, map(bytes.strip, BytesIO(chunk.removeprefix(BOM)))))
    return lines, list(map("%d-%08x".__mod__, enumerate(map(crc32, lines), position)))


class LineDecoder(Generic[T]):
    """Decodes entries into a Struct whose fields all have defaults.

    A field of an unexpected type reads as absent, and a lone surrogate as U+FFFD.
    """

    def __init__(self, entry_type: type[T]) -> None:
        self._decoder = msgspec.json.Decoder(entry_type)

    def decode(self, text: bytes | msgspec.Raw) -> T | None:
        """One value, or None if it is not JSON or not of this type at all."""
        try:
            return self._decoder.decode(text)
        except UNREADABLE:
            with suppress(*UNREADABLE):  # The caller counts None as damage.
                return self._lenient(json.loads(bytes(text).decode("utf-8-sig", "replace")))
            return None

    def entries(self, chunk: bytes, on_damage: Callable[[int], None] = _ignore) -> list[T]:
        """Every whole entry. `on_damage` gets the offset of each line that is not one."""
        try:
            return self._decoder.decode_lines(chunk)
        except UNREADABLE:
            return list(self._line_by_line(chunk, on_damage))

    def by_line(
        self, lines: list[bytes], chunk: bytes, on_damage: Callable[[int], None] = _ignore
    ) -> list[tuple[int, T]]:
        """As `entries`, each with the index of its line among the `numbered_lines` of the chunk."""
        try:
            return list(enumerate(map(self._decoder.decode, lines)))
        except UNREADABLE:
            found: list[tuple[int, T]] = []
            offset = 0
            for index, line in enumerate(lines):
                offset = chunk.find(line, offset)
                found += ((index, entry) for entry in self._line(line, offset, on_damage))
                offset += len(line)
            return found

    def _line_by_line(self, chunk: bytes, on_damage: Callable[[int], None]) -> Iterator[T]:
        offset = 0
        for line in chunk.split(b"\n"):
            if line.removeprefix(BOM).strip():
                yield from self._line(line, offset, on_damage)
            offset += len(line) + 1

    def _line(self, line: bytes, offset: int, on_damage: Callable[[int], None]) -> list[T]:
        if (entry := self.decode(line)) is not None:
            return [entry]
        on_damage(offset)
        return [entry for entry in map(self.decode, salvage(line)) if entry is not None]

    def _lenient(self, value: Any) -> T | None:
        for _ in range(_FIELDS_DROPPED):
            text = re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False))
            try:
                return self._decoder.decode(text)
            except msgspec.ValidationError as error:
                where = str(error).partition(" - at `$")[2]
                path = re.findall(r"\.\.\.|[\w/-]+", where)
                if not _fix_field(value, path, wants_int=str(error).startswith("Expected `int")):
                    break
        return None


def _fix_field(value: Any, path: list[str], *, wants_int: bool) -> bool:
    """Drop a field of the wrong type, unless it is a whole number in another spelling."""
    with suppress(LookupError, TypeError):
        # An error says `...` for a key of a mapping, whichever it was.
        name = path[0]
        steps = list(value) if name == "..." else [int(name) if name.isdigit() else name]
        if path[1:]:
            return sum(_fix_field(value[step], path[1:], wants_int=wants_int) for step in steps) > 0
        for step in steps:
            if wants_int and (whole := re.fullmatch(r"(\d{1,15})(\.0)?", str(value[step]))):
                value[step] = int(whole[1])
            else:
                del value[step]
        return True
    return False


def read_document(path: str, document_type: type[T]) -> T | None:
    """A small JSON file that a harness keeps, or None if it is absent or unreadable."""
    if not os.path.isfile(path):  # Opening a FIFO would block.
        return None
    try:
        with open(path, "rb", opener=confined_open) as file:
            return LineDecoder(document_type).decode(file.read())
    except OSError:
        return None
