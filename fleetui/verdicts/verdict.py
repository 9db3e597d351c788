"""The verdict table: which copy is the true one, and whether the mirror is whole. Pure."""

from collections.abc import Callable

from msgspec import Struct

from fleetui.model.session import Authority, Mirror
from fleetui.model.text import count, entries
from fleetui.verdicts.compare import Comparison

_TURNS_NAMED = 6


class Circumstances(Struct, kw_only=True, gc=False):
    """What bears on a verdict besides the entries."""

    now: float
    """When the store was last read: nothing is overdue before the store has been asked."""
    grace: float = 10
    store_error: str | None = None
    in_cold_storage: bool = False
    """That error is of this session alone."""
    seen_absent: bool = False
    """The store last answered without it, and no mirroring writer has touched it since."""
    expected: bool = False
    """The store holds some of it, or for another reason should."""
    is_inferred: bool = False
    """It is expected only because others like it are stored."""
    removed: bool = False
    lost_by_store: bool = False
    """It was not removed on purpose."""
    rolled_back: bool = False
    """The store has been seen to lose some of its entries."""
    head_was_cut: bool = False
    """Its oldest entries were deleted from the store, and are left out of the comparison."""
    ticketed: bool = False
    failure: str | None = None
    """The latest reported failure that has not been made good."""
    unaccounted_failures: int = 0
    """Reported failures whose batch was written to a copy that is no longer here."""
    written_elsewhere: bool = False
    """Its writer's disk cannot be seen from here, and may have what no copy here has."""
    guarded: bool = False
    """`guard` is keeping a failed batch on disk, so what no copy has may well be there."""
    in_fallback: bool = False
    """It keeps that batch in the fallback, from where any host can deliver it."""
    live: bool = False
    written_at: float = 0
    mirrored_by_fleetui: bool = False
    mirroring_since: float = 0
    """When fleetui's live run began. The history that it started with gets `grace` from then."""
    expiring: bool = False
    """The harness will soon delete the local copy."""


class Verdict(Struct, frozen=True, gc=False):
    """Which copy is the true one and how the mirror stands, with the evidence and what to do."""

    authority: Authority
    mirror: Mirror
    evidence: tuple[str, ...]
    next_step: str | None = None
    at_risk: bool = False
    comparison: Comparison | None = None
    losses: int = 0
    review_at: float | None = None
    """When a pending tail becomes overdue."""


_REPAIR = "Run `fleetui mirror repair` to fill the store from the local copy."
_REJOIN = "Run `fleetui mirror repair` to put those turns back on the chain."
_SYNC = "Run `fleetui mirror sync` to bring the store up to date."
_UNSEEN = "Nothing is known to be missing, though a dropped tail could not be seen."
_NOT_EXPECTED = Verdict(
    "local", "off", ("The store holds none of this session, and nothing says that it should.",)
)


def judge(given: Circumstances, compared: Callable[[], Comparison]) -> Verdict:
    """`compared` is not called for the many sessions that the store has nothing to do with."""
    off = not given.expected and (given.store_error is None or given.seen_absent)
    if off and not given.ticketed:
        return _NOT_EXPECTED
    found = compared()
    verdict = _NOT_EXPECTED if off else _first_row_that_fits(given, found)
    evidence, next_step = verdict.evidence, verdict.next_step
    risk = None if verdict.mirror == "pending" else _risk(given, found)
    if risk:
        evidence, next_step = (*evidence, risk), next_step or _SYNC
    if given.failure and verdict.mirror in ("dropped", "lost", "unreachable"):
        evidence = (*evidence, f"Its writer reported a failed batch: {given.failure}")
    if verdict.mirror in ("dropped", "lost") and given.rolled_back and not given.removed:
        evidence = (*evidence, "The store once held more of it than it does now.")
    elif verdict.mirror == "dropped" and given.is_inferred:
        evidence = (*evidence, "The store has the other sessions that an SDK ran in its folder.")
    if given.head_was_cut and verdict.mirror != "unreachable":
        evidence = (*evidence, "Its oldest entries have been deleted from the store, as by age.")
    if found.only_rescued and verdict.mirror != "pending":
        evidence = (*evidence, f"A rescued copy keeps {entries(found.only_rescued)} safe.")
    has_spool = given.guarded and not given.in_fallback
    has_no_copy = verdict.authority == "local" and not (found.local or given.live or has_spool)
    return Verdict(
        "unknown" if has_no_copy else verdict.authority,
        verdict.mirror,
        evidence,
        next_step,
        risk is not None,
        found,
        verdict.losses,
        verdict.review_at,
    )


def _first_row_that_fits(given: Circumstances, found: Comparison) -> Verdict:
    if given.store_error is not None:
        said = f"The store cannot be read: {given.store_error}"
        step = (
            "Restore its objects."
            if given.in_cold_storage
            else "Restore the connection to the store."
        )
        return Verdict("unknown", "unreachable", (said,), step)
    if given.removed and given.lost_by_store:
        said = "The store once held this session, and has lost it."
        if found.local:
            return Verdict("local", "off", (said,), _SYNC)
        step = (
            "Restore the store, or run `fleetui mirror sync --removed` on a host that has a copy. "
            "If there is none: `fleetui ack store.lost`."
        )
        return Verdict("unknown", "lost", (said, "This host has no copy of it."), step)
    if given.removed:
        said = "The store once held this session, and it has since been removed whole."
        return Verdict("local", "off", (said,))
    if given.guarded and (found.lost or not found.missing_in_store):
        where = "in the fallback" if given.in_fallback else "on disk"
        said = f"The store lacks a batch that `guard` is keeping {where}."
        step = "The service or a node will deliver it, or run `fleetui mirror repair`."
        return Verdict("local", "dropped", (said,), step)
    if found.lost or given.unaccounted_failures:
        losses = found.lost + given.unaccounted_failures
        return _out_of_sight(found, losses) if given.written_elsewhere else _lost(found, losses)
    # What an SDK wrote was meant for the store, so it is an accident that the store went on.
    is_accident = found.recall is not None and found.only_sdk_entries_missing
    if found.missing_in_store and found.missing_locally and not is_accident:
        said = (
            f"Each side has entries that the other lacks: {found.missing_in_store:,} are only "
            f"local, and {found.missing_locally:,} only in the store."
        )
        step = "Run `fleetui mirror repair` to merge them, or to choose a side."
        return Verdict("diverged", "dropped", (said,), step)
    if found.local and (found.missing_in_store or found.disordered):
        return _store_falls_short(given, found)
    if found.is_off_the_chain:
        said = "The store has every entry, but not on the one chain that a resume follows."
        return Verdict("store", "dropped", (_forgets(found), said), _REJOIN)
    if not found.local:
        return _without_local_copy(found)
    if found.missing_locally:
        said = f"The store has all of the local copy and {entries(found.missing_locally)} more."
        step = "A resume will first write out the store's copy."
        return Verdict("store", "synced", (said, "The local copy is stale.", _UNSEEN), step)
    if found.store_is_rejoined:
        said = "The store's copy has had its turns rejoined since the local one was written."
        return Verdict(
            "store", "synced", (said,), "A resume will first write out the store's copy."
        )
    if found.lasting < found.local:
        said = f"The store has all {entries(found.local)}. The only whole local copy is temporary."
        return Verdict("store", "synced", (said,))
    return Verdict("both", "synced", (f"Both copies hold the same {entries(found.local)}.",))


def _out_of_sight(found: Comparison, losses: int) -> Verdict:
    said = (
        f"The store lacks at least {entries(found.lost)}."
        if found.lost
        else "A batch failed, and has not been seen to reach the store since.",
        "Its writer's host cannot be seen from here, and may still have a copy.",
    )
    step = "Run `fleetui mirror repair` there. If that host is gone or has done so: `fleetui ack`."
    evidence = (_forgets(found), *said) if found.forgets else said
    return Verdict("unknown", "dropped", evidence, step, losses=losses)


def _lost(found: Comparison, losses: int) -> Verdict:
    said = (
        f"At least {entries(found.lost)} that once existed cannot be found in any copy."
        if found.lost
        else "A batch failed to reach the store, and the copy it was written to is gone."
    )
    fullest: Authority = "local" if found.local >= found.stored else "store"
    if found.local and not (found.missing_in_store or found.missing_locally):
        fullest = "both"
    evidence = (said, _forgets(found)) if found.forgets else (said,)
    step = "Look for another copy, on another host or in a backup. If there is none: `fleetui ack`."
    return Verdict(fullest, "lost", evidence, step, losses=losses)


def _without_local_copy(found: Comparison) -> Verdict:
    if not found.stored:
        return Verdict("local", "off", ("There are no entries to mirror yet.",))
    said = (f"Only the store has this session, with {entries(found.stored)}.", _UNSEEN)
    return Verdict("store", "sole", said, "A resume will first write out the store's copy.")


def _store_falls_short(given: Circumstances, found: Comparison) -> Verdict:
    turns = f", in {_turns(found.missing_turns)}" if found.missing_turns else ""
    lacks = f"The store lacks {entries(found.missing_in_store)}{turns}."
    is_broken = found.has_hole or found.disordered or found.is_off_the_chain
    if not (is_broken or given.failure or given.rolled_back):
        if found.overdue_since is None and given.live:
            return Verdict("local", "pending", (lacks, "They belong to the turn in progress."))
        # No entry was finished after its file was last written, whatever its timestamp says.
        finished = min(found.overdue_since or given.written_at, given.written_at)
        due = max(finished, given.mirroring_since) + given.grace
        if given.now < due:
            said = (lacks, "They were written just now, and may be on their way.")
            return Verdict("local", "pending", said, review_at=due)
        if found.plain_tail and not given.mirrored_by_fleetui:
            said = (lacks, "A plain CLI wrote them, and nothing was mirroring it.")
            return Verdict("local", "behind", said, _SYNC)
    evidence = [_forgets(found)] if found.forgets else []
    if found.missing_in_store:
        evidence.append(
            f"The store lacks {entries(found.missing_in_store)}." if evidence else lacks
        )
    if found.disordered:
        evidence.append("The store holds entries in the wrong order.")
    if found.missing_locally:
        evidence.append(f"It also has {entries(found.missing_locally)} that a repair will keep.")
    return Verdict("local", "dropped", tuple(evidence), _REPAIR)


def _forgets(found: Comparison) -> str:
    turns = [turn.number for turn in found.forgotten]
    return f"A resume from the store would forget {_turns(turns)}."


def _risk(given: Circumstances, found: Comparison) -> str | None:
    if found.only_temporary:
        return f"Only a temporary folder holds {entries(found.only_temporary)}: it goes at exit."
    if given.in_cold_storage:  # What the store lacks of it is not known.
        return None
    if given.expiring and (exposed := found.missing_in_store - found.in_rescued):
        return f"The harness is about to clean up the only copy of {entries(exposed)}."
    return None


def _turns(turns: list[int]) -> str:
    if len(turns) > _TURNS_NAMED:
        return f"{count(len(turns), 'turn')} from turn {turns[0]} on"
    return f"{'turns' if len(turns) > 1 else 'turn'} {', '.join(map(str, turns))}"
