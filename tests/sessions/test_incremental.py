"""Rows that were kept up to date, by any mix of processes, equal rows that are made afresh."""

import json
import os
import shutil
import time
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import asdict

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import EntryStamper
from fleetui.observe.failure_logs.reports import record_failure
from fleetui.observe.indexing import known_files
from fleetui.sessions.names import may_be_named
from fleetui.sessions.table import SessionTable
from fleetui.state.annotations import Annotations
from fleetui.state.context import Context
from fleetui.state.mirror_state import Failure
from fleetui.state.tickets import Switch, Switches, Tickets
from tests.support.mirroring import claude_key, claude_turns, lines, ref_of

DAY = 86_400
SETTINGS = ({}, {"expect": "*"}, {"grace": 3 * DAY}, {"stall_after": 5})


class World:
    """Each public method changes one thing that a row may depend on."""

    def __init__(self, home, write, chance, monkeypatch, stack):
        self._home, self._write, self._chance, self._stack = home, write, chance, stack
        self._authors, self._alive, self._skipped = [], {}, 0
        self.settings = {}
        self._store = self.context.store
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + self._skipped)

    @property
    def context(self):
        extra = {"store": f"sqlite:///{self._home}/store.db", "homes": f"{self._home}/extra-on*"}
        return Context.load(extra | self.settings)

    def _some(self, harness=None):
        fitting = [a for a in self._authors if a.path.exists() and harness in (None, ref_of(a)[0])]
        return self._chance.choice(fitting) if fitting else self.begin(harness)

    def _stored(self):
        return self._store.read(key := claude_key(self._some("claude"))), key

    def begin(self, harness=None):
        chance = self._chance
        harness = harness or chance.choice(["claude", "claude", "codex", "grok"])
        homes = [None, None, self._home / "extra-on", Path(os.environ["TMPDIR"], "claude-resume-1")]
        author = self._write(
            harness,
            cwd=self._home / "trees" / chance.choice("abc"),
            harness_home=chance.choice(homes) if harness == "claude" else None,
            sdk=chance.random() < 0.5,
            stamper=EntryStamper(chance.getrandbits(32)),
        )
        self._authors.append(author.turn("begin"))
        return author

    def take_a_turn(self):
        self._some().turn("more")

    def leave_a_turn_open(self):
        self._some().prompt("open")

    def hit_a_limit(self):
        (author := self._some()).prompt("limited")
        author.limit(time.time() + 3_600)

    def start_a_subagent(self):
        with self._some().subagent("look") as subagent:
            subagent.reply("seen")

    def rename(self):
        self._some().title(f"title {self._chance.random()}")

    def delete_a_file(self):
        self._some().path.unlink()

    def hide_or_show_a_home(self):
        names = "extra-on", "extra-off"
        there, absent = sorted((self._home / name for name in names), key=Path.exists, reverse=True)
        if there.exists() and not absent.exists():
            there.rename(absent)

    def change_a_folder(self):
        folder = self._home / "trees" / self._chance.choice("abc")
        if folder.exists() and self._chance.random() < 0.5:
            shutil.rmtree(folder)
        else:
            (folder / ".git").mkdir(parents=True, exist_ok=True)
            (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")

    def change_the_retention(self):
        (folder := Path(HARNESSES["claude"].home(os.environ))).mkdir(exist_ok=True)
        days = self._chance.choice([2, 5, 30])
        (folder / "settings.json").write_text(json.dumps({"cleanupPeriodDays": days}))

    def start_or_end_a_process(self):
        if self._alive and self._chance.random() < 0.5:
            self._alive.popitem()[1].close()
        elif (author := self._some()).id not in self._alive:
            os.makedirs(author.cwd, exist_ok=True)
            self._alive[author.id] = self._stack.enter_context(ExitStack())
            self._alive[author.id].enter_context(author.alive())

    def change_the_settings(self):
        self.settings = self._chance.choice(SETTINGS)

    def let_time_pass(self):
        self._skipped += self._chance.choice([60, 2 * 3_600, 2.5 * DAY])

    def store_all(self):
        self._store.append(claude_key(author := self._some("claude")), lines(author.path))

    def store_a_turn(self):
        self._store.append(claude_key(author := self._some("claude")), *claude_turns(author, "one"))

    def lose_a_tail(self):
        page, key = self._stored()
        if len(page.entries) > 2:
            self._store.replace(key, page.entries[:-2], page.version)

    def delete_from_the_store(self):
        self._store.delete(self._stored()[1])

    def report_a_failure(self):
        record_failure(self.context, ref_of(self._some("claude")), Failure(time.time(), "refused"))

    def bind_a_ticket_or_annotate(self):
        name, ref = self._chance.choice("TU"), ref_of(self._some())
        if name == "T":
            Tickets(self.context.database).bind(name, ref, "/")
        else:
            Annotations(self.context.database).change(ref, title="new", archived_at=time.time())

    def switch(self):
        source, target = ref_of(self._some("claude")), ref_of(self.begin("codex"))
        Switches(self.context.database).put(target.id, Switch(source, target))

    def look_at_one(self):
        return self._some().id


CHANGES = [name for name in vars(World) if name[0] != "_" and name != "context"]


def fields(table):
    rows = {row.ref: asdict(row) for row in table.sessions.values()}
    assert len(table.sessions) == len(rows)
    return rows


def rebuilt(context):
    """With no index and no rows. The state is kept: it is no cache."""
    cache = Path(context.path("cache"))
    cache.rename(kept := cache.with_name("kept"))
    try:
        with closing(SessionTable(context)) as table:
            return fields(table.refresh())
    finally:
        shutil.rmtree(cache)
        kept.rename(cache)


@pytest.mark.parametrize("seed", range(12))
def test_kept_rows_equal_rebuilt_ones(seed, home, write, monkeypatch):
    monkeypatch.setattr(known_files, "_SETTLED_AFTER", 20_000_000)
    chance, done, saved = Random(seed), [], 0
    with ExitStack() as stack:
        world = World(home, write, chance, monkeypatch, stack)
        lasting = stack.enter_context(closing(SessionTable(world.context)))
        for _ in range(14):
            for name in chance.sample(CHANGES, 3):
                done.append(name)
                named = getattr(world, name)()
                if name == "look_at_one":
                    with closing(SessionTable(world.context)) as narrow:
                        one = fields(narrow.refresh(choose=may_be_named(named)))
                    with closing(SessionTable(world.context)) as table:
                        every = fields(table.refresh())
                    assert one == {ref: every[ref] for ref in one}, done
                    assert {ref for ref in every if ref.id == named} <= one.keys(), done
            with closing(SessionTable(world.context)) as fresh:
                is_lasting = not world.settings and chance.random() < 0.4
                kept = fields((lasting if is_lasting else fresh).refresh())
                saved += (lasting if is_lasting else fresh).sessions.saved.extent()
            assert kept == rebuilt(world.context), " ".join(done)
    assert saved
