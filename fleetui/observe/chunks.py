"""Reading a growing file of lines in bounded memory."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO
from zlib import crc32

from fleetui.harnesses.jsonl import is_object

CHUNK = 1 << 20
LINE_LIMIT = 128 << 20
EXPANSION_LIMIT = 1_000
"""A compressed transcript may grow to this many times its size, and a little."""
_ANCHOR_BYTES = 256


class Unreadable(OSError):
    """The file is past a limit, or is not what its name says."""


def is_compressed(path: str) -> bool:
    return path.endswith(".zst")


def open_file(path: str) -> BinaryIO:
    """Open a regular file. A FIFO in its place is an error, not a hang."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Unreadable("it is not a regular file")
    return open(descriptor, "rb", buffering=0)


def anchor(file: BinaryIO, offset: int) -> int:
    """A checksum of both ends of a file's first `offset` bytes."""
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
    ends_whole = pieces and held <= LINE_LIMIT and pieces[-1].rstrip().endswith(b"}")
    if ends_whole and is_object(last := b"".join(pieces)):
        yield offset, last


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
