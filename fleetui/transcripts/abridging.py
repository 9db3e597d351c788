"""Making a huge line of JSON small enough to decode, without ever holding all of it."""

import re
from collections.abc import Iterable

LONG_LINE = 4 << 20
"""A shorter line is not worth abridging."""
_UNFINISHED_ESCAPE = rb"\\u[0-9a-fA-F]{0,3}\Z"


def abridged(blocks: Iterable[bytes], limit: int) -> bytes:
    """The same JSON, but each string ends after about `limit` bytes by saying how much is gone."""
    kept = bytearray()
    length: int | None = None  # Of the string so far; None between strings.
    escaping = b""
    for block in blocks:
        # With escaped backslashes and quotes masked, each quote that is left bounds a string.
        masked = (escaping + block).replace(b"\\\\", b"..").replace(b'\\"', b"..")[len(escaping) :]
        escaping = b"\\" if masked.endswith(b"\\") else b""
        start = 0
        for piece in masked.split(b'"'):
            end = start + len(piece)
            if length is None:
                kept += block[start:end]
            else:
                kept += block[start : min(end, start + max(0, limit - length))]
                length += len(piece)
            if end < len(block):
                if length is not None and length > limit:
                    _end_early(kept, limit, length)
                kept += b'"'
                length = 0 if length is None else None
            start = end + 1
    return bytes(kept)


def _end_early(kept: bytearray, limit: int, length: int) -> None:
    """Drop what may be half an escape or half a character, and say how much is missing."""
    whole = re.sub(_UNFINISHED_ESCAPE, b"", kept[-limit:]).rstrip(b"\\")
    whole = whole.decode(errors="ignore").encode()
    kept[-limit:] = whole + f" [and {length - len(whole):,} more bytes]".encode()
