"""What a kind of store must do. Everything else about stores is written once, above this."""

from collections.abc import Collection, Iterable, Iterator, Sequence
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
    """These entries follow the position asked for. Otherwise they start the stream afresh."""
    more: bool = False
    """The page is full and the stream may go on. Its `version` is then no version to write at."""
    anchor: str = ""
    """What a backend needs, besides the version, to tell that these entries are still in place."""

    @property
    def position(self) -> str:
        """Where the next read starts. It can be saved, and used by any process."""
        return self.version + self.anchor


class ListingPage(Struct):
    """Some of a store's streams. A session's streams may be on different pages."""

    stamps: dict[Key, Stamp]
    """It can be empty before the end."""
    cursor: str | None
    """Where the next page starts; None after the last. It can be saved for any process."""


class Changes(Struct, kw_only=True):
    """What a `Feed` has found since it was last asked."""

    keys: set[Key] = set()
    """Streams that were probably written. Ask for the stamps of their sessions to be sure."""
    position: str
    """Save it once these keys are dealt with. `follow` goes on from it, in any process."""
    more: bool = False
    """It is still catching up: ask again, without waiting."""
    missed: bool = False
    """Some writes may never be named, so look again at the sessions that matter most."""
    flushed: bool = False
    """The store may have been emptied or replaced, so nothing known of it can be relied on."""


class Feed(Protocol):
    """Names the streams that are written, at a cost that follows the writes. For one thread.

    It names appends. Only some stores also name a deletion or an edit, so a slow audit of the
    listing is still needed. After a `StoreError` it can be asked again, and loses nothing.
    """

    @property
    def complete_to(self) -> float:
        """A feed that goes round the store has named only what was written before this time."""
        return float("inf")

    def changes(self, wait: float = 0) -> Changes:
        """Return when there is a change, or after about `wait` seconds with none.

        While it waits it keeps its own pace, so a loop of `changes(1)` is light on the server.
        """

    def close(self) -> None: ...


class Doubt(NamedTuple):
    """Why a service may read another part of the server than the one that fleetui writes to."""

    cause: Literal["unseen", "default", "rivals"]
    """No session was ever seen; this is where fleetui writes anyway; other parts hold some too."""
    fix: str


ABSENT = ""
PAGE_BYTES = 4 << 20


class StoreError(FleetuiError):
    """The store did not answer or did not accept. The message holds no password."""


class Conflict(StoreError):
    """The stream changed since it was read."""


class StoreRefusesWrites(StoreError):
    """The store answers, but takes no write: it is read-only or full, or the user lacks the right.

    The message has the server's own cause.
    """


class StreamUnreadable(StoreError):
    """One stream cannot be read, as when S3 has archived a part of it. The others still can."""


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
    pace: float
    """The commands a second that background work, all told, should stay under."""

    @property
    def sent(self) -> float:
        """How many commands, statements or requests it has sent so far, its feeds' included.

        Where their prices differ, a cheaper one counts as a fraction of the dearest.
        """

    @property
    def rivals(self) -> Sequence[str]:
        """Other parts of the server that held sessions at the last listing, as a URL names them."""

    def doubt(self) -> Doubt | None:
        """None if the URL, or where the sessions were found, says where a service reads."""

    def follow(self, position: str = "", projects: Collection[str] = ()) -> Feed:
        """A feed from a saved `Changes.position`, or from its own first answer. It does no I/O.

        To miss nothing, take that first answer before listing. A position that is of no use any
        more gives `missed`. Here and below, `projects` are those that this host knows: a store
        that is not enumerable looks only there. The feed keeps the collection, so it may grow.
        """

    def written_since(self, since: float, projects: Collection[str] = ()) -> Iterator[list[Key]]:
        """The main keys of the sessions written since a Unix time, each once.

        Newest first, except in S3 and in Postgres without an index. Each step is a bounded amount
        of work, and may yield nothing, so that the caller can pause between steps.
        """

    def list_page(self, cursor: str = "", projects: Collection[str] = ()) -> ListingPage:
        """A page of the whole listing, for a few hundred commands at most.

        A stream that exists from the first page to the last is on at least one. The order means
        nothing, so confirm with `stamps` that a stream which was on none has gone.
        """

    def list_all(self, projects: Collection[str] = ()) -> dict[Key, Stamp]:
        """Every page of the listing. Its cost grows with the store."""

    def size(self, projects: Collection[str] = ()) -> int:
        """About how many sessions there are, from a sample and in a few commands."""

    def find(
        self, session: str, projects: Collection[str], *, everywhere: bool = False
    ) -> dict[Key, Stamp]:
        """Every stream of the session with this whole id, in these projects.

        Redis and Postgres try hundreds of projects in one command. With `everywhere`, a session
        that is in none of them is sought in all the others: that takes a command for each 5,000
        keys in Redis, for each 500 projects in Postgres, and for each project in S3.
        """

    def sessions(self, project: str) -> dict[Key, Stamp]:
        """The main transcripts of one project."""

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        """Every stream of these sessions, each given by its main key.

        A store that is not enumerable may find only the subpaths that are given too.
        """

    def read_page(self, key: Key, after: str = ABSENT, limit: int = PAGE_BYTES) -> StreamPage:
        """About `limit` bytes of what follows the `StreamPage.position` `after`.

        If what came before has changed, the page starts the stream again and is not `continued`.
        That can happen at any page. Redis alone hides an edit in place, from this and from a
        version: only reading the stream from its start finds one. A user's adapter has no pages.
        Raises `StreamUnreadable` for a fault of this stream alone, which is no outage of the store.
        """

    def read_pages(self, key: Key, after: str = ABSENT) -> Iterator[StreamPage]:
        """Each page to the end, and at least one. Start afresh at any that is not `continued`."""

    def read(self, key: Key, after: str = ABSENT) -> StreamPage:
        """All those pages as one. `after` may also be a version that this process has seen."""

    def append(
        self, key: Key, entries: Iterable[bytes], version: str | None = None, *, dated: bool = False
    ) -> str:
        """Add entries at the end, and return the new version.

        With `dated`, a main transcript's time becomes that of these entries, and not now.

        A `uuid` that the stream already holds is not added again. With `version`, raises
        `Conflict` unless the stream is still at it. (S3 and a user's adapter can only check just
        before they write.) Over a megabyte may go in several steps, so that a failure leaves the
        first entries stored.
        """

    def append_batches(self, key: Key, batches: Iterable[Iterable[bytes]], version: str) -> None:
        """A long dated `append`. Raises `Conflict` if the stream is deleted meanwhile."""

    def why_not_replace(self, *, only_inserts: bool) -> str | None:
        """What `replace` would refuse with. `only_inserts`: no `uuid` is removed or reordered."""

    def replace(self, key: Key, entries: Iterable[bytes], version: str) -> None:
        """Rewrite the stream in one step. Raises `Conflict` unless it is still at `version`.

        `entries` is gone through once, and is never all in memory. The stream keeps its time,
        unless an entry was made later.
        """

    def supersede(self, key: Key, entry: bytes, version: str) -> str:
        """Append an entry that replaces the earlier ones, and clear those if possible."""

    def delete(self, key: Key) -> None:
        """Remove a subpath, or with a main key, the session and all that belongs to it."""

    def close(self) -> None: ...
