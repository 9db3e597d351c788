"""Hearing which sessions have changed, from the index's log and the mirror states."""

import os
import time
from collections.abc import Collection, Iterable
from itertools import chain

import msgspec

from fleetui import __version__
from fleetui.harnesses import HARNESSES
from fleetui.model.session import Session, SessionRef
from fleetui.observe.indexing.index import Index, Ranks
from fleetui.sessions.row_keeper import RowKeeper
from fleetui.sessions.saved_rows import Position, SavedRows, rows_path
from fleetui.state.cache import StateCache
from fleetui.state.context import Context
from fleetui.state.database import remove_database
from fleetui.state.erasure import URGENT
from fleetui.state.mirror_state import MirrorState
from fleetui.verdicts.store_status import StoreStatus

BATCH = 250
"""How many rows are made and saved at a time."""
_FLOOD = 2_000
"""So many changes at once are listed in the file of rows, and not kept in memory."""
_NO_BEARING_ON_ROWS = {"theme": "", "keys": {}, "read_only": False, "metrics": None, "alerts": ()}


class News:
    """The sessions whose rows are to be redone: a few in `touched`, and a flood in the backlog."""

    def __init__(
        self,
        context: Context,
        index: Index,
        state: StateCache,
        store: StoreStatus,
        keeper: RowKeeper,
    ) -> None:
        self.touched: dict[SessionRef, None] = {}
        self.questions: dict[SessionRef, None] = {}
        """The sessions to ask the store about."""
        self._context, self._index, self._state = context, index, state
        self._store, self._keeper, self._rows = store, keeper, keeper.rows
        self._revision = 0
        """Of the index's log, as far as it has been heard."""
        self._backlog_as_of = 0.0

    def open_saved_rows(self, price_edition: object) -> set[SessionRef]:
        """Returns the sessions with a run, a ticket or a switch, whose rows may be outdated."""
        self._keeper.start_backlog_again()
        self._backlog_as_of = time.time()
        state = self._state
        marked = state.refresh()
        if self._rows.saved is None:
            marked |= {*state.latest_run, *state.ticket_of, *state.switched_from}
            marked.update(state.switched_to, state.sightings, state.annotations)
            self._take_up(self._rows_path(price_edition))
        self.hear_sources(put_off=True)
        self.hear_states(put_off=True)
        return marked

    def _take_up(self, path: str) -> None:
        saved = SavedRows(path)
        states, position = self._state.mirror_records, saved.position()
        if position and position.states > states.revision():  # An earlier state was put back.
            saved.database.close()
            remove_database(saved.database.path)
            saved, position = SavedRows(path), None
        self._rows.saved = saved
        start = self._keeper.saved_to = position or Position(0, states.revision())
        self._revision, self._state.mirror_revision = start
        if position is None:  # These have a row though no source may be left of them.
            missed = chain(states.each("with_losses"), states.each("owed"))
            self._take_news({ref: URGENT for ref, _ in missed}, put_off=True)

    def _rows_path(self, price_edition: object) -> str:
        """Processes share their rows only if all this is the same for them."""
        context = self._context
        settings = msgspec.structs.replace(context.settings, **_NO_BEARING_ON_ROWS)
        homes = [harness.home(context.env) for harness in HARNESSES.values()]
        code = __version__, Session.__struct_fields__, price_edition
        data = self._index.epoch, os.stat(context.database.path).st_ino, context.store.identity
        return rows_path(context.path("cache"), repr((settings, homes, code, data)).encode())

    def touch(self, refs: Iterable[SessionRef]) -> None:
        """Have the next `update` look at these sessions again."""
        self.touched |= dict.fromkeys(refs)

    def touch_outdated(self, refs: Iterable[SessionRef], since: float) -> None:
        self.touch(known := [ref for ref in refs if ref.harness in HARNESSES])
        self.questions |= dict.fromkeys(self._store.mark_outdated(known, since))

    def reload_state(self, own: Collection[SessionRef] = ()) -> None:
        """Take in what any process has written. What this one wrote for `own` is no news to it."""
        marked = self._state.refresh()
        self.touch_outdated(filter(self.has_a_place, marked), time.time())
        self.hear_states(own)

    def has_a_place(self, ref: SessionRef) -> bool:
        """A table of a few sessions takes no notice of the others."""
        return bool(self._rows.saved) or ref in self._rows.held or ref in self.touched

    def hear_states(self, own: Collection[SessionRef] = (), *, put_off: bool = False) -> None:
        is_opening, now = put_off, time.time()
        while states := self._state.mirror_changes(_FLOOD):
            put_off |= len(states) == _FLOOD
            news = [
                ref
                for ref, state in states.items()
                if self.has_a_place(ref) and not self._only_repeats_its_row(ref, state)
            ]
            foreign = [ref for ref in news if ref not in own]
            if not self._take_news(dict.fromkeys(news, URGENT), put_off=put_off):
                self.touch_outdated(foreign, now)
            elif foreign and not is_opening:
                self._backlog_as_of = now
            if put_off:
                self._state.forget_some()

    def _only_repeats_its_row(self, ref: SessionRef, state: MirrorState) -> bool:
        """Most states say no more than that the store has the session, and that all is well."""
        if state != MirrorState(store=self._context.store.identity, verdict=state.verdict):
            return False
        row = self._rows.get(ref)
        if row is None or row.mirror not in ("synced", "sole"):
            return False
        return state.verdict in (None, (row.authority, row.mirror))

    def hear_sources(self, *, put_off: bool = False) -> None:
        self.touch(list(filter(self.has_a_place, self._index.take_unlogged())))
        while self._rows.saved:
            ranks, self._revision = self._index.logged(self._revision, _FLOOD)
            put_off |= len(ranks) >= _FLOOD
            self._take_news(ranks, put_off=put_off)
            if len(ranks) < _FLOOD:
                return

    def _take_news(self, ranks: Ranks, *, put_off: bool) -> bool:
        """Returns whether they have gone to the backlog. If not, they have been touched."""
        ranks = {ref: rank for ref, rank in ranks.items() if ref.harness in HARNESSES}
        self._keeper.owe(ranks)
        if put_off and ranks and self.save_rows(even_if_none=True):
            self._keeper.start_backlog_again()
            return True
        self.touch(ranks)
        return False

    def take_backlog(self, least_rank: float, most: int = BATCH) -> int:
        """Touch the next of the sessions whose rows are still to be made, and say how many."""
        self.hear_sources()
        ranks = self._keeper.take_backlog(least_rank, most)
        self.touch(ranks)
        urgent = (ref for ref, rank in ranks.items() if rank >= URGENT)
        self.touch_outdated(urgent, self._backlog_as_of)
        return len(ranks)

    def save_rows(self, *, even_if_none: bool = False) -> bool:
        """Not while this process knows more than the files that the position refers to."""
        if self._index.is_behind or self._context.database.trouble:
            return False
        position = Position(self._revision, self._state.mirror_revision)
        return self._keeper.save(position, even_if_none=even_if_none)

    def touch_unless_asked_since_opening(self, refs: Iterable[SessionRef]) -> None:
        self.touch_outdated(refs, self._backlog_as_of)

    def take_questions(self) -> dict[SessionRef, None]:
        asked, self.questions = self.questions, {}
        return asked
