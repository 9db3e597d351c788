"""What fleetui has learnt about a session's mirror that the copies themselves cannot show.

It changes only through the named transitions here.
"""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from fleetui.model.session import ALARMS, Authority, Mirror, SessionRef
from fleetui.state.database import Database
from fleetui.state.records import PatchableRecords

FAILURES_KEPT = 20


class Failure(Struct, frozen=True, omit_defaults=True):
    """A batch that a writer reported it could not store, not yet made good."""

    time: float
    error: str
    part: str = ""
    path: str | None = None
    """The local file that the batch was written to, if the report says."""
    spool: str | None = None
    """The folder in which `guard` keeps the batch until it is delivered."""


class MirrorState(Struct, frozen=True, omit_defaults=True):
    """One session's history with the store, which a verdict needs besides the copies."""

    store: str | None = None
    """The identity of the store that last held any of the session."""
    removed: bool = False
    """That store has since lost all of it at once, as to a retention job."""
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

    def judged(
        self,
        verdict: tuple[Authority, Mirror] | None,
        *,
        held_by: str | None,
        removed: bool,
        failures_are_over: bool,
        loss_is_over: bool,
    ) -> "MirrorState":
        """The state that a verdict leads to, for `MirrorStates.save_judged`."""
        return replace(
            self,
            verdict=verdict or self.verdict,
            store=held_by or self.store,
            removed=removed,
            failures=[] if failures_are_over else self.failures,
            vanished={} if loss_is_over else self.vanished,
            acknowledged=0 if loss_is_over else self.acknowledged,
        )


NOTHING_KNOWN = MirrorState()


def key_of_session(ref: SessionRef) -> str:
    return f"{ref.harness}/{ref.id}"


class MirrorStates:
    """Every session's `MirrorState` in the database, with a method for each way it can change."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._records = PatchableRecords(database, "notes", MirrorState)

    def of(self, ref: SessionRef) -> MirrorState:
        return self._records.get(key_of_session(ref)) or NOTHING_KNOWN

    def changes(self, after: int) -> tuple[dict[SessionRef, MirrorState | None], int]:
        """The states that have changed since a revision, and the revision now."""
        changed, revision = self._records.changes(after)
        return {SessionRef(*key.split("/", 1)): state for key, state in changed.items()}, revision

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

    def entries_vanished(
        self, ref: SessionRef, stream: str, ids: Iterable[str], cwd: str | None
    ) -> None:
        def with_vanished(was: MirrorState) -> MirrorState:
            gone = list(dict.fromkeys((*was.vanished.get(stream, ()), *ids)))
            return replace(was, vanished=was.vanished | {stream: gone}, cwd=was.cwd or cwd)

        self._change(ref, with_vanished)

    def set_aside(self, ref: SessionRef, paths: Iterable[str]) -> None:
        """These files are about to be removed, since a fork now has what they hold."""
        self._change(ref, lambda was: replace(was, set_aside=[*was.set_aside, *paths]))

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
