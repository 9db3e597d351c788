"""One page of a list of sessions: filtered, grouped and sorted by SQL, whatever the list's length.

The list is of the saved rows and, over those, whichever rows its caller holds in memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fleetui.model.filters import Filter
from fleetui.model.session import Session, SessionRef
from fleetui.model.totals import Totals
from fleetui.observe.indexing.index import as_json
from fleetui.sessions.row_columns import (
    BY_URGENCY,
    NAMES,
    NOT_HIDDEN,
    Columns,
    Condition,
    admitted_by,
    summed,
    with_words,
)
from fleetui.sessions.saved_rows import SavedRows, among

ORDERS: dict[str, tuple[str, ...]] = {
    "urgency": tuple(BY_URGENCY.split(", ")),
    "latest write": ("-updated",),
    "worktree": ("place", "-updated"),
    "title": ("title",),
    "cost": ("-cost",),
    "tokens": ("-tokens",),
}
GROUPINGS = ("repository", "host", "ticket", "harness")
"""Both are in terms of `Columns`."""

_TEMPORARY_TABLES = f"""
    CREATE TEMP TABLE covered (harness, id, PRIMARY KEY (id, harness)) WITHOUT ROWID;
    CREATE TEMP TABLE hits (harness, id, rank, PRIMARY KEY (id, harness)) WITHOUT ROWID;
    CREATE TEMP TABLE held ({NAMES}, PRIMARY KEY (id, harness));
    CREATE INDEX temp.held_by_urgency ON held ({BY_URGENCY}, id, harness);
    {summed("held").replace("CREATE T", "CREATE TEMP T")}"""
_NOT_COVERED = "NOT EXISTS (SELECT 1 FROM covered c WHERE c.id = it.id AND c.harness = it.harness)"
_NO_HIT = "NOT EXISTS (SELECT 1 FROM hits WHERE hits.id = it.id AND hits.harness = it.harness)"
_SUMS = "conditions, count(*), total(tokens), total(cost)"
_FEW = 1_000
"""So few matches are found quicker by sorting them than by going down the whole list in order."""
_LISTED = 3_000
"""Fewer matches than this are looked for once, and not again for their count and their order."""


class ListLayout(NamedTuple):
    """Which sessions a list shows, and how."""

    order: str = "urgency"
    grouping: str | None = None
    filter: Filter | None = None
    hits: Mapping[SessionRef, int] = {}
    """By rank, those that a search found. They come after the rows that have the filter's words."""
    shows_hidden: bool = True

    @property
    def hides(self) -> bool:
        """A filter looks through every session."""
        wanted = self.filter
        return not (self.shows_hidden or (wanted and (wanted.terms or wanted.ages or wanted.words)))

    def key(self, session: Session) -> tuple[Any, ...]:
        """What sorts as the list does."""
        columns = Columns.of(session)
        group = getattr(columns, self.grouping) if self.grouping else ""
        if session.ref in self.hits:
            return group, 1, self.hits[session.ref]
        values = (
            -getattr(columns, name[1:]) if name[0] == "-" else getattr(columns, name)
            for name in ORDERS[self.order]
        )
        return group, 0, *values, session.id, session.harness

    def shows(self, session: Session) -> bool:
        if self.hides:
            return not session.is_hidden
        wanted = self.filter
        return not wanted or (wanted.admits if session.ref in self.hits else wanted.matches)(
            session
        )


class Line(NamedTuple):
    """A session's, or with no `ref` the heading of a group."""

    group: str
    ref: SessionRef | None = None


class Page(NamedTuple):
    """Some of the lines, with what is known of them all."""

    start: int = 0
    lines: Sequence[Line] = ()
    length: int = 0
    totals: Totals = Totals()
    """Of every session, whatever the filter."""
    groups: Mapping[str, Totals] = {}
    anchor: tuple[SessionRef, int] | None = None
    """The session whose position was asked for, and that position, if it is in the list."""
    saved: Sequence[Session] = ()
    """The file's rows for these lines, if those were asked for."""

    def position(self, ref: SessionRef | None) -> int | None:
        """If it is on this page, or is the anchor."""
        found = (at for at, line in enumerate(self.lines, self.start) if ref and line.ref == ref)
        return next(found, self.anchor[1] if self.anchor and self.anchor[0] == ref else None)


class _RowSource(NamedTuple):
    """Where some of the list's sessions come from."""

    source: str
    where: Condition
    are_hits: bool


class RowQuery:
    """It has a connection of its own, and is for one thread at a time."""

    def __init__(self, path: str) -> None:
        self._saved = SavedRows(path)
        self._database = database = self._saved.database
        database.execute("PRAGMA temp_store=MEMORY")
        database.execute("PRAGMA cache_size=-16000")
        database.run(_TEMPORARY_TABLES)
        self._hits: Mapping[SessionRef, int] = {}

    def cover(
        self, rows: Mapping[SessionRef, Session | None], uncovered: Iterable[SessionRef]
    ) -> None:
        """Have these stand in for the saved rows, or with None hide them, and those no longer."""
        many, freed = self._database.execute_many, list(uncovered)
        with self._database.reading():
            many("DELETE FROM held WHERE harness = ? AND id = ?", [*rows, *freed])
            many("DELETE FROM covered WHERE harness = ? AND id = ?", freed)
            many("INSERT OR IGNORE INTO covered VALUES (?, ?)", list(rows))
            insert = f"INSERT INTO held VALUES (?{', ?' * (len(Columns._fields) - 1)})"
            many(insert, [Columns.of(row) for row in rows.values() if row])

    def page(
        self, layout: ListLayout, start: int, size: int, anchor: Session | None = None
    ) -> Page:
        """`size` lines from `start`, or as near as the list allows."""
        with self._database.reading():
            parts, totals = self._parts(layout), self._totals()
            groups = self._groups(parts, layout.grouping) if layout.grouping else {}
            sessions = totals.sessions
            if layout.grouping:
                sessions = sum(group.sessions for group in groups.values())
            elif layout.hides:
                sessions -= totals.hidden
            elif layout.filter:
                sessions = sum(self._count(part) for part in parts)
            length = sessions + len(groups)
            start = max(min(start, length - size), 0)
            lines = self._lines(layout, parts, groups, start, size, is_few=sessions <= _FEW)
            page = Page(start, lines, length, totals, groups)
            if anchor and layout.shows(anchor) and page.position(anchor.ref) is None:
                position = self._position(layout, parts, groups, anchor)
                return page._replace(anchor=(anchor.ref, position))
        return page

    def with_saved_rows(self, page: Page) -> Page:
        refs = [line.ref for line in page.lines if line.ref]
        return page._replace(saved=list(self._saved.select(among(refs))))

    def close(self) -> None:
        self._database.close()

    def _parts(self, layout: ListLayout) -> list[_RowSource]:
        wanted, hits = layout.filter, layout.hits if layout.filter else {}
        if hits != self._hits:
            self._database.execute("DELETE FROM hits")
            ranks = [(*ref, rank) for ref, rank in hits.items()]
            self._database.execute_many("INSERT INTO hits VALUES (?, ?, ?)", ranks)
            self._hits = hits
        admitted = admitted_by(wanted, self._database) if wanted else Condition()
        matching = with_words(wanted, admitted) if wanted else admitted
        matching = matching.and_(_NO_HIT) if hits else matching
        matching = matching.and_(NOT_HIDDEN) if layout.hides else matching
        parts = [
            _RowSource("rows it", matching.and_(_NOT_COVERED), are_hits=False),
            _RowSource("held it", matching, are_hits=False),
        ]
        if wanted and len(few := self._select("number", parts[0], f"LIMIT {_LISTED}")) < _LISTED:
            numbers = as_json(number for (number,) in few)
            by_number = Condition("number IN (SELECT value FROM json_each(?))", (numbers,))
            parts[0] = _RowSource("rows it NOT INDEXED", by_number, are_hits=False)
        if hits:
            found = "hits CROSS JOIN {} it USING (id, harness)"
            parts += (
                _RowSource(found.format("rows"), admitted.and_(_NOT_COVERED), are_hits=True),
                _RowSource(found.format("held"), admitted, are_hits=True),
            )
        return parts

    def _select(self, what: str, part: _RowSource, rest: str = "") -> list[Any]:
        query = f"SELECT {what} FROM {part.source} WHERE {part.where.sql} {rest}"
        return self._database.query(query, *part.where.values)

    def _count(self, part: _RowSource) -> int:
        number: int = self._select("count(*)", part)[0][0]
        return number

    def _totals(self) -> Totals:
        totals = Totals()
        for figures in self._database.query(
            """SELECT * FROM rows_totals UNION ALL SELECT * FROM held_totals UNION ALL
            SELECT conditions, -count(*), -total(tokens), -total(cost)
            FROM covered CROSS JOIN rows USING (id, harness) GROUP BY conditions"""
        ):
            totals.add(*figures)
        return totals

    def _groups(self, parts: list[_RowSource], grouping: str) -> dict[str, Totals]:
        groups: dict[str, Totals] = {}
        for part in parts:
            for name, *figures in self._select(f"it.{grouping}, {_SUMS}", part, "GROUP BY 1, 2"):
                groups.setdefault(name, Totals()).add(*figures)
        return dict(sorted(groups.items()))

    def _keys(self, layout: ListLayout, *, are_hits: bool) -> list[str]:
        """Hits come last in their group, since in SQL any blob sorts after a number or a text."""
        keys = [*ORDERS[layout.order], "it.id"]
        if are_hits:
            keys = ["X'00'", "rank", *["0"] * (len(keys) - 2)]
        return [f"it.{layout.grouping}", *keys] if layout.grouping else keys

    def _lines(
        self,
        layout: ListLayout,
        parts: list[_RowSource],
        groups: Mapping[str, Totals],
        start: int,
        size: int,
        *,
        is_few: bool,
    ) -> list[Line]:
        headings, position = {}, 0
        for name, totals in groups.items():
            headings[position] = name
            position += totals.sessions + 1
        selects, values = [], list[object]()
        for part in parts:
            keys = self._keys(layout, are_hits=part.are_hits)
            first = f"+{keys[0]}" if is_few and layout.filter else keys[0]
            what = ", ".join((first, *keys[1:], "it.harness", "it.id"))
            selects.append(f"SELECT {what} FROM {part.source} WHERE {part.where.sql}")
            values += part.where.values
        order = ", ".join(str(column + 1) for column in range(len(keys) + 1))
        skipped = start - sum(position < start for position in headings)
        query = f"{' UNION ALL '.join(selects)} ORDER BY {order} LIMIT ? OFFSET ?"
        rows, lines = iter(self._database.query(query, *values, size, skipped)), []
        for position in range(start, start + size):
            if position in headings:
                lines.append(Line(headings[position]))
            elif row := next(rows, None):
                lines.append(Line(row[0] if groups else "", SessionRef(*row[-2:])))
            else:
                break
        return lines

    def _position(
        self,
        layout: ListLayout,
        parts: list[_RowSource],
        groups: Mapping[str, Totals],
        session: Session,
    ) -> int:
        group, is_hit, *values = layout.key(session)
        if is_hit:
            values = [b"\0", *values, *[0] * (len(ORDERS[layout.order]) - 1), session.harness]
        values = [group, *values] if layout.grouping else values
        position = sum(name <= group for name in groups)
        for part in parts:
            keys = ", ".join((*self._keys(layout, are_hits=part.are_hits), "it.harness"))
            before = part.where.and_(f"({keys}) < (?{', ?' * (len(values) - 1)})", *values)
            position += self._count(part._replace(where=before))
        return position
