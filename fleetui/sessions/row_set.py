"""A host's rows: those held in memory, over the finished ones that are saved."""

from collections.abc import Collection, Iterable, Iterator, Mapping, ValuesView
from heapq import merge
from itertools import chain

from msgspec import Raw

from fleetui.model.filters import Filter
from fleetui.model.session import Session, SessionRef, urgency
from fleetui.model.totals import Totals
from fleetui.model.words import fold
from fleetui.observe.indexing.index import as_json
from fleetui.observe.indexing.store_rounds import LARGE
from fleetui.sessions.row_columns import (
    BY_URGENCY,
    TIE_BREAK,
    Condition,
    admitted_by,
    storable,
    with_words,
)
from fleetui.sessions.saved_rows import SavedRows, among, decode_row


class RowSet(Mapping[SessionRef, Session]):
    """Going through all of it costs what the store holds, so prefer a narrower question."""

    def __init__(self) -> None:
        self.saved: SavedRows | None = None
        """None for a command about a few sessions, which holds all its rows."""
        self.held: dict[SessionRef, Session | None] = {}
        """What is live, in alarm or otherwise unfinished. None hides a saved row."""

    def overlaid(self, rows: Mapping[SessionRef, Session]) -> "RowSet":
        """The same, with these in place of its own."""
        other = RowSet()
        other.saved, other.held = self.saved, {**self.held, **rows}
        return other

    def __getitem__(self, ref: SessionRef) -> Session:
        row = self.held[ref] if ref in self.held or not self.saved else self.saved.get(ref)
        if row is None:
            raise KeyError(ref)
        return row

    def __iter__(self) -> Iterator[SessionRef]:
        saved = self.saved.refs(Condition()) if self.saved else ()
        held = [ref for ref, row in self.held.items() if row]
        return chain(held, (ref for ref in saved if ref not in self.held))

    def __len__(self) -> int:
        if not self.saved:
            return len(self.in_memory())
        return self.saved.totals(without=self.held).sessions + len(self.in_memory())

    def values(self) -> ValuesView[Session]:
        return _Values(self)

    def totals(self) -> Totals:
        totals = self.saved.totals(without=self.held) if self.saved else Totals()
        for row in self.in_memory():
            totals.count(row)
        return totals

    def in_memory(self) -> list[Session]:
        """These include every session that is live or needs a person."""
        return list(filter(None, self.held.values()))

    def _saved(self, where: Condition) -> Iterator[Session]:
        rows = self.saved.select(where) if self.saved else ()
        return (row for row in rows if row.ref not in self.held)

    def among(self, refs: Collection[SessionRef]) -> list[Session]:
        held = filter(None, map(self.held.get, refs))
        return [*held, *(self._saved(among(refs)) if refs else ())]

    def in_folder(self, cwd: str) -> list[Session]:
        saved = self._saved(Condition("is_own IN (0, 1) AND cwd = ?", (cwd,)))
        return [*(row for row in self.in_memory() if row.cwd == cwd), *saved]

    def own(self, folders: Collection[str] | None = None, since: float = 0) -> Iterator[Session]:
        """All that are held, and those saved ones of which this host knows more than the store."""
        where = Condition("is_own = 1 AND +updated >= ?", (since,))
        if folders is not None:
            where = where.and_("cwd IN (SELECT value FROM json_each(?))", as_json(folders))
        return chain(self.in_memory(), self._saved(where))

    def titled(self, word: str) -> set[SessionRef]:
        """The sessions with this folded text in their title."""
        where = Condition("instr(title, ?)", (storable(word),))
        saved = (ref for ref in (self.saved.refs(where) if self.saved else ()))
        held = (row.ref for row in self.in_memory() if word in fold(row.title or ""))
        return {*held, *(ref for ref in saved if ref not in self.held)}

    def neighbours(self, session_id: str) -> list[str]:
        """The saved ids that come just before and after this one."""
        sides = ("id < ? ORDER BY id DESC LIMIT 1", "id > ? ORDER BY id LIMIT 1")
        wheres = (Condition(side, (session_id,)) for side in sides)
        return [ref.id for where in wheres for ref in self.saved.refs(where)] if self.saved else []

    def that_matter(self, since: float) -> list[SessionRef]:
        return list({*self.held, *self.saved_that_matter(since)})

    def saved_that_matter(self, since: float) -> list[SessionRef]:
        """This host's own, and those written since then. Of a small store, all."""
        if not self.saved:
            return []
        if self.saved.extent() - self.saved.count(Condition("is_own = 1")) <= LARGE:
            return list(self.saved.refs(Condition()))
        return list(self.saved.refs(_that_matter(since)))

    def count_that_matter(self, since: float) -> int:
        """This host's own, those written since then, and all that are held."""
        saved = self.saved.refs(_that_matter(since)) if self.saved else ()
        return len(self.in_memory()) + sum(ref not in self.held for ref in saved)

    def matching(self, wanted: Filter | None = None) -> Iterator[Session]:
        """The most urgent first."""
        packed = self.packed(wanted)
        return (decode_row(row) if isinstance(row, Raw) else row for row in packed)

    def packed(self, wanted: Filter | None = None) -> Iterator[Session | Raw]:
        """As `matching`, but a saved row may be left as the JSON that it is kept in."""
        held = sorted(
            (row for row in self.in_memory() if not wanted or wanted.matches(row)),
            key=listing_order,
        )
        if not self.saved:
            yield from held
            return
        where = Condition()
        if wanted:
            where = with_words(wanted, admitted_by(wanted, self.saved.database))
        # With a limit on age, the few that are young are found first, and then sorted.
        order = f"{'+' if wanted and wanted.oldest else ''}{BY_URGENCY}, {TIE_BREAK}"
        saved = self.saved.packed(where, order)
        bodies = (body for harness, id, body in saved if (harness, id) not in self.held)
        if held:  # Which mostly come first, so few saved rows are unpacked to be compared.
            yield from merge(held, _through(map(decode_row, bodies), held[-1]), key=listing_order)
        yield from map(Raw, bodies)


class _Values(ValuesView[Session]):
    """Reads the saved rows in one query."""

    def __init__(self, rows: RowSet) -> None:
        super().__init__(rows)
        self._rows = rows

    def __iter__(self) -> Iterator[Session]:
        return self._rows.matching()


def _that_matter(since: float) -> Condition:
    return Condition("(is_own = 1 OR updated >= ?)", (since,))


def listing_order(row: Session) -> tuple[object, ...]:
    return *urgency(row), row.id, row.harness


def _through(rows: Iterable[Session], last: Session) -> Iterator[Session]:
    """Up to the first that comes after `last`."""
    end = listing_order(last)
    for row in rows:
        yield row
        if listing_order(row) > end:
            return
