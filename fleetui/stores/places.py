"""Where in a server the sessions are, when the URL leaves that open: a Redis prefix, or a table.

The first place that is seen to hold sessions is remembered, and stays the one that is read and
written, whatever appears beside it and even once it is empty. Only the default place, where fleetui
writes when it has no sign of a better one, can give way: see `observe/store_place.py`.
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

    def change(self, store: str, place: str) -> None:
        self._places[store] = place


class Discovery:
    """Chooses one store's place. `option` gives the part of a URL that names a place."""

    def __init__(
        self, memory: PlaceMemory, store: str, option: Callable[[str], str], default: str
    ) -> None:
        self._memory, self._store = memory, store
        self.option, self.default = option, default
        self._place: str | None = None
        self.in_use: Collection[str] = ()
        """The places that held sessions at the last look."""

    @property
    def rivals(self) -> list[str]:
        """The others among them, as URL options."""
        return [self.option(place) for place in sorted(self.in_use) if place != self._place]

    @property
    def is_default_settled(self) -> bool:
        """Whether the default place is known to be a service's, or has been left and emptied."""
        return self._memory.recall(f"{self._store} default") is not None

    def settle_default(self) -> None:
        self._memory.keep(f"{self._store} default", "settled")

    @property
    def has_used_default(self) -> bool:
        """Whether this host writes to the default place, or did until it gave way."""
        return self.place == self.default or self._memory.recall(f"{self._store} left") is not None

    def give_way_to(self, place: str) -> None:
        if self.place == self.default:
            self._memory.keep(f"{self._store} left", self.default)
        self._memory.change(self._store, place)

    def recall_again(self) -> bool:
        """Whether some process has given up the default place since this one chose it."""
        before = self._place
        if (
            before in (None, self.default)
            and (place := self._memory.recall(self._store)) is not None
        ):
            self._place = place
        return self._place not in (before, self.default)

    @property
    def place(self) -> str | None:
        if self._place is None:
            self._place = self._memory.recall(self._store)
        return self._place

    def choose(self, in_use: Collection[str]) -> str | None:
        """The place, given those that hold sessions now. None while none ever has."""
        self.in_use = in_use
        if self.place is None and in_use:
            self.settle(in_use)
        return self._place

    def settle(self, candidates: Collection[str]) -> str:
        """The place from now on. Raises `StoreError` rather than pick one of several."""
        if (place := self.place) is None:
            if len(candidates) > 1:
                options = choices([self.option(place) for place in sorted(candidates)])
                raise StoreError(
                    f"its sessions could be in several places; add one of {options} to its URL"
                )
            place = self._place = self._memory.keep(self._store, *candidates)
        return place


def choices(options: list[str]) -> str:
    return ", ".join(options[:_CHOICES_NAMED])
