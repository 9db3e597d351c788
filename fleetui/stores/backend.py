"""What a kind of store must do. Everything else about stores is written once, above this."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from fleetui.model.errors import FleetuiError


class Key(NamedTuple):
    """One stream of entries: a session's main transcript, or with a subpath, a part of it."""

    project: str
    session: str
    subpath: str = ""


class Stamp(Struct, frozen=True, gc=False):
    """What can be known of a stream without loading its entries."""

    version: str
    """Opaque. It differs after any append, rewrite or partial delete, by whichever adapter."""
    modified: float | None
    """Unix seconds on the store's clock."""


class StreamPage(Struct):
    """Entries of one stream in order, each one line of JSON (unless the row is damaged)."""

    entries: list[bytes]
    version: str
    """The stream's `Stamp.version` as of these entries; ABSENT when there is no such stream."""
    continued: bool = False
    """These entries follow the version asked for, rather than being the whole stream."""


class Doubt(NamedTuple):
    """Why a service may read another part of the server than the one that fleetui writes to."""

    cause: Literal["unseen", "default", "rivals"]
    """No session was ever seen; this is where fleetui writes anyway; other parts hold some too."""
    fix: str


ABSENT = ""


class StoreError(FleetuiError):
    """The store did not answer or did not accept. The message holds no password."""


class Conflict(StoreError):
    """The stream changed since it was read."""


class StoreRefusesWrites(StoreError):
    """The store answers, but takes no write: it is read-only or full, or the user lacks the right.

    The message has the server's own cause.
    """


class Unsupported(StoreError):
    """This store cannot do that safely. The message says why."""


class Backend(Protocol):
    """A store, as blocking calls that time out and raise only `StoreError`.

    Opening one does no I/O, it reconnects by itself, and threads may share it. Listing and
    reading create and change nothing in the store; one that does not exist yet is empty.
    """

    label: str
    """The kind of store, for the screen: `redis`."""
    identity: str
    """Where the data is, without credentials. Equal for two URLs that name the same store."""
    enumerable: bool
    """Whether `list_all` finds every session, or only those in the projects that it is told of."""
    missing: frozenset[str]
    """The SDK's optional methods that a user's adapter lacks. `methods.COSTS` says what follows."""

    @property
    def rivals(self) -> Sequence[str]:
        """Other parts of the server that held sessions at the last listing, as a URL names them."""

    def doubt(self) -> Doubt | None:
        """None if the URL, or where the sessions were found, says where a service reads."""

    def list_all(self, projects: Collection[str] = ()) -> dict[Key, Stamp]:
        """Every stream. `projects` matters only to a store that is not enumerable."""

    def sessions(self, project: str) -> dict[Key, Stamp]:
        """The main transcripts of one project."""

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        """Every stream of these sessions, each given by its main key.

        A store that is not enumerable may find only the subpaths that are given too.
        """

    def read(self, key: Key, after: str = ABSENT) -> StreamPage:
        """The stream; or only what follows the version `after`, if all before is unchanged."""

    def append(self, key: Key, entries: Sequence[bytes], version: str | None = None) -> str:
        """Add entries at the end, and return the new version.

        A `uuid` that the stream already holds is not added again. With `version`, raises
        `Conflict` unless the stream is still at it. (S3 and a user's adapter can only check just
        before they write.)
        """

    def why_not_replace(self, *, only_inserts: bool) -> str | None:
        """What `replace` would refuse with. `only_inserts`: no `uuid` is removed or reordered."""

    def replace(self, key: Key, entries: Sequence[bytes], version: str) -> None:
        """Rewrite the stream in one step. Raises `Conflict` unless it is still at `version`."""

    def supersede(self, key: Key, entry: bytes, version: str) -> str:
        """Append an entry that replaces the earlier ones, and clear those if possible."""

    def delete(self, key: Key) -> None:
        """Remove a subpath, or with a main key, the session and all that belongs to it."""

    def close(self) -> None: ...
