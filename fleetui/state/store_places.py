"""The Redis prefix or Postgres table in which each store's sessions were found."""

from collections.abc import Callable

from fleetui.state.database import Database
from fleetui.state.records import Records
from fleetui.stores.places import PlaceMemory


class LastingPlaceMemory(PlaceMemory):
    """Shared by every process of this host. The database is opened only if a URL needs it."""

    def __init__(self, database: Callable[[], Database]) -> None:
        super().__init__()
        self._database = database

    def _records(self) -> Records[str]:
        return Records(self._database(), "store_places", str)

    def recall(self, store: str) -> str | None:
        kept = self._records().get(store)
        return super().recall(store) if kept is None else kept

    def keep(self, store: str, place: str) -> str:
        """On a full disk it is kept in memory until there is room."""
        records = self._records()
        records.database.eventually(
            lambda: records.update(store, lambda first: place if first is None else first)
        )
        first = records.get(store)
        return super().keep(store, place if first is None else first)

    def change(self, store: str, place: str) -> None:
        self._records().put(store, place)
        super().change(store, place)
