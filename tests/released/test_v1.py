"""What fleetui 0.1.0 stored still opens: its state folder, its stores and its fleet's records.

`v1/` was written by that release, and is never edited. `make.py` says how, and makes a later
release's set, which gets a test file of its own. The expected values are those that 0.1.0 gives.
"""

import json
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.released import dumps
from tests.support.command import fleetui, fleetui_json
from tests.support.hosts import Webhook
from tests.support.waiting import until

SET = Path(__file__).with_name("v1")
CLAUDE, CODEX, GROK, DROPPED, QUEUED, LOST, REMOVED, CHOSEN, RESCUED = (
    f"{number:08}-0000-4000-a000-000000000000" for number in range(1, 10)
)
GUARDED, WITNESSED, STORED, TICKET = (
    f"{number:08}-0000-4000-a000-000000000000" for number in range(10, 14)
)
SYNCED = {CLAUDE: "claude", CODEX: "codex", GROK: "grok"}


@pytest.fixture
def state(home, monkeypatch):
    """The host `build-1` as 0.1.0 left it."""
    dumps.restore_folder(SET, home.parent)
    monkeypatch.setenv("FLEETUI_HOST", "build-1")
    monkeypatch.setenv("FLEETUI_STATE_DIR", str(home.parent / dumps.STATE))
    monkeypatch.setenv("FLEETUI_LOGS", str(home.parent / "logs/services.log"))
    return home.parent / dumps.STATE


@pytest.fixture(params=["redis", "postgres"])
def server(request):
    """The URL of a server that 0.1.0 used for a fleet and for a store."""
    url = request.getfixturevalue(f"{request.param}_url")
    getattr(dumps, f"restore_{request.param}")(SET, url)
    return url


def rows():
    return {row["id"]: row for row in fleetui_json("ls")}


def picked(row, *fields):
    return tuple(row[field] for field in fields)


def events():
    return [json.loads(line) for line in fleetui("events", "--json").stdout.splitlines()]


def run(*words, **options):
    done = fleetui(*words, **options)
    assert done.returncode == 0, done.stderr or done.stdout
    return done.stdout


@contextmanager
def node():
    with subprocess.Popen([sys.executable, "-m", "fleetui", "node"]) as process:
        try:
            yield
        finally:
            process.terminate()


def test_every_session_has_the_verdict_that_it_had(state):
    found = rows()
    verdicts = {
        CLAUDE: ("Totals in claude", "both", "synced"),
        CODEX: ("Totals in codex", "both", "synced"),
        GROK: ("Totals in grok", "both", "synced"),
        DROPPED: ("The first turn of dropped", "local", "dropped"),
        QUEUED: ("The first turn of queued", "local", "dropped"),
        LOST: ("The first turn of lost", "store", "lost"),
        REMOVED: ("The first turn of removed", "local", "off"),
        CHOSEN: ("The shared turn", "both", "synced"),
        RESCUED: ("The first turn of rescued", "local", "dropped"),
        GUARDED: ("The first turn of guarded", "local", "dropped"),
        WITNESSED: ("The first turn of witnessed", "local", "dropped"),
        STORED: ("The first turn of stored", "store", "sole"),
        TICKET: ("Add a coupon", "both", "synced"),
    }
    assert {id: picked(found[id], "title", "authority", "mirror") for id in verdicts} == verdicts
    assert len(found) == 15  # With the fork of CHOSEN, and the session that took over TICKET.
    assert picked(found[LOST], "losses", "acknowledged", "cwd") == (2, True, "/tmp/fleetui-shop")
    assert picked(found[QUEUED], "repair_queued", "missing_in_store") == (True, 2)
    assert picked(found[RESCUED], "rescued", "missing_in_store") == (True, 2)
    assert "timed out" in " ".join(found[DROPPED]["evidence"])
    for session in SYNCED:
        tokens = {"input": 400, "output": 80, "cache_read": 4_000, "cache_write": 0}
        assert picked(found[session], "subagents", "branch", "tokens") == (1, "totals", tokens)
    alarms = {row["id"] for row in fleetui_json("check", code=1)["alarms"]}
    assert alarms == {DROPPED, QUEUED, RESCUED, GUARDED, WITNESSED}


def test_the_events_are_kept_and_the_failure_log_is_read_on_from_where_it_was(state, home):
    assert Counter(event["kind"] for event in events()[:37]) == {
        "audit": 18,
        "run.started": 3,
        "run.exited": 2,
        "store.down": 1,
        "mirror.dropped": 5,
        "mirror.error": 4,
        "mirror.healed": 1,
        "mirror.lost": 1,
        "mirror.repaired": 1,
        "mirror.rescued": 1,
    }
    report = {"subtype": "mirror_error", "error": "a new failure", "session_id": DROPPED}
    with (home.parent / "logs/services.log").open("a") as log:
        print(json.dumps(report), file=log)
    rows()
    reported = [event for event in events() if event["kind"] == "mirror.error"]
    assert [event["detail"] for event in reported if event["id"] == DROPPED] == [
        "reset by peer",
        "subagents/agent-a: timed out",
        "a new failure",
    ]


def test_a_ticket_keeps_its_switch_its_runs_and_its_last_screen(state):
    current, earlier = fleetui_json("show", "SHOP-101"), fleetui_json("show", TICKET)
    assert picked(current, "harness", "switched_from", "exit_code") == (
        "codex",
        ["claude", TICKET],
        0,
    )
    assert picked(earlier, "ticket", "switched_to") == ("SHOP-101", ["codex", current["id"]])
    assert earlier["home"] == str(state / "homes/claude/SHOP-101")
    assert "48 passed in 2.1s" in run("peek", "SHOP-101")
    # Its folder is not on this machine, so the restart is planned and then refused.
    (interrupted,) = fleetui_json("recover", "--dry-run", code=3)
    assert picked(interrupted, "action", "id") == ("restart", GROK)


def test_conversations_are_read_and_found(state):
    assert {row["id"] for row in fleetui_json("search", "rounding")} == SYNCED.keys()
    assert "The third turn of stored" in run("log", STORED)
    assert "The third turn of rescued" in run("log", RESCUED)


def test_what_was_dropped_can_still_be_repaired(state):
    run("mirror", "repair", "--yes")
    found = rows()
    for session in (DROPPED, QUEUED, RESCUED):
        assert picked(found[session], "missing_in_store", "store_entries") == (0, 6)
    assert found[REMOVED]["mirror"] == "off"


def test_a_backup_is_known_as_its_sessions(state):
    assert any((state / "backups/codex" / CHOSEN).iterdir())
    run("mirror", "rm", CHOSEN, "--yes")
    assert not (state / "backups/codex" / CHOSEN).exists()


def test_a_node_delivers_the_spool_and_runs_the_queued_repair(state):
    def stored():
        found = rows()
        return [found[session]["store_entries"] for session in (GUARDED, WITNESSED, QUEUED)]

    assert stored() == [2, 2, 4]
    with node():
        until(lambda: stored() == [6, 6, 6])


def test_a_snoozed_alert_stays_quiet(state, monkeypatch):
    with Webhook() as pager:
        monkeypatch.setenv("FLEETUI_ALERTS", pager.url)
        monkeypatch.setenv("FLEETUI_AUTO_REPAIR", "false")  # Or there would be nothing to say.
        with node():
            until(lambda: RESCUED in str(pager.messages))
    assert DROPPED not in str(pager.messages)


def assert_the_store_gives_back_every_harness(home):
    """Restore each session into empty homes, and compare with the files that were mirrored."""
    for session in SYNCED:
        run("mirror", "restore", session, "--yes")
    files = json.loads((SET / "files.json").read_text())
    originals = {
        name: "".join(saved["lines"])
        for name, saved in files.items()
        if any(session in name for session in SYNCED) and name.endswith(".jsonl")
    }
    assert len(originals) == 5
    assert {name: entries_in((home.parent / name).read_text()) for name in originals} == {
        name: entries_in(text) for name, text in originals.items()
    }


def entries_in(text):
    return [json.loads(line) for line in text.splitlines()]


def test_sessions_are_restored_from_the_embedded_store(state, home):
    for harness in SYNCED.values():
        (home / f".{harness}").rename(home / f"gone-{harness}")
    assert_the_store_gives_back_every_harness(home)


def test_sessions_are_restored_from_a_server_and_appended_to(server, home, write, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", server)
    assert {id: picked(row, "title", "subagents", "mirror") for id, row in rows().items()} == {
        session: (f"Totals in {harness}", 1, "sole") for session, harness in SYNCED.items()
    }
    assert_the_store_gives_back_every_harness(home)
    write("codex", id=CODEX).turn("One more turn")
    run("mirror", "sync", CODEX, "--yes")
    assert "One more turn" in run("log", CODEX, env={"HOME": str(home / "elsewhere")})


def test_another_host_reads_what_a_node_published(server, monkeypatch):
    monkeypatch.setenv("FLEETUI_FLEET", server)
    hosts = {host["name"]: host for host in fleetui_json("hosts")}
    assert picked(hosts["build-1"], "status", "version") == ("silent", "0.1.0")
    found = rows()
    assert picked(found[CODEX], "host", "title") == ("build-1", "Totals in codex")
    assert picked(found[RESCUED], "host", "mirror", "rescued") == ("build-1", "dropped", True)
    published = {picked(event, "host", "kind", "id") for event in events()}
    assert ("build-1", "mirror.rescued", RESCUED) in published


def test_a_lease_is_its_own_hosts_and_no_other_machines(state, server, home):
    def lease_is_free(**env):
        done = fleetui("resume", CLAUDE, "--dry-run", "--json", env={"FLEETUI_FLEET": server} | env)
        (check,) = (
            check for check in json.loads(done.stdout)["checks"] if check["name"] == "lease"
        )
        return check["ok"]

    assert lease_is_free()
    assert not lease_is_free(FLEETUI_STATE_DIR=str(home / "a-namesake"))
