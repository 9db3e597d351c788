"""Whatever happens to batches, the store or fleetui, no entry that reached a disk is lost."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random

import pytest

from fleetui.harnesses.authoring import EntryStamper
from fleetui.harnesses.claude.authoring import Author
from fleetui.mirror.releasing import release
from fleetui.mirror.repair import repair
from fleetui.mirror.rescue import Rescue
from fleetui.mirror.restore import restore
from fleetui.mirror.target import ActionTarget
from fleetui.observe.homes import Home
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError
from tests.support.looking import row
from tests.support.mirroring import (
    act,
    claude_key,
    claude_turns,
    lines,
    ref_of,
    uuids,
    verdict,
    without_joins,
)

pytestmark = pytest.mark.slow

GROUPS, SCHEDULES_IN_A_GROUP, ROUNDS = 10, 100, 3
FATES = ["delivered"] * 4 + ["dropped", "late", "doubled", "timed out"]


class Killed(BaseException):
    pass


class FailingStore:
    """Raises `error` at the nth call from now, before or after it takes effect, and ever after."""

    def __init__(self, store):
        self._store, self.calls_left, self.error = store, None, None
        self.interruptions = 0

    def __getattr__(self, name):
        method = getattr(self._store, name)
        if name not in ("read", "read_pages", "append", "replace", "delete", "stamps"):
            return method

        def call(*arguments, **options):
            self._step()
            result = method(*arguments, **options)
            self._step()
            return result

        return call

    def _step(self):
        if self.calls_left is not None:
            self.calls_left -= 1
            if self.calls_left < 0:
                self.interruptions += 1
                raise self.error


class Schedule:
    """One service's session. Its later runs are resumed from the store, in temporary homes."""

    def __init__(self, seed, context, store, root):
        self.seed, self.random, self.context, self.store = seed, Random(seed), context, store
        self.root, self.stamper = root, EntryStamper(seed, now=1e9)
        self.written, self.on_the_way = [], []
        self.author = Author(root / ".claude", root, sdk=True, stamper=self.stamper)
        self.ref, self.key = ref_of(self.author), claude_key(self.author)

    def run(self, number):
        held = self.store.read(self.key).entries
        if not held or self.random.random() < 0.4 * (number == 1):
            return self._converse(self.author)
        home = Path(os.environ["TMPDIR"], f"claude-resume-{self.seed}-{number}")
        path = home / self.author.path.relative_to(self.author.home)
        path.parent.mkdir(parents=True)
        path.write_bytes(b"\n".join([*held, b""]))
        rescue = Rescue(self.context, Home("claude", str(home), "temporary"))
        rescue.hold()
        self._converse(Author(home, self.root, self.ref.id, sdk=True, stamper=self.stamper))
        shutil.rmtree(home)
        rescue.hold()
        return rescue.close()

    def _converse(self, author):
        for _ in range(self.random.randint(1, 3)):
            text, before = f"turn-{self.seed}-{len(self.written)}", self._length(author)
            author.prompt(f"ask-{text}.")
            author.reply(f"say-{text}.")
            self.written += [f"ask-{text}.", f"say-{text}."]
            self._send(lines(author.path)[before:], self.random.choice(FATES))

    def _length(self, author):
        return len(lines(author.path)) if author.path.exists() else 0

    def _send(self, batch, fate):
        overdue, self.on_the_way = self.on_the_way, []
        if fate in ("delivered", "doubled") or (fate == "timed out" and self.random.random() < 0.5):
            self._land(batch)
        if fate in ("late", "doubled", "timed out"):
            self.on_the_way.append(batch)
        for late in overdue:
            self._land(late)

    def _land(self, batch):
        """As the example adapters do: with no thought for duplicates."""
        page = self.store.read(self.key)
        self.store.replace(self.key, page.entries + batch, page.version)

    def repair(self, table, failing):
        target = ActionTarget.of(table, self.ref)
        failing.calls_left = self.random.randrange(24)
        failing.error = self.random.choice([Killed(), StoreError("the store was killed")])
        with suppress(Killed, StoreError):
            repair(self.context, target)
            rescued = [copy.home for copy in target.copies.local if not copy.home.lasts]
            release(self.context, target, rescued)
        failing.calls_left = None


@pytest.mark.parametrize("group", range(GROUPS))
def test_a_thousand_schedules_of_faults_lose_nothing(home, group, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # No machine loses power here.
    context = Context.load({"store": "memory://", "grace": 0})
    context.database.execute("PRAGMA synchronous=OFF")
    store = context.store
    context.store = failing = FailingStore(store)
    seeds = range(group * SCHEDULES_IN_A_GROUP, (group + 1) * SCHEDULES_IN_A_GROUP)
    schedules, table = (
        [Schedule(seed, context, store, home) for seed in seeds],
        SessionTable(context),
    )

    for number in range(ROUNDS):
        for schedule in schedules:
            schedule.run(number)
        table.refresh()
        for schedule in schedules:
            schedule.repair(table, failing)
    table.refresh()
    joins = 0
    for schedule in schedules:
        joins += repair(context, ActionTarget.of(table, schedule.ref)).rejoined
        found = re.findall(rb"\w+-turn-[\d-]+\.", b"".join(store.read(schedule.key).entries))
        assert set(map(bytes.decode, found)) == set(schedule.written), f"seed {schedule.seed}"

    table.refresh()
    for schedule in schedules:
        assert repair(context, ActionTarget.of(table, schedule.ref)).outcome == "unchanged"
        assert table.sessions[schedule.ref].mirror == "synced", f"seed {schedule.seed}"
        seen = {None}
        for entry in map(json.loads, store.read(schedule.key).entries):
            assert entry.get("parentUuid") in seen, f"seed {schedule.seed}"
            seen.add(entry.get("uuid"))
    assert joins and failing.interruptions, "the schedules were too kind to prove anything"


def killed_at_call(number, work):
    """Do the work in a child that is killed at that call into fleetui. False if it got through."""
    if (child := os.fork()) == 0:
        calls = count()

        def profile(frame, event, argument):
            if "/fleetui/" in frame.f_code.co_filename and next(calls) == number:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            work(lambda: sys.setprofile(profile))
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.mark.parametrize("operation", [repair, restore])
def test_a_kill_at_any_moment_leaves_the_old_state_or_the_new(write, home, operation):
    author = write("claude", sdk=True, stamper=EntryStamper(1, now=1e9))
    a, b, c, d = claude_turns(author, "a", "b", "c", "d")
    key, whole = claude_key(author), a + b + c + d

    def prepare(_):
        Context.load().store.append(key, a + c + d)

    def work(start):
        act(lambda *arguments: (start(), operation(*arguments)), author)

    def check(_):
        stored = without_joins(Context.load().store.read(key).entries)
        assert stored in (a + c + d, whole)
        assert without_joins(lines(author.path)) in (a + b + c, whole)
        act(repair, author)
        act(restore, author)
        assert uuids(lines(author.path)) == uuids(whole)
        assert verdict(row(author)) == ("both", "synced")

    for kills in count():
        shutil.rmtree(home / ".local", ignore_errors=True)
        author.path.write_bytes(b"\n".join([*a, *b, *c, b""]))
        # SQLite connections must not cross a fork, so each step has a process of its own.
        killed_at_call(-1, prepare)
        was_killed = killed_at_call(kills * 61, work)
        killed_at_call(-1, check)
        if not was_killed:
            break
    assert kills > 10
