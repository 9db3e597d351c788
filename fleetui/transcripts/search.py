"""Finding sessions by what was said and done in them. A session matches when it has every word."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from fleetui.harnesses.layout import SUBAGENTS
from fleetui.model.message import Match
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import one_line
from fleetui.model.words import fold, spans
from fleetui.observe.indexing.source import Source
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError
from fleetui.transcripts.passages import ACTIONS
from fleetui.transcripts.search_index import DAMAGE, Searchable, SearchIndex
from fleetui.verdicts.copies import Copies, stream_name

_IN_TITLE, _IN_PROMPT, _IN_REPLY, _IN_ACTION = 64, 24, 8, 1
_AS_A_PHRASE = 4
"""Multiplies the worth of finding the words next to each other."""
_PASSAGES_A_SESSION = 4
"""Past this many hits for each session in question, it is quicker to read just those sessions."""
_COMMON = 500
"""A word that may be in this many passages is not looked for first."""
_SNIPPET, _LEAD_IN = 160, 24

T = TypeVar("T")
Scores = dict[tuple[str, str], int]
"""By harness and id."""


def searchable(table: SessionTable) -> dict[str, Searchable]:
    """The transcripts to search, by path. The store's count only where they hold more."""
    found, catalog = {}, table.catalog
    for ref in catalog.owners():
        if catalog.root(ref) != ref:
            continue
        sources = [source for source in table.sources(ref) if source.is_transcript]
        local = [source for source in sources if source.home]
        if local and not _store_has_more(table, ref, sources):
            sources = local
        for source in sources:
            name = stream_name(source, ref)
            subagent = name if name.startswith(SUBAGENTS) else None
            found[source.path] = Searchable(ref, source, subagent)
    return found


def _store_has_more(table: SessionTable, ref: SessionRef, sources: list[Source]) -> bool:
    held = {source.facts.digest for source in sources if source.home}
    if all(source.facts.digest in held for source in sources):
        return False
    try:
        return Copies.of(ref, sources).compare(table.ledger, {}).missing_locally > 0
    except StoreError:
        return True


class Search:
    """Ranks sessions by words, and finds where they occur. It belongs to one thread."""

    def __init__(self, context: Context) -> None:
        self.store_error: str | None = None
        """Why some of what is only in the store has not been read."""
        self._index = SearchIndex(context)
        self._sources: dict[SessionRef, list[Searchable]] = {}
        self._scores: dict[str, tuple[Scores, set[SessionRef] | None]] = {}
        """By text: the scores, and the sessions that were looked in, unless that was all."""

    def catch_up(
        self,
        wanted: dict[str, Searchable],
        progress: Callable[[tuple[int, int]], None] | None = None,
        only: Collection[SessionRef] | None = None,
    ) -> None:
        """With `only`, `wanted` has just those sessions' sources, and the rest stay as indexed."""
        self._scores = {}
        for ref in list(self._sources) if only is None else only:
            self._sources.pop(ref, None)
        for searchable in wanted.values():
            self._sources.setdefault(searchable.session, []).append(searchable)
        self.store_error = self._ask(lambda: self._index.catch_up(wanted, progress, only))

    def candidates(self, words: Sequence[str], table: SessionTable) -> list[SessionRef]:
        """The sessions that may match, known before there are rows to take their titles from."""
        found = self._candidates(words, table)
        # Text that has been redacted in the store must not be printed from the index.
        from_store = (
            ref for ref in found if any(not s.source.home for s in self._sources.get(ref, ()))
        )
        if not table.look_for_edits(from_store):
            return found
        self.catch_up(searchable(table))
        return self._candidates(words, table)

    def _candidates(self, words: Sequence[str], table: SessionTable) -> list[SessionRef]:
        titles = _titles(table)
        found: set[SessionRef] | None = None
        for word in self._rarest_first(map(fold, words)):
            having = {*map(SessionRef._make, self._said(word, found)), *_titled(titles, word)}
            found = having if found is None else found & having
        return list(found or ())

    def _rarest_first(self, words: Iterable[str]) -> list[str]:
        def frequency(word: str) -> int:
            return len(self._ask(lambda: self._index.text.may_have(_needle(word), _COMMON)))

        listed = list(words)
        return sorted(listed, key=frequency) if len(listed) > 1 else listed

    def rank(self, words: Sequence[str], sessions: Iterable[Session]) -> list[Session]:
        """Those that match, the best first; among equals, the latest."""
        folded = [fold(word) for word in words]
        rows: list[tuple[int, Session, SessionRef, str]]
        rows = [(0, row, row.ref, fold(row.title or "")) for row in sessions]
        for word in self._rarest_first(folded):
            said = self._said(word, {ref for _, _, ref, _ in rows})
            rows = [
                (score + worth, row, ref, title)
                for score, row, ref, title in rows
                if (worth := said.get(ref, 0) + _IN_TITLE * (word in title))
            ]
        phrase = " ".join(folded)
        said = self._said(phrase, {ref for _, _, ref, _ in rows})
        self._scores = {text: known for text, known in self._scores.items() if text in phrase}
        rows.sort(
            key=lambda ranked: (
                ranked[0]
                + _AS_A_PHRASE * (said.get(ranked[2], 0) + _IN_TITLE * (phrase in ranked[3])),
                ranked[1].updated_at or 0,
            ),
            reverse=True,
        )
        return [row for _, row, _, _ in rows]

    def _said(self, text: str, among: set[SessionRef] | None) -> Scores:
        """How much sessions have to say of this folded text: at least those `among`, or all."""
        scores, looked_in = self._scores.get(text, ({}, set()))
        if looked_in is not None and (among is None or not among <= looked_in):
            scores, _ = self._scores[text] = self._ask(lambda: self._look_for(text, among))
        return scores

    def _look_for(
        self, text: str, among: set[SessionRef] | None
    ) -> tuple[Scores, set[SessionRef] | None]:
        needle, index = _needle(text), self._index.text
        if among is None:
            ids = index.may_have(needle)
        elif len(ids := index.may_have(needle, most := _PASSAGES_A_SESSION * len(among))) < most:
            among = None
        else:
            ids = index.of_sessions(among)
        mentions: dict[tuple[str, str], tuple[int, int, bool]] = {}
        for path, harness, session, prompts, replies, actions in index.folded(ids):
            if path not in self._index.unwanted:
                asked, answered, did = mentions.get((harness, session), (0, 0, False))
                mentions[harness, session] = (
                    _mentions(prompts, needle, asked),
                    _mentions(replies, needle, answered),
                    did or needle in actions,
                )
        scores = {
            ref: score
            for ref, (asked, answered, did) in mentions.items()
            if (score := _IN_PROMPT * asked + _IN_REPLY * answered + _IN_ACTION * did)
        }
        return scores, among

    def match(self, session: Session, words: Sequence[str]) -> Match:
        """The first message with the phrase, or else with the most of the words; else the title.

        Among equals, what was said comes before what was done.
        """
        return self._ask(lambda: self._best_match(session, words))

    def _best_match(self, session: Session, words: Sequence[str]) -> Match:
        phrase = " ".join(words)
        wanted = {fold(text) for text in (phrase, *words)}
        best, most = None, (0, True)
        for _, source, subagent in self._sources.get(session.ref, ()):
            for offset, kind, text in self._index.said(source.path):
                folded = fold(text)
                if most < (worth := (sum(word in folded for word in wanted), kind not in ACTIONS)):
                    best, most = (kind, text, source.path, offset, subagent), worth
                    if most == (len(wanted), True):
                        return _match(words, *best)
        title = session.title or ""
        if best is None or most < (sum(word in fold(title) for word in wanted), True):
            return _match(words, "title", title)
        return _match(words, *best)

    def _ask(self, question: Callable[[], T]) -> T:
        try:
            return question()
        except DAMAGE as damage:
            self._index.start_over(damage)
            known = (one for sources in self._sources.values() for one in sources)
            self._index.catch_up({one.source.path: one for one in known}, None)
            return question()

    def close(self) -> None:
        self._index.close()


def _needle(text: str) -> bytes:
    """A lone surrogate, as from an argument that is not UTF-8, is indexed as U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _mentions(text: bytes, needle: bytes, count: int) -> int:
    """Go on counting, but only to two: more tells little, and would take a look at every byte."""
    at = -1
    while count < 2 and (at := text.find(needle, at + 1)) >= 0:
        count += 1
    return count


def _titles(table: SessionTable) -> list[tuple[SessionRef, str]]:
    """Every title that a session has had. One made from its first prompt is in the index."""
    titles = list(table.catalog.titles.items())
    for source in (*table.inventory.sources.values(), *table.store_reader.last_known()):
        for title in (source.facts.given_title, source.facts.generated_title):
            if title:
                titles.append((source.owner, title))
    return titles


def _titled(titles: list[tuple[SessionRef, str]], word: str) -> list[SessionRef]:
    return [ref for ref, title in titles if word in fold(title)]


def _match(
    words: Sequence[str],
    kind: str,
    text: str,
    source: str | None = None,
    offset: int | None = None,
    subagent: str | None = None,
) -> Match:
    first = next(spans(text, [" ".join(words)]), None) or next(spans(text, words), (0, 0))
    start = max(0, first[0] - _LEAD_IN)
    snippet = ("…" if start else "") + one_line(text[start:], _SNIPPET)
    places = tuple(spans(snippet, words))
    return Match(kind, snippet, places, tuple(words), source, offset, subagent)
