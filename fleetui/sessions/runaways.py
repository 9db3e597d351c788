"""Whether a session is running away, from counted facts."""

from fleetui.model import labels
from fleetui.model.session import Session
from fleetui.model.settings import Budget
from fleetui.model.text import one_line
from fleetui.verdicts.copies import Copy

REPEATS = 5
"""So many failures of one call are a loop."""
NEARLY_USED = 90
_ACTIVE_FOR = 600
"""A session that rests between turns for less than this is still spending."""


def flag_runaways(row: Session, lead: Copy, budget: Budget, now: float) -> float | None:
    """Set `runaways` on a row that has its state. Returns when the clock will change them."""
    is_at_work = row.state in ("working", "waiting") or (row.state, row.pid) == ("unknown", None)
    rests_at = (row.updated_at or 0) + _ACTIVE_FOR
    if not (is_at_work or (now < rests_at and (row.pid or row.sdk or row.writer_unseen))):
        return None
    found, reviews = {}, [] if is_at_work else [rests_at]
    if is_at_work and (loop := _loop(lead)):
        found["loop"] = loop
    if budget.session and (row.cost_usd or 0) > budget.session:
        allowed = labels.dollars(budget.session)
        found["budget"] = f"it has cost {labels.cost_label(row)}, and its budget is {allowed}"
    facts = lead.facts
    is_nearly_used = (facts.quota_used or 0) >= NEARLY_USED and row.state != "limited"
    if is_nearly_used and facts.resets_at and now < facts.resets_at:
        until = labels.clock(facts.resets_at)
        found["quota"] = f"{facts.quota_used:.0f}% of the quota is used, and it resets at {until}"
        reviews.append(facts.resets_at)
    row.runaways = found
    return min(reviews, default=None) if found else None


def _loop(lead: Copy) -> str | None:
    main = lead.main
    turn_ended_at = main.pace.turn_ended_at if main and main.pace else 0
    for source in lead.sources:
        # A file's time is coarser than its entries', and can be earlier than theirs.
        written_at = max(source.modified or 0, source.facts.active_at or 0)
        # A subagent that was interrupted may have no end of its own.
        if source.pace and source.pace.calls and written_at >= turn_ended_at:
            times, tool = source.pace.calls.most_failed()
            if times >= REPEATS:
                whose = "the same" if source is main else "a subagent's same"
                call = f"{whose} {one_line(tool, 60)} call"
                return f"{call} has failed {times:,} times, and nothing new has worked meanwhile"
    return None
