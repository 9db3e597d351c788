"""fleetui is upgraded under live processes, so each must understand peers of other releases."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import psutil
import pytest

import fleetui as product
from fleetui import log
from fleetui.launch.detached import UnreadableOrders, decode_orders, encode_orders
from fleetui.launch.keepers.sidecars import SidecarOrders
from fleetui.mirror.live_mirror import LiveMirror
from fleetui.model.errors import FleetuiError
from fleetui.model.session import SessionRef
from fleetui.model.settings import Service
from fleetui.state.context import Context
from fleetui.state.runs import Run, Runs, run_folder
from fleetui.state.tickets import Tickets
from fleetui.terminal import protocol
from fleetui.terminal.client import peek, send
from fleetui.terminal.connection import Connection, connect
from fleetui.terminal.screen import Screen, Span, Style
from fleetui.terminal.stop import stop
from tests.support.command import fleetui, fleetui_json
from tests.support.launching import launched, until_idle
from tests.support.looking import rows
from tests.support.terminals import AGENT
from tests.support.waiting import until

MOVES = {"launch/keepers": "launch/supervisors", "terminal/protocol.py": "terminal/wire.py"}
REWRITES = {
    r"launch\.keepers": "launch.supervisors",
    r"terminal\.protocol": "terminal.wire",
    r"terminal import protocol": "terminal import wire as protocol",
    r"\balert_waiting_after\b": "page_after",
    r"(?m)^    (state_dir: str|catch_up: bool|follow: bool|stopping: bool) = .*": (
        r"\g<0>\n    added_later: int = 1"
    ),
}


class Installation:
    """A copy of the package, which commands and their keepers run from."""

    def __init__(self, folder):
        self.package = folder / "fleetui"
        self.options = {"env": {"PYTHONPATH": str(folder)}, "cwd": folder}
        self._copy_to(self.package)

    def _copy_to(self, folder):
        shutil.copytree(product.__path__[0], folder)

    def remove(self):
        """As in the middle of an upgrade. The stump keeps the checkout from being found instead."""
        shutil.rmtree(self.package)
        self.package.mkdir()
        (self.package / "__init__.py").touch()

    def upgrade(self):
        """To a release with moved modules, a renamed setting, and more fields everywhere."""
        self._copy_to(new := self.package.with_name("new"))
        for old_path, new_path in MOVES.items():
            (new / old_path).rename(new / new_path)
        unused = set(REWRITES)
        for path in new.rglob("*.py"):
            for pattern, replacement in REWRITES.items():
                text, count = re.subn(pattern, replacement, path.read_text())
                if count:
                    path.write_text(text)
                    unused.discard(pattern)
        assert not unused
        self.package.rename(self.package.with_name("old"))
        new.rename(self.package)


@pytest.fixture
def installed(home):
    return Installation(home.parent / "site")


def logged(context):
    return "\n".join(log.last_lines(context.settings.state_dir, 99))


def is_stored(session_id):
    row = rows().get(session_id)
    return row and row.store_entries and not row.missing_in_store


@pytest.mark.parametrize("harness", ["claude"])
def test_a_run_is_mirrored_and_reachable_after_an_upgrade(lab, harness, installed):
    context, options = Context.load(), installed.options
    words = ("new", harness, "--cwd", lab.repo(), "--ticket", "T", "--prompt", "first")
    plan = launched(*words, **options)
    first, run_id, agent = plan["id"], plan["run"], psutil.Process(plan["pid"])
    before = until_idle(first).entries
    until(lambda: agent.parent().children() == [agent], what="the sidecar to leave")

    installed.remove()
    send(context, run_id, "during")
    until_idle(first, before)
    until(lambda: f"the sidecar of run {run_id}" in logged(context))
    assert not is_stored(first)

    installed.upgrade()
    runs, tickets = Runs(context.database), Tickets(context.database)
    runs.patch(run_id, added_later=7)
    tickets.patch("T", added_later=7)
    until(lambda: is_stored(first))
    assert "echo: during" in fleetui("peek", "T", **options).stdout
    fleetui_json("send", "T", "/clear", **options)
    second = until(lambda: (ref := tickets.get("T").current).id != first and ref.id)
    fleetui_json("send", "T", "after", **options)
    until_idle(second)
    until(lambda: is_stored(second))
    assert fleetui_json("stop", "T", **options)["stopped"]
    assert runs.get(run_id).exit_code is not None, "the keeper itself recorded the end"
    assert runs.documents.get(run_id)["added_later"] == 7
    assert tickets.documents.get("T")["added_later"] == 7


def test_a_keeper_needs_none_of_the_package_once_it_has_started(keep, lab, installed, monkeypatch):
    code = """
        import subprocess
        input()
        env = os.environ | {"CLAUDE_CONFIG_DIR": os.environ["TMPDIR"] + "/claude-resume-1"}
        subprocess.run(["claude", "-p", "HANG"], env=env, stdin=subprocess.DEVNULL)"""
    monkeypatch.syspath_prepend(installed.package.parent)
    kept = keep(code, ticket="T", harness="claude", mirror=False)
    installed.remove()
    with connect(kept.context, kept.run) as attached:
        attached.tell(protocol.Attach((90, 30), "a hint"))
        send(kept.context, kept.id, "한글")
        kept.shows("한글")
    until(lambda: kept.run.opened or logged(kept.context))
    stop(kept.context, kept.id)
    assert logged(kept.context) == ""
    assert kept.run.exit_code is not None and "한글" in kept.text


def test_a_keeper_does_its_work_in_a_database_of_a_newer_format(keep):
    kept = keep(f"input()\n{AGENT}", ticket="T")
    database = kept.context.database
    Runs(database).patch(kept.id, extra={"of": "another type"})
    for name in ("runs", "tickets", "events"):
        database.execute("REPLACE INTO formats VALUES (?, 99)", name)
    connection = protocol.connect(run_folder(kept.context, kept.id), 60)
    with Connection(connection) as keeper:
        keeper.tell(protocol.Data(b"\r"))

    def stored():
        return Runs(database).documents.get(kept.id)

    until(lambda: stored().get("opened"))
    kept.agent.terminate()
    assert until(lambda: stored().get("ending")) == "exited"
    assert stored()["extra"] == {"of": "another type"}
    assert "tickets has format 99" in logged(kept.context)


@pytest.mark.parametrize("harness", ["codex"])
def test_a_wait_for_a_reset_outlasts_an_upgrade(lab, write, harness, installed):
    session = write(harness, lab.repo())
    session.prompt("work")
    session.limit(time.time() + 1)
    # The waiter is started from the copy, and finds no waker there until the upgrade is over.
    main = installed.package / "launch/__main__.py"
    main.write_text(main.read_text().replace('"reset-waker"', '"absent"'))
    words = ("recover", "--limited", session.id, "--gap", "0", "--prompt", "go on")
    fleetui_json(*words, **installed.options)
    until(lambda: "continues a session" in logged(Context.load()))
    installed.upgrade()
    assert lab.shown("go on").prompts == ["work", "go on"]


def test_a_launch_sends_what_a_keeper_of_format_0_could_not(context, keep, write, home):
    """Except a session that has since been removed from the store."""
    owed, removed = sessions = [write("claude", home).turn("one", "ok") for _ in range(2)]
    for session in sessions:
        assert LiveMirror(context, SessionRef("claude", session.id), str(session.home)).flush()
        fields = {"harness": "claude", "session": session.id, "home": str(session.home)}
        run = Run(id=session.id, cwd=str(home), started_at=1, opened=True, **fields)
        run.ended_at = time.time()
        Runs(context.database).put(run.id, run)
        session.turn("two", "ok")
    assert not is_stored(owed.id)
    for key in context.store.list_all():
        if key.session == removed.id:
            context.store.delete(key)
    assert not is_stored(removed.id)

    kept = keep(AGENT)
    until(lambda: is_stored(owed.id))
    until(lambda: kept.keeper.children() == [kept.agent], what="the sidecar to leave")
    assert not rows()[removed.id].store_entries


FORMAT_1_ORDERS = {
    "format": 1,
    "settings": {"store": "redis://store", "host": "h", "state_dir": "state"},
    "env": {"A": "b"},
    "orders": {"run": "r", "harness": "claude", "session": "s", "home": "/h", "mirror": True},
}


def decoded(**changes):
    return decode_orders(json.dumps(FORMAT_1_ORDERS | changes).encode(), SidecarOrders)


def test_orders_of_format_1_are_read_with_fields_to_spare_or_missing(home):
    service = {"cwd": "/srv", "command": ["run"], "unknown": 1}
    settings = {"state_dir": str(home), "unknown": 1, "services": [service], "keys": {"a": "b"}}
    context, orders = decoded(
        settings=FORMAT_1_ORDERS["settings"] | settings,
        orders=FORMAT_1_ORDERS["orders"] | {"unknown": 1},
        unknown=1,
    )
    assert orders == SidecarOrders(run="r", harness="claude", session="s", home="/h", mirror=True)
    assert (context.settings.store, context.settings.grace) == ("redis://store", 10)
    assert context.settings.services == (Service("/srv", ("run",)),)
    assert (context.settings.keys, context.env) == ({"a": "b"}, {"A": "b"})


@pytest.mark.parametrize("change", [{"format": 2}, {"settings": {"store": ["a", "b"]}}])
def test_orders_that_would_be_misread_are_refused(change):
    with pytest.raises(UnreadableOrders, match="restart"):
        decoded(**change)


@pytest.mark.parametrize("role", ["keeper", "sidecar", "reset-waiter", "reset-waker"])
def test_each_process_keeps_its_command_and_says_why_it_cannot_start(role):
    done = subprocess.run(
        [sys.executable, "-P", "-m", "fleetui.launch", role],
        input=b'{"format": 99}\n',
        capture_output=True,
    )
    assert done.returncode == 1 and b"format 99, from a newer release" in done.stdout


@pytest.mark.parametrize("module", ["keepers.main", "keepers.sidecar_main", "resets"])
def test_a_command_of_the_first_release_does_not_seem_to_succeed(module):
    """Its keeper would start a sidecar again at once, and its dashboard count on the wait."""
    command = [sys.executable, "-P", "-m", f"fleetui.launch.{module}"]
    assert subprocess.run(command, input=b"", capture_output=True).returncode == 1


def test_orders_carry_text_that_is_not_utf8(home):
    odd = os.fsdecode(b"caf\xe9")
    context = Context.load({"stall_after": float("inf")}, {odd: odd})
    orders = SidecarOrders(run="r", harness="claude", session="s", home=odd, mirror=True)
    received, same = decode_orders(encode_orders(context, orders), SidecarOrders)
    assert (received.settings, received.env, same) == (context.settings, {odd: odd}, orders)


SCREEN = Screen(columns=9, lines=[[Span("hi", Style(fg=1, bold=True))], []], cursor=(2, 0))
# As fleetui 0.1.0 writes them.
RELEASED_FRAMES = [
    (protocol.GetScreen(True), b"\x00\x00\x00\x13\x82\xa4type\xa4Look\xa6follow\xc3"),
    (
        protocol.Attach((80, 24), "hint"),
        b"\x00\x00\x00\x1f\x83\xa4type\xa6Attach\xa4size\x92P\x18\xa4hint\xa4hint",
    ),
    (protocol.Resize((80, 24)), b"\x00\x00\x00\x15\x82\xa4type\xa6Resize\xa4size\x92P\x18"),
    (protocol.Data(b"keys"), b"\x00\x00\x00\x16\x82\xa4type\xa4Data\xa4data\xc4\x04keys"),
    (protocol.Redraw(b"all"), b"\x00\x00\x00\x17\x82\xa4type\xa6Redraw\xa4data\xc4\x03all"),
    (protocol.Goodbye("why"), b"\x00\x00\x00\x19\x82\xa4type\xa7Goodbye\xa6reason\xa3why"),
    (
        protocol.ScreenState(SCREEN, True),
        b"\x00\x00\x00\x88\x84\xa4type\xa7Picture\xa6screen\x85\xa7columns\t\xa5lines\x92\x91\x82"
        b"\xa4text\xa2hi\xa5style\x82\xa2fg\x01\xa4bold\xc3\x90\xa6cursor\x92\x02\x00\xa6source\xa4"
        b"live\xa9exit_code\xc0\xafbracketed_paste\xc3\xb2application"
        b"_arrows\xc2",
    ),
]


@pytest.mark.parametrize(("message", "frame"), RELEASED_FRAMES)
def test_the_frames_of_the_first_release_are_read_and_written(message, frame):
    assert list(protocol.Frames().feed(frame)) == [message]
    released, written = (
        msgspec.msgpack.decode(data[4:]) for data in (frame, protocol.frame(message))
    )
    for whole, part in ((written, released), (written.get("screen"), released.pop("screen", None))):
        assert part is None or part.items() <= whole.items()


def raw_frame(**fields):
    body = msgspec.msgpack.encode(fields)
    return len(body).to_bytes(4) + body


def test_a_keeper_says_when_it_does_not_know_a_request(context, keep):
    kept = keep("signal.pause()")
    with connect(context, kept.run) as keeper:
        keeper.socket.sendall(raw_frame(type="Interrupt"))
        with pytest.raises(FleetuiError, match=r"another release.*fleetui restart"):
            keeper.receive()
        assert keeper.screen_state()


def test_a_client_skips_news_that_it_does_not_know_but_not_an_answer():
    ours, keeper = socket.socketpair()
    with Connection(ours) as connection, keeper:
        keeper.sendall(raw_frame(type="Bell") + raw_frame(type="Goodbye", reason="r", code=1))
        assert connection.receive() == [protocol.Goodbye("r")]
        keeper.sendall(raw_frame(type="Picture", screen="drawn in another way"))
        with pytest.raises(FleetuiError, match="another release"):
            connection.receive()


def test_the_last_screen_of_another_release_is_read_or_explained(context, keep):
    kept = keep("")
    kept.ended()
    path = Path(run_folder(context, kept.id), "screen.json")
    path.write_text('{"columns": 9, "lines": [[{"text": "hi", "link": "x"}]], "title": "t"}')
    assert peek(context, kept.id).text == "hi"
    path.write_text('{"rows": []}')
    with pytest.raises(FleetuiError, match="another release"):
        peek(context, kept.id)
