"""The text search, on a thread of its own."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from fleetui.actions.by_host import Operators
from fleetui.model.errors import FleetuiError
from fleetui.model.filters import Filter
from fleetui.model.message import Match
from fleetui.model.session import Session, SessionRef
from fleetui.transcripts.search import Search, searchable

MOST_HITS = 2_000
"""Every key lays the hits out again, and a word such as "the" is in every session."""


class Finder:
    def __init__(self, operators: Operators, progress: Callable[[tuple[int, int]], object]) -> None:
        self._operators, self._progress = operators, progress
        self._thread = ThreadPoolExecutor(1, "search")
        self._revision: int | None = None
        self._is_behind, self._is_closed = True, False

    @cached_property
    def _search(self) -> Search:
        return Search(self._operators.context)

    def note_changes(self, revision: int) -> bool:
        """Whether any session has changed since the last call."""
        before, self._revision = self._revision, revision
        self._is_behind |= before != revision
        return before != revision

    async def rank(self, wanted: Filter, sessions: list[Session]) -> list[SessionRef]:
        def run() -> list[SessionRef]:
            if self._is_behind:
                self._is_behind = False
                self._search.catch_up(self._operators.engine.ask(searchable).result(), self._step)
            ranked = self._search.rank(wanted.words, filter(wanted.admits, sessions))
            return [row.ref for row in ranked[:MOST_HITS]]

        return await asyncio.wrap_future(self._thread.submit(run))

    async def matches(self, wanted: Filter, sessions: list[Session]) -> dict[SessionRef, Match]:
        """Where in the conversation, for those whose title does not say why they are listed."""

        def is_plain_from(title: str) -> bool:
            return all(word in title.casefold() for word in wanted.folded)

        def run() -> dict[SessionRef, Match]:
            unclear = (row for row in sessions if not is_plain_from(row.title or ""))
            found = {row.ref: self._search.match(row, wanted.words) for row in unclear}
            return {ref: match for ref, match in found.items() if match.kind != "title"}

        return await asyncio.wrap_future(self._thread.submit(run))

    def _step(self, step: tuple[int, int]) -> None:
        if self._is_closed:
            raise FleetuiError("the search was closed")  # What has been indexed is kept.
        self._progress(step)

    def close(self) -> None:
        self._is_closed = True
        self._thread.submit(lambda: self._search.close())
        self._thread.shutdown(wait=False)
