"""Leaving the default Redis prefix or Postgres table for the one in which a service turns up.

In an empty server a person's first session goes to the default place. That is no sign of where a
service will write, so while the place holds only fleetui's own writes, it gives way.
"""

import time
from collections.abc import Iterator
from contextlib import closing, suppress

from fleetui import log
from fleetui.files import taking_turns
from fleetui.harnesses import HARNESSES
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.store_reader import harness_of, read_sdk_transcript
from fleetui.state.context import Context
from fleetui.stores.backend import Backend, Key, StoreError
from fleetui.stores.keys import is_set_apart, set_apart
from fleetui.stores.moving import move_session
from fleetui.stores.places import Discovery
from fleetui.stores.store import Store
from fleetui.stores.urls import open_backend

_REVIEW_EVERY = 10.0


def may_be_an_sdks(project: str) -> bool:
    """Whether an SDK could list this project key."""
    return HARNESSES[harness_of(project)].layout.STORE_PROJECT is None and not is_set_apart(project)


def is_by_an_sdk(store: Backend, key: Key) -> bool:
    """Whether an SDK has written any of this transcript, as the store has it now."""
    return read_sdk_transcript(store, key).facts.sdk_entries > 0


class PlaceReview:
    """It goes by what the last listing saw, so a store with one place is asked nothing."""

    def __init__(self, context: Context, index: Index) -> None:
        self._context, self._index = context, index
        self._review_at = 0.0

    def review(self) -> bool:
        """Give way if that is due. True if the place has changed, so a listing is out of date."""
        store = self._context.store
        if (discovery := store.discovery) is None:
            return False
        if store.recall_place():
            return True
        if discovery.is_default_settled:
            return False
        if discovery.place is None:
            with suppress(StoreError):  # Several places, or an outage: the listing will say which.
                store.doubt()
        if discovery.place == discovery.default and self._index.has_sdk_sessions(store.identity):
            discovery.settle_default()
        elif self._is_contested(discovery) and time.monotonic() >= self._review_at:
            self._review_at = time.monotonic() + _REVIEW_EVERY
            with (
                log.tolerating("comparing the store's places", StoreError),
                taking_turns(self._context.path("cache", "place-lock")),
            ):
                self._review(discovery)
        return store.recall_place()

    def _is_contested(self, discovery: Discovery) -> bool:
        is_first_look = discovery.place is None and discovery.default in discovery.in_use
        has_rival = bool({*discovery.in_use} - {discovery.default})
        return has_rival and (is_first_look or discovery.has_used_default)

    def _review(self, discovery: Discovery) -> None:
        with closing(self._open(discovery, discovery.default)) as default:
            if not _holds_only_our_own(default):
                discovery.settle_default()
                return
            others = {*discovery.in_use} - {discovery.default}
            if discovery.place not in (None, discovery.default):
                others &= {discovery.place}
            served = [place for place in others if self._is_served(discovery, place)]
            if len(served) != 1:
                return
            # The service must be watched even by one who cannot write. The rest is tried again.
            if discovery.has_used_default and not self._context.settings.read_only:
                with log.tolerating("moving sessions to the service's place", StoreError):
                    self._carry_over(default, discovery, served[0])
                    discovery.settle_default()
            discovery.give_way_to(served[0])

    def _is_served(self, discovery: Discovery, place: str) -> bool:
        with closing(self._open(discovery, place)) as store:
            return _has_an_sdks_session(store)

    def _carry_over(self, default: Store, discovery: Discovery, place: str) -> None:
        with (
            self._context.action(f"move fleetui's own sessions to {discovery.option(place)}"),
            closing(self._open(discovery, place)) as served,
        ):
            for key in list(_sessions(default)):
                project = set_apart(key.project) if may_be_an_sdks(key.project) else key.project
                move_session(default, key, served, project)

    def _open(self, discovery: Discovery, place: str) -> Store:
        url, option = self._context.store_url, discovery.option(place)
        return open_backend(url + (f"&{option[1:]}" if "?" in url else option), discover=False)


def _sessions(store: Store) -> Iterator[Key]:
    seen: set[Key] = set()
    cursor: str | None = ""
    while cursor is not None:
        page = store.list_page(cursor)
        yield from (fresh := {Key(*key[:2]) for key in page.stamps} - seen)
        seen, cursor = seen | fresh, page.cursor


def _has_an_sdks_session(store: Store) -> bool:
    return any(may_be_an_sdks(key.project) and is_by_an_sdk(store, key) for key in _sessions(store))


def _holds_only_our_own(store: Store) -> bool:
    if _has_an_sdks_session(store):
        return False
    projects = {key.project for key in _sessions(store)}
    return all(map(store.was_written_by_fleetui, filter(may_be_an_sdks, projects)))
