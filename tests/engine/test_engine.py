"""The live engine hears of each change by itself."""

import json
import os
import shutil
import threading
from pathlib import Path

import pytest
import watchfiles

from fleetui import log
from fleetui.alerts.monitor import AlertMonitor
from fleetui.engine import loop, view
from fleetui.engine.inputs import Inputs
from fleetui.engine.loop import Engine
from fleetui.engine.router import UpdateRouter
from fleetui.harnesses.authoring import EntryStamper
from fleetui.model.session import SessionRef
from fleetui.model.update import Health, Update
from fleetui.observe.indexing import parallel
from fleetui.state.context import Context
from fleetui.state.tickets import Ticket, Tickets
from fleetui.stores.backend import Key
from tests.support.looking import rows
from tests.support.waiting import until

pytestmark = pytest.mark.slow


class Screen:
    """What a view would be showing."""

    def __init__(self, **settings):
        self.rows, self.events, self.activity, self.health = {}, [], {}, None
        self.engine = Engine(Context.load(settings), UpdateRouter(self.take)).start()
        until(lambda: self.health)

    def take(self, update):
        self.rows |= {row.id: row for row in update.changed}
        for ref in update.removed:
            self.rows.pop(ref.id, None)
        self.events += update.events
        self.activity |= update.activity
        self.health = update.health

    def shows(self, author, **fields):
        def does():
            assert not self.engine.finished.done(), self.engine.finished.result()
            row = self.rows.get(author.id)
            return row and all(getattr(row, name) == value for name, value in fields.items())

        # Less than the time between sweeps, which would find the change anyway.
        until(does, timeout=30, what=fields)


@pytest.fixture
def open_screen():
    screens = []
    yield lambda **settings: screens.append(Screen(**settings)) or screens[-1]
    for screen in screens:
        screen.engine.stop()
        screen.engine.finished.result()


def test_a_home_that_appears_is_followed_through_a_sessions_life(open_screen, write, each_harness):
    screen = open_screen()
    author = write(each_harness).turn("a")
    screen.shows(author, title="a", state="stopped")
    with author.alive():
        author.prompt("b")
        screen.shows(author, state="working")
        call = author.call("run", "ls", needs_approval=True)
        screen.shows(author, state="waiting")
        author.result(call, "")
        author.reply("done")
        screen.shows(author, state="idle", tokens=author.spent)
    screen.shows(author, state="stopped")
    author.title("renamed")
    screen.shows(author, title="renamed")
    shutil.rmtree(author.home)
    until(lambda: not screen.rows)


def test_a_temporary_home_comes_and_goes(open_screen, write):
    screen = open_screen()
    nested = Path(os.environ["TMPDIR"], "claude-resume-1/.claude/claude-resume-2")
    author = write("claude", harness_home=nested).turn("a")
    screen.shows(author, temporary=True)
    screen.shows(author.turn("b"), tokens=author.spent)
    shutil.rmtree(nested.parent.parent)
    until(lambda: not screen.rows)


def test_time_alone_turns_pending_into_dropped_and_the_store_heals_it(open_screen, write, context):
    author = write("claude", sdk=True).turn("a")
    screen = open_screen(expect="*", grace=0.5)
    screen.shows(author, mirror="dropped")
    key = Key(author.path.parent.name, author.id)
    context.store.append(key, author.path.read_bytes().splitlines())
    screen.shows(author, mirror="synced")
    until(lambda: [event.kind for event in screen.events] == ["mirror.dropped", "mirror.healed"])


def test_a_logged_failure_reaches_its_session_and_survives_a_restart(open_screen, write, home):
    author = write("claude", sdk=True).turn("a")
    screen = open_screen(logs=str(home / "logs" / "*.log"), grace=9_999)
    (home / "logs").mkdir()
    report = {"subtype": "mirror_error", "error": "boom", "key": {"sessionId": author.id}}
    (home / "logs" / "a.log").write_text(json.dumps(report) + "\n")
    screen.shows(author, mirror="dropped")
    for one in (screen, open_screen(logs=str(home / "logs" / "*.log"))):
        until(lambda one=one: [e.kind for e in one.events] == ["mirror.error", "mirror.dropped"])


def test_what_was_remembered_before_the_start_is_in_the_first_row(open_screen, write, context):
    author = write("grok").turn("a")
    ticket = Ticket(name="T-1", cwd=author.cwd, history=[SessionRef("grok", author.id)])
    Tickets(context.database).put("T-1", ticket)
    screen = open_screen()
    assert until(lambda: screen.rows)[author.id].ticket == "T-1"


def test_a_hole_in_the_store_is_not_lost_while_files_are_unread(open_screen, write, monkeypatch):
    monkeypatch.setattr(parallel, "_BATCH_BYTES", 1)
    author = write("claude", sdk=True).turn("a").turn("b").turn("c")
    lines = [one for one in author.path.read_bytes().splitlines() if b'"content":"b"' not in one]
    Context.load().store.append(Key(author.path.parent.name, author.id), lines)
    for _ in range(3):
        write("codex").turn("newer, so read first")
    screen = open_screen()
    assert until(lambda: screen.events)[0].kind == "mirror.dropped"


def test_a_question_to_a_stopped_engine_fails_rather_than_hangs(open_screen):
    engine = open_screen().engine
    assert engine.ask(lambda table: table.sessions).result() == {}
    engine.stop()
    assert "has ended" in str(engine.ask(len).exception())


def test_a_name_that_is_not_utf8_is_reported_and_hides_nothing(open_screen, write, home):
    odd = os.fsdecode(b"odd\xff")
    write("claude", harness_home=home / odd).turn("a")
    fine = write("claude").turn("b")
    screen = open_screen(homes=f"{home}/odd*")
    screen.shows(fine, title="b")
    until(lambda: any("not UTF-8" in notice for notice in screen.health.notices))
    shutil.copytree(fine.path.parent, fine.path.parent.with_name(odd))
    screen.shows(fine.turn("c"), tokens=fine.spent)


def test_a_change_to_a_folder_above_a_home_removes_no_row(open_screen, write, home):
    author, screen = write("claude").turn("a"), open_screen()
    screen.shows(author.turn("b"), tokens=author.spent)
    screen.shows(write("codex").turn("a"))
    os.utime(home)
    screen.shows(write("grok").turn("a"))
    assert author.id in screen.rows


def test_a_background_thread_that_dies_ends_the_watch_loudly(context, monkeypatch):
    monkeypatch.setattr(threading, "excepthook", lambda death: None)
    engine = view.watch(context, lambda update: None)
    threading.Thread(target=lambda: 1 / 0).start()
    assert "ZeroDivisionError" in str(engine.finished.exception())


def test_the_latest_rows_come_first_and_the_rest_follow(write, monkeypatch):
    monkeypatch.setattr("fleetui.engine.loop._FIRST_ROWS", 1)
    authors = [
        write("claude", stamper=EntryStamper(now=1e9 + at * 100)).turn("a") for at in range(6)
    ]
    rows(grace=1)  # The files are indexed, but with these settings no row has been made.
    updates = []
    engine = Engine(Context.load(), UpdateRouter(updates.append)).start()
    until(lambda: sum(len(update.changed) for update in updates) >= 6)
    engine.stop()
    assert [row.id for row in updates[0].changed] == [authors[-1].id]
    assert updates[0].health.progress and not updates[-1].health.progress


def test_an_open_turn_stalls_by_itself(open_screen, write):
    author, screen = write("codex"), open_screen(stall_after=0.5)
    with author.alive():
        author.prompt("a")
        screen.shows(author, state="stalled")
        until(lambda: screen.activity)


def test_at_the_kernels_watch_limit_it_polls_and_says_so(open_screen, write, monkeypatch):
    real = watchfiles.watch

    def limited(*paths, force_polling, **options):
        if not force_polling:
            raise OSError("OS file watch limit reached")
        return real(*paths, force_polling=True, **options)

    monkeypatch.setattr(watchfiles, "watch", limited)
    author = write("claude").turn("a")
    screen = open_screen()
    until(lambda: any("Polling" in notice for notice in screen.health.notices))
    author.turn("b")
    screen.shows(author, tokens=author.spent)


class Recorder:
    """A duty that keeps the titles it is given."""

    def __init__(self):
        self.titles = set()

    def step(self, table, update):
        self.take(update)

    def take(self, update):
        self.titles.update(row.title for row in update.changed)

    def close(self):
        pass


def test_a_listener_that_fails_once_hears_each_event_once():
    heard, failures = [], [OSError("no space left")]

    def listen(update):
        if failures:
            raise failures.pop()
        heard.extend(update.events)

    router = UpdateRouter(listen)
    with pytest.raises(OSError, match="no space"):
        router.route(None, Update(health=Health(store="none"), events=["first"]))
    router.route(None, Update(health=Health(store="none"), events=["second"]))
    assert heard == ["first", "second"]


@pytest.mark.parametrize("failing", ["row", "events", "health", "duty", "alerts", "listener"])
def test_changes_outlive_a_round_that_fails(failing, write, context, monkeypatch):
    shown, notices, duties = Recorder(), set(), [Recorder(), Recorder()]

    class Listener:
        def tell(self, update):
            notices.update(update.health.notices)
            shown.take(update)

    listener, alerts = Listener(), AlertMonitor(context, None, pages=False, is_node=False)
    router = UpdateRouter(lambda update: listener.tell(update), duties, alerts=alerts)
    engine = Engine(context, router).start()
    table = engine.ask(lambda table: table).result()
    owner, name = {
        "row": (table.row_builder, "describe"),
        "events": (Inputs, "take_events"),
        "health": (loop, "health"),
        "duty": (duties[0], "take"),
        "alerts": (alerts, "take"),
        "listener": (listener, "tell"),
    }[failing]
    real, failures = getattr(owner, name), [OSError("no space left")]

    def fail_once_the_row_is_made(*arguments, **options):
        if failures and (failing == "row" or any(row.title for row in table.sessions.values())):
            raise failures.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, fail_once_the_row_is_made)
    write("claude").turn("news")
    until(lambda: all("news" in each.titles for each in (shown, *duties)), timeout=30)
    engine.stop()
    engine.finished.result()
    assert "fleetui cannot save its state: no space left." in notices
    assert log.last_lines(context.settings.state_dir, 1)[0].endswith("the watch: no space left")
