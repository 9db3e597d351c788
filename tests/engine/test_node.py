"""`fleetui node`: its metrics, its rights on the server, and the files that deploy it."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import psutil
import psycopg
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from fleetui.alerts import metrics
from fleetui.alerts.silencing import acknowledge
from fleetui.fleet.leases import Lease
from fleetui.fleet.server import FleetDown, Put
from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Alert, Health, Overspend, Update
from fleetui.sessions.table import SessionTable
from tests.support.servers import free_ports
from tests.support.waiting import until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def scrape(port):
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
        samples = (sample for family in families for sample in family.samples)
        return {(one.name, *sorted(one.labels.values())): one.value for one in samples}
    return {}


def test_metrics_are_on_loopback_follow_the_host_and_cover_the_rules(fleet_at, redis_url, proxy):
    link, [port] = proxy(redis_url), free_ports()
    host = fleet_at(link.url, store=redis_url, grace=0, auto_repair=False).host("a")
    node = host.node("--metrics", port)
    before = until(lambda: ("fleetui_fleet_up",) in (found := scrape(port)) and found)
    listening = [one.laddr for one in psutil.Process(node.pid).net_connections() if not one.raddr]
    assert listening == [("127.0.0.1", port)]

    author = host.write(sdk=True).turn("one", "1").turn("two", "2").turn("three", "3")
    host.store(author, skip=['"two"'])
    link.cut()
    wanted = {
        ("fleetui_incidents", "claude", "dropped"): 1,
        ("fleetui_sessions", "claude", "stopped"): 1,
        ("fleetui_events_total", "mirror.dropped"): 1,
        ("fleetui_store_up",): 1,
        ("fleetui_fleet_up",): 0,
    }
    until(lambda: scrape(port).items() >= wanted.items())
    assert {name for name, *_ in scrape(port).keys() - before.keys()} == {"fleetui_events_total"}
    rules = (ROOT / "deploy/prometheus-rules.yml").read_text()
    assert set(re.findall(r"fleetui_\w+", rules)) <= {name for name, *_ in before}


def test_metrics_tell_of_a_loop_the_hourly_budget_and_a_watch_that_is_stuck(context, monkeypatch):
    now, health, [port] = 100, Health(store="sqlite"), free_ports()
    monkeypatch.setattr(metrics, "time", SimpleNamespace(time=lambda: now, monotonic=lambda: now))
    looping = Session(harness="claude", id="s", host="h", state="working", runaways={"loop": "it"})

    def figures():
        found = scrape(port)
        return (
            found["fleetui_incidents", "claude", "loop"],
            found["fleetui_over_hourly_budget",],
            found["fleetui_watch_age_seconds",],
        )

    with (
        closing(SessionTable(context)) as table,
        closing(metrics.Metrics(str(port), lambda: health)) as served,
    ):
        now += 40
        assert figures() == (0, 0, 40)
        health = Health(store="sqlite", overspend=Overspend("too much", looping.ref))
        served.step(table, Update(health=health, changed=[looping]))
        assert figures() == (1, 1, 0)


PATIENT_NODE = """
import signal, sys
from fleetui.actions import leaving
from fleetui.cli import main
from fleetui.engine.duties import publisher

signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be running under nohup.
leaving._DELIVER_FOR = leaving._LEAVE_WITHIN = publisher._STOP_WITHIN = 60
sys.exit(main(["node", "--ephemeral"]))
"""


def test_an_ephemeral_node_leaves_the_fleet_at_sighup(fleet_at, redis_url):
    fleet = fleet_at(redis_url)
    host, server = fleet.host("a"), fleet.server()

    def members():
        return [record.key for record in server.changes(["hosts"]).records if record.value]

    node = fleet.enter_context(subprocess.Popen([sys.executable, "-c", PATIENT_NODE], env=host.env))
    fleet.callback(node.kill)
    until(members)
    node.send_signal(signal.SIGHUP)
    assert (node.wait(), members()) == (0, [])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"metrics": "everywhere"}, "`metrics`"),
        ({"fleet": "mysql://db"}, "`fleet`"),
        ({"fleet": "redis://127.0.0.1:1", "host": "my laptop"}, "`host`"),
    ],
)
def test_bad_settings_stop_a_node_at_once(fleet_at, settings, said):
    done = fleet_at(None).host("a", **settings).run("node")
    assert done.returncode == 2 and said in done.stderr and "Traceback" not in done.stderr


def test_a_node_needs_no_screen():
    script = "import sys, fleetui.cli.node as node; from fleetui.state.context import Context\n"
    script += "node.watch(Context.load(), print, is_node=True).stop()\n"
    script += "sys.exit(bool({'textual', 'redis', 'psycopg', 'apprise'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def grant_as_documented(url):
    """Returns the URLs of a node and of a viewer."""
    manual, suffix = (ROOT / "docs/fleet.md").read_text(), os.urandom(4).hex()
    manual = re.sub(r"fleet_(node|viewer)\b", rf"\1_{suffix}", manual)
    users = [f"node_{suffix}", f"viewer_{suffix}"]
    if url.startswith("redis"):
        with redis.Redis.from_url(url) as client:
            for line in re.findall("^ACL .*", manual, re.MULTILINE):
                client.execute_command(*line.split(), ">secret")
    else:
        with psycopg.connect(url, autocommit=True) as connection:
            for user in users:
                connection.execute(f"CREATE ROLE {user} LOGIN PASSWORD 'secret'")
            for line in re.findall("^GRANT .*", manual, re.MULTILINE):
                connection.execute(line)
    return [re.sub("//.*@", f"//{user}:secret@", url) for user in users]


def test_the_documented_rights_are_enough_and_a_viewer_cannot_write(fleet_at, fleet_url):
    fleet = fleet_at(fleet_url)
    fleet.server().write([Put("alerts", "first/", None)])
    node_url, viewer_url = grant_as_documented(fleet_url)
    a, viewer = fleet.host("a", fleet=node_url), fleet.host("v", fleet=viewer_url, read_only=True)
    author = a.write().turn("hello", "hi")
    node, screen = a.watch(is_node=True), viewer.watch()
    ref = SessionRef("claude", author.id)
    Lease(a.context, ref, "run").acquire()
    acknowledge(a.context, [Alert(key="k", kind="waiting", summary="s")])
    until(lambda: author.id in screen.rows and screen.events)
    Path(author.path).unlink()
    until(lambda: not screen.rows)

    assert not (node.health.alarms or node.health.notices or screen.health.notices)
    assert viewer.run("check").returncode == 0
    with pytest.raises(FleetDown, match=r"permission"):
        Lease(viewer.context, SessionRef("claude", "other"), "run").acquire()


def test_systemd_accepts_the_unit():
    if not shutil.which("systemd-analyze"):
        pytest.skip("install with: sudo apt-get install systemd")
    command = ["systemd-analyze", "verify", ROOT / "deploy/fleetui-node.service"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "fleetui-node" in done.stderr) == (0, False), done.stderr


def test_what_the_dockerfile_copies_is_enough_to_build_from(home):
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    copied = [
        word for line in re.findall(r"(?m)^COPY (\w.*) \S+$", dockerfile) for word in line.split()
    ]
    let_in = re.findall(r"(?m)^!(.*)", (ROOT / "deploy/Dockerfile.dockerignore").read_text())
    assert copied == let_in
    subprocess.run(["cp", "-r", *copied, home], cwd=ROOT, check=True)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=home, check=True
    )
    assert list(home.glob("dist/fleetui-*.whl"))
