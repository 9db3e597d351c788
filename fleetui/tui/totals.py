"""Sums over sessions, kept up to date one session at a time."""

from collections import Counter

from fleetui.model.session import Session
from fleetui.tui.advice import was_cut_off


class Totals:
    def __init__(self) -> None:
        self.sessions = self.needing = self.cut_off = self.tokens = 0
        self.conditions: Counter[str] = Counter()
        """How many sessions are in each state, and have each alarm."""
        self._cost = 0.0
        self._priced = self._estimated = self._unpriced = 0

    def count(self, session: Session, sign: int = 1) -> None:
        """Add a session, or with a sign of -1 take it away."""
        self.sessions += sign
        self.conditions[session.state] += sign
        self.cut_off += sign * was_cut_off(session)
        if session.needs_person:
            self.needing += sign
            if alarm := session.alarm:
                self.conditions["diverged" if session.authority == "diverged" else alarm] += sign
        if session.tokens:
            self.tokens += sign * session.tokens.total
        if session.cost_usd is not None:
            self._cost += sign * session.cost_usd
            self._priced += sign
            self._estimated += sign * session.cost_estimated
        elif session.tokens:
            self._unpriced += sign

    @property
    def cost(self) -> str:
        """`~` marks an estimate. A sum that leaves out a model with no known price says so."""
        if not self._priced:
            return "cost unknown"
        figure = f"{'~' * bool(self._estimated)}${max(self._cost, 0):,.2f}"
        return f"{figure} (partial)" if self._unpriced else figure
