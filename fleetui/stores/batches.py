"""Entries in pieces of bounded size, so that no command and no process holds a whole session."""

from collections.abc import Iterable, Iterator
from typing import Self

from fleetui.stores.backend import PAGE_BYTES

_LEAST_WEIGHT = 512
"""Each entry costs a server something, however short it is."""


def batches(lines: Iterable[bytes], limit: int) -> Iterator[list[bytes]]:
    """The lines, at most `limit` bytes at a time or else singly. No lines give one empty batch."""
    batch: list[bytes] = []
    size = 0
    for line in lines:
        weight = max(len(line), _LEAST_WEIGHT)
        if batch and size + weight > limit:
            yield batch
            batch, size = [], 0
        batch.append(line)
        size += weight
    yield batch


class Replacement:
    """All that a stream is to hold, in an unnamed temporary file if it is large.

    A rewrite so knows its size before it starts, and never waits on its source while under way.
    """

    def __init__(self) -> None:
        from tempfile import SpooledTemporaryFile

        self._file = SpooledTemporaryFile(2 * PAGE_BYTES)  # noqa: SIM115
        self.count = self.size = 0
        self.summary = b""
        self.made_at = 0
        """When its latest entry was made, in milliseconds. 0 if none says."""

    def add(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self._file.write(len(line).to_bytes(8))
            self._file.write(line)
            self.count, self.size = self.count + 1, self.size + len(line)

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        for _ in range(self.count):
            yield self._file.read(int.from_bytes(self._file.read(8)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
