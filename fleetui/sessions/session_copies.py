"""Which copies there are of one session, and what the store once held of it."""

from fleetui.model.session import Session, SessionRef
from fleetui.observe.indexing.catalog import Catalog
from fleetui.observe.indexing.source import Source
from fleetui.state.cache import StateCache
from fleetui.state.context import Context
from fleetui.verdicts.copies import Copies
from fleetui.verdicts.deleted_copies import of_a_deleted_conversation
from fleetui.verdicts.store_status import StoreStatus


class SessionCopies:
    """Answers from the index and the mirror states, as far as the table has brought them."""

    def __init__(
        self, context: Context, catalog: Catalog, state: StateCache, store: StoreStatus
    ) -> None:
        self._context, self._catalog, self._state, self._store = context, catalog, state, store

    def of(self, ref: SessionRef) -> Copies:
        return Copies.of(ref, self.sources(ref))

    def sources(self, ref: SessionRef) -> list[Source]:
        """All of a session's, but for the rescued copies of one that has been deleted."""
        family = self._of_this_conversation(ref)
        if not self.is_removed(ref):
            return family
        return [source for source in family if source.home and source.home.kind != "rescued"]

    def with_hidden(self, ref: SessionRef) -> Copies:
        return Copies.of(ref, self._of_this_conversation(ref))

    def _of_this_conversation(self, ref: SessionRef) -> list[Source]:
        family = self._catalog.family(ref)
        deleted = of_a_deleted_conversation(family, self._state.mirror_state(ref))
        return [source for source in family if source not in deleted] if deleted else family

    def is_removed(self, ref: SessionRef) -> bool:
        """Whether it has been deleted from the store, as far as anyone can tell on purpose."""
        state = self._state.mirror_state(ref)
        if not state.was_in(self._context.store.identity) or state.lost_by_store:
            return False
        is_known = state.is_gone or not (self._store.error or self._store.is_outdated(ref))
        return is_known and all(source.home for source in self._catalog.family(ref))

    def has_own_knowledge(self, row: Session) -> bool:
        """Whether this host knows more of a session than every host can read in the store."""
        if row.home or row.pid or row.run or row.ticket or row.acknowledged:
            return True
        return self._state.mirror_state(row.ref).knows_of_a_loss
