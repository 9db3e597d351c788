"""Pagers that keep an incident open, as stand-ins on loopback for their documented APIs."""

import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args
from urllib.parse import unquote

import pytest
from apprise.plugins import jira, opsgenie, pagerduty

from fleetui.alerts import destinations
from fleetui.alerts.incidents import fleet_alerts, session_alerts
from fleetui.alerts.records import AlertRecords
from fleetui.alerts.sender import AlertSender, compose
from fleetui.model.session import Session
from fleetui.model.update import AlertKind, Health, Host, Overspend, StoreIncident
from tests.alerts.test_alerts import drop_a_batch, repair
from tests.support.command import fleetui
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("hurry")
URLS = {
    "pagerduty": "pagerduty://routing@token",
    "opsgenie": "opsgenie://token/#on-call?region=eu",
    "jira": "jira://token",
}


class Pager(ThreadingHTTPServer):
    """`open` has each incident's text by key. A request that an API would not act on is `wrong`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Api)
        self.open, self.pages, self.wrong, self.refusing = {}, 0, [], False

    def take_event(self, event):
        """PagerDuty's Events API v2."""
        key, payload = event["dedup_key"], event.get("payload")
        assert event["routing_key"] == "routing" and len(key) <= 255
        if event["event_action"] == "resolve":
            del self.open[key]
            return
        assert event["event_action"] == "trigger" and payload["source"]
        assert payload["severity"] in ("critical", "error", "warning", "info")
        assert len(payload["summary"]) <= 1_024
        self.raise_incident(key, payload["summary"])

    def take_alert(self, path, alert):
        """Opsgenie's Alert API."""
        if not path:
            assert len(alert["message"]) <= 130
            self.raise_incident(alert["alias"], alert["description"])
            return
        _, alias, action = path.split("/")
        assert action == "close?identifierType=alias"
        del self.open[unquote(alias)]

    def raise_incident(self, key, text):
        self.pages += key not in self.open
        self.open[key] = text


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        pager, status = self.server, 202
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            if pager.refusing:
                status = 500
            elif self.path == "/v2/enqueue":
                pager.take_event(body)
            else:
                assert self.headers["Authorization"] == "GenieKey token"
                pager.take_alert(self.path.removeprefix("/v2/alerts"), body)
        except (AssertionError, KeyError, ValueError):
            pager.wrong.append((self.path, body))
            status = 400
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b'{"requestId": "not the id of the alert"}')

    def log_message(self, *arguments):
        pass


@pytest.fixture
def pager(monkeypatch):
    with Pager() as server:
        for addresses, path in (
            (pagerduty.PAGERDUTY_API_LOOKUP, "enqueue"),
            (opsgenie.OPSGENIE_API_LOOKUP, "alerts"),
            (jira.JIRA_API_LOOKUP, "alerts"),
            (destinations.OPSGENIE_APIS, "alerts"),
        ):
            for name in addresses:
                local = f"http://127.0.0.1:{server.server_port}/v2/{path}"
                monkeypatch.setitem(addresses, name, local)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()
    assert server.wrong == []


def row(id="one", **fields):
    return Session(**{"harness": "claude", "id": id, "host": "node", "mirror": "dropped"} | fields)


def message(*rows, clears=False):
    alerts = [alert for row in rows for alert in session_alerts(row)]
    return compose(alerts, [alerts[0].key], clears=clears)


def test_alerts_are_closed_at_the_addresses_where_apprise_opens_them():
    theirs = {*opsgenie.OPSGENIE_API_LOOKUP.values(), *jira.JIRA_API_LOOKUP.values()}
    assert set(destinations.OPSGENIE_APIS.values()) == theirs


@pytest.mark.parametrize("kind", URLS)
def test_another_process_closes_the_incident_and_a_refused_clear_is_no_success(pager, kind):
    storm = [row("x" * 300), *(row(f"{number:036}") for number in range(30))]
    assert AlertSender([URLS[kind]]).deliver(message(*storm))
    assert len(pager.open) == 1
    later, pager.refusing = AlertSender([URLS[kind]]), True
    assert not later.deliver(message(*storm, clears=True))
    pager.refusing = False
    assert later.deliver(message(*storm, clears=True))
    assert (pager.open, pager.pages) == ({}, 1)


@pytest.mark.parametrize("kind", ["pagerduty", "opsgenie"])
def test_a_storm_is_one_page_that_resolves_with_its_last_session(fleet_at, pager, kind):
    host = fleet_at(None, alerts=URLS[kind], grace=0).host("a")
    first, second = drop_a_batch(host), drop_a_batch(host)
    host.watch(is_node=True)
    [text] = until(lambda: list(pager.open.values()))
    assert f"Next: fleetui mirror repair {first.id}" in text

    def recorded():
        (held := AlertRecords(host.context)).read_local()
        return len(held.entries)

    until(lambda: recorded() == 2)
    repair(host, first)
    until(lambda: recorded() == 1)
    assert pager.open
    repair(host, second)
    until(lambda: recorded() == 0)
    assert (pager.open, pager.pages) == ({}, 1)
    sent = [event.detail for event in host.context.events.after() if event.kind == "alert.sent"]
    assert sent == ["fleetui: 2 dropped", "fleetui: cleared: dropped on a"]


@pytest.mark.parametrize(
    ("fields", "title", "said"),
    [
        ({}, "dropped on node", "on node"),
        ({"judged_on": "other"}, "dropped on node", "as other sees it"),
        ({"writer_unseen": True, "writer_host": "pod-7"}, "dropped on pod-7", "on pod-7"),
        ({"writer_unseen": True}, "dropped", "on a host that node cannot see"),
    ],
)
def test_a_page_names_the_sessions_own_host(fields, title, said):
    page = message(row(**fields))
    assert page.title == f"fleetui: {title}" and said in page.body


def test_a_stores_incident_names_the_store_and_not_the_host_that_noticed_it():
    incidents = (StoreIncident("store.read_only", "It refuses writes."),)
    hosts = (Host(name="laptop", status="up", incidents=incidents),)
    [alert] = fleet_alerts(Health(store="redis", hosts=hosts))
    page = compose([alert], [alert.key], clears=False)
    assert page.title == "fleetui: store.read_only in the redis store" and "laptop" not in page.body


def test_every_kind_of_page_carries_a_command_that_fleetui_takes():
    rows = [
        *(row(mirror="lost"), row(authority="diverged"), row(authority="local")),
        row(mirror="off", state="failed", failure="login"),
        *(row(mirror="off", at_risk=True, crashed=True), row(mirror="off", state="limited")),
        row(mirror="off", pid=7, runaways=dict.fromkeys(("loop", "budget", "quota"), "so")),
        *(row(mirror="off", state=state, run="r") for state in ("waiting", "stalled")),
    ]
    kinds = ("store.lost", "store.read_only", "repair.flood")
    health = Health(
        store="redis",
        store_error="refused",
        overspend=Overspend("too much", rows[0].ref),
        incidents=tuple(StoreIncident(kind, kind) for kind in kinds),
        hosts=(Host(name="b", status="silent"),),
    )
    alerts = [alert for row in rows for alert in session_alerts(row)]
    alerts += (*fleet_alerts(health), *fleet_alerts(Health(store="redis", fleet_error="refused")))
    assert {alert.kind for alert in alerts} == set(get_args(AlertKind))
    for command in {alert.next_command for alert in alerts} - {"fleetui doctor"}:
        done = fleetui(*shlex.split(command)[1:])
        assert done.returncode != 2, (command, done.stderr)
