"""Where in the store a session goes that is not there yet.

An SDK's `continue` takes the latest session under its folder's project key. So a person's session
goes under a key of its own wherever an SDK writes, and a service's goes only where it is known that
the service reads.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import ClassVar

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.reading import Facts
from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.observe.indexing.index import LOCAL, Index, stream_path
from fleetui.observe.indexing.source import Source
from fleetui.observe.store_place import is_by_an_sdk, may_be_an_sdks
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from fleetui.stores.backend import Key, Stamp
from fleetui.stores.keys import set_apart
from fleetui.stores.moving import move_session


def is_a_services(ref: SessionRef, facts: Facts) -> bool:
    """Whether an SDK that reads a store has written any of it. A CLI's fork is the CLI's own."""
    return _shares_keys_with_sdks(ref.harness) and facts.sdk_entries > 0


def _shares_keys_with_sdks(harness: str) -> bool:
    return HARNESSES[harness].layout.STORE_PROJECT is None


class Placing:
    """What is known of who writes where in one store. It is found out once, when first needed."""

    _latest: ClassVar["Placing | None"] = None

    def __init__(self, context: Context, peoples: set[Key] | None = None) -> None:
        """`peoples` keeps, from one `Placing` to the next, the sessions found to be no SDK's."""
        self._context = context
        self._peoples = set() if peoples is None else peoples
        self._made_at = time.time()
        self._is_served: dict[str, bool] = {}

    @classmethod
    def since(cls, context: Context, moment: float) -> "Placing":
        """One that is no older than `moment`, which the sessions of a bulk command then share."""
        placing = cls._latest
        if placing is None or placing._context is not context or placing._made_at < moment:
            placing = cls._latest = cls(context)
        return placing

    def holders(self, ref: SessionRef, own: str, ids: Collection[str]) -> list[str]:
        """The projects that hold a session, whose `ids` a home has under the project `own`."""
        store = self._context.store
        known = (s for s in self._index.related(ref, store.identity) if s.owner == ref)
        projects = {own, *(source.place.project for source in known if source.home is None)}
        if _shares_keys_with_sdks(ref.harness):
            projects.add(set_apart(own))
        found = store.stamps({Key(project, owner) for project in projects for owner in ids})
        return sorted({key.project for key in found})

    def project_for(self, ref: SessionRef, own: str, *, by_service: bool) -> str:
        """The project for a session that none holds."""
        if by_service or not _shares_keys_with_sdks(ref.harness):
            return own
        return set_apart(own) if self._is_shared(own) else own

    def misplaced(self, ref: SessionRef, projects: Iterable[str]) -> list[str]:
        """Those in which a person's session, stored before any service's, is now among them."""
        store = self._context.store
        return [
            project
            for project in filter(may_be_an_sdks, projects)
            if "delete" not in store.missing
            and self._is_shared(project)
            and not is_by_an_sdk(store, Key(project, ref.id))
        ]

    def move_apart(self, ref: SessionRef, project: str) -> str:
        """Returns the project that has the session from now on."""
        store = self._context.store
        move_session(store, Key(project, ref.id), store, set_apart(project))
        return set_apart(project)

    def _is_shared(self, project: str) -> bool:
        """A local service's sessions may be about to be stored, or put back after a flush."""
        return self._index.has_sdk_sessions(LOCAL, project) or self._serves(project)

    def require_known_place(self, ref: SessionRef, project: str) -> None:
        """Refuse to store a service's session anew where the service may never look."""
        store = self._context.store
        if (doubt := store.doubt()) is None:
            return
        if doubt.cause != "unseen" and (self.was_stored(ref) or self._serves(project)):
            return
        if doubt.cause == "default" and self._has_a_services(store.list_all()):
            return
        raise Refused(
            f"nothing says where in the {store.label} store its service reads; {doubt.fix}"
        )

    def was_stored(self, ref: SessionRef) -> bool:
        return MirrorStates(self._context.database).of(ref).store == self._context.store.identity

    def _serves(self, project: str) -> bool:
        """Whether the store has a session that an SDK wrote under this key."""
        if project not in self._is_served:
            store = self._context.store
            is_known = self._index.has_sdk_sessions(store.identity, project)
            self._is_served[project] = is_known or self._has_a_services(store.sessions(project))
        return self._is_served[project]

    def _has_a_services(self, stamps: Mapping[Key, Stamp]) -> bool:
        """The index may know nothing yet, so what it lacks is read, the latest first."""
        mains = [key for key in stamps if not key.subpath and may_be_an_sdks(key.project)]
        mains.sort(
            key=lambda key: (bool(self._stored(key)), stamps[key].modified or 0), reverse=True
        )
        return any(map(self._is_a_services, mains))

    def _is_a_services(self, key: Key) -> bool:
        if source := self._stored(key):
            return source.facts.sdk_entries > 0
        if key not in self._peoples and is_by_an_sdk(self._context.store, key):
            return True
        self._peoples.add(key)
        return False

    def _stored(self, key: Key) -> Source | None:
        return self._index.source(stream_path(self._context.store.identity, *key))

    @cached_property
    def _index(self) -> Index:
        return Index(self._context.path("cache"))
