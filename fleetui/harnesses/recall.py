"""The `recall` facet: which turns a resume would show the model, and putting back the others.

Only a harness whose transcript is a tree has it. In any other, a resume shows all that is there.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from fleetui.harnesses.mirroring import Entry
from fleetui.harnesses.reading import Ledger


class ForgottenTurn(NamedTuple):
    """An answered turn that nobody meant to leave, and that a resume would not show."""

    number: int
    """Its place among the conversation's turns, from 1."""
    answered_at: float
    is_stored: bool
    """The store has its answer, and leaves it off the chain or under another key."""


class RecallReport(Struct, kw_only=True):
    """What a session's copies hold, beside what its next resume would show."""

    forgotten: list[ForgottenTurn] = []
    forgotten_entries: list[str] = []
    abandoned: set[str] = set()
    """Entries that only a local copy has and that no turn needs: the session went on without."""
    abandoned_tools: list[str] = []
    """For each unanswered request that the session left behind, an entry that called a tool."""


class Recall(Protocol):
    """The facet's module."""

    def assess(self, stored: Sequence[Ledger], local: Sequence[Ledger]) -> RecallReport:
        """A turn is forgotten if any of the stored keys would not show it."""

    def hidden(self, ledger: Ledger) -> set[str]:
        """The entries that a resume from this copy would not show the model."""

    def copies(self, ledger: Ledger) -> set[str]:
        """The entries that only repeat others, because a join had to append them again."""

    def join_count(self, entries: Sequence[Entry]) -> int:
        """How many joins this copy has been through. The one with most has the right order."""

    def mirrors_itself(self, entry: Entry) -> bool:
        """Whether its writer was an SDK, whose entries are all meant to reach the store."""

    def left_on_purpose(
        self, stored: Sequence[Sequence[Entry]], local: Sequence[Sequence[Entry]]
    ) -> list[str]:
        """The answers that, by these copies, somebody rewound past."""

    def rejoin(
        self,
        merged: list[Entry],
        stored: Sequence[Sequence[Entry]],
        local: Sequence[Sequence[Entry]],
    ) -> list[Entry]:
        """`merged`, changed as little as will make a resume show every turn that was meant."""

    def shows_as_much(self, entries: Sequence[Entry], wanted: Sequence[Entry]) -> bool:
        """Whether a resume from `entries` shows the same turns as one from `wanted`."""

    def as_appends(self, held: Sequence[Entry], wanted: Sequence[Entry]) -> list[Entry]:
        """What to add to a stream that cannot be rewritten, to the same effect as `wanted`."""

    def choose_by_appending(self, held: Sequence[Entry], wanted: Sequence[Entry]) -> list[Entry]:
        """As `as_appends`, and the turns that only `held` has are left behind."""
