"""A transcript as lines that can be read from any point, either way, wherever it is kept."""

import os
from collections.abc import Iterator
from io import BytesIO
from itertools import accumulate
from tempfile import TemporaryFile
from typing import BinaryIO

from msgspec.structs import replace

from fleetui.files import private_folder
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.jsonl import LineDecoder, is_object
from fleetui.harnesses.wire import Wrapped
from fleetui.observe.cursor import (
    LINE_LIMIT,
    Cursor,
    Unreadable,
    chunks,
    is_compressed,
    open_file,
    refuse_cr_line_ends,
)
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_reader import key_of
from fleetui.state.context import Context
from fleetui.stores.backend import ABSENT, Backend, StreamPage
from fleetui.transcripts.abridging import LONG_LINE, abridged

_TOO_LONG = b"a line that is too long to read"
"""Returned in place of such a line. It is not JSON, so it is shown as damage."""
_BLOCK = 128 << 10
_STRING_LIMIT = 100_000
_WRAPPED = LineDecoder(Wrapped)


def stored_pages(store: Backend, source: Source, version: str) -> Iterator[StreamPage]:
    """What has been stored since a version. Of a file's snapshots, only the last counts."""
    if source.is_transcript:
        yield from store.read_pages(key_of(source), version)
        return
    page = store.read(key_of(source), version)
    yield replace(page, entries=page.entries[-1:], continued=page.continued and not page.entries)


def stored_lines(source: Source, entries: list[bytes]) -> Iterator[tuple[str | None, bytes]]:
    """A store's entries as the lines of a file, each with its identity."""
    is_wrapped = HARNESSES[source.harness].layout.STORE_PROJECT is not None
    for entry in entries:
        wrapped = _WRAPPED.decode(entry) or Wrapped()
        line = wrapped.content if is_wrapped and (wrapped.uuid or wrapped.path) else entry
        yield wrapped.uuid, line if line.endswith(b"\n") else line + b"\n"


def split(chunk: bytes, offset: int) -> tuple[list[bytes], list[int]]:
    """The lines of a chunk that is at `offset`, each with its end, and the offset of each."""
    lines = BytesIO(chunk).readlines()  # Several times as fast as `bytes.split`.
    return lines, list(accumulate(map(len, lines[:-1]), initial=offset))


class LineReader:
    """A plain file is read in place. Any other source is first copied to a temporary file."""

    def __init__(self, context: Context, source: Source) -> None:
        self.source = source
        self.end = 0
        """Where its last whole line ends."""
        self._context = context
        self._in_place = source.home is not None and not is_compressed(source.path)
        self._version: object = None
        self._cursor = Cursor()
        self._stored: set[str] = set()
        self._file: BinaryIO = (
            open_file(source.path)
            if self._in_place
            else TemporaryFile(buffering=0, dir=private_folder(context.path("cache")))  # noqa: SIM115
        )
        try:
            self.catch_up()
        except BaseException:
            self.close()
            raise

    def catch_up(self) -> bool:
        """Take in what was appended. False if what had been read is no longer how it begins."""
        if self._in_place:
            continued = self._follow_file()
        else:
            continued = self._follow_store() if self.source.home is None else self._expand()
        self.end = self._whole_end()
        self._cursor = Cursor.at(self._file, self.end)
        return continued

    def _follow_file(self) -> bool:
        held = os.fstat(self._file.fileno())
        before, self._version = self._version, (held.st_size, held.st_mtime_ns)
        if os.path.exists(self.source.path) and os.stat(self.source.path).st_ino != held.st_ino:
            replacement = open_file(self.source.path)
            self._file.close()
            self._file, self._version = replacement, None
            return False
        # Lines are read in place, so an edit that moves none of them does no harm.
        return before == self._version or self._cursor.fits(self._file)

    def _follow_store(self) -> bool:
        continued = True
        for page in stored_pages(self._context.store, self.source, str(self._version or ABSENT)):
            self._version = page.version
            if not page.continued:
                continued = False
                self._file.truncate(0)
                self._stored.clear()
            with open(self._file.fileno(), "ab", closefd=False) as file:
                for identity, line in stored_lines(self.source, page.entries):
                    # A batch that was delivered twice is blanked, so that offsets stay the store's.
                    file.write(b"\n".rjust(len(line)) if identity in self._stored else line)
                    if identity:
                        self._stored.add(identity)
        return continued or self._cursor.fits(self._file)

    def _expand(self) -> bool:
        """A compressed file never grows: to resume it is to replace it with a plain one."""
        if self._version is None:
            try:
                with open_file(path := self.source.path) as packed:
                    self._file.writelines(chunk for _, chunk in chunks(packed, path))
            except Unreadable as error:
                raise Unreadable(f"{path} cannot be read: {error}") from error
            self._version = self.source.version
        return True

    def _whole_end(self) -> int:
        size = os.fstat(self._file.fileno()).st_size
        start = self._line_start(size)
        may_be_whole = self._read(max(start, size - 16), size).rstrip().endswith(b"}")
        if not may_be_whole:
            return start
        refuse_cr_line_ends(last := self._line(start, size))
        return size if is_object(last) else start

    def after(self, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        """The lines from `start` up to `stop`, each with its offset."""
        while start < stop and (block := self._read(start, min(stop, start + _BLOCK))):
            if whole := block.rfind(b"\n") + 1:
                lines, offsets = split(block[:whole], start)
                yield from zip(offsets, (line[:-1] for line in lines), strict=True)
                start += whole
            else:
                end = self._line_end(start, stop)
                yield start, self._line(start, end)
                start = end + 1

    def before(self, stop: int) -> Iterator[tuple[int, bytes]]:
        """The lines that end by `stop`, from the last."""
        while stop > 0:
            start = self._line_end(stop - _BLOCK, stop) + 1 if stop > _BLOCK else 0
            if start >= stop:
                start = self._line_start(stop - _BLOCK)
            yield from reversed(list(self.after(start, stop)))
            stop = start

    def containing(self, text: bytes, start: int) -> Iterator[tuple[int, int, bytes]]:
        """The lines from `start` on that have this text, each after its start and its end."""
        while start < self.end and (block := self._read(start, start + _BLOCK + len(text))):
            if (found := block.find(text)) < 0:
                start += _BLOCK
            elif (found := start + found) < self.end:
                begin, end = self._line_start(found), self._line_end(found, self.end)
                start = min(end + 1, self.end)
                yield begin, start, self._line(begin, end)
            else:
                return

    def _line_start(self, within: int) -> int:
        while within > 0:
            start = max(0, within - _BLOCK)
            if found := self._read(start, within).rfind(b"\n") + 1:
                return start + found
            within = start
        return 0

    def _line_end(self, within: int, stop: int) -> int:
        for start in range(within, stop, _BLOCK):
            if (found := self._read(start, min(stop, start + _BLOCK)).find(b"\n")) >= 0:
                return start + found
        return stop

    def _line(self, start: int, end: int) -> bytes:
        if end - start <= LONG_LINE:
            return self._read(start, end)
        blocks = (self._read(at, min(end, at + _BLOCK)) for at in range(start, end, _BLOCK))
        return abridged(blocks, _STRING_LIMIT) if end - start <= LINE_LIMIT else _TOO_LONG

    def _read(self, start: int, stop: int) -> bytes:
        return os.pread(self._file.fileno(), stop - start, start)

    def close(self) -> None:
        self._file.close()
