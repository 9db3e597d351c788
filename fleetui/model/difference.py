"""The one comparison of two copies of a transcript, by the identities of their entries. Pure."""

from collections.abc import Iterable, Sequence
from functools import cached_property


class Difference:
    """How `theirs` differs from `ours`. Each answer is worked out when it is first asked for."""

    def __init__(self, ours: Iterable[str], theirs: Iterable[str]) -> None:
        # An entry that was stored twice counts once, where it first appears.
        self._ours, self._theirs = dict.fromkeys(ours), dict.fromkeys(theirs)

    @cached_property
    def only_ours(self) -> list[str]:
        return [entry for entry in self._ours if entry not in self._theirs]

    @cached_property
    def only_theirs(self) -> list[str]:
        return [entry for entry in self._theirs if entry not in self._ours]

    @cached_property
    def _shared(self) -> list[str]:
        return [entry for entry in self._ours if entry in self._theirs]

    @property
    def has_hole(self) -> bool:
        """Theirs lacks an entry of ours that comes before one that it holds."""
        return self._shared != list(self._ours)[: len(self._shared)]

    @property
    def is_reordered(self) -> bool:
        """The entries that both hold are in another order."""
        return self._shared != [entry for entry in self._theirs if entry in self._ours]

    @property
    def needs_only_inserts(self) -> bool:
        """Theirs can be made the same as ours without moving or removing an entry."""
        return not (self.only_theirs or self.is_reordered)

    @property
    def needs_only_appends(self) -> bool:
        """Theirs is how ours begins."""
        return list(self._theirs) == list(self._ours)[: len(self._theirs)]


def union(sequences: Iterable[Sequence[str]]) -> list[str]:
    """Every entry once. What a later sequence adds goes just before its next shared entry."""
    merged: list[str] = []
    for sequence in sequences:
        known, added = set(merged), list[str]()
        before: dict[str, list[str]] = {}
        for entry in dict.fromkeys(sequence):
            if entry in known:
                before[entry], added = added, []
            else:
                added.append(entry)
        merged = [placed for entry in merged for placed in (*before.get(entry, ()), entry)] + added
    return merged
