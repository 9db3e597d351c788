"""Which process writes each session, or may."""

from fleetui.harnesses import HARNESSES
from fleetui.model.session import Session, SessionRef
from fleetui.observe.live.suspects import doubts
from fleetui.observe.live.writers import Writer, Writers
from fleetui.sessions.row_set import RowSet


class SessionWriters:
    """The known writers, and for each process that names no session, those that it may write."""

    def __init__(self, writers: Writers, rows: RowSet) -> None:
        self.has_news = False
        """Whether the processes have been looked at since the last `review`."""
        self._writers, self._rows = writers, rows
        self._doubts: dict[SessionRef, Writer] = {}

    def of(self, ref: SessionRef) -> Writer | None:
        """The process that has this session open, or may have."""
        writer = self._writers.by_session.get(ref) or self._doubts.get(ref)
        if writer is None and not (harness := HARNESSES[ref.harness]).can_see_writers:
            return Writer(None, doubt=f"fleetui cannot see {harness.title}'s processes")
        return writer

    def may_be_live(self, ref: SessionRef) -> bool:
        return ref in self._writers.by_session or ref in self._doubts

    def review(self, changed: dict[SessionRef, Session | None]) -> list[SessionRef]:
        """Returns the sessions about which a doubt has arisen, changed or ended."""
        known, suspects = self._writers.by_session, self._writers.suspects
        # A changed row matters to the doubts only if no known writer accounts for it.
        unaccounted = (row for ref, row in changed.items() if ref not in known)
        if not (self.has_news or self._doubts or any(r is None or r.home for r in unaccounted)):
            return []
        before, self.has_news = self._doubts, False
        nearby: dict[SessionRef, Session] = {}
        if suspects:
            folders = {suspect.cwd for suspect in suspects}
            since = min(0 if suspect.takes_latest else suspect.started - 1 for suspect in suspects)
            within = None if None in folders else set(filter(None, folders))
            nearby = {row.ref: row for row in self._rows.own(within, since)}
        self._doubts = now = doubts(suspects, nearby, known)
        return [ref for ref in {*before, *now} if before.get(ref) != now.get(ref)]
