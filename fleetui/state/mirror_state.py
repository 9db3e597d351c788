"""What fleetui has learnt about a session's mirror that the copies themselves cannot show.

It changes only through the named transitions here.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from fleetui.harnesses.reading import TurnState
from fleetui.model.session import ALARMS, Authority, Mirror, SessionRef
from fleetui.state.database import Database
from fleetui.state.records import PatchableRecords

FAILURES_KEPT = 20
FALLBACK = "fallback"
Selection = Literal["unerased", "owed", "with_losses"]
_SELECTIONS: dict[Selection, str] = {
    "unerased": """instr(document, '"removed') AND NOT instr(document, '"erased"')""",
    "owed": """(instr(document, '"lost_by_store"') OR instr(document, '"once_held"'))""",
    "with_losses": """(instr(document, '"failures"') OR instr(document, '"vanished"'))""",
}
"""A field is in a document only if it is set. These find a few among millions, and some extra."""
_INDEXES = ";".join(
    f"CREATE INDEX notes_{name} ON notes (revision) WHERE {where}"
    for name, where in _SELECTIONS.items()
)
_PAGE = 1_000


class Baseline(Struct, frozen=True, omit_defaults=True):
    """What the store held when a failure on another host was first heard of."""

    turns: int
    """Those that had ended before the report."""
    is_stale: bool = False
    """The store was down, and may have held more than this host had read."""
    had_hole: bool = False
    """It has since been seen to lack an entry that a later one follows."""


class FallbackStream(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one stream's batches in the fallback say, as far as a row needs it."""

    written_at: float
    """When the last of them was accepted."""
    entries: int = 0
    turn: TurnState | None = None
    active_at: float | None = None
    resets_at: float | None = None
    sdk: bool = False
    cwd: str | None = None
    title: str | None = None
    created_at: float | None = None


class Failure(Struct, frozen=True, omit_defaults=True):
    """A batch that a writer reported it could not store, not yet made good."""

    time: float
    error: str
    part: str = ""
    path: str | None = None
    """The local file that the batch was written to, if the report says."""
    spool: str | None = None
    """The folder in which `guard` keeps the batch until it is delivered, or `FALLBACK`."""
    last: str | None = None
    """The batch's last entry, if the report says. Once the store has that, it is made good."""
    baseline: Baseline | None = None
    waiting: FallbackStream | None = None


class MirrorState(Struct, frozen=True, omit_defaults=True):
    """One session's history with the store, which a verdict needs besides the copies."""

    store: str | None = None
    """The identity of the store that last held any of the session."""
    removed: bool = False
    """That store has since lost all of it at once, as to a retention job."""
    removed_at: float | None = None
    """When it was found to have been deleted. fleetui's own copies are hidden from then on."""
    erased: bool = False
    """Those copies have been erased."""
    deleted_at: float | None = None
    deleted_before: float | None = None
    """When an earlier conversation with this id was found deleted, and by when it had ended."""
    partly_deleted: bool = False
    """It was deleted under one project key, and is still stored under another."""
    lost_by_store: bool = False
    """It went in an eviction or a flush, and not on purpose. Every copy is kept."""
    is_written_off: bool = False
    """A person has acknowledged the `store.lost` that it was part of."""
    began_again: bool = False
    """It was written again after it had gone, and has not been whole since."""
    cut: dict[str, list[str]] = {}
    """By stream, the oldest entries, which the store's owner has deleted."""
    once_held: dict[str, list[str]] = {}
    """By stream, entries that the store had and has lost."""
    verdict: tuple[Authority, Mirror] | None = None
    """The last verdict that was neither pending nor unreachable."""
    mirrored_to: str | None = None
    """The identity of the store that fleetui has undertaken to mirror it to."""
    mirroring: bool = False
    """fleetui must store the tail: a run is being mirrored, or ended without its last flush."""
    failures: list[Failure] = []
    vanished: dict[str, list[str]] = {}
    """By stream, entries seen only in a local copy that is now gone."""
    set_aside: list[str] = []
    """Files that a person's choice of branch moved to a fork, which is no loss."""
    cwd: str | None = None
    """Kept for a session whose every copy has vanished."""
    repair_queued: bool = False
    acknowledged: int = 0
    """How many losses a person has accepted. A further one is an alarm again."""

    @property
    def is_alarming(self) -> bool:
        return bool(self.failures) or (self.verdict is not None and self.verdict[1] in ALARMS)

    @property
    def knows_of_a_loss(self) -> bool:
        return bool(self.failures or self.vanished)

    @property
    def in_fallback(self) -> bool:
        return any(failure.spool == FALLBACK for failure in self.failures)

    @property
    def fallback_streams(self) -> dict[str, FallbackStream]:
        """By name. The main one's is empty."""
        return {failure.part: failure.waiting for failure in self.failures if failure.waiting}

    @property
    def is_gone(self) -> bool:
        return self.removed or self.lost_by_store or self.removed_at is not None

    @property
    def store_owes(self) -> bool:
        """The store has lost some or all of it, and no person has accepted that."""
        is_short = self.lost_by_store or bool(self.once_held and not self.acknowledged)
        return is_short and not self.is_written_off

    @property
    def awaits_the_store(self) -> bool:
        """It went in a `store.lost` that nobody has accepted yet."""
        return self.lost_by_store and not self.is_written_off

    def back_in_the_store(self, begins_at: float | None) -> "MirrorState":
        """After a deletion. What was restored begins as it did, so no copy is older than that."""
        if self.removed_at is None:
            return self
        before = min(self.removed_at, begins_at or self.removed_at)
        return replace(self, deleted_at=self.removed_at, deleted_before=before)

    def was_in(self, store: str) -> bool:
        """One that was deleted before any look at the store was in whichever is watched."""
        return self.store == store or (self.removed and self.store is None)

    def measured(self, failures: list[Failure]) -> "MirrorState":
        """With its failures' baselines, and without those whose batches have arrived."""
        if failures == self.failures:
            return self
        return replace(self, failures=failures, acknowledged=self.acknowledged if failures else 0)

    def judged(
        self,
        verdict: tuple[Authority, Mirror] | None,
        *,
        held_by: str | None,
        removed: bool,
        failures_are_over: bool,
        loss_is_over: bool,
        is_whole: bool,
        cut: dict[str, list[str]],
    ) -> "MirrorState":
        """The state that a verdict leads to, for `MirrorStates.save_judged`."""
        is_deleted = removed and not self.lost_by_store
        # The store may yet be restored, and then what was wrong before is wrong again.
        is_suspended = removed and self.lost_by_store
        loss_is_over = loss_is_over and not is_suspended
        return replace(
            self,
            verdict=verdict or self.verdict,
            store=held_by or self.store,
            removed=removed,
            removed_at=(self.removed_at or time.time()) if is_deleted else None,
            erased=self.erased and is_deleted,
            partly_deleted=self.partly_deleted and not removed,
            lost_by_store=is_suspended,
            is_written_off=self.is_written_off and not is_whole,
            began_again=(self.began_again or self.is_gone) and not (removed or is_whole),
            cut={} if is_deleted else cut,
            once_held={} if is_deleted or is_whole else self.once_held,
            failures=[] if failures_are_over and not is_suspended else self.failures,
            vanished={} if loss_is_over else self.vanished,
            acknowledged=0 if loss_is_over else self.acknowledged,
        )


NOTHING_KNOWN = MirrorState()


def _with(entries: dict[str, list[str]], stream: str, ids: Iterable[str]) -> dict[str, list[str]]:
    return entries | {stream: list(dict.fromkeys((*entries.get(stream, ()), *ids)))}


def key_of_session(ref: SessionRef) -> str:
    return f"{ref.harness}/{ref.id}"


class MirrorStates:
    """Every session's `MirrorState` in the database, with a method for each way it can change."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._records = PatchableRecords(database, "notes", MirrorState)
        database.require("notes_selections", (_INDEXES,))

    def of(self, ref: SessionRef) -> MirrorState:
        return self._records.get(key_of_session(ref)) or NOTHING_KNOWN

    def changes(
        self, after: int, limit: int = -1, where: str = "TRUE"
    ) -> tuple[dict[SessionRef, MirrorState | None], int]:
        """The states that have changed since a revision, and the revision of the last of them."""
        changed, revision = self._records.changes(after, limit, where)
        return {SessionRef(*key.split("/", 1)): state for key, state in changed.items()}, revision

    def revision(self) -> int:
        return self._records.revision()

    def each(self, selection: Selection | None = None) -> Iterator[tuple[SessionRef, MirrorState]]:
        """All of them or a selection, a page at a time. One that is changed meanwhile may recur."""
        where, states, revision = _SELECTIONS[selection] if selection else "TRUE", None, 0
        last = self.revision()
        while states != {} and revision < last:
            states, revision = self.changes(revision, _PAGE, where)
            yield from ((ref, state) for ref, state in states.items() if state)

    def starting_with(self, harness: str, prefix: str, most: int) -> list[SessionRef]:
        start = key_of_session(SessionRef(harness, prefix))
        query = "SELECT key FROM notes WHERE key >= ? AND key < ? LIMIT ?"
        keys = self.database.query(query, start, start + "\U0010ffff", most)
        return [SessionRef(*key.split("/", 1)) for (key,) in keys]

    def sample_held_by(self, store: str, number: int) -> list[SessionRef]:
        """Some of the sessions that a store is known to hold, chosen by chance: ids are random."""
        held: list[SessionRef] = []
        for (key,) in self.database.each("SELECT key FROM notes ORDER BY key"):
            state = self.of(ref := SessionRef(*key.split("/", 1)))
            if state.store == store and not state.is_gone:
                held.append(ref)
            if len(held) == number:
                break
        return held

    def begin_mirroring(self, ref: SessionRef, store: str) -> None:
        """A run is being mirrored. Until `end_mirroring`, whatever the store lacks is owed."""
        self._change(ref, lambda was: replace(was, mirrored_to=store, mirroring=True))

    def end_mirroring(self, ref: SessionRef, *, flushed: bool) -> None:
        self._change(ref, lambda was: replace(was, mirroring=not flushed))

    def begin_following(self, ref: SessionRef, store: str) -> None:
        """A dashboard or node mirrors somebody else's run, for as long as it happens to be up."""
        self._change(ref, lambda was: replace(was, mirrored_to=store))

    def add_failure(self, ref: SessionRef, failure: Failure) -> None:
        self._change(
            ref, lambda was: replace(was, failures=[*was.failures, failure][-FAILURES_KEPT:])
        )

    def locate_last_failure(self, ref: SessionRef, path: str | None) -> None:
        """A second report of the same failure has named the file that the batch is in."""

        def located(was: MirrorState) -> MirrorState:
            last = [replace(failure, path=failure.path or path) for failure in was.failures[-1:]]
            return replace(was, failures=was.failures[:-1] + last)

        self._change(ref, located)

    def backlog_delivered(self, ref: SessionRef, part: str) -> None:
        """`guard`'s batches for one stream are in the store, so their failures cost nothing."""

        def delivered(was: MirrorState) -> MirrorState:
            left = [each for each in was.failures if not (each.spool and each.part == part)]
            return replace(was, failures=left)

        self._change(ref, delivered)

    def waits_in_fallback(self, ref: SessionRef, failures: Iterable[Failure]) -> None:
        """One for each stream that has batches in the fallback now, or none."""

        def replaced(was: MirrorState) -> MirrorState:
            others = [each for each in was.failures if each.spool != FALLBACK]
            return replace(was, failures=[*others, *failures][-FAILURES_KEPT:])

        self._change(ref, replaced)

    def entries_vanished(
        self, ref: SessionRef, stream: str, ids: Iterable[str], cwd: str | None
    ) -> None:
        self._change(
            ref,
            lambda was: replace(was, vanished=_with(was.vanished, stream, ids), cwd=was.cwd or cwd),
        )

    def head_was_cut(self, ref: SessionRef, stream: str, ids: Iterable[str]) -> None:
        self._change(ref, lambda was: replace(was, cut=_with(was.cut, stream, ids)))

    def rolled_back(self, ref: SessionRef, stream: str, ids: Iterable[str]) -> None:
        self._change(ref, lambda was: replace(was, once_held=_with(was.once_held, stream, ids)))

    def found_removed(self, ref: SessionRef, store: str) -> None:
        self._change(ref, lambda was: replace(was, store=store, removed_at=time.time()))

    def found_begun_afresh(self, ref: SessionRef, begins_at: float) -> None:
        """It was deleted and begun again under its id, all between two looks."""
        self._change(
            ref,
            lambda was: replace(
                MirrorState(store=was.store, mirrored_to=was.mirrored_to),
                deleted_at=time.time(),
                deleted_before=begins_at,
                failures=[failure for failure in was.failures if failure.time >= begins_at],
            ),
        )

    def found_partly_deleted(self, ref: SessionRef) -> None:
        self._change(ref, lambda was: replace(was, partly_deleted=True))

    def lost_by_the_store(
        self,
        ref: SessionRef,
        store: str,
        last_entries: dict[str, list[str]],
        cwd: str | None = None,
    ) -> None:
        """By its `last_entries`, a session that is restored is told from one that begins again."""
        held = {stream: ids for stream, ids in last_entries.items() if ids}
        self._change(
            ref,
            lambda was: replace(
                was,
                store=store,
                lost_by_store=True,
                is_written_off=False,
                once_held=held | was.once_held,
                cwd=was.cwd or cwd,
            ),
        )

    def write_off_what_the_store_lost(self) -> None:
        for ref, state in self.changes(0)[0].items():
            if state and state.store_owes:
                self._change(ref, lambda was: replace(was, is_written_off=True))

    def copies_were_erased(self, ref: SessionRef) -> None:
        self._change(ref, lambda was: replace(was, erased=was.is_gone))

    def set_aside(self, ref: SessionRef, paths: Iterable[str]) -> None:
        """These files are about to be removed, since a fork now has what they hold."""
        self._change(
            ref, lambda was: replace(was, set_aside=[*was.set_aside, *paths], once_held={})
        )

    def repair_ended(
        self, ref: SessionRef, store: str, *, wrote: bool, queued: bool, is_live: bool
    ) -> None:
        """A sync or a repair has done what it could. With no writer left, no tail is owed."""
        self._change(
            ref,
            lambda was: replace(
                was,
                repair_queued=queued,
                mirroring=was.mirroring and is_live,
                mirrored_to=store if wrote or queued else was.mirrored_to,
                store=store if wrote else was.store,
                removed=was.removed and not wrote,
                removed_at=None if wrote else was.removed_at,
                lost_by_store=was.lost_by_store and not wrote,
            ),
        )

    def removed_by_a_person(self, ref: SessionRef, store: str) -> None:
        """Forget all but the removal, which keeps the session from being put back unasked."""
        self._change(ref, lambda _: MirrorState(store=store, removed=True))

    def deleted_on_purpose(self, ref: SessionRef) -> None:
        """As `removed_by_a_person`, from whichever store held it."""
        self._change(ref, lambda was: MirrorState(store=was.store, removed=True))

    def accept_loss(self, ref: SessionRef, losses: int) -> None:
        self._change(ref, lambda was: replace(was, acknowledged=losses))

    def save_judged(self, ref: SessionRef, before: MirrorState, after: MirrorState) -> bool:
        """False if the state is no longer the one that the verdict was based on."""
        with self.database.transaction():
            if is_current := self.of(ref) == before:
                self._change(ref, lambda _: after)
            return is_current

    def _change(self, ref: SessionRef, change: Callable[[MirrorState], MirrorState]) -> None:
        def changed(document: dict[str, Any] | None) -> dict[str, Any]:
            own = MirrorState.__struct_fields__
            newer = {name: value for name, value in (document or {}).items() if name not in own}
            return newer | dict(to_builtins(change(self.of(ref))))

        self._records.documents.update(key_of_session(ref), changed)
