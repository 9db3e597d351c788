"""Verdicts from real files and a real store, and what is remembered between looks."""

import json
import os
import shutil
import time
from itertools import pairwise
from pathlib import Path

import pytest

from fleetui.harnesses.authoring import EntryStamper
from fleetui.observe.failure_logs.reports import record_failure
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.mirror_state import Failure
from fleetui.state.tickets import Switch, Switches
from fleetui.stores.backend import Key, StoreError
from tests.support.command import fleetui, fleetui_json
from tests.support.looking import event_kinds, row, rows


class Service:
    """Writes turns as an SDK service does, and mirrors those that it is told to."""

    def __init__(self, author, store):
        self.author, self.store, self.id = author, store, author.id
        self.key = Key(author.path.parent.name, author.id)

    def turn(self, prompt, mirrored=True):
        size = self.author.path.stat().st_size if self.author.path.exists() else 0
        batch = self.author.turn(prompt).path.read_bytes()[size:].splitlines()
        if mirrored:
            self.store.append(self.key, batch)
        return batch

    def report(self, path=None):
        ref = row(self).ref
        record_failure(Context.load(), ref, Failure(time.time(), "timed out", path=path))


@pytest.fixture
def service(write, context):
    return Service(
        write("claude", sdk=True, stamper=EntryStamper(now=time.time() - 900)), context.store
    )


@pytest.fixture
def resumed(service, write):
    """The same session a turn later, resumed from the store into a temporary home."""
    service.turn("a")
    temporary = Path(os.environ["TMPDIR"], "claude-resume-x")
    shutil.copytree(service.author.home, temporary)
    author = write(
        "claude", id=service.id, harness_home=temporary, sdk=True, stamper=service.author.stamper
    )
    return Service(author, service.store)


def verdict(service, **settings):
    session = row(service, **settings)
    return session.authority, session.mirror


def counted(batch):
    return sum("uuid" in json.loads(line) for line in batch)


def test_a_dropped_batch_is_found_by_comparing_and_a_late_one_heals(service):
    service.turn("a")
    dropped = service.turn("b", mirrored=False)
    session = fleetui_json("check", code=1)["alarms"][0]
    assert (session["authority"], session["mirror"]) == ("local", "dropped")
    assert session["missing_in_store"] == counted(dropped)
    service.store.append(service.key, dropped)
    assert fleetui("check").returncode == 0
    assert event_kinds() == ["mirror.dropped", "mirror.healed"]


def test_a_batch_that_lands_out_of_order_is_dropped(service):
    late = service.turn("a", mirrored=False)
    service.turn("b")
    service.store.append(service.key, late)
    assert (verdict(service), row(service).missing_in_store) == (("local", "dropped"), 0)


def test_a_session_only_in_the_store_is_listed_in_full(service):
    service.turn("fix the cart")
    local = row(service)
    service.author.path.unlink()
    stored = row(service)
    assert (stored.authority, stored.mirror, stored.missing_in_store) == ("store", "sole", None)
    assert (stored.title, stored.cwd, stored.tokens) == (local.title, local.cwd, local.tokens)


def test_a_hole_that_no_copy_fills_is_lost_until_acknowledged(service):
    for prompt in "abc":
        service.turn(prompt, mirrored=prompt != "b")
    assert verdict(service) == ("local", "dropped")
    service.author.path.unlink()
    assert verdict(service) == ("store", "lost")
    assert fleetui("ack", service.id).returncode == 0
    assert (row(service).mirror, fleetui("check").returncode) == ("lost", 0)
    service.report()
    assert row(service).alarm == "lost"


def test_a_tail_seen_only_in_a_temporary_home_is_at_risk_and_then_lost(resumed):
    dropped = resumed.turn("b", mirrored=False)
    assert (row(resumed).mirror, row(resumed).at_risk) == ("dropped", True)
    shutil.rmtree(resumed.author.home)
    assert (row(resumed).mirror, row(resumed).losses) == ("lost", counted(dropped))
    resumed.store.append(resumed.key, dropped)
    assert verdict(resumed) == ("store", "synced")


def test_a_failure_is_made_good_once_the_store_holds_the_local_copy(service):
    service.turn("a")
    batch = service.turn("b", mirrored=False)
    service.report()
    assert verdict(service, grace=10_000) == ("local", "dropped")
    service.store.append(service.key, batch)
    assert verdict(service) == ("both", "synced")
    service.turn("c", mirrored=False)
    assert verdict(service, grace=10_000) == ("local", "pending")


def test_an_older_copy_cannot_make_good_a_failure_in_a_temporary_home(resumed):
    resumed.turn("b", mirrored=False)
    shutil.rmtree(resumed.author.home)
    resumed.report(path=str(resumed.author.path))
    assert row(resumed).mirror == "lost"


def test_a_plain_cli_leaves_the_store_behind(service, write):
    service.turn("a")
    write("claude", id=service.id, stamper=service.author.stamper).turn("b")
    assert verdict(service) == ("local", "behind")


def test_a_long_run_of_appends_keeps_an_exact_and_compact_ledger(service, context):
    table, missing = SessionTable(context), 0
    for turn in range(40):
        batch = service.turn(str(turn), mirrored=turn % 3 == 0)
        missing += counted(batch) if turn % 3 else 0
        (session,) = table.refresh().sessions.values()
        assert session.missing_in_store == missing
    assert table.index.database.query("SELECT count(*) FROM ledgers")[0][0] < 40


def test_the_expect_setting_covers_a_folder_and_what_is_in_it(service, home):
    service.turn("a", mirrored=False)
    assert verdict(service) == verdict(service, expect=f"{home}/other") == ("local", "off")
    for pattern in (str(home), f"{home}/w*", f"{home}/**", "~/work/"):
        assert verdict(service, expect=pattern) == ("local", "dropped")


def test_a_session_removed_whole_is_off_with_one_event(service):
    service.turn("a")
    rows()
    service.store.delete(service.key)
    assert verdict(service) == verdict(service, expect="*") == ("local", "off")
    assert event_kinds() == ["mirror.removed"]


def test_a_store_that_has_lost_everything_is_noticed_and_can_be_refilled(write, context):
    authors = [write(name).turn("a") for name in ("claude", "codex")]
    fleetui("mirror", "sync", "--yes")
    for key in context.store.list_all():
        context.store.delete(key)
    assert "The store is empty, though it held 2 sessions" in fleetui("check").stdout
    assert fleetui("mirror", "sync", "--removed", "--yes").returncode == 0
    assert [row(author).mirror for author in authors] == ["synced", "synced"]


def test_a_watcher_behind_another_process_announces_nothing(service, context):
    late = service.turn("a", mirrored=False)
    watcher = SessionTable(context).refresh()
    service.store.append(service.key, late)
    rows()
    watcher.reload_state()
    watcher.update()
    assert event_kinds() == []


def test_a_store_that_is_down_keeps_the_last_verdict_in_sight(service, write, monkeypatch):
    service.turn("a")
    bystander = write("codex").turn("a")
    rows()
    with monkeypatch.context() as outage:

        def refuse(*_):
            raise StoreError("connection refused")

        outage.setattr(type(service.store), "list_page", refuse)
        newcomer = write("claude", sdk=True, stamper=EntryStamper(now=time.time())).turn("a")
        found = rows()
    assert (found[service.id].authority, found[service.id].mirror) == ("unknown", "unreachable")
    assert (found[service.id].last_verdict, found[service.id].missing_in_store) == (
        ("both", "synced"),
        None,
    )
    assert (found[bystander.id].mirror, found[newcomer.id].mirror) == ("off", "unreachable")
    assert verdict(service) == ("both", "synced")
    assert event_kinds() == ["store.down", "store.up"]


def test_unchanged_sessions_load_no_entries(service, monkeypatch):
    service.turn("a")
    service.turn("b", mirrored=False)
    before = rows()
    monkeypatch.setattr(type(service.store), "read_page", None)
    assert rows() == before


def test_a_switched_session_keeps_the_title_of_its_work(write, context):
    authors = [write(name).turn(f"{name}'s prompt") for name in ("claude", "codex", "grok")]
    for source, target in pairwise(row(author).ref for author in authors):
        Switches(context.database).put(target.id, Switch(source, target))
    assert {session.title for session in rows().values()} == {"claude's prompt"}


def test_blind_spots_are_said(service):
    service.turn("a", mirrored=False)
    said = fleetui("check").stdout
    assert "no `store` is set" in said and "No failure log" in said
