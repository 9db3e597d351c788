"""The `reader` facet: folding a file, a chunk at a time, into a few facts."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from fleetui.model.failures import FailureCause
from fleetui.model.session import Tokens

TurnState = Literal["open", "waiting", "closed", "limited"]
ChainEventKind = Literal[
    "branch", "compaction", "answer", "run", "tools", "side", "copy",
    "repeat", "leaf", "join", "resumed", "rewound",
]  # fmt: skip
TITLE_LIMIT = 400
SIZE_STEPS = (200_000, 272_000)
"""The sizes of a request, in tokens sent, past which some models charge more."""
UNKNOWN_SIZE = -1
_UNKNOWN_KINDS_KEPT = 20


class Tariff(NamedTuple):
    """All that the price of a token depends on, besides whether it is input, output or cached."""

    model: str = ""
    day: str = ""
    """As `2026-03-13`. Empty if the entry has no time."""
    size: int = 0
    """The greatest of `SIZE_STEPS` that the request was over, or `UNKNOWN_SIZE`."""
    variant: str = ""
    """What sets it apart from a standard request, as `speed=fast,inference_geo=us`."""
    hour_cache: bool = False
    """Its cache writes last an hour."""


def size_step(tokens_sent: int) -> int:
    if tokens_sent <= SIZE_STEPS[0]:
        return 0
    return max(step for step in SIZE_STEPS if tokens_sent > step)


class Facts(Struct, omit_defaults=True, gc=False):
    """What one file says so far. It stays small however long the file is."""

    entries: int = 0
    digest: int = 0
    """A running checksum of the entries' identities."""
    gaps: dict[str, int] | None = None
    """Each parent that an entry names and the file lacks, with that entry's position."""
    disordered: bool = False
    """An entry came before its parent."""
    branched: bool = False
    """Its entries are not simply one chain, so a resume may leave some out."""
    joins: int = 0
    """How many times fleetui has given some of its turns new parents."""
    chain_events: int = 0
    chain_digest: int = 0
    """How many `ChainEvent`s its ledger has, and a running checksum of them."""
    damaged: int = 0
    damaged_at: int | None = None
    """The byte offset of the first line that could not be read."""
    error: str | None = None
    """Why the file could not be read to its end."""
    unknown: dict[str, int] | None = None
    """How many entries there are of each kind that the reader does not know."""
    is_obsolete: bool = False
    """It is in a format that the harness itself no longer opens."""

    cwd: str | None = None
    later_cwd: str | None = None
    """Where the latest turn ran, for a harness whose session keeps its first folder."""
    moved_to: str | None = None
    """The folder that the session was last moved to, where it now belongs."""
    branch: str | None = None
    model: str | None = None
    given_title: str | None = None
    pull_request: str | None = None
    generated_title: str | None = None
    first_prompt: str | None = None
    titles: dict[str, str] | None = None
    """Titles by session id, in a file that describes many sessions."""
    created_at: float | None = None
    active_at: float | None = None
    """When its latest turn was, which a later touch or copy of the file does not change."""
    parent: str | None = None
    """The session that this one is a subagent of."""
    child: str | None = None
    """A session that is a subagent of this one, where only the parent's files say so."""
    forked_from: str | None = None
    borrows_history: bool = False
    """Its earlier turns are in another file, which a resume needs."""
    has_conversation: bool = False

    turn: TurnState | None = None
    waiting_for: str | None = None
    failure: FailureCause | None = None
    """Why the last turn that ended got no answer. A limit is not a failure."""
    failed_turns: int = 0
    """How many turns in a row have failed."""
    was_cut_off: bool = False
    """The last turn that ended was closed by a later process, which found it left open."""
    exited_cleanly: bool = False
    resets_at: float | None = None
    quota_used: float | None = None
    """The percentage that is used of the account's fullest limit, which lifts at `resets_at`."""
    sdk: bool = False
    """An SDK, which may have been mirroring, wrote the latest entry."""
    sdk_entries: int = 0
    """The entries from this position on were written by a plain CLI."""
    permissions: str | None = None
    """The approval mode or policy of the latest turn, in the harness's words."""
    sandbox: str | None = None
    provider: str | None = None

    usage: dict[Tariff, Tokens] | None = None
    """It leaves out history that was copied from another session."""
    counts_subagents: bool = False
    """`usage` already includes what the subagents used."""
    cost: float | None = None
    """The harness's own figure, when that covers all of `usage`."""
    context_tokens: int | None = None
    context_window: int | None = None

    carry: bytes = b""
    """Whatever else the harness's reader needs in order to go on with the next chunk."""

    def spend(self, tariff: Tariff, tokens: Tokens) -> None:
        if self.usage is None:
            self.usage = {}
        earlier = self.usage.get(tariff)
        self.usage[tariff] = total = earlier + tokens if earlier else tokens
        if not (total.input or total.total):
            del self.usage[tariff]

    def note_outcome(self, failure: FailureCause | None) -> None:
        self.failure, self.failed_turns = failure, self.failed_turns + 1 if failure else 0

    def note_unknown(self, kind: str | None) -> None:
        counts = self.unknown = self.unknown or {}
        kind = (kind or "(no type)")[:60]
        if kind not in counts and len(counts) >= _UNKNOWN_KINDS_KEPT:
            kind = "(others)"
        counts[kind] = counts.get(kind, 0) + 1


class Insertion(Struct, array_like=True):
    """The answers that a join put on a chain behind the backs of running writers."""

    restored: list[str]
    """Those that a run which had loaded the stored copy lacks."""
    unseen_by: dict[str, list[str]]
    """By the last entry of a writer's own copy, those that it lacks."""
    relinked: bool
    """Whether entries were given new parents. If not, a hole was filled."""


class ChainEvent(Struct, array_like=True, gc=False, omit_defaults=True):
    """What a transcript says of its chain of parents, beyond that each entry follows the last.

    | Kind | Means |
    |---|---|
    | `branch`, `compaction` | The entry at `position` follows `parent` |
    | `answer` | That entry ends a reply, which is called `name` |
    | `run`, `tools` | It is a process's first entry; it is a turn's first call of a tool |
    | `side`, `copy` | It is a subagent's; it repeats another under a new id |
    | `repeat` | The entry `name` was written again here, to follow `parent` |
    | `leaf` | The entry `name` was named as the end of the chain |
    | `join` | fleetui rejoined or delivered turns, and left out the answers in `entries` |
    | `resumed`, `rewound` | `guard` saw the entry `name` go on from the end, or from `parent` |
    """

    kind: ChainEventKind
    position: int
    """How many entries the transcript had before it."""
    name: str | None = None
    time: float = 0.0
    """Never an int, which would be packed differently once it had been read back."""
    by_sdk: bool = False
    parent: str | None = None
    entries: tuple[str, ...] = ()
    """Of a compaction, those that it keeps word for word."""
    earlier_tips: tuple[str, ...] = ()
    """Of a join, where a run that had loaded just before it would go on from."""
    is_compaction: bool = False
    """Of a repeat. A join may have made the first copy an ordinary entry."""
    took: float = 0.0
    """Of a compaction, the seconds that went on writing its summary."""
    insertion: Insertion | None = None
    """Of a join that put answers before entries that a run may go on from."""


class Ledger(Struct, array_like=True):
    """A transcript's entries by identity, in order, without duplicates."""

    ids: list[str] = []
    turn_ends: list[tuple[int, float]] = []
    """For each finished turn, how many entries the transcript had by then, and the time."""
    chain: list[ChainEvent] = []

    def as_of(self, facts: Facts) -> "Ledger":
        """The ledger as it was when the transcript had these facts."""
        ends = [end for end in self.turn_ends if end[0] <= facts.entries]
        return Ledger(self.ids[: facts.entries], ends, self.chain[: facts.chain_events])


class Reading:
    """A file being read: its facts so far, and the ledger entries that this reading adds."""

    def __init__(
        self,
        path: str,
        session_id: str,
        facts: Facts,
        earlier_ids: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self.path = path
        self.session_id = session_id
        self.facts = facts
        self.added = Ledger()
        self.offset = 0
        """Where in the file the current chunk starts."""
        self._earlier_ids = earlier_ids
        self._positions: dict[str, int] | None = None
        self._placed = 0

    def position_of(self, entry_id: str) -> int | None:
        """Where the file has had this entry. The first call loads the earlier identities."""
        if self._positions is None:
            self._positions = {entry: at for at, entry in enumerate(self._earlier_ids())}
        for entry in self.added.ids[self._placed :]:
            self._positions.setdefault(entry, len(self._positions))
        self._placed = len(self.added.ids)
        return self._positions.get(entry_id)

    def knows(self, entry_id: str) -> bool:
        return self.position_of(entry_id) is not None

    def end_turn(self, position: int, timestamp: str | float | None) -> None:
        self.added.turn_ends.append((position, seconds(timestamp) or 0.0))

    def note_damage(self, offset_in_chunk: int) -> None:
        self.facts.damaged += 1
        if self.facts.damaged_at is None:
            self.facts.damaged_at = self.offset + offset_in_chunk


class Reader(Protocol):
    """The facet's module."""

    REPLACED: frozenset[str]
    """The kinds of file that are one JSON document, replaced whole. Others are JSON lines."""

    def fold(self, reading: Reading, kind: str, chunk: bytes) -> None:
        """Take in whole lines. How a file is cut into chunks must make no difference."""


def seconds(timestamp: str | float | None) -> float | None:
    """Unix time from a number or an ISO 8601 string."""
    if not isinstance(timestamp, str):
        return timestamp
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except (ValueError, OverflowError):
        return None
