import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path
from queue import Queue

import psutil
import pytest
from msgspec.structs import replace

from fleetui.launch.keepers.start import start_keeper
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import Session, SessionRef
from fleetui.state.locks import is_locked, lock_session
from fleetui.state.runs import KEPT_FOR, Run, Runs, prune_runs, run_folder, settle_runs
from fleetui.terminal.client import ScreenFollower, fit, peek, press, send
from fleetui.terminal.connection import connect
from fleetui.terminal.output import output_count
from fleetui.terminal.protocol import Attach, GetScreen
from fleetui.terminal.stop import stop
from tests.support.command import fleetui, fleetui_json
from tests.support.terminals import AGENT, is_alive
from tests.support.traces import files_holding
from tests.support.waiting import until

REF = SessionRef("claude", "11111111-1111-4111-8111-111111111111")


def interrupted_runs(context):
    return [run for run in settle_runs(context) if run.ending == "interrupted"]


def exits(context):
    return [event.detail for event in context.events.after() if event.kind == "run.exited"]


def row_of(kept, **fields):
    run = kept.run
    known = {"harness": "claude", "id": REF.id, "host": "testhost", "run": run.id, "pid": run.pid}
    return Session(**known | fields)


@pytest.mark.parametrize(
    ("last_act", "code", "event"),
    [
        ("sys.exit(0)", 0, "exited: exit code 0"),
        ("sys.exit(7)", 7, "crashed: exit code 7"),
        ("os.kill(os.getpid(), 9)", -9, "crashed: killed by signal 9"),
    ],
)
def test_an_ended_run_keeps_its_exit_code_and_last_screen(context, keep, last_act, code, event):
    kept = keep(f"out('last words'); {last_act}")
    assert kept.ended().exit_code == code
    screen = peek(context, kept.id)
    assert (screen.text, screen.source, screen.exit_code) == ("last words", "ended", code)
    assert exits(context) == [event]


def test_a_program_that_cannot_be_executed_is_an_error_and_frees_the_lock(context, home):
    run = Run(id="r", harness="claude", cwd=str(home), home=str(home), started_at=0)
    with pytest.raises(FleetuiError, match=r"nothing could not be started: .*No such file"):
        start_keeper(context, run, ["nothing"], os.environ, lock=lock_session(context, REF))
    assert lock_session(context, REF) and interrupted_runs(context) == []


def test_the_agent_has_a_terminal_of_its_own_and_nothing_of_the_keepers(context, keep, monkeypatch):
    monkeypatch.setenv("TMUX_PANE", "%9")
    monkeypatch.setenv("TERM", "dumb")
    kept = keep(
        """
        print(os.tcgetpgrp(0) == os.getpid(), *os.get_terminal_size(), os.environ["TERM"],
              os.environ.get("TMUX_PANE"), "a secret prompt")
        signal.pause()""",
        session=REF.id,
        lock=lock_session(context, REF),
    )
    assert kept.shows("secret") == "True 80 24 xterm-256color None a secret prompt"
    assert kept.agent.num_fds() == 3 and is_locked(context, REF)
    assert "secret" not in str(kept.keeper.cmdline())
    assert kept.keeper.ppid() != os.getpid() and os.getsid(kept.keeper.pid) != os.getsid(0)
    assert {path.parent.name for path in files_holding(context.path(), "secret")} <= {"fleetui"}


def test_it_is_answered_when_nobody_is_attached(keep):
    keep("tty.setraw(0); out('abc\\x1b[6n'); print(os.read(0, 99))").shows(r"\x1b[1;4R")


def test_a_killed_keeper_leaves_no_lock_and_its_run_can_be_recovered(context, keep):
    code = "signal.signal(signal.SIGHUP, signal.SIG_IGN); show_keys(); signal.pause()"
    kept = keep(code, session=REF.id, lock=lock_session(context, REF))
    kept.shows("ready")
    assert interrupted_runs(context) == []
    kept.keeper.kill()
    until(lambda: not is_locked(context, REF) and interrupted_runs(context))
    assert [run.id for run in interrupted_runs(context)] == [kept.id]
    assert exits(context) == ["interrupted: its keeper was killed, or the machine went down"]


def test_a_shutdown_ends_the_agent_and_leaves_it_to_be_recovered(context, keep):
    kept = keep("show_keys()", session=REF.id)
    kept.keeper.terminate()
    assert kept.ended().exit_code == -signal.SIGTERM
    assert [run.id for run in interrupted_runs(context)] == [kept.id]


def test_stop_asks_first(context, keep):
    code = "signal.signal(15, lambda *_: (out('saved'), sys.exit(1))); show_keys()"
    kept = keep(code, session=REF.id, lock=lock_session(context, REF))
    kept.shows("ready")
    assert stop(context, kept.id, grace=60)
    assert lock_session(context, REF) and "saved" in kept.text
    assert exits(context) == ["stopped: exit code 1"]
    assert not stop(context, kept.id) and interrupted_runs(context) == []


def test_stop_kills_an_agent_that_will_not_go_and_its_children(context, keep):
    deaf = "signal.signal(1, signal.SIG_IGN); signal.signal(15, signal.SIG_IGN)"
    kept = keep(f"{deaf}; os.fork() or out('ready'); signal.pause()")
    kept.shows("ready")
    (child,) = kept.agent.children()
    stop(context, kept.id, grace=0.1)
    assert kept.run.exit_code == -9 and not is_alive(child)


def test_stop_spares_a_process_that_only_has_the_same_pid(context, keep):
    kept = keep("signal.pause()")
    old = replace(kept.run, id="old", pid_started=kept.run.pid_started - 100)
    Runs(context.database).put(old.id, old)
    assert not stop(context, old.id)
    assert not stop(context, row_of(kept, run=None, state="idle"))
    assert is_alive(kept.agent)


def test_a_session_of_another_host_is_refused(context, keep):
    with pytest.raises(Refused, match="--on elsewhere"):
        stop(context, row_of(keep("signal.pause()"), host="elsewhere"))


@pytest.mark.parametrize(("harness", "mark"), [("codex", "[ ! ]"), ("grok", "⚠")])
def test_attention_follows_the_title(context, keep, harness, mark):
    kept = keep("while True: out(f'\\x1b]0;{input()}\\x07')", harness=harness)
    for title, wanted in [
        (f"{mark} Action Required", True),
        ("Action Required: a task by that name", False),
        (f"{mark} Action Required | Fix it", True),
    ]:
        send(context, kept.id, title)
        until(lambda wanted=wanted: bool(kept.run.attention) == wanted)
    assert "Fix" not in kept.run.attention
    stop(context, kept.id)
    assert kept.run.attention is None


def test_a_follower_gets_each_change_and_then_the_last_screen(context, keep):
    kept, screens = keep("out('one'); input(); out('two'); input()"), Queue()
    follower = ScreenFollower(context, kept.id, screens.put)
    for word in ("one", "two"):
        until(lambda word=word: word in screens.get(timeout=60).text)
        send(context, kept.id, "")
    until(lambda: screens.get(timeout=60).source == "ended")
    follower.close()


def test_clients_that_never_read_or_talk_nonsense_do_not_hold_up_a_flood(context, keep):
    kept = keep("input(); [out(f'{n} ' * 999 + '\\n') for n in range(3000)]; out('end'); input()")
    with (
        connect(context, kept.run) as attached,
        connect(context, kept.run) as following,
        connect(context, kept.run) as confused,
    ):
        attached.tell(Attach((80, 24)))
        following.tell(GetScreen(follow=True))
        confused.socket.sendall(b"\0\0\0\3abc")
        send(context, kept.id, "")
        assert "2999" in kept.shows("end")
    assert kept.keeper.memory_info().rss < 40e6


def test_a_program_is_asked_to_repaint_after_a_flood(context, keep):
    code = """
        width = lambda: os.get_terminal_size().columns
        signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"\\npainted %d" % width()))
        out("x" * 20_000_000)
        while True: signal.pause()"""
    kept = keep(code)
    # A look has the keeper draw all that waits, and then none of the flood would be skipped.
    until(lambda: (output_count(context, row_of(kept, tty="/dev/null")) or 0) >= 20_000_000)
    kept.shows("painted 80")


def test_output_is_counted(context, keep):
    kept = keep("out('x' * 1000); signal.pause()")
    until(lambda: output_count(context, row_of(kept, tty="/dev/null")) == 1000)
    assert output_count(context, row_of(kept, run=None)) is None


@pytest.mark.skipif(not psutil.LINUX, reason="counts a thread's wake-ups in /proc")
def test_an_idle_keeper_never_wakes(keep):
    kept, counts = keep(AGENT, mirror=False), []
    until(lambda: kept.run.opened)

    def has_slept_for_a_second():
        threads = kept.keeper.threads()
        counts.append([psutil.Process(thread.id).num_ctx_switches() for thread in threads])
        return counts[-50:] == [counts[-1]] * 50

    until(has_slept_for_a_second)


def test_a_deep_state_folder_works_and_is_private(keep, home, monkeypatch):
    monkeypatch.setenv("FLEETUI_STATE_DIR", str(home / ("deep" * 50) / "state"))
    umask = os.umask(0)
    try:
        kept = keep("show_keys()", session=REF.id)
    finally:
        os.umask(umask)
    kept.shows("ready")
    paths = list((home / ("deep" * 50)).rglob("*"))
    assert any(stat.S_ISSOCK(path.stat().st_mode) for path in paths)
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


@pytest.mark.permissions
def test_another_user_cannot_reach_the_socket(context, keep, home):
    """Only root can try as somebody else. For others, the modes say it."""
    kept = keep("show_keys()")
    folder = run_folder(context, kept.id)
    assert [os.stat(path).st_mode & 0o777 for path in (folder, f"{folder}/socket")] == [
        0o700,
        0o600,
    ]
    if os.getuid() == 0:
        for opened in Path(folder, "socket").parents:
            if opened.is_relative_to(home.parent):
                opened.chmod(0o755)
        code = "import os, socket, sys; os.setuid(65534); socket.socket(1).connect(sys.argv[1])"
        tried = subprocess.run(
            [sys.executable, "-c", code, f"{folder}/socket"], capture_output=True
        )
        assert b"PermissionError" in tried.stderr


def test_old_ended_runs_are_pruned(context, keep):
    old, recent, live = keep(""), keep(""), keep("signal.pause()")
    recent.ended()
    Runs(context.database).put(old.id, replace(old.ended(), ended_at=time.time() - KEPT_FOR - 1))
    prune_runs(context)
    assert Runs(context.database).all().keys() == {recent.id, live.id}
    assert not os.path.exists(run_folder(context, old.id))


def test_only_the_thousand_runs_that_ended_last_are_kept(context):
    runs, now = Runs(context.database), time.time()
    for ago in range(1_002):
        run = Run(id=str(ago), harness="claude", cwd="/", home="/", started_at=ago)
        runs.put(run.id, replace(run, ended_at=now - ago))
    prune_runs(context)
    assert runs.all().keys() == set(map(str, range(1_000)))


@pytest.mark.parametrize(
    ("words", "keys"),
    [
        (["--help"], r"'--help\r'"),
        (["-rf $(id) '"], '''"-rf $(id) '\\r"'''),
        (["--", "--json"], r"'--json\r'"),
        (["-x", "--no-enter"], "'-x'"),
        (["--no-enter", "--harness", "claude", "-x"], "'-x'"),
        (["a\x1b[201~\x03b"], r"'a[201~b\r'"),
        (["up", "--keys"], r"'\x1b[A'"),
    ],
)
def test_what_send_types(keep, words, keys):
    kept = keep("show_keys()", session=REF.id)
    kept.shows("ready")
    done = fleetui("send", REF.id, *words)
    assert done.returncode == 0, done.stderr
    kept.shows(keys)


def test_send_does_not_press_enter_at_a_dialog(context, keep, monkeypatch):
    monkeypatch.setattr("fleetui.terminal.keyboard.PATIENCE", 0.3)
    code = """
        tty.setraw(0); out("\\x1b[?2004hAllow?"); keys = b""
        while b"!" not in keys: keys += os.read(0, 99)
        print(keys); signal.pause()"""
    kept = keep(code)
    kept.shows("Allow?")
    with pytest.raises(FleetuiError, match="Enter was not pressed"):
        send(context, kept.id, "no")
    press(context, kept.id, ["2", "!"])
    kept.shows(r"'\x1b[200~no\x1b[201~2!'")


def test_the_commands(context, keep):
    kept = keep("out('\\x1b]52;c;aGk=\\x07\\x1b[31mred'); signal.pause()", session=REF.id)
    kept.shows("red")
    assert fleetui("peek", REF.id[:4]).stdout == "red\n"
    assert fleetui("peek", REF.id, "--colour").stdout.startswith("\x1b[0;31mred\x1b[0m\n")
    assert fleetui_json("peek", REF.id)["lines"][0] == [{"text": "red", "style": {"fg": 1}}]
    assert fleetui("attach", REF.id).returncode == 2
    assert fleetui("send", REF.id, "two", "words").returncode == 2
    assert fleetui("send", REF.id, "nokey", "--keys").returncode == 2
    for words in (["stop", REF.id], ["send", REF.id, "private"], ["attach", REF.id]):
        assert fleetui(*words, "--read-only").returncode == 3
    assert fleetui_json("stop", REF.id)["stopped"]
    assert "killed by signal 15" in fleetui("peek", REF.id).stderr
    assert fleetui("send", REF.id, "private").returncode == 3
    assert "private" not in str(context.events.after())


def test_a_terminal_that_nobody_is_attached_to_takes_the_size_of_a_pane(context, keep):
    kept = keep("show_keys()")
    kept.shows("ready")
    fit(context, kept.id, (76, 40))
    assert peek(context, kept.id).columns == 76


def test_a_shutdown_that_reaches_the_agent_first_is_no_crash(keep):
    kept = keep(
        "keeper, agent = os.getppid(), os.getpid()\n"
        "signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
        "if os.fork(): os._exit(143)\n"
        "try:\n"
        "    while True: os.kill(agent, 0)\n"
        "except ProcessLookupError: os.kill(keeper, signal.SIGTERM)"
    )
    assert kept.ended().ending == "interrupted"
