"""The tables that search looks in: passages of text, and which three characters each has in a row.

The trigrams rule out nearly every passage that lacks a word, in any script and for any part of a
word. The few that are left are then read. They are kept in shards, since wiping one passage's
trigrams from the disk means rewriting its shard.
"""

import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from glob import escape, glob
from itertools import groupby
from typing import NamedTuple

from fleetui.model.session import SessionRef
from fleetui.state.database import Database, discard_cache, remove_database

FORMAT = 4
"""Raise it when what is indexed changes. Each format has a file of its own."""

_TABLES = """
    CREATE TABLE marks (path TEXT PRIMARY KEY, harness TEXT, session TEXT, mark BLOB);
    CREATE INDEX marks_by_session ON marks (session);
    CREATE TABLE passages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, path TEXT, prompts BLOB, replies BLOB, actions BLOB
    );
    CREATE INDEX passages_by_path ON passages (path);
    CREATE TABLE originals (id INTEGER PRIMARY KEY, said BLOB);
    CREATE TABLE position (view TEXT, revision INTEGER);
    CREATE TABLE shards (number INTEGER PRIMARY KEY, has_remnants INTEGER)"""
_TRIGRAMS = (
    "fts5(words, content='', columnsize=0, detail=none, tokenize='trigram case_sensitive 1')"
)
_SHARD_SIZE = 16_384
_TRIGRAMS_ASKED = 32
_ROWS_AT_ONCE = 64
_NO_LIMIT = 1 << 62

Folded = tuple[bytes, bytes, bytes]
"""A passage's prompts, replies and actions, folded for finding words in."""


class NewPassage(NamedTuple):
    """Text to add to a source's."""

    path: str
    folded: Folded
    original: bytes


class SearchText:
    """The text of each source, with a mark of how far it has been read."""

    def __init__(self, path: str) -> None:
        self.database = Database(path, durable=False)
        try:
            self.database.execute("PRAGMA secure_delete=ON")
            self.database.require("text", (_TABLES,))
        except BaseException:
            self.close()
            raise

    def marks(self, only: Iterable[SessionRef] | None = None) -> list[tuple[str, str, str, bytes]]:
        """The path, harness, session and mark of every source, or of these sessions' sources."""
        if only is None:
            return self.database.query("SELECT * FROM marks")
        of_one = "SELECT * FROM marks WHERE harness = ? AND session = ?"
        return [row for ref in only for row in self.database.query(of_one, *ref)]

    def sessions(self) -> list[SessionRef]:
        rows = self.database.query("SELECT DISTINCT harness, session FROM marks")
        return list(map(SessionRef._make, rows))

    def position(self, view: str) -> int:
        """How far the index's log has been followed; 0 if that was last done for another view."""
        rows = self.database.query("SELECT revision FROM position WHERE view = ?", view)
        return rows[0][0] if rows else 0

    def keep_position(self, view: str, revision: int) -> None:
        with self.database.transaction():
            self.database.execute("DELETE FROM position")
            self.database.execute("INSERT INTO position VALUES (?, ?)", view, revision)

    def add(self, marks: Sequence[tuple[str, str, str, bytes]], new: Iterable[NewPassage]) -> None:
        execute, words = self.database.execute, []
        with self.database.transaction():
            self.database.execute_many("REPLACE INTO marks VALUES (?, ?, ?, ?)", marks)
            for path, folded, original in new:
                execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", path, *folded)
                ((id,),) = self.database.query("SELECT last_insert_rowid()")
                execute("INSERT INTO originals VALUES (?, ?)", id, original)
                words.append((id, _words(folded)))
            for shard, rows in groupby(words, lambda row: row[0] // _SHARD_SIZE):
                table = f"trigrams_{shard}"
                if execute("INSERT OR IGNORE INTO shards VALUES (?, 0)", shard):
                    execute(f"CREATE VIRTUAL TABLE {table} USING {_TRIGRAMS}")
                    execute(
                        f"CREATE VIRTUAL TABLE {table}_terms USING fts5vocab({table}, instance)"
                    )
                insert = f"INSERT INTO {table} (rowid, words) VALUES (?, ?)"
                self.database.execute_many(insert, list(rows))

    def drop(self, paths: Collection[str]) -> None:
        """Their text is wiped at once. Their trigrams stay on the disk, unused, until `wipe`."""
        if not paths:
            return
        execute, query = self.database.execute, self.database.query
        with self.database.transaction():
            for path in paths:
                for id in self._ids_of(path):
                    (folded,) = query(
                        "SELECT prompts, replies, actions FROM passages WHERE id = ?", id
                    )
                    table = f"trigrams_{id // _SHARD_SIZE}"
                    forget = f"INSERT INTO {table} ({table}, rowid, words) VALUES ('delete', ?, ?)"
                    execute(forget, id, _words(folded))
                    execute("REPLACE INTO shards VALUES (?, 1)", id // _SHARD_SIZE)
                    execute("DELETE FROM originals WHERE id = ?", id)
                    execute("DELETE FROM passages WHERE id = ?", id)
                execute("DELETE FROM marks WHERE path = ?", path)

    def wipe(self) -> None:
        """Leave nothing of what has been dropped."""
        for (shard,) in self.database.query("SELECT number FROM shards WHERE has_remnants"):
            with self.database.transaction():
                table = f"trigrams_{shard}"
                self.database.execute(f"INSERT INTO {table} ({table}) VALUES ('optimize')")
                self.database.execute("REPLACE INTO shards VALUES (?, 0)", shard)
        self.database.empty_log()

    def may_have(self, needle: bytes, limit: int = _NO_LIMIT) -> list[int]:
        """The passages that may have this folded text, or the first `limit` of them."""
        pieces = [piece.decode() for piece in needle.replace(b"\0", b" ").split()]
        trigrams = {piece[at : at + 3]: None for piece in pieces for at in range(len(piece) - 2)}
        longest, values = max(pieces, key=len, default=""), list[str]()
        if trigrams:
            quoted = ('"' + trigram.replace('"', '""') + '"' for trigram in trigrams)
            values.append(" ".join(list(quoted)[:_TRIGRAMS_ASKED]))
            select = "SELECT rowid FROM trigrams_{0} WHERE trigrams_{0} MATCH ? LIMIT ?"
        elif len(longest) == 2:  # A space follows each word, so any pair begins some trigram.
            values += longest, longest + chr(0x10FFFF)
            select = (
                "SELECT DISTINCT doc FROM trigrams_{0}_terms WHERE term BETWEEN ? AND ? LIMIT ?"
            )
        else:
            return [id for (id,) in self.database.query("SELECT id FROM passages LIMIT ?", limit)]
        found: list[int] = []
        for (shard,) in self.database.query("SELECT number FROM shards"):
            rows = self.database.query(select.format(shard), *values, limit - len(found))
            found += (id for (id,) in rows)
        return found

    def of_sessions(self, refs: Iterable[SessionRef]) -> list[int]:
        of_one = "SELECT id FROM marks JOIN passages USING (path) WHERE harness = ? AND session = ?"
        return [id for ref in refs for (id,) in self.database.query(of_one, *ref)]

    def folded(self, ids: Sequence[int]) -> Iterator[tuple[str, str, str, bytes, bytes, bytes]]:
        """Each passage's path, harness and session, and then its `Folded` text."""
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            some = ids[start : start + _ROWS_AT_ONCE]
            yield from self.database.query(
                "SELECT path, harness, session, prompts, replies, actions FROM passages "
                f"JOIN marks USING (path) WHERE id IN ({','.join('?' * len(some))})",
                *some,
            )

    def originals(self, path: str) -> Iterator[bytes]:
        for id in self._ids_of(path):
            for (original,) in self.database.query("SELECT said FROM originals WHERE id = ?", id):
                yield original

    def _ids_of(self, path: str) -> list[int]:
        rows = self.database.query("SELECT id FROM passages WHERE path = ? ORDER BY id", path)
        return [id for (id,) in rows]

    def close(self) -> None:
        self.database.close()


def text_path(cache_folder: str) -> str:
    return os.path.join(cache_folder, f"text-{FORMAT}.db")


def erase_text(cache_folder: str, refs: Collection[SessionRef]) -> None:
    """Wipe these sessions' text. Files of other formats go whole."""
    for path in glob(os.path.join(escape(cache_folder), "text-*.db")):
        if path != text_path(cache_folder):
            remove_database(path)
            continue
        try:
            with closing(SearchText(path)) as text:
                text.drop([source for source, *_ in text.marks(refs)])
                text.wipe()
        except sqlite3.DatabaseError as damage:
            discard_cache(path, damage)


def _words(folded: Folded) -> str:
    """Each word once. To delete a passage's trigrams, this must give the same text again."""
    words = dict.fromkeys(b" ".join(folded).replace(b"\0", b" ").split())
    return b" ".join(words).decode() + " "
