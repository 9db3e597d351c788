"""Out of disk, of watches and of memory, for real: each runs in a namespace of its own."""

import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from fleetui.harnesses import HARNESSES
from fleetui.state.context import Context
from fleetui.state.database import Database
from tests.faults.test_state_folder import FLEETUI, failures, log_failures
from tests.support.command import fleetui
from tests.support.lab.terminal import Terminal
from tests.support.looking import event_kinds
from tests.support.mirroring import claude_key, claude_turns
from tests.tui.seat import dashboard

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


def confined(setup, scenario):
    """Run a shell command and then an async function of this module, where they harm nothing."""
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs Linux, with: sysctl kernel.apparmor_restrict_unprivileged_userns=0")
    code = f"import asyncio, {__name__} as tests; asyncio.run(tests.{scenario.__name__}())"
    command = [*UNSHARE, "sh", "-c", f'{setup} && exec "$@"', "sh", sys.executable, "-c", code]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def claude(home=None, project="", **options):
    harness, cwd = HARNESSES["claude"], Path.home() / project
    cwd.mkdir(exist_ok=True)
    return harness.authoring.Author(home or harness.home(os.environ), cwd, None, **options)


def fill_the_disk(context):
    with open(context.path("filler"), "wb", buffering=0) as store_writer, suppress(OSError):
        while True:
            store_writer.write(bytes(4_096))
    return store_writer.name


async def the_disk_fills_and_is_cleared():
    log, piped = Path.home() / "service.log", Path.home() / "piped"
    piped.touch()
    context = Context.load({"logs": str(log), "log_commands": f"tail -f {piped}", "grace": 0})
    holed, vanishing = claude(sdk=True), claude(sdk=True)
    for author in (holed, vanishing):
        context.store.append(claude_key(author), *claude_turns(author, "stored"))
    async with dashboard(context) as seat:
        await seat.until(lambda: seat.text.count("synced") >= 2)
        store_writer = fill_the_disk(context)

        holed.turn("dropped")
        await seat.row(lambda row: row.mirror == "dropped")
        await seat.sees("cannot save its state")
        log_failures(log, [1])
        log_failures(piped, [2])
        temporary = claude(Path(os.environ["TMPDIR"], "claude-resume-x"), sdk=True).turn("fleeting")
        await seat.sees("fleeting")
        await seat.until(lambda: _is_open(temporary.path))
        shutil.rmtree(temporary.home)
        listed = fleetui("ls", "--grace", "0")
        assert "dropped" in listed.stdout and "disk is full" in listed.stderr, listed

        os.unlink(store_writer)
        await seat.row(lambda row: row.rescued and row.tokens == temporary.spent)
        await seat.until(lambda: sorted(failures(context)) == ["n1", "n2"])
        await seat.until(lambda: "mirror.dropped" in event_kinds())
        await seat.until(lambda: not any("disk" in one for one in seat.board.health.notices))


def _is_open(path):
    """By the rescue, which keeps the descriptor until it has room for a copy."""
    return any(os.path.realpath(one) == str(path) for one in Path("/proc/self/fd").iterdir())


async def the_disk_is_full_before_the_start():
    claude().turn("earlier")
    fleetui("ls")
    for path in Path(Context.load().path()).rglob("*.db"):  # As the last process leaves them.
        Database(str(path)).close()
    fill_the_disk(Context.load())
    claude().turn("later")
    async with dashboard(Context.load()) as seat:
        await seat.sees("earlier", "later")


@pytest.mark.parametrize(
    "scenario", [the_disk_fills_and_is_cleared, the_disk_is_full_before_the_start]
)
def test_a_full_disk_loses_nothing_and_hides_no_alarm(context, scenario):
    os.makedirs(state := context.path())
    confined(f"mount -t tmpfs -o size=8m tmpfs {state}", scenario)


async def every_change_is_still_heard():
    authors = [claude(project=f"p{number}").turn("a") for number in range(12)]
    async with dashboard(Context.load()) as seat:
        await seat.sees("Polling for changes")
        for title in ("first", "second", "third"):  # Some fall within one second.
            for author in authors:
                author.title(title)
            await seat.until(lambda title=title: seat.text.count(title) >= len(authors))


@pytest.mark.parametrize(("limit", "allowed"), [("watches", 8), ("instances", 0)])
def test_at_the_kernels_limit_it_polls_and_says_so(limit, allowed):
    confined(f"echo {allowed} > /proc/sys/user/max_inotify_{limit}", every_change_is_still_heard)


def test_a_50_mb_line_is_listed_and_shown_under_a_memory_cap(write, each_harness, home):
    author = write(each_harness)
    author.prompt("a long line")
    author.result(author.call("run", "cat"), "x" * 50_000_000)
    author.reply("and after it")
    capped = ["sh", "-c", 'ulimit -d 500000 && exec "$@"', "sh", *FLEETUI]
    with closing(Terminal(capped, home, os.environ)) as screen:
        screen.wait_for("a long line")
        screen.press("3")
        screen.wait_for("and after it")
