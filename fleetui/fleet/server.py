"""What a server must do to hold a fleet's state: keep values by key, in order of change."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from fleetui.model.errors import FleetuiError
from fleetui.model.text import one_line, redact

Topic = Literal["hosts", "sessions", "trails", "events", "leases", "alerts", "guards"]
GONE = b""
"""A value that tells those who follow a topic that the key is no more."""
NEW = 0
"""The revision of a key that does not exist."""
_GONE_KEPT_FOR = 7 * 86_400


class Put(NamedTuple):
    """One key to write."""

    topic: Topic
    key: str
    """Printable ASCII, with no space."""
    value: bytes | None
    """None erases the key, and leaves no trace among the changes."""


class Record(NamedTuple):
    """One key as it was read."""

    topic: Topic
    key: str
    value: bytes
    revision: int
    at: float
    """When it was written, on the server's clock."""


class RecordPage(NamedTuple):
    """The server's answer to one call."""

    now: float
    """The server's clock, the only one that hosts trust."""
    revision: int
    """That of the latest write. Revisions keep rising even if the server loses its data."""
    records: list[Record]


class FleetDown(FleetuiError):
    """The server did not answer or did not accept."""

    def __init__(self, label: str, cause: object) -> None:
        self.cause = one_line(redact(str(cause) or type(cause).__name__))
        super().__init__(f"the fleet's {label} does not answer: {self.cause}")


class FleetServer(Protocol):
    """A Redis or Postgres that holds a fleet's records. Calls block, and raise only `FleetDown`.

    Opening one does no I/O, it reconnects by itself, even after `close`, and threads may share it.
    Reading creates nothing.
    """

    label: str

    def changes(
        self, topics: Collection[Topic], after: int = 0, last: int | None = None
    ) -> RecordPage:
        """What was written after a revision, oldest first; or just the `last` of each topic."""

    def find(self, prefixes: Collection[tuple[Topic, str]]) -> RecordPage:
        """The records whose keys start with any of these."""

    def write(self, puts: Sequence[Put], expect: int | None = None) -> RecordPage | None:
        """Write all, or return None if the first key is not at the revision expected."""

    def close(self) -> None: ...


def sweep(server: FleetServer) -> None:
    """Erase the `GONE` records that every follower has long since seen, so that none piles up."""
    page = server.changes(["hosts", "sessions", "trails", "alerts"])
    gone = (record for record in page.records if record.value == GONE)
    old = (record for record in gone if page.now - record.at > _GONE_KEPT_FOR)
    server.write([Put(record.topic, record.key, None) for record in old])
