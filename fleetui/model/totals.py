"""Sums over sessions: how many are in each condition, and what they have used."""

from collections import Counter

from fleetui.model.session import Session


def conditions_of(session: Session) -> list[str]:
    """The words under which it is counted."""
    found: list[str] = [session.state]
    if session.needs_person:
        found += ["needing", "abandoned"] if session.abandoned else ["needing"]
        if session.alarm == "unreachable" and session.failed_writes:
            found.append("with_failed_writes")
        elif alarm := session.alarm:
            found.append("diverged" if session.authority == "diverged" else alarm)
    if session.runaway:
        found.append("running_away")
    if session.unread:
        found.append("unread")
    if session.in_cold_storage and not session.alarm:
        found.append("in_cold_storage")
    if session.lost_by_store:
        found.append("lost")
    if session.is_hidden:
        found.append("hidden")
    if session.cut_off:
        found.append("cut_off")
    if session.cost_usd is not None:
        found += ["priced", "estimated"] if session.cost_estimated else ["priced"]
    elif session.tokens:
        found.append("unpriced")
    if session.sdk:
        found.append("sdk")
    if session.store_entries:
        found.append("stored")
    return found


class Totals:
    """Sessions are added singly, or many at once if their conditions are the same."""

    def __init__(self) -> None:
        self.sessions = self.tokens = 0
        self.conditions: Counter[str] = Counter()
        self._cost = 0.0

    def add(self, conditions: str, sessions: int, tokens: float, cost: float) -> None:
        """`conditions` has spaces between its words. Negative figures take sessions away."""
        self.sessions += sessions
        self.tokens += round(tokens)
        self._cost += cost
        for condition in conditions.split():
            self.conditions[condition] += sessions

    def count(self, session: Session) -> None:
        tokens = session.tokens.total if session.tokens else 0
        self.add(" ".join(conditions_of(session)), 1, tokens, session.cost_usd or 0)

    @property
    def needing(self) -> int:
        return self.conditions["needing"]

    @property
    def hidden(self) -> int:
        return self.conditions["hidden"]

    @property
    def cut_off(self) -> int:
        return self.conditions["cut_off"]

    @property
    def cost(self) -> str:
        """`~` marks an estimate. A sum that leaves out a model with no known price says so."""
        if not self.conditions["priced"]:
            return "cost unknown"
        figure = f"{'~' if self.conditions['estimated'] else ''}${max(self._cost, 0):,.2f}"
        return f"{figure} (partial)" if self.conditions["unpriced"] else figure
