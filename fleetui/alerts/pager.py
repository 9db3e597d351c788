"""Sending one alert for each incident, and a message when it clears.

One process on each host takes part. One of those, elected through the fleet's server, alerts for
the whole fleet. While that server is down, or if there is none, each alerts for its own host.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from queue import SimpleQueue
from typing import NamedTuple

import msgspec

from fleetui import log
from fleetui.alerts.incidents import Situation
from fleetui.alerts.records import AlertRecord, AlertRecords, puts_for
from fleetui.alerts.sender import AlertSender, compose
from fleetui.fleet.documents import STUCK_AFTER, own_origin
from fleetui.fleet.election import Election
from fleetui.fleet.server import FleetDown, Put, sweep
from fleetui.fleet.subscriber import Subscriber
from fleetui.model.errors import FAILURES, UsageError
from fleetui.model.event import Event
from fleetui.model.update import Alert
from fleetui.state.context import Context
from fleetui.state.locks import HostLock
from fleetui.worker import Backoff, Worker

MESSAGE_GAP = 10.0
"""Whatever comes up within this time of a message goes into the next one."""
_SETTLE = 8.0
"""After an outage, how long hosts are given to say what they have sent themselves."""
_FAILURES_TO_RESIGN = 6
"""It may be only this host that cannot reach the destinations."""
_TICK = 0.5
_STOP_WITHIN = 2.0
_SWEEP_EVERY = 6 * 3_600
RecordWriter = Callable[[Mapping[str, AlertRecord | None]], None]


class AlertInput(NamedTuple):
    """What the watch last knew, from which the pager decides what to send."""

    situation: Situation
    covers_fleet: bool
    """The situation includes the other hosts' sessions."""
    silences: Mapping[str, Event]
    at: float
    """On the monotonic clock."""


class Pager:
    """Sends alerts from a worker.

    With no `alerts` set it still ends acknowledgements, and publishes that hosts have gone silent.
    """

    def __init__(
        self,
        context: Context,
        records: AlertRecords,
        subscriber: Subscriber | None,
        *,
        is_node: bool,
    ) -> None:
        self._records = records
        self._input: AlertInput | None = None
        self._just_ended: SimpleQueue[Alert] = SimpleQueue()
        self.problem: str | None = None
        self._context = context
        self._subscriber = subscriber
        self._urls = context.settings.alerts
        # A node must refuse bad settings at once. A dashboard must not wait for apprise to load.
        self._sender = AlertSender(self._urls) if self._urls and is_node else None
        # One that has nowhere to page only clears old records, and must not keep a pager out.
        role = "alert" if self._urls else "tidy"
        self._turn = HostLock(context, role, is_node=is_node)
        self._election = (
            Election(subscriber.server, role, own_origin(context)) if subscriber else None
        )
        self._ended: set[str] = set()
        self._silences_published: set[str] = set()
        self._down_at = self._sent_at = float("-inf")
        self._failures = 0
        self._bid_again_at = float("-inf")
        self._sweep_at = time.monotonic() + _SWEEP_EVERY
        retry = Backoff(_TICK, _TICK)
        self._worker = Worker("alerting", self._step, backoff=retry, finish=self._turn.give_up)

    def start(self) -> None:
        self._worker.start(after=_TICK)

    def take(self, alert_input: AlertInput, ended: list[Alert]) -> None:
        for alert in ended:
            self._just_ended.put(alert)
        self._input = alert_input

    def stop(self) -> None:
        """A message that is on its way is given time to be recorded, or it would be sent again."""
        self._worker.stop()
        if self._sender:
            self._worker.join(_STOP_WITHIN)

    def _step(self) -> float:
        while not self._just_ended.empty():
            self._ended.add(self._just_ended.get().key)
        try:
            self._tick()
        except UsageError as error:
            self.problem = f"No alerts are sent from here: {error}."
            self._worker.stop()
            raise
        finally:
            self._ended &= {entry.alert.key for entry in self._records.entries}
        return _TICK

    def _tick(self) -> None:
        subscriber, alert_input, records = self._subscriber, self._input, self._records
        if not (
            alert_input and time.monotonic() < alert_input.at + STUCK_AFTER and self._turn.is_mine()
        ):
            if subscriber:
                subscriber.want_rows(False)
            return
        if self._urls and self._sender is None:
            self._sender = AlertSender(self._urls)
        records.read_local()
        due = alert_input.situation.due
        if subscriber is None:
            self._send_and_clear(alert_input.situation, records.local, records.write_local)
        elif subscriber.error:
            self._down_at = time.monotonic()
            if "fleet.down" in due:
                own = (None, self._context.settings.host)
                due = {name: alert for name, alert in due.items() if alert.host in own}
                self._send_and_clear(
                    alert_input.situation._replace(due=due), records.local, records.write_local
                )
        elif subscriber.answered_at:
            self._serve_fleet(subscriber, alert_input)

    def _serve_fleet(self, subscriber: Subscriber, alert_input: AlertInput) -> None:
        records, election = self._records, self._election
        assert election
        if written_here := records.local:
            self._write_shared(written_here)
            records.write_local(dict.fromkeys(written_here))
        if self._failures >= _FAILURES_TO_RESIGN:
            self._failures, self._bid_again_at = 0, time.monotonic() + MESSAGE_GAP
            election.resign()
        if time.monotonic() < self._bid_again_at:
            return
        subscriber.want_rows(leads := election.is_won(records.roles.get(election.key)))
        if election.server_has_forgotten:
            self._write_shared(records.shared)
            election.server_has_forgotten = False
        if not (leads and alert_input.covers_fleet and time.monotonic() > self._down_at + _SETTLE):
            self._ended.clear()  # Rows that are merely no longer followed end nothing.
            return
        self._publish_silences(subscriber, alert_input)
        self._send_and_clear(
            alert_input.situation, records.shared, self._write_shared, election.kept
        )
        if time.monotonic() > self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_EVERY
            sweep(subscriber.server)

    def _publish_silences(self, subscriber: Subscriber, alert_input: AlertInput) -> None:
        puts = [
            Put("events", name, msgspec.json.encode(event))
            for name, event in alert_input.silences.items()
            if name not in self._silences_published
            and f"host.silent:{event.host}" in alert_input.situation.due
        ]
        if puts:
            subscriber.server.write(puts)
            self._silences_published.update(put.key for put in puts)

    def _write_shared(self, changes: Mapping[str, AlertRecord | None]) -> None:
        """What has been sent must be remembered, even if the server fails at that moment."""
        assert self._subscriber
        try:
            written = self._subscriber.server.write(puts_for(changes))
        except FleetDown:
            self._records.write_local(changes)
            raise
        self._records.note_written(changes, written.revision if written else 0)

    def _send_and_clear(
        self,
        situation: Situation,
        entries: Mapping[str, AlertRecord],
        write: RecordWriter,
        keep_role: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """Send what is new and clear what is over, among the records that `write` changes."""
        self._ended -= situation.due.keys()
        over = [
            entry
            for entry in entries.values()
            if entry.alert.key in self._ended or situation.is_over(entry.alert)
        ]
        spent = [record for record in over if record.mark == "hushed" and record.until is None]
        for snooze in (entry for entry in entries.values() if entry.has_lapsed):
            # If it is still open when its snooze ends, it is news again.
            again = snooze.alert.key in situation.due and self._records.get("sent", snooze.alert)
            spent += (snooze, again) if again else (snooze,)
        if spent:
            write({entry.key: None for entry in spent})
        elif (sender := self._sender) and time.monotonic() > self._sent_at + MESSAGE_GAP:
            fresh = [
                alert
                for alert in situation.due.values()
                if not (self._records.get("sent", alert) or self._records.get("hushed", alert))
            ]
            cleared = [entry for entry in over if entry.mark == "sent"]
            if fresh or cleared or sender.failing:
                with keep_role():
                    self._tell(sender, fresh, cleared, write)

    def _tell(
        self,
        sender: AlertSender,
        fresh: list[Alert],
        cleared: list[AlertRecord],
        write: RecordWriter,
    ) -> None:
        # Every node reports the server's outage, so that message must have the same key from all.
        outage = [alert for alert in fresh if alert.kind == "fleet.down"]
        for alerts in filter(None, (outage, [alert for alert in fresh if alert not in outage])):
            storm = f"storm:{alerts[0].key}" if len(alerts) > 1 else None
            if self._send(sender, alerts, [storm or alerts[0].key], clears=False):
                write(
                    {
                        record.key: record
                        for record in (AlertRecord("sent", it, storm=storm) for it in alerts)
                    }
                )
        over = [entry.alert for entry in cleared]
        if over and self._send(sender, over, self._records.closed_by(cleared), clears=True):
            write({entry.key: None for entry in cleared})
        if not (fresh or cleared):
            sender.retry()
            self._record_attempt(sender, delivered=True)

    def _send(
        self, sender: AlertSender, alerts: list[Alert], keys: list[str], clears: bool
    ) -> bool:
        """Whether it is done with. Part of a storm clearing is nothing to a pager."""
        if not sender.has_takers(message := compose(alerts, keys, clears=clears)):
            return True
        delivered = sender.deliver(message)
        self._record_attempt(sender, delivered)
        if delivered:
            ref = alerts[0].ref if len(alerts) == 1 else None
            with log.tolerating("recording an alert", *FAILURES):
                self._context.events.record("alert.sent", ref, message.title)
        return delivered

    def _record_attempt(self, sender: AlertSender, delivered: bool) -> None:
        self._sent_at, self._failures = time.monotonic(), 0 if delivered else self._failures + 1
        where = ", ".join(sender.failing) if delivered else "any of `alerts`"
        self.problem = (
            f"Alerts are not getting through to {where}; trying again." if where else None
        )
        if where:
            log.failure("alerting", f"nothing is getting through to {where}")
