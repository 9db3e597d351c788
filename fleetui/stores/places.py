"""Where in a server the sessions are, when the URL leaves that open: a Redis prefix, or a table.

The first place that is seen to hold sessions is remembered, and stays the one that is read and
written, whatever appears beside it and even once it is empty.
"""

from collections.abc import Callable, Collection

from fleetui.stores.backend import StoreError

_CHOICES_NAMED = 5


class PlaceMemory:
    """Each store's place, by its identity, for the life of this object."""

    def __init__(self) -> None:
        self._places: dict[str, str] = {}

    def recall(self, store: str) -> str | None:
        return self._places.get(store)

    def keep(self, store: str, place: str) -> str:
        """Returns the place that was kept first."""
        return self._places.setdefault(store, place)


class Discovery:
    """Chooses one store's place. `option` gives the part of a URL that names a place."""

    def __init__(self, memory: PlaceMemory, store: str, option: Callable[[str], str]) -> None:
        self._memory, self._store, self._option = memory, store, option
        self._place: str | None = None
        self.rivals: list[str] = []
        """The other places that held sessions at the last look, as URL options."""

    @property
    def place(self) -> str | None:
        if self._place is None:
            self._place = self._memory.recall(self._store)
        return self._place

    def choose(self, in_use: Collection[str]) -> str | None:
        """The place, given those that hold sessions now. None while none ever has."""
        if self.place is None and in_use:
            self.settle(in_use)
        self.rivals = [self._option(place) for place in sorted(in_use) if place != self._place]
        return self._place

    def settle(self, candidates: Collection[str]) -> str:
        """The place from now on. Raises `StoreError` rather than pick one of several."""
        if (place := self.place) is None:
            if len(candidates) > 1:
                options = choices([self._option(place) for place in sorted(candidates)])
                raise StoreError(
                    f"its sessions could be in several places; add one of {options} to its URL"
                )
            place = self._place = self._memory.keep(self._store, *candidates)
        return place


def choices(options: list[str]) -> str:
    return ", ".join(options[:_CHOICES_NAMED])
