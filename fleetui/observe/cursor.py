"""Reading a growing file of lines in bounded memory, and going on from where that stopped."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO
from zlib import crc32

from msgspec import Struct

from fleetui.harnesses.confinement import confined_open
from fleetui.harnesses.jsonl import is_object

CHUNK = 1 << 20
LINE_LIMIT = 128 << 20
EXPANSION_LIMIT = 1_000
"""A compressed transcript may grow to this many times its size, and a little."""
_ANCHOR_BYTES = 256

FileVersion = tuple[int, int, int]
"""A file's inode, size, and time of change in nanoseconds."""


class Unreadable(OSError):
    """The file is past a limit, or is not what its name says."""


def is_compressed(path: str) -> bool:
    return path.endswith(".zst")


def open_file(path: str) -> BinaryIO:
    """Open a regular file. A FIFO in its place is an error, not a hang."""
    descriptor = confined_open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Unreadable("it is not a regular file")
    return open(descriptor, "rb", buffering=0)


def version_of(status: os.stat_result) -> FileVersion:
    return status.st_ino, status.st_size, status.st_mtime_ns


class Cursor(Struct, frozen=True, gc=False, array_like=True):
    """How far a growing file has been read, and how to tell that this part is still there."""

    version: FileVersion | str = ""
    """The file's, from before it was read. For a stream in a store, the store's own version."""
    offset: int = 0
    anchor: int = 0
    """A checksum of both ends of what has been read."""

    @classmethod
    def at(cls, file: BinaryIO, offset: int, version: FileVersion | str = "") -> "Cursor":
        return cls(version, offset, _anchor(file, offset))

    def fits(self, file: BinaryIO) -> bool:
        """Whether the file begins with what was read. It may be a copy of the one that was."""
        is_long_enough = os.fstat(file.fileno()).st_size >= self.offset
        return is_long_enough and _anchor(file, self.offset) == self.anchor

    def can_go_on_in(self, file: BinaryIO, path: str) -> bool:
        """Whether this is the file that was read, and it has since only been appended to."""
        if isinstance(was := self.version, str) or is_compressed(path):
            return False
        now = version_of(os.fstat(file.fileno()))
        # A change that leaves the size as it was is an edit, which may lie between the two ends.
        return (now == was or (now[0] == was[0] and now[1] > was[1])) and self.fits(file)


def _anchor(file: BinaryIO, offset: int) -> int:
    size = min(offset, _ANCHOR_BYTES)
    head = os.pread(file.fileno(), size, 0)
    return crc32(os.pread(file.fileno(), size, offset - size), crc32(head))


def chunks(
    file: BinaryIO,
    path: str,
    offset: int = 0,
    on_long_line: Callable[[int], None] | None = None,
) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines from `offset` on, each with its offset in the uncompressed text.

    A last line without its newline counts once it is a whole JSON object. A line past the limit
    is passed over and reported by its offset, or with no `on_long_line`, is an error.
    """
    if is_compressed(path):
        read = _decompressing(file)
        for skipped in range(0, offset, CHUNK):
            read(min(CHUNK, offset - skipped))
    else:
        file.seek(offset)
        read = file.read
    pieces: list[bytes] = []
    held = 0
    while block := read(CHUNK):
        if held > LINE_LIMIT:
            if on_long_line is None:
                raise Unreadable(f"the line at byte {offset:,} is over {LINE_LIMIT >> 20} MiB")
            pieces.clear()
            if end := block.find(b"\n") + 1:
                on_long_line(offset)
                offset, held, block = offset + held + end, 0, block[end:]
                yield offset, b""
        if end := block.rfind(b"\n") + 1:
            yield offset, b"".join((*pieces, memoryview(block)[:end])) if pieces else block[:end]
            offset, held, block = offset + held + end, 0, block[end:]
            pieces.clear()
        if block:
            pieces.append(block)
            held += len(block)
    if ".jsonl" in path:  # In a log, CR may draw a progress bar.
        for piece in pieces:
            refuse_cr_line_ends(piece)
    ends_whole = pieces and held <= LINE_LIMIT and pieces[-1].rstrip().endswith(b"}")
    if ends_whole and is_object(last := b"".join(pieces)):
        yield offset, last


def refuse_cr_line_ends(unended: bytes) -> None:
    """Such a file looks like one line that is still being written. No harness can resume it."""
    if b"}\r{" in unended:
        raise Unreadable(r"its lines end in CR alone: convert them, as with tr '\r' '\n'")


def _decompressing(file: BinaryIO) -> Callable[[int], bytes]:
    import zstandard

    limit = os.fstat(file.fileno()).st_size * EXPANSION_LIMIT + LINE_LIMIT
    file.seek(0)
    stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)

    def read(size: int) -> bytes:
        if stream.tell() > limit:
            raise Unreadable(f"it expands to over {EXPANSION_LIMIT:,} times its size")
        try:
            return stream.read(size)
        except zstandard.ZstdError as error:
            raise Unreadable(str(error)) from error

    return read
