"""A node's Prometheus metrics. They count its own host's sessions, so that they can be summed.

No label holds an id, a path or any other text of a user's, so the number of series is fixed.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import get_args

from fleetui import __version__
from fleetui.alerts.incidents import COPY_KINDS, RUNAWAY_KINDS, STATE_KINDS, session_alerts
from fleetui.harnesses import HARNESSES
from fleetui.model.errors import FleetuiError, UsageError
from fleetui.model.session import Mirror, SessionRef, State
from fleetui.model.totals import Totals
from fleetui.model.update import Health, StoreIncidentKind, Update
from fleetui.sessions.row_maker import STORE_ONLY
from fleetui.sessions.table import SessionTable

try:
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    raise UsageError("`metrics` needs `pip install prometheus-client`") from error

Series = tuple[str, str, str]
_BY_SESSION: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "sessions": ("Sessions by state", "state", get_args(State)),
    "verdicts": ("Sessions by the verdict on their mirror", "mirror", get_args(Mirror)),
    "incidents": (
        "Sessions that need a person",
        "kind",
        (*COPY_KINDS, *STATE_KINDS, *RUNAWAY_KINDS),
    ),
}


class Metrics(Collector):
    """A `Duty` that counts rows and events as they change, and serves the counts over HTTP."""

    def __init__(self, address: str, health: Callable[[], Health | None]) -> None:
        self._health = health
        self._series: dict[SessionRef, list[Series]] = {}
        self._counts = Counter[Series]()
        self._store_only = Counter[Series]()
        self._events = Counter[str]()
        self._began, self._stepped_at = time.time(), time.monotonic()
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        host, _, port = address.rpartition(":")
        if not (port.isdecimal() and 0 < int(port) < 65_536):
            raise UsageError(f'`metrics` is {address!r}; write it like "9464" or "0.0.0.0:9464"')
        try:
            self._server, _ = start_http_server(
                int(port), host.strip("[]") or "127.0.0.1", registry
            )
        except OSError as error:
            raise FleetuiError(f"cannot serve metrics on {address}: {error.strerror}") from error

    def step(self, table: SessionTable, update: Update) -> None:
        is_in_a_fleet, rows = bool(table.context.settings.fleet), table.sessions
        if (update.changed or update.removed) and rows.saved and not is_in_a_fleet:
            self._store_only = _store_only(rows.saved.totals(without=rows.held))
        for ref in (*update.removed, *(row.ref for row in update.changed)):
            self._counts.subtract(self._series.pop(ref, ()))
        for row in update.changed:
            # Every host of a fleet sees the sessions that only the store has.
            is_counted_singly = not (is_in_a_fleet or row.ref in update.saved)
            if is_counted_singly or table.has_own_knowledge(row):
                labels: list[tuple[str, str]] = [("sessions", row.state), ("verdicts", row.mirror)]
                labels += (("incidents", alert.kind) for alert in session_alerts(row))
                self._series[row.ref] = [(name, row.harness, label) for name, label in labels]
                self._counts.update(self._series[row.ref])
        self._events.update(event.kind for event in update.events if event.time >= self._began)
        self._stepped_at = time.monotonic()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[Metric]:
        for name, (summary, label, values) in _BY_SESSION.items():
            samples: dict[tuple[str, ...], float] = {
                (harness, value): self._counts[name, harness, value]
                + self._store_only[name, harness, value]
                for harness in HARNESSES
                for value in values
            }
            yield _gauge(name, summary, samples, "harness", label)
        events = CounterMetricFamily("fleetui_events", "Events since it started", labels=["kind"])
        for kind, number in dict(self._events).items():
            events.add_metric([kind], number)
        yield events
        yield _gauge("info", "The node's release", {(__version__,): 1}, "version")
        quiet = time.monotonic() - self._stepped_at
        yield _gauge("watch_age_seconds", "Time since the watch last looked", {(): quiet})
        if health := self._health():
            yield _gauge("store_up", "Whether the store answers", {(): not health.store_error})
            open_kinds = {incident.kind for incident in health.incidents}
            samples = {(kind,): kind in open_kinds for kind in get_args(StoreIncidentKind)}
            yield _gauge("store_incidents", "Trouble with a store that answers", samples, "kind")
            is_over = health.overspend is not None
            yield _gauge("over_hourly_budget", "The fleet's last hour cost more", {(): is_over})
            yield _gauge("notices", "Blind spots and trouble", {(): len(health.notices)})
        if health and health.fleet:
            yield _gauge("fleet_up", "Whether its server answers", {(): not health.fleet_error})
            silent = sum(host.status == "silent" for host in health.hosts)
            yield _gauge("silent_hosts", "Counted by the node that alerts", {(): silent})


def _store_only(saved: Totals) -> Counter[Series]:
    """The saved rows of which only the store knows, which may be too many to keep a note of."""
    counts = Counter[Series]()
    for condition, sessions in saved.conditions.items():
        if condition.startswith(STORE_ONLY):
            _, harness, state, mirror = condition.split("/")
            counts["sessions", harness, state] += sessions
            counts["verdicts", harness, mirror] += sessions
    return counts


def _gauge(
    name: str, summary: str, samples: Mapping[tuple[str, ...], float], *labels: str
) -> Metric:
    gauge = GaugeMetricFamily(f"fleetui_{name}", summary, labels=labels)
    for values, number in samples.items():
        gauge.add_metric(values, float(number))
    return gauge
