"""Whether the name on a batch stands for a given store. `names.ts` is its twin in TypeScript."""

from collections.abc import Callable, Iterable
from functools import cache

from fleetui.guard.destination import identity_in


class StoreNames:
    """The names that one store is known to go by, which `known` gives."""

    def __init__(self, known: Callable[[], Iterable[str]], *, is_stated: bool = False) -> None:
        """`is_stated` if a person has named the store."""
        self._known, self._is_stated = known, is_stated
        self._spelling = cache(lambda name: identity_in(name) or name)

    def __contains__(self, name: str) -> bool:
        """Two URLs are one name if they spell out the same place."""
        return self._spelling(name) in map(self._spelling, self._known())

    def may_be_witnessed(self, name: str) -> bool:
        """Whether a witness can show that another name is this store's too.

        Another word than the stated one means another store, even a clone. A URL may be a node's,
        which cannot know that word.
        """
        return not self._is_stated or _is_a_url(name)


def _is_a_url(name: str) -> bool:
    return "://" in name or name.startswith(("node:", "python:"))
