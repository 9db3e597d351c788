"""Telling what the store has lost from what was taken out of it on purpose.

docs/retention.md has the rules. What is decided goes into the sessions' mirror states before the
index forgets the evidence, so every process comes to the same verdict.
"""

import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from fleetui import log
from fleetui.model.session import SessionRef
from fleetui.model.text import count
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.source import Source, SourceRead
from fleetui.state.context import Context
from fleetui.state.erasure import erase_derived_text
from fleetui.state.incidents import StoreIncidents
from fleetui.state.mirror_state import MirrorStates
from fleetui.stores.backend import Key
from fleetui.stores.facts import server_facts

MANY = 10
"""Fewer sessions than this can go at once on an ordinary day."""
_SHORTEST_RETENTION = 3_600
_ADVICE = (
    "`fleetui ls mirror:lost` lists them. Restore the store, or put back those that have a copy "
    "with `fleetui mirror sync --removed`; `fleetui ack store.lost` accepts the rest"
)
PARTLY_DELETED = (
    "It was deleted under one project key, but the store has it under another, which may include "
    "the deleted turns. `fleetui mirror rm` removes that too."
)


class GoneStream(NamedTuple):
    """A stream that the store no longer has, as it was last read."""

    source: Source
    ids: list[str]


class StoreMemory:
    """Is told what the store no longer holds. One look's news is judged together."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.facts = server_facts(context.store)
        self._edited: set[SessionRef] = set()
        self._identity = context.store.identity
        self._states = MirrorStates(context.database)
        self._incidents = StoreIncidents(context)
        self.rolled_back: dict[SessionRef, Source] = {}
        self.concerned: set[SessionRef] = set()
        """The sessions whose mirror states this look has changed."""
        self._lost, self._is_wholesale, self._has_raised = 0, False, False

    def begin_look(self) -> None:
        self.rolled_back, self.concerned = {}, set()
        self._lost, self._is_wholesale, self._has_raised = 0, False, False

    def stream_was_replaced(self, before: Source, held: list[str], read: SourceRead) -> None:
        """A stream has been read again from its start. `held` are the entries that it had."""
        facts, holds = read.source.facts, read.ledger.ids
        still_there = set(holds)
        gone = [entry for entry in held if entry not in still_there]
        if not gone or facts.joins > before.facts.joins:
            return
        ref, name = before.owner, before.place.part
        self.concerned.add(ref)
        is_head = gone == held[: len(gone)]
        if is_head and (len(gone) < len(held) or (facts.gaps and _is_old(before))):
            self._context.database.eventually(lambda: self._states.head_was_cut(ref, name, gone))
        elif len(gone) == len(held) and (began := _began_afresh(before, read.source)):
            self._context.database.eventually(lambda: self._states.found_begun_afresh(ref, began))
        # With other work in their place, a person has chosen a branch, and these are in a fork.
        elif still_there.issubset(held) or facts.sdk:
            self.rolled_back[ref] = before
            self._context.database.eventually(lambda: self._states.rolled_back(ref, name, gone))

    def judge(self, gone: Mapping[Key, GoneStream], kept: Collection[Source]) -> None:
        """`kept` are the streams that this look has found still there, as they were before it.

        Where very many have gone, it is called for a part of them at a time.
        """
        gone = {key: stream for key, stream in gone.items() if self._is_news(stream.source.owner)}
        if not gone and len(self.rolled_back) < MANY:
            return
        present = {source.owner for source in kept}
        transcripts_left = {source.owner for source in kept if not source.place.part}
        intact = _last_writes(source for source in kept if source.owner not in self.rolled_back)
        removed = _last_writes(s for s, _ in gone.values() if s.owner not in present)
        oldest = min(intact.values(), default=0)
        aged = min(oldest, time.time() - _SHORTEST_RETENTION)
        expired = {ref for ref, written in removed.items() if written < aged}

        evicted = self.facts.still_listed(gone.keys()) if gone else set()
        # A list with a time to live also leaves its name in the index.
        by_age = {key for key in evicted if (gone[key].source.modified or 0) < aged}
        if by_age and not self.facts.has_evicted():
            evicted -= by_age
        lost = {gone[key].source.owner for key in evicted}
        recent = {ref: written for ref, written in removed.items() if ref not in expired}
        recent |= _last_writes(self.rolled_back.values())
        self._is_wholesale |= len(self.rolled_back) >= MANY or _is_wholesale(recent, intact)
        if self._is_wholesale:
            lost |= recent.keys()
        self.concerned.update(stream.source.owner for stream in gone.values())
        rolled_back, self._lost = self.rolled_back, self._lost + len(lost)
        how = "that it still lists, as by eviction" if evicted else "or their last turns at once"

        def write() -> None:
            for key, (source, ids) in gone.items():
                ref, name = source.owner, source.place.part
                if ref not in present and ref in lost:
                    self._states.lost_by_the_store(
                        ref, self._identity, {name: ids[-1:]}, source.facts.cwd
                    )
                elif ref not in present:
                    self._states.found_removed(ref, self._identity)
                elif ids and (key in evicted or ref in rolled_back):
                    self._states.rolled_back(ref, name, ids)
                elif ids:
                    self._states.head_was_cut(ref, name, ids)
                    if not name and ref in transcripts_left:
                        self._states.found_partly_deleted(ref)
                        self._context.events.record("mirror.removed", ref, PARTLY_DELETED)
            if lost:
                self._raise_the_alarm(self._lost, how)

        self._context.database.eventually(write)

    def is_sought(self, ref: SessionRef) -> bool:
        """Whether the store held it when it was last seen."""
        state = self._states.of(ref)
        return state.store == self._identity and not state.is_gone

    def check_new_index(self, is_stored: Callable[[list[SessionRef]], bool]) -> None:
        """With a new index, the mirror states are all that is known of what the store held."""
        sample = self._states.sample_held_by(self._identity, 2 * MANY)
        if len(sample) < MANY or is_stored(sample):
            return

        def write() -> None:
            lost = 0
            for ref, state in self._states.each():
                if state.store == self._identity and not state.is_gone:
                    self._states.lost_by_the_store(ref, self._identity, {})
                    self.concerned.add(ref)
                    lost += 1
            self._raise_the_alarm(lost, "at once")

        self._context.database.eventually(write)

    def text_was_edited(self, ref: SessionRef) -> None:
        self._edited.add(ref)

    def erase_edited_text(self, index: Index) -> None:
        """It may have been redacted. Call this once the index has the new reading."""
        if self._edited:
            with log.tolerating("erasing edited text", OSError, sqlite3.Error):
                erase_derived_text(self._context, self._edited)
                index.database.empty_log()
                self._edited = set()

    def _is_news(self, ref: SessionRef) -> bool:
        """Not if fleetui deleted it, or another process has seen it go."""
        return not self._states.of(ref).is_gone

    def _raise_the_alarm(self, sessions: int, how: str) -> None:
        what = f"the {self._context.store.label} store has lost {count(sessions, 'session')} {how}"
        if self._has_raised or not self._incidents.is_open("store.lost"):
            self._has_raised = True
            self._incidents.open("store.lost", f"{what}. {_ADVICE}")


def _began_afresh(before: Source, now: Source) -> float | None:
    """When a service began a new conversation in place of the one that was stored, if it did."""
    facts, began = now.facts, now.facts.created_at
    is_new = facts.sdk and not (facts.gaps or now.place.part)
    return began if is_new and began and began > (before.facts.active_at or began) else None


def _is_old(source: Source) -> bool:
    return (source.modified or 0) < time.time() - _SHORTEST_RETENTION


def _last_writes(sources: Iterable[Source]) -> dict[SessionRef, float]:
    """By session. A subagent that has an id of its own is no session."""
    written: dict[SessionRef, float] = {}
    for source in sources:
        if not source.facts.parent:
            written[source.owner] = max(written.get(source.owner, 0), source.modified or 0)
    return written


def _is_wholesale(gone: Mapping[SessionRef, float], intact: Mapping[SessionRef, float]) -> bool:
    """Half of the store, as by a flush; or all that was written last, as by a restore."""
    latest = max(intact.values(), default=0)
    were_the_latest = sum(written > latest for written in gone.values()) >= MANY
    return len(gone) >= MANY and (len(gone) >= len(intact) or were_the_latest)
