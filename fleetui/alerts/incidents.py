"""What deserves an alert, and for how long it has. No clock but this process's own is used."""

import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from fleetui.model.failures import CAUSES, FailureCause
from fleetui.model.labels import whereabouts
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count, entries, one_line
from fleetui.model.update import Alert, AlertKind, Health, Update

COPY_KINDS: tuple[AlertKind, ...] = ("lost", "diverged", "dropped", "at_risk")
STATE_KINDS: tuple[AlertKind, ...] = ("waiting", "failed", "stalled", "limited", "crashed")
RUNAWAY_KINDS: tuple[AlertKind, ...] = ("loop", "budget", "quota")
_MISSING_KINDS: tuple[AlertKind, ...] = ("lost", "dropped", "at_risk")
_SHARED_KINDS: tuple[AlertKind, ...] = ("failed", "quota")
_SESSION_PATIENCE = 2.0
"""Trouble that ends within this time, by a rescue or a late batch, alerts nobody."""
_TIME_TO_RECONNECT = 15.0
"""The store may be the fleet's server too, and is tried less often once that is back."""
_FLEET_PATIENCE = 5.0
_NEVER = float("inf")
_LOSS_SPREADS_FOR = 60.0
"""Sessions that fall into trouble within this time of `store.lost` are part of it."""
_TIME_TO_HEAL = 30.0
"""What a store's refusal cost pages by itself only if it is still missing this long after."""
_TIME_TO_DELIVER = 40.0
"""For a backlog on another host. It is longer than `guard`'s longest pause between tries."""
_TIME_TO_RETRY = 300.0
"""An agent may try a failing API for minutes, so being at work again does not yet end a failure."""
HOURLY_BUDGET, CRASHES = "budget:hour", "failed:crash"
_SHOW = "show {id}"
_NEXT_COMMANDS: dict[AlertKind, str] = {
    "lost": _SHOW,
    "diverged": "mirror repair {id} --dry-run",
    "dropped": "mirror repair {id}",
    "at_risk": "mirror sync {id}",
    "waiting": "peek {id}",
    "failed": "recover --failed",
    "stalled": "restart {id}",
    "limited": "recover --limited",
    "crashed": "restart {id}",
    "loop": "interrupt {id}",
    "budget": "interrupt {id}",
    "quota": "ls runaway:quota",
    "store.down": "check",
    "fleet.down": "doctor",
    "host.silent": "ls host:{id}",
    "store.lost": "ls mirror:lost",
    "store.read_only": "doctor",
    "repair.flood": "mirror repair --dry-run",
}


class Situation(NamedTuple):
    """The incidents that are open at one moment."""

    due: dict[str, Alert]
    """The incidents that have lasted long enough, by key."""
    unsettled: set[object]
    """The subjects of all incidents, and of those that cannot be told to be over."""

    def is_over(self, alert: Alert) -> bool:
        return subject(alert) not in self.unsettled


def subject(alert: Alert) -> object:
    """What an alert is about. All kinds of trouble with one session's copies are one subject."""
    return (
        ("copies", alert.ref) if alert.kind in COPY_KINDS else (alert.kind, alert.ref or alert.key)
    )


class Incidents:
    """Follows updates, and knows what is wrong with each session and the fleet, and since when."""

    def __init__(self, waiting_after: float) -> None:
        self._waiting_after = waiting_after
        self._open: dict[SessionRef | None, dict[str, tuple[Alert, float]]] = {}
        self._unknown_states: set[SessionRef] = set()
        self._unknown_copies: set[SessionRef] = set()
        self._fleet_is_down = False
        self._store_is_tried_by = 0.0
        self._store_trouble: dict[str, float] = {}
        """When each open incident of the store as a whole was first seen."""
        self._refused: set[SessionRef | None] = set()
        self._retrying: dict[SessionRef, tuple[object, float]] = {}
        """For each failed agent that is trying again, its incident's subject, and since when."""

    @property
    def has_any(self) -> bool:
        return bool(self._open)

    def take(self, update: Update) -> list[Alert]:
        """Returns the incidents that this update has ended."""
        ended = []
        for ref in update.removed:
            self._unknown_states.discard(ref)
            self._unknown_copies.discard(ref)
            self._retrying.pop(ref, None)
            ended += self._replace(ref, [], (), 0)
        for row in update.changed:
            self._follow_retry(row)
            kept: tuple[str, ...] = ()
            is_unjudged = row.lost_by_store or (row.authority == "unknown" and not row.losses)
            for doubts, kinds, is_unknown in (
                (self._unknown_states, STATE_KINDS, row.state == "unknown"),
                (self._unknown_copies, COPY_KINDS, is_unjudged),
            ):
                (doubts.add if is_unknown else doubts.discard)(row.ref)
                kept += kinds if is_unknown else ()
            patience = _TIME_TO_DELIVER if row.backlog else _SESSION_PATIENCE
            ended += self._replace(row.ref, list(session_alerts(row)), kept, patience)
        self._fleet_is_down = update.health.fleet_error is not None
        kept = ("host.silent",) if self._fleet_is_down else ()
        self._fold_into_store_trouble(update.health)
        ended += self._replace(None, list(fleet_alerts(update.health)), kept, _FLEET_PATIENCE)
        if self._fleet_is_down:
            self._store_is_tried_by = time.monotonic() + _TIME_TO_RECONNECT
        elif (now := time.monotonic()) < self._store_is_tried_by:
            self._put_off(None, self._store_is_tried_by, now, kinds=("store.down",))
        # Of a shared one, only the situation can tell when the last of it is over.
        return [alert for alert in ended if alert.kind not in _SHARED_KINDS]

    def _follow_retry(self, row: Session) -> None:
        if not (row.failed_turns and row.state in ("working", "idle")):
            self._retrying.pop(row.ref, None)
            return
        for alert, _ in self._open.get(row.ref, {}).values():
            if alert.kind == "failed":
                self._retrying[row.ref] = subject(alert), time.monotonic()

    def _fold_into_store_trouble(self, health: Health) -> None:
        """One incident of the store is one page, and not one for each session that it hurts."""
        now, before = time.monotonic(), self._store_trouble
        since = self._store_trouble = {
            incident.kind: before.get(incident.kind, now) for incident in health.all_incidents
        }
        is_refusing = "store.read_only" in since
        if not is_refusing:
            for ref in self._refused:
                self._put_off(ref, now + _TIME_TO_HEAL, now)
            self._refused = set()
        if now < since.get("store.lost", -_NEVER) + _LOSS_SPREADS_FOR:
            for ref in self._open:
                self._put_off(ref, _NEVER, now)
        elif is_refusing:
            self._refused.update(ref for ref in self._open if self._put_off(ref, _NEVER, now))
        elif "repair.flood" in since:
            for ref in self._open:
                self._put_off(ref, _NEVER, now, kinds=("dropped",))

    def _put_off(
        self,
        ref: SessionRef | None,
        until: float,
        now: float,
        kinds: tuple[AlertKind, ...] = _MISSING_KINDS,
    ) -> bool:
        """Says whether it had an alert about missing entries that has not sounded yet."""
        by_key = self._open.get(ref, {})
        young = {
            key: (alert, until)
            for key, (alert, due) in by_key.items()
            if alert.kind in kinds and due > now
        }
        by_key |= young
        return bool(young)

    def situation(self, is_hushed: Callable[[Alert], bool]) -> Situation:
        now, opened = (
            time.monotonic(),
            [incident for by_key in self._open.values() for incident in by_key.values()],
        )
        unsettled = {subject(alert) for alert, _ in opened}
        unsettled.update(("copies", ref) for ref in self._unknown_copies)
        unsettled.update((kind, ref) for ref in self._unknown_states for kind in STATE_KINDS)
        unsettled.update(
            about for about, at in self._retrying.values() if now < at + _TIME_TO_RETRY
        )
        unsettled.update(map(subject, folded((alert for alert, _ in opened), is_hushed)))
        due = folded((alert for alert, due in opened if due <= now), is_hushed)
        return Situation({alert.key: alert for alert in due}, unsettled)

    def _replace(
        self, ref: SessionRef | None, alerts: list[Alert], kept: tuple[str, ...], patience: float
    ) -> list[Alert]:
        """Those of a `kept` kind that are already due stay, as nothing says that they are over."""
        before, now = self._open.pop(ref, {}), time.monotonic()
        after = {
            key: incident
            for key, incident in before.items()
            if incident[0].kind in kept and incident[1] <= now
        }
        for alert in alerts:
            wait = self._waiting_after if alert.kind == "waiting" else patience
            due = before[alert.key][1] if alert.key in before else now + wait
            after[alert.key] = (alert, due)
        if after:
            self._open[ref] = after
        going_on = {subject(alert) for alert, _ in after.values()}
        return [alert for alert, _ in before.values() if subject(alert) not in going_on]


def session_alerts(row: Session) -> Iterator[Alert]:
    """At most one about its copies, one about its run, and one for each way that it runs away."""
    troubles = [(_copy_trouble(row), row.judged_on), (_run_trouble(row), None)]
    for kind in ("loop", "budget"):
        if evidence := row.runaways.get(kind):
            troubles.append(((kind, f"is running away: {evidence}"), None))
    for trouble, judged_on in troubles:
        if not trouble:
            continue
        kind, what = trouble
        seen_from = f", as {judged_on} sees it" if judged_on else ""
        # A crash is of a run of this host's, wherever the session was last written.
        where = row.host if kind == "crashed" else whereabouts(row)
        yield Alert(
            key=one_line(f"{kind}:{row.harness}:{row.id}", 400),
            kind=kind,
            host=judged_on or row.host,
            ref=row.ref,
            session_host=row.writer_host or (None if row.writer_unseen else row.host),
            summary=one_line(f"{row.harness} {row.id} on {where} {what}{seen_from}", 400),
            next_command=_command(
                _NEXT_COMMANDS[kind] if _is_in_reach(kind, row) else _SHOW, row.id
            ),
            part_of=CRASHES if kind == "crashed" and row.failure else None,
        )
    if evidence := row.runaways.get("quota"):  # It is the account's, which its agents share.
        summary = one_line(f"{row.harness} is near its limit: {evidence}", 400)
        command = _command(_NEXT_COMMANDS["quota"], "")
        yield Alert(key=f"quota:{row.harness}", kind="quota", summary=summary, next_command=command)
    if row.failure and row.failure != "crash":
        yield _failure_alert(row.failure, f"{row.harness} {row.id} on {whereabouts(row)} has")


def folded(alerts: Iterable[Alert], is_hushed: Callable[[Alert], bool]) -> list[Alert]:
    """One incident for each cause of failure.

    Each crash is silenced by itself, so that one which a person has accepted hides no later one.
    """
    listed, crashes = list[Alert](), list[Alert]()
    for alert in alerts:
        (crashes if alert.part_of and not is_hushed(alert) else listed).append(alert)
    by_key, sharing = {alert.key: alert for alert in listed}, Counter(one.key for one in listed)
    for cause in CAUSES:
        if sharing[key := _failure_key(cause)] > 1:
            by_key[key] = _failure_alert(cause, f"{sharing[key]:,} agents have")
    kept = list(by_key.values())
    if not crashes:
        return kept
    first, *others = crashes
    hosts = {alert.host for alert in crashes}
    whole, summary = _failure_alert("crash", ""), f"{first.summary} in mid-turn"
    if others:
        names = ", ".join(" ".join(alert.ref or ()) for alert in crashes)
        summary = one_line(f"{len(crashes):,} agents have crashed in mid-turn: {names}", 400)
    return [*kept, replace(whole, summary=summary, host=None if len(hosts) > 1 else first.host)]


def _failure_key(cause: FailureCause) -> str:
    return f"failed:{cause}"


def _failure_alert(cause: FailureCause, who_has: str) -> Alert:
    """It is about no one session: all the agents that fail for one cause share it."""
    return Alert(
        key=_failure_key(cause),
        kind="failed",
        summary=one_line(f"{who_has} failed: {CAUSES[cause]}", 400),
        next_command=_command(_NEXT_COMMANDS["failed"], ""),
    )


def _is_in_reach(kind: AlertKind, row: Session) -> bool:
    """Whether fleetui can reach the copy or the terminal that this kind's command needs."""
    if kind in ("waiting", "stalled"):
        return row.run is not None
    if kind in RUNAWAY_KINDS:
        return row.pid is not None and row.state == "working"
    return kind != "dropped" or row.authority != "unknown"


def _command(words: str, name: str) -> str:
    return "fleetui " + words.format(id=shlex.quote(one_line(name)))


def _fleet_alert(
    kind: AlertKind, summary: str, host: str | None = None, store: str | None = None
) -> Alert:
    key = f"{kind}:{host}" if kind == "host.silent" else kind
    command = _command(_NEXT_COMMANDS[kind], host or "")
    return Alert(key=key, kind=kind, host=host, store=store, summary=summary, next_command=command)


def fleet_alerts(health: Health) -> Iterator[Alert]:
    if over := health.overspend:
        command = _command(_NEXT_COMMANDS["budget"], over.biggest_spender.id)
        yield Alert(key=HOURLY_BUDGET, kind="budget", summary=over.summary, next_command=command)
    if health.fleet_error:
        # The two may be one server, whose outage is one incident.
        also = f", nor does the {health.store} store" if health.store_error else ""
        summary = f"the fleet's {health.fleet} does not answer{also}: {health.fleet_error}"
        yield _fleet_alert("fleet.down", summary)
        return
    errors = (host.store_error for host in health.hosts if host.status == "up")
    if error := health.store_error or next(filter(None, errors), None):
        summary = f"the {health.store} store cannot be read: {error}"
        yield _fleet_alert("store.down", summary, store=health.store)
    for incident in health.all_incidents:
        others = (host for host in health.hosts if host.status == "up" and not host.is_local)
        aware = (host.name for host in others if incident.kind in {i.kind for i in host.incidents})
        yield _fleet_alert(incident.kind, incident.summary, next(aware, None), health.store)
    for host in health.hosts:
        if host.status == "silent":
            yield _fleet_alert("host.silent", f"{host.name} has stopped its heartbeat", host.name)


def _copy_trouble(row: Session) -> tuple[AlertKind, str] | None:
    if row.alarm == "lost":
        return "lost", "has lost entries that are in no copy"
    if row.authority == "diverged":
        return "diverged", "has copies that have diverged"
    if row.alarm == "dropped" and row.forgets:
        return "dropped", f"would forget {count(row.forgets, 'turn')} at its next resume"
    if row.alarm == "dropped" and row.authority == "unknown":
        return "dropped", "has a batch that has not reached the store"
    if row.alarm == "dropped":
        lacks = (
            f"lacks {entries(row.missing_in_store)}" if row.missing_in_store else "is disordered"
        )
        return "dropped", f"has a dropped batch: the store {lacks}"
    return ("at_risk", "has entries whose only copy will be deleted") if row.at_risk else None


def _run_trouble(row: Session) -> tuple[AlertKind, str] | None:
    if row.crashed:
        return "crashed", "has crashed" + (f" (exit code {row.exit_code})" if row.exit_code else "")
    if row.failure == "crash":
        return "crashed", "is running again, but has not gone on since it was cut off"
    said: dict[AlertKind, str] = {
        "waiting": "is waiting for a person",
        "stalled": "has stalled in mid-turn",
        "limited": "has hit a rate or usage limit",
    }
    return next(((kind, what) for kind, what in said.items() if kind == row.state), None)
