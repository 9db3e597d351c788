"""One state folder, shared, killed over, flooded and damaged."""

import os
import random
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from fleetui.observe.failure_logs import log_files as logs
from fleetui.state import events, records
from fleetui.state.context import Context
from fleetui.state.tickets import Tickets
from tests.observe.test_logs import flush_failed
from tests.support.command import fleetui, fleetui_json
from tests.support.lab.terminal import Terminal
from tests.support.looking import row, rows
from tests.support.mirroring import ref_of
from tests.support.waiting import until
from tests.tui.seat import dashboard

FLEETUI = [sys.executable, "-m", "fleetui"]


def failures(context):
    return [event.detail for event in context.events.after() if event.kind == "mirror.error"]


def log_failures(path, numbers):
    with open(path, "a") as log:
        log.writelines(flush_failed(f"n{number}") + "\n" for number in numbers)


def test_processes_killed_at_random_lose_and_repeat_nothing(context, write, home, monkeypatch):
    monkeypatch.setenv("FLEETUI_LOGS", str(log := home / "service.log"))
    chance, logged, rescued = random.Random(7), 0, []
    Tickets(context.database).bind("T-1", ref_of(held := write("codex").turn("a")), held.cwd)

    def start(*command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen([*FLEETUI, *command], **quiet)

    with ExitStack() as stack:
        screen = stack.enter_context(closing(Terminal(FLEETUI, home, os.environ)))
        nodes = [start("node"), start("node")]
        stack.callback(lambda: [(node.kill(), node.wait()) for node in nodes])
        for turn in range(8):
            temporary = Path(os.environ["TMPDIR"], f"claude-resume-{turn}")
            rescued.append(write("claude", harness_home=temporary, sdk=True).turn(f"turn {turn}"))
            command = start("ls")
            log_failures(log, range(logged, logged + 1_000))
            logged += 1_000
            moment = logged - chance.randrange(1_000)
            until(lambda moment=moment: len(failures(context)) >= moment)
            for process in (command, nodes.pop(0)):
                process.kill()
                process.wait()
            nodes.append(start("node"))
            if turn % 3 == 2:
                log.rename(f"{log}.{turn}")
        until(lambda: all(session.rescued for session in map(row, rescued)))
        screen.wait_for("turn 7")
    for author in rescued:
        author.path.unlink()
    found = rows()
    assert Counter(failures(context)) == Counter(f"n{number}" for number in range(logged))
    assert all(found[author.id].tokens == author.spent for author in rescued)
    assert found[held.id].ticket == "T-1"
    assert context.database.query("PRAGMA integrity_check") == [("ok",)]


async def test_a_flood_of_failures_leaves_the_screen_live(write, home):
    log_failures(log := home / "service.log", range(300_000))
    context = Context.load({"logs": str(log)})
    async with dashboard(context) as seat:
        write("grok").turn("still heard")
        await seat.sees("still heard", "Still reading")
    told = failures(context)
    assert 0 < len(told) < 300_000 and told == [f"n{number}" for number in range(len(told))]


def test_a_rotated_log_that_was_left_half_read_is_finished_after_a_restart(home):
    context = Context.load({"logs": str(log := home / "service.log")})
    log_failures(log, range(1_000))
    first = logs.LogFiles(context)
    first.follow(time_limit=0)
    log.rename(f"{log}.1")
    first.follow(time_limit=0)
    assert first.is_behind
    logs.LogFiles(context).follow()
    assert failures(context) == [f"n{number}" for number in range(1_000)]


def test_a_log_whose_volume_goes_and_comes_back_repeats_nothing(home):
    (volume := home / "volume").mkdir()
    context = Context.load({"logs": str(log := volume / "service.log")})
    log_failures(log, [1])
    following = logs.LogFiles(context)
    following.follow()
    volume.rename(home / "away")
    following.follow()
    (home / "away").rename(volume)
    log_failures(log, [2])
    following.follow()
    assert failures(context) == ["n1", "n2"]


def test_what_is_remembered_is_bounded(home, monkeypatch):
    monkeypatch.setattr(events, "KEPT", 100)
    monkeypatch.setattr(records, "DELETIONS_KEPT_FOR", 100)
    monkeypatch.setattr(logs, "GONE_LOGS_KEPT", 2)
    context = Context.load({"logs": str(home / "*.log")})
    things = records.Records(context.database, "things", int)
    with context.database.transaction():
        context.events.record("audit")
        things.put("kept", 1)
        for number in range(1, 2_000):
            context.events.record("mirror.error", detail=str(number), once=str(number))
            things.put(str(number), None)
    for number in range(10):
        (log := home / f"{number}.log").touch()
        logs.LogFiles(context).follow()
        log.unlink()
    logs.LogFiles(context)

    def size(table):
        return context.database.query(f"SELECT count(*) FROM {table}")[0][0]

    assert failures(context) == [str(number) for number in range(1_900, 2_000)]
    assert context.events.after()[0].kind == "audit" and things.all() == {"kept": 1}
    assert (size("events_once"), size("things")) == (100, 101)
    assert size("log_cursors WHERE document IS NOT NULL") == 2


def run_sql(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    return change


def overwrite(path):
    run_sql("PRAGMA wal_checkpoint(TRUNCATE)")(path)
    path.write_bytes(b"rubbish" * 1_000)


@pytest.mark.parametrize(
    ("damage", "advice"),
    [
        (overwrite, "move it aside"),
        (lambda path: path.write_bytes(b""), "move it aside"),
        (run_sql("INSERT INTO notes VALUES (NULL, 'claude/x', '{torn')"), "move it aside"),
        (run_sql("UPDATE formats SET version = 99"), "Upgrade fleetui"),
    ],
    ids=["overwritten", "emptied", "a bad record", "newer"],
)
def test_a_state_that_cannot_be_read_is_named_and_left_alone(context, write, home, damage, advice):
    write("claude").turn("a")
    fleetui_json("ls")
    damage(path := Path(context.path("state.db")))
    before = path.read_bytes()
    for command in ("ls", "node"):
        done = fleetui(command)
        assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
        assert str(path) in done.stderr and advice in done.stderr
    with closing(Terminal(FLEETUI, home, os.environ)) as screen:
        assert screen.wait_for_exit() == 1
        assert advice in screen.text.replace("\n", "") and "Traceback" not in screen.text
    assert path.read_bytes() == before


def test_nothing_in_the_state_is_open_to_others_whatever_the_umask(context, write):
    temporary = Path(os.environ["TMPDIR"], "claude-resume-x")
    author = write("claude", harness_home=temporary, sdk=True).turn("a secret")
    os.makedirs(context.path(), 0o755)
    node = subprocess.Popen([*FLEETUI, "node"], umask=0)
    try:
        until(lambda: row(author).rescued)
    finally:
        node.kill()
        node.wait()
    for command in (["search", "secret"], ["mirror", "sync", "--yes"]):
        subprocess.run([*FLEETUI, *command], umask=0, check=True)
    modes = {path.name: path.stat().st_mode & 0o077 for path in Path(context.path()).iterdir()}
    assert {"state.db", "store.db", "cache", "rescued"} <= modes.keys()
    assert not any(modes.values()), modes
