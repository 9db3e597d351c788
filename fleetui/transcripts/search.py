"""Finding sessions by what was said and done in them. A session matches when it has every word."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar
from zlib import crc32

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.model.filters import Filter
from fleetui.model.message import Match
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import one_line
from fleetui.model.words import fold, spans
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_looks import batches
from fleetui.sessions.row_set import RowSet, listing_order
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
_AT_ONCE = 2_500
_SNIPPET, _LEAD_IN = 160, 24

T = TypeVar("T")
Scores = dict[tuple[str, str], int]
"""By harness and id."""


class Ask(Protocol):
    """Puts a question to a session table, on whichever thread that belongs to."""

    def __call__(self, question: Callable[[SessionTable], T], /) -> T: ...


def searchable(table: SessionTable, refs: Iterable[SessionRef]) -> dict[str, Searchable]:
    """Their transcripts to search, by path. The store's count only where they hold more."""
    found = {}
    for ref in set(map(table.catalog.root, refs)):
        sources = [source for source in table.sources(ref) if source.is_transcript]
        if not sources and (copy := table.copies(ref).fullest) and copy.spare:
            found[copy.spare.path] = Searchable(ref, copy.spare, None)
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

    def __init__(self, context: Context, ask: Ask) -> None:
        self.store_error: str | None = None
        """Why some of what is only in the store has not been read."""
        self._index = SearchIndex(context)
        self._ask_table = ask
        self._scores: dict[str, tuple[Scores, set[SessionRef] | None]] = {}
        """By text: the scores, and the sessions that were looked in, unless that was all."""

    def catch_up(self, progress: Callable[[tuple[int, int]], None] | None = None) -> None:
        """Read what is new in the sessions that the index's log names."""
        self._scores = {}
        self._ask(lambda: self._follow_the_log(progress))

    def _follow_the_log(self, progress: Callable[[tuple[int, int]], None] | None) -> None:
        text, self.store_error = self._index.text, None
        view = self._ask_table(_view)
        revision = text.position(view)
        # Those that no log may name: what was indexed for another view, and in passing homes.
        extra = {*self._ask_table(_in_temporary_homes), *(() if revision else text.sessions())}
        while True:
            before = revision
            refs, wanted, revision = self._ask_table(partial(_changed, after=before, extra=extra))
            if refs:
                self.store_error = self._index.catch_up(wanted, progress, refs) or self.store_error
            if revision == before:
                return
            if not self.store_error:
                text.keep_position(view, revision)
            extra = set()

    def find(self, wanted: Filter, rows: RowSet, most: int | None = None) -> list[Session]:
        """Those that match, the best first. With `most`, of so many of the likeliest only."""
        found: set[SessionRef] | None = None
        scores = Counter[SessionRef]()
        for word in self._rarest_first(map(fold, wanted.words)):
            said, titled = self._said(word, found), rows.titled(word)
            scores.update({SessionRef(*ref): score for ref, score in said.items()})
            scores.update(dict.fromkeys(titled, _IN_TITLE))
            having = {*map(SessionRef._make, said), *titled}
            found = having if found is None else found & having
        likeliest = batches(sorted(found or (), key=scores.__getitem__, reverse=True), _AT_ONCE)
        admitted = (row for refs in likeliest for row in rows.among(refs) if wanted.admits(row))
        return self.rank(wanted.words, sorted(islice(admitted, most), key=listing_order))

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
        sources = self._ask_table(lambda table: searchable(table, [session.ref]))
        for _, source, subagent in sources.values():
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
            self._follow_the_log(None)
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


def _view(table: SessionTable) -> str:
    """The text follows one index's log, as seen with one store and one set of homes."""
    homes = crc32("\n".join(sorted(table.inventory.lasting_homes)).encode())
    return f"{table.index.epoch} {homes} {table.context.store.identity}"


def _in_temporary_homes(table: SessionTable) -> list[SessionRef]:
    return table.catalog.in_homes(h.path for h in table.inventory.homes if h.kind == "temporary")


def _changed(
    table: SessionTable, after: int, extra: set[SessionRef]
) -> tuple[set[SessionRef], dict[str, Searchable], int]:
    """The next sessions in the log, their transcripts, and the revision of the last."""
    ranks, revision = table.index.logged(after, _AT_ONCE)
    refs = {
        ref for ref in (*ranks, *extra, *table.index.unsaved_owners()) if ref.harness in HARNESSES
    }
    table.catalog.forget()
    return {*refs, *map(table.catalog.root, refs)}, searchable(table, refs), revision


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
