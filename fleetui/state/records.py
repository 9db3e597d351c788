"""A table of small documents by key, whose changes other processes can follow."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from fleetui.model.errors import FleetuiError
from fleetui.state.database import DAMAGED, Database

T = TypeVar("T")
DELETIONS_KEPT_FOR = 100_000
"""For how many revisions of a table a follower can still learn of a deletion."""


class Records(Generic[T]):
    """One table of JSON documents. A change that old releases would misread needs a migration."""

    def __init__(
        self, database: Database, name: str, record_type: type[T], migrations: tuple[str, ...] = ()
    ) -> None:
        create = f"""CREATE TABLE {name} (
            revision INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE NOT NULL, document BLOB);
            CREATE INDEX {name}_deleted ON {name} (revision) WHERE document IS NULL"""
        database.require(name, (create, *migrations))
        self.database = database
        self._name = name
        self._decoder = msgspec.json.Decoder(record_type)

    def _decode(self, key: str, document: bytes | None) -> T | None:
        try:
            return self._decoder.decode(document) if document else None
        except ValueError as error:
            where = f"{self.database.path}: {key!r} in {self._name}"
            raise FleetuiError(f"{where} is damaged ({error}). {DAMAGED}") from error

    def get(self, key: str) -> T | None:
        rows = self.database.query(f"SELECT document FROM {self._name} WHERE key = ?", key)
        return self._decode(key, rows[0][0]) if rows else None

    def all(self) -> dict[str, T]:
        """Every record, the least recently changed first."""
        return {key: record for key, record in self.changes(0)[0].items() if record is not None}

    def changes(
        self, after: int, limit: int = -1, where: str = "TRUE"
    ) -> tuple[dict[str, T | None], int]:
        """What was put or deleted (None) after a revision, and the revision of the last of it."""
        query = f"SELECT revision, key, document FROM {self._name} WHERE revision > ? AND {where}"
        rows = self.database.query(f"{query} ORDER BY 1 LIMIT ?", after, limit)
        changed = {key: self._decode(key, document) for _, key, document in rows}
        return changed, rows[-1][0] if rows else after

    def revision(self) -> int:
        revision: int = self.database.query(f"SELECT max(revision) FROM {self._name}")[0][0] or 0
        return revision

    def put(self, key: str, record: T | None) -> None:
        """Store a record, or with None delete it."""
        document = None if record is None else msgspec.json.encode(record)
        self.database.execute(f"REPLACE INTO {self._name} VALUES (NULL, ?, ?)", key, document)
        if record is None:
            self.database.execute(
                f"DELETE FROM {self._name} WHERE document IS NULL "
                f"AND revision <= (SELECT max(revision) FROM {self._name}) - ?",
                DELETIONS_KEPT_FOR,
            )

    def update(self, key: str, change: Callable[[T | None], T | None]) -> T | None:
        """Read, change and write a record, with no other writer in between."""
        with self.database.transaction():
            record = change(self.get(key))
            self.put(key, record)
            return record


class PatchableRecords(Records[T]):
    """Records that a keeper or its sidecar changes, which may be of an older release.

    Decoding one and putting it back would drop a newer release's fields, so these methods work on
    the stored document.
    """

    def __init__(
        self, database: Database, name: str, record_type: type[T], migrations: tuple[str, ...] = ()
    ) -> None:
        super().__init__(database, name, record_type, migrations)
        self.documents = Records(database, name, dict[str, Any], migrations)

    def patch(self, key: str, **fields: object) -> None:
        """Set these fields of a record, if it exists."""
        self.documents.update(key, lambda document: document and document | fields)
