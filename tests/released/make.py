"""Have this checkout's fleetui store one of everything, and save that as a set for the tests.

    python -m tests.support.offline python -m tests.released.make tests/released/v2

Run it at a release's commit. It needs Redis and Postgres, and no harness: the sessions are written
by the `authoring` facets, and the runs are the demo's simulated agents.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil

import fleetui
from fleetui.demo.sandbox import MARK, Sandbox
from fleetui.harnesses import HARNESSES
from tests.released import dumps
from tests.released.dumps import ROOT, STATE
from tests.support.command import fleetui as command
from tests.support.command import fleetui_json
from tests.support.servers import PostgresServer, RedisServer
from tests.support.waiting import until

WORK = Path("/tmp/fleetui-shop")
"""The sessions' folder. Checksums of their lines cover it, so a test leaves it as it is."""
STORE = f"sqlite://{ROOT}/{STATE}/store.db"
NAMES = [
    *("claude", "codex", "grok", "dropped", "queued", "lost", "removed", "chosen", "rescued"),
    *("guarded", "witnessed", "stored", "ticket"),
]
IDS = {name: f"{at:08}-0000-4000-a000-000000000000" for at, name in enumerate(NAMES, 1)}

DIE_WITH_A_LEASE = f"""import os, fleetui.launch
with fleetui.launch.hold("{IDS["claude"]}"):
    os._exit(0)"""


def run(*words, env=None):
    done = command(*words, env=env)
    assert done.returncode == 0, (words, done.stdout, done.stderr)


def write(name, harness="claude", home=None, **options):
    home = home or HARNESSES[harness].home(os.environ)
    return HARNESSES[harness].authoring.Author(home, WORK, IDS[name], **options)


def entries_of(author):
    return [json.loads(line) for line in author.path.read_text().splitlines()]


def append(author, entries, store=None):
    """Store these entries as the SDK would."""
    key = {"project_key": author.path.parent.name, "session_id": author.id}
    asyncio.run((store or fleetui.open_store()).append(key, entries))


def three_turns(name, **options):
    """A service's session of six entries."""
    author = write(name, sdk=True, **options)
    for turn in ("first", "second", "third"):
        author.turn(f"The {turn} turn of {name}")
    return author


def synced_sessions():
    for harness in HARNESSES:
        author = write(harness, harness, branch="totals")
        author.prompt(f"Fix the totals in {harness}")
        author.result(author.call("run", "pytest"), "1 failed", failed=True)
        with author.subagent("Find the callers") as helper:
            helper.reply("There are two.")
        author.reply("The rounding was wrong.")
        author.title(f"Totals in {harness}")
        run("mirror", "sync", author.id, "--yes")
    away = three_turns("stored", home=ROOT / "away")
    append(away, entries_of(away))


def sessions_in_trouble():
    dropped = three_turns("dropped")
    append(dropped, entries_of(dropped)[:4])
    key = {"project_key": dropped.path.parent.name, "session_id": dropped.id}
    report = {"type": "system", "subtype": "mirror_error", "error": "reset by peer", "key": key}
    part = f"/data/projects/{dropped.path.parent.name}/{dropped.id}/subagents/agent-a.jsonl"
    lines = [json.dumps(report), f"[TranscriptMirrorBatcher] flush failed for {part}: timed out"]
    (ROOT / "logs/services.log").write_text("".join(f"{line}\n" for line in lines))

    lost = three_turns("lost")
    append(lost, entries_of(lost)[:4])
    run("ls")
    lost.path.unlink()
    run("ls")
    run("ack", lost.id)

    removed = three_turns("removed")
    append(removed, entries_of(removed))
    run("ls")
    run("mirror", "rm", removed.id, "--yes")


def chosen_branch():
    """Here the session is reverted into a second file, while another machine goes on with it."""
    chosen, rival_home = write("chosen", "codex").turn("The shared turn"), ROOT / "away-too"
    shutil.copytree(chosen.home, rival_home)
    write("chosen", "codex", rival_home).turn("The stored branch")
    rival = {"CODEX_HOME": str(rival_home), "FLEETUI_STATE_DIR": str(rival_home / "state")}
    run("mirror", "sync", chosen.id, "--yes", env=rival | {"FLEETUI_STORE": STORE})
    shutil.copy(chosen.path, chosen.path.with_stem(f"{chosen.path.stem}_1"))
    write("chosen", "codex").turn("The local branch")
    run("mirror", "repair", chosen.id, "--keep=store", "--yes")


def queued_repair():
    queued = three_turns("queued")
    append(queued, entries_of(queued)[:2] + entries_of(queued)[4:])
    with queued.alive():
        assert fleetui_json("mirror", "repair", queued.id, "--yes")["outcome"] == "queued"


class Adapter:
    """A service's own adapter for the embedded store, which takes one batch and then fails."""

    def __init__(self):
        self.url = STORE
        self.is_down = False

    async def append(self, key, entries):
        if self.is_down:
            raise ConnectionError("the store is unavailable")
        await fleetui.open_store(self.url).append(key, entries)
        self.is_down = True

    async def load(self, key):
        return await fleetui.open_store(self.url).load(key)


def backlogs():
    """One backlog that names its store by URL, and one that has only a witness to go by."""
    for name, options in (("guarded", {"url": STORE}), ("witnessed", {"name": "prod"})):
        author = three_turns(name, home=ROOT / "away")
        store = fleetui.guard(Adapter(), **options)
        for start in (0, 2, 4):
            append(author, entries_of(author)[start : start + 2], store)


def wait_for_row(session, **fields):
    until(lambda: fields.items() <= fleetui_json("show", session).items(), what=fields)


def runs():
    options = ["--ticket=SHOP-101", "--cwd", WORK, "--trust", "--detach", "--isolate"]
    run("new", "claude", "--id", IDS["ticket"], "--prompt=Add a coupon", *options, "--", "--brief")
    wait_for_row("SHOP-101", state="idle", mirror="synced")
    run("switch", "SHOP-101", "--to=codex", "--trust", "--detach")
    wait_for_row("SHOP-101", harness="codex", state="idle", mirror="synced")
    run("stop", "SHOP-101")
    until(lambda: not own_processes(), what="the keepers to end")


def interrupted_run():
    run("resume", IDS["grok"], "--trust", "--detach")
    wait_for_row(IDS["grok"], state="idle", mirror="synced")
    power_cut()


def own_processes():
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(MARK) == str(ROOT) and process.pid != os.getpid()
    ]


def power_cut():
    processes = own_processes()
    for process in processes:
        process.suspend()
    for process in processes:
        process.kill()
    until(lambda: not own_processes())


@contextmanager
def node(fleet):
    env = os.environ | {"FLEETUI_FLEET": fleet}
    with subprocess.Popen([sys.executable, "-m", "fleetui", "node"], env=env) as process:
        try:
            yield
        finally:
            process.terminate()


def rescue_and_publish(fleets):
    temporary = ROOT / "tmp/claude-resume-abc"
    author = three_turns("rescued", home=temporary)
    append(author, entries_of(author)[:4])
    for fleet in fleets:
        laptop = {"FLEETUI_FLEET": fleet, "FLEETUI_HOST": "laptop"}
        laptop |= {"HOME": str(ROOT / "laptop"), "TMPDIR": str(ROOT / "laptop")}
        with node(fleet):
            until(lambda: list(ROOT.glob(f"{STATE}/rescued/**/*.jsonl")))
            shutil.rmtree(temporary, ignore_errors=True)
            until(lambda env=laptop: any(row["rescued"] for row in fleetui_json("ls", env=env)))
            run("ack", IDS["rescued"], env={"FLEETUI_FLEET": fleet})
            env = os.environ | {"FLEETUI_FLEET": fleet}
            subprocess.run([sys.executable, "-c", DIE_WITH_A_LEASE], env=env, check=True)


def saved_files(before):
    """All that has been written since `before`, less what lasts only as long as a process."""
    state = ROOT / STATE
    written = {path for path in (ROOT / "home").rglob("*") if path.is_file()} - before
    return [ROOT / "logs/services.log", ROOT / "home/.claude/settings.json"] + [
        path
        for path in written
        if not path.name.endswith(("-wal", "-shm", "-reserve", "lock", "active_sessions.json"))
        and not path.is_relative_to(state / "locks")
        and not path.is_relative_to(state / "cache/versions")
    ]


def make(target, redis, postgres):
    sandbox = Sandbox(ROOT)
    sandbox.build([])
    Path(sandbox.env["FLEETUI_CONFIG"]).write_text(f'logs = ["{sandbox.log}"]\ngrace = 0\n')
    os.environ.clear()
    os.environ.update(sandbox.env, USER="oncall", FLEETUI_HOST="build-1")
    settings = ROOT / "home/.claude/settings.json"
    settings.parent.mkdir(exist_ok=True)
    settings.write_text('{"cleanupPeriodDays": 36500}')  # So that no verdict changes with age.
    before = set((ROOT / "home").rglob("*"))

    subprocess.run(["git", "init", "--quiet", WORK], check=True)
    synced_sessions()
    sessions_in_trouble()
    chosen_branch()
    with mock.patch.dict(os.environ, FLEETUI_GRACE="60"):
        runs()
    rescue_and_publish([redis.url(), postgres.url()])
    interrupted_run()
    queued_repair()
    run("ack", IDS["dropped"], "--for=5000w")
    (ROOT / "damaged.db").write_text("This is no database.")
    run("ls", env={"FLEETUI_STORE": f"sqlite://{ROOT}/damaged.db"})
    run("search", "rounding")
    backlogs()
    dumps.save_folder(saved_files(before), target)

    for url in (redis.url(), postgres.url()):
        elsewhere = {"FLEETUI_STORE": url, "FLEETUI_STATE_DIR": str(ROOT / "other-state")}
        for harness in HARNESSES:
            run("mirror", "sync", IDS[harness], "--yes", env=elsewhere)
    dumps.save_redis(redis.url(), target)
    dumps.save_postgres(postgres.initdb.resolve().with_name("pg_dump"), postgres.url(), target)


if __name__ == "__main__":
    for folder in (Path(sys.argv[1]), ROOT, WORK):
        folder.mkdir()
    try:
        with RedisServer() as redis, PostgresServer() as postgres:
            make(Path(sys.argv[1]), redis, postgres)
    finally:
        power_cut()
        shutil.rmtree(ROOT)
        shutil.rmtree(WORK)
