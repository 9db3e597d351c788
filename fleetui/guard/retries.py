"""When each stream's backlog is tried again, so that one that is stuck delays no other."""

from collections.abc import Mapping
from time import monotonic
from typing import Generic, TypeVar

from fleetui.worker import Backoff

Stream = TypeVar("Stream")


class Retries(Generic[Stream]):
    """A back-off for each stream, for as long as the same batch is at its head."""

    def __init__(self, first: float, longest: float) -> None:
        self._pauses = first, longest
        self._next: dict[tuple[Stream, str], tuple[Backoff, float]] = {}

    def due(self, heads: Mapping[Stream, str]) -> list[Stream]:
        """Those to try now, out of all that wait. Each then has a longer pause."""
        earlier, self._next, due, now = self._next, {}, [], monotonic()
        for stream, head in heads.items():
            backoff, at = earlier.get((stream, head)) or (Backoff(*self._pauses), now)
            if at <= now:
                due.append(stream)
                at = now + backoff.grow()
            self._next[stream, head] = backoff, at
        return due

    def reset(self) -> None:
        self._next = {}
