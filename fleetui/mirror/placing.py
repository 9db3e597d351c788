"""Where in the store a session goes that is not there yet.

An SDK's `continue` takes the latest session under its folder's project key. So a person's session
goes under a key of its own wherever an SDK writes, and a service's goes only where it is known that
the service reads.
"""

import time
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import ClassVar

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import TRANSCRIPT
from fleetui.harnesses.reading import Facts, Reading
from fleetui.model.errors import Refused
from fleetui.model.session import SessionRef
from fleetui.observe.indexing.index import LOCAL, Index, stream_path
from fleetui.observe.indexing.source import Source
from fleetui.observe.indexing.store_reader import harness_of
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from fleetui.stores.backend import Key, Stamp
from fleetui.stores.keys import is_set_apart, set_apart


def is_a_services(ref: SessionRef, facts: Facts) -> bool:
    """Whether an SDK that reads a store has written any of it. A CLI's fork is the CLI's own."""
    return _shares_keys_with_sdks(ref.harness) and facts.sdk_entries > 0


def _shares_keys_with_sdks(harness: str) -> bool:
    return HARNESSES[harness].layout.STORE_PROJECT is None


class Placing:
    """What is known of who writes where in one store. It is found out once, when first needed."""

    _latest: ClassVar["Placing | None"] = None

    def __init__(self, context: Context) -> None:
        self._context = context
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
        # A local service's sessions may be about to be stored, or put back after a flush.
        is_shared = self._index.has_sdk_sessions(LOCAL, own) or self._serves(own)
        return set_apart(own) if is_shared else own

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
        mains = [key for key in stamps if not (key.subpath or is_set_apart(key.project))]
        mains.sort(
            key=lambda key: (bool(self._stored(key)), stamps[key].modified or 0), reverse=True
        )
        for key in mains:
            ref = SessionRef(harness_of(key.project), key.session)
            if _shares_keys_with_sdks(ref.harness) and is_a_services(ref, self._facts(ref, key)):
                return True
        return False

    def _facts(self, ref: SessionRef, key: Key) -> Facts:
        if source := self._stored(key):
            return source.facts
        reading = Reading("", ref.id, Facts())
        lines = b"\n".join(self._context.store.read(key).entries)
        HARNESSES[ref.harness].reader.fold(reading, TRANSCRIPT, lines)
        return reading.facts

    def _stored(self, key: Key) -> Source | None:
        return self._index.source(stream_path(self._context.store.identity, *key))

    @cached_property
    def _index(self) -> Index:
        return Index(self._context.path("cache"))
