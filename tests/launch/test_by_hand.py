"""Real agents that a person started, with each CLI's defaults: found, stopped and recovered."""

import subprocess
import time
from contextlib import ExitStack

import psutil
import pytest

from fleetui.harnesses.codex import daemon
from fleetui.terminal.stop import stop
from tests.support.command import fleetui, fleetui_json
from tests.support.lab import CLIS
from tests.support.launching import launched, runs, until_idle, until_ready
from tests.support.looking import event_kinds, rows
from tests.support.terminals import is_alive
from tests.support.waiting import until

ARGUMENTS = {"claude": "--verbose", "codex": "--no-alt-screen", "grok": "--no-plan"}


def only(harness):
    return pytest.mark.parametrize("harness", [harness])


def row_where(**fields):
    def find():
        found = rows().values()
        print([(row.id, row.state, row.state_detail, row.pid, row.title) for row in found])
        fitting = (row for row in found if all(getattr(row, k) == v for k, v in fields.items()))
        return next(fitting, None)

    return until(find, what=str(fields))


def live_rows():
    return [row for row in rows().values() if row.state != "stopped"]


def start(server, lab, harness, folder, prompt, state="idle"):
    """In the current pane of a tmux server. Returns its row."""
    server.enter(f"cd {folder}; {harness} {ARGUMENTS[harness]} -- '{prompt}'")
    lab.shown(prompt)
    return row_where(state=state, tty=server.ask("#{pane_tty}"))


def submit(server, line):
    server("send-keys", "-l", line)
    server.shows(line)
    server("send-keys", "Enter")


def test_a_restart_keeps_its_arguments_and_not_its_prompt(lab, harness, tmux):
    row = start(tmux(), lab, harness, lab.repo(), "first HANG", "working")
    agent = psutil.Process(row.pid)
    plan = launched("restart", row.id, "--prompt", "second")
    assert not is_alive(agent) and plan["id"] == row.id
    assert ARGUMENTS[harness] in plan["argv"] and "first HANG" not in plan["argv"]
    assert lab.shown("second").prompts.count("first HANG") == 1
    assert until_idle(row.id).pid == plan["pid"]


def test_what_a_shutdown_ends_is_recovered_and_what_was_stopped_is_not(lab, harness, tmux):
    server, repo = tmux(), lab.repo()
    stopped = start(server, lab, harness, repo, "done")
    assert fleetui_json("stop", stopped.id)["stopped"]
    server("new-window", "sh")
    row = start(server, lab, harness, repo, "first")
    for process in lab.processes():
        process.terminate()
    until(lambda: not lab.processes(), what="the shutdown")

    assert [found.id for found in rows().values() if found.cut_off] == [row.id]
    (plan,) = fleetui_json("recover", "--prompt", "second")
    assert plan["id"] == row.id and ARGUMENTS[harness] in plan["argv"]
    assert lab.shown("second").prompts == ["first", "second"]


def test_a_kill_in_mid_turn_needs_a_person_until_the_turn_is_taken_up(lab, harness, tmux):
    row = start(tmux(), lab, harness, lab.repo(), "first HANG", "working")
    until(lambda: fleetui("log", row.id).stdout.count("first HANG"))
    for process in lab.processes():
        if process.name().startswith(harness):
            process.kill()
    assert row_where(state="failed").failure == "crash"

    plan = launched("resume", row.id)
    assert row_where(state="failed", pid=plan["pid"]).failure == "crash"
    fleetui_json("stop", row.id)
    assert not row_where(state="stopped").crashed


def test_one_that_a_person_quits_is_stopped_and_can_be_resumed_at_once(lab, harness, tmux):
    server = tmux()
    row = start(server, lab, harness, lab.repo(), "first")
    agent = psutil.Process(row.pid)
    server.shows("echo: first")
    until(lambda: "esc to interrupt" not in server.text)
    submit(server, "/exit")
    until(lambda: not is_alive(agent))
    # It may read as idle for a moment as it exits. Codex's daemon would hold it for a minute.
    until(lambda: rows()[row.id].state == "stopped", timeout=30)
    after = rows()[row.id]
    assert (after.crashed, after.cut_off) == (False, False)
    launched("resume", row.id, "--prompt", "second")
    assert lab.shown("second").prompts == ["first", "second"]


def test_quitting_the_only_program_of_a_tmux_server_raises_nothing(lab, harness, tmux):
    server = tmux()
    server("respawn-pane", "-k", "-c", lab.repo(), harness, "--", "first")
    lab.shown("first")
    row, ending = row_where(state="idle"), psutil.Process(int(server.ask("#{pid}")))
    until(lambda: "echo: first" in server.text and "esc to interrupt" not in server.text)
    submit(server, "/exit")
    until(lambda: not is_alive(ending))
    after = row_where(id=row.id, state="stopped")
    assert (after.crashed, after.cut_off) == (False, False)


@only("grok")
@pytest.mark.parametrize("wrapper", ["", "timeout --foreground 600"])
def test_a_bypass_is_restarted_only_if_nothing_wrapped_it(lab, harness, tmux, wrapper):
    tmux().enter(f"cd {lab.repo()}; {wrapper} grok --yolo --no-memory 'fix it'")
    lab.shown("fix it")
    argv = fleetui_json("restart", row_where(state="idle").id, "--dry-run")["argv"]
    assert argv[-1] == "--no-memory" and ("--yolo" in argv) == (not wrapper)


@only("codex")
@pytest.mark.parametrize("in_tmux", [True, False])
def test_a_reset_never_ends_a_live_agent(lab, harness, tmux, write, in_tmux):
    session = write(harness, repo := lab.repo())
    session.prompt("work")
    session.limit(time.time() + 1)
    if in_tmux:
        tmux().enter(f"cd {repo}; codex resume --no-daemon {session.id}")
    else:
        lab.terminal(harness, repo, "resume", "--no-daemon", session.id)
    until(lambda: (found := rows()[session.id]).pid and found.state == "limited")
    agent = psutil.Process(rows()[session.id].pid)
    fleetui_json("recover", "--limited", session.id, "--gap", "0.2", "--prompt", "go on")
    if in_tmux:
        assert lab.shown("go on").prompts == ["work", "go on"]
    else:
        until(lambda: "run.failed" in event_kinds())
    assert is_alive(agent) and not runs()


@pytest.mark.parametrize("by_hand", [True, False])
def test_after_a_clear_there_is_one_live_row_and_it_can_be_restarted(lab, harness, tmux, by_hand):
    repo = lab.repo()
    if by_hand:
        old = start(server := tmux(), lab, harness, repo, "first")
        until(lambda: "echo: first" in server.text and "esc to interrupt" not in server.text)
        submit(server, "/clear")
    else:
        plan = launched(
            "new", harness, "--cwd", repo, "--prompt", "first", extra=[ARGUMENTS[harness]]
        )
        old = until_idle(plan["id"])
        until_ready(plan["run"], "echo: first")
        fleetui_json("send", old.id, "/clear")

    def is_the_new_one(row):
        return row.id != old.id and row.state == "idle" and bool(row.run) != by_hand

    (new,) = until(lambda: len(live := live_rows()) == 1 and is_the_new_one(live[0]) and live)
    assert (new.pid, new.problems) == (old.pid, ())
    assert not any(run.prompted for run in runs()), "it would read as starting for 30 s"
    plan = launched("restart", new.id, "--prompt", "second")
    assert ARGUMENTS[harness] in plan["argv"] and plan["cwd"] == str(repo)
    assert lab.shown("second").prompts[-1:] == ["second"]
    assert "first" not in lab.shown("second").prompts
    assert until(lambda: [row.id for row in live_rows()] == [plan["id"]])


@only("codex")
def test_two_terminals_in_one_folder_are_told_apart_and_stopped_apart(lab, harness, tmux):
    repo = lab.repo()
    one = start(tmux(), lab, harness, repo, "one HANG", "working")
    other = start(server := tmux(), lab, harness, repo, "other")
    assert "one HANG" in fleetui("log", one.id).stdout and one.pid != other.pid
    assert any("--managed-daemon" in process.cmdline() for process in lab.processes())

    assert fleetui_json("stop", one.id)["stopped"]
    assert [(row.id, row.pid) for row in live_rows()] == [(other.id, other.pid)]
    submit(server, "again")
    assert lab.shown("again").prompts == ["other", "again"]


@only("codex")
def test_a_turn_on_the_daemon_outlives_its_terminal(lab, harness, tmux):
    row = start(tmux(), lab, harness, lab.repo(), "HANG", "working")
    psutil.Process(row.pid).kill()
    assert "--managed-daemon" in psutil.Process(row_where(state="working", tty=None).pid).cmdline()
    lab.model.release()
    assert not row_where(state="stopped").crashed


@only("claude")
def test_a_background_claude_is_answered_and_stopped_through_its_daemon(lab, harness, tmux):
    repo, server = lab.repo(), tmux()
    assert lab.run(harness, repo, "--bg", "--disallowedTools=Write", "first").returncode == 0
    lab.shown("first")
    row = row_where(state="idle", tty=None)
    assert fleetui("send", row.id, "APPROVE\nin two lines").returncode == 0
    row_where(state="waiting", tty=None)
    assert "touch" in fleetui("approve", row.id).stdout
    until((repo / "lab-approved").exists)
    row_where(state="idle", tty=None)
    assert fleetui("send", row.id, "HANG").returncode == 0
    lab.shown("HANG")
    assert fleetui("interrupt", row.id).returncode == 0
    row_where(state="idle", tty=None, pid=row.pid)
    server.enter(f"claude attach {row.id[:8]}")
    row_where(state="idle", tty=server.ask("#{pane_tty}"))

    assert fleetui_json("stop", row.id)["stopped"]
    assert '"stopped"' in (lab.home / f".claude/jobs/{row.id[:8]}/state.json").read_text()
    plan = launched("resume", row.id, "--prompt", "second")
    asked = lab.shown("second")
    assert asked.prompts[:2] == ["first", "APPROVE\nin two lines"]
    assert "Write" not in [tool["name"] for tool in asked.body["tools"]]
    assert [found.pid for found in live_rows()] == [plan["pid"]]


@only("claude")
def test_a_claude_with_no_registry_file_is_not_said_to_be_at_a_dialog(lab, harness):
    session = lab.turn(harness, repo := lab.repo(), "first")
    terminal = lab.terminal(harness, repo, f"--resume={session}")
    row_where(state="idle")
    registration = lab.home / f".claude/sessions/{terminal.pid}.json"
    until(lambda: registration.unlink(missing_ok=True) or rows()[session].state == "unknown")
    assert fleetui("resume", session, "--detach").returncode == 3


@only("grok")
def test_a_prompt_taken_back_before_the_first_token_leaves_grok_idle(lab, harness, tmux):
    row = start(server := tmux(), lab, harness, lab.repo(), "first HANG", "working")
    server("send-keys", "C-c")
    row_where(id=row.id, state="idle")
    server("send-keys", "Enter")
    row_where(id=row.id, state="working")


def test_a_scripts_headless_turn_is_not_replaced_by_a_restart(lab, harness):
    argv = [harness, *CLIS[harness].headless("HANG", None, False)]
    with subprocess.Popen(argv, cwd=lab.repo(), stdin=subprocess.DEVNULL) as script:
        try:
            lab.shown("HANG")
            row = row_where(state="working", pid=script.pid)
            plan = fleetui_json("restart", row.id, "--detach", code=3)
            assert "writer" in [check["name"] for check in plan["checks"] if not check["ok"]]
        finally:
            lab.model.release()
    assert script.returncode == 0


@only("codex")
def test_a_stop_outlasts_a_daemon_that_is_slow_to_see_the_terminal_go(
    lab, harness, tmux, context, monkeypatch
):
    row = start(tmux(), lab, harness, lab.repo(), "first")
    with ExitStack() as lingering:
        ask = lingering.enter_context(daemon._connected(str(lab.home / ".codex"), 20))
        ask("thread/resume", threadId=row.id, excludeTurns=True)

        def unload_then_leave(*arguments, unload=daemon.unload):
            with lingering:
                return unload(*arguments)

        monkeypatch.setattr(daemon, "unload", unload_then_leave)
        assert stop(context, row)
    launched("resume", row.id, "--prompt", "second")
    assert lab.shown("second").prompts == ["first", "second"]


@only("codex")
def test_one_whose_turn_failed_can_be_restarted(lab, harness, tmux):
    row = start(tmux(), lab, harness, lab.repo(), "first FAIL 400", "failed")
    assert "can take a minute" in fleetui("restart", row.id, "--dry-run").stdout
    launched("restart", row.id, "--prompt", "second")
    assert lab.shown("second").prompts == ["first FAIL 400", "second"]


@only("codex")
@pytest.mark.parametrize(
    ("prompt", "state", "is_slow"), [("hello", "idle", False), ("RATELIMIT", "waiting", True)]
)
def test_the_plan_says_when_a_stop_will_be_slow(lab, harness, tmux, prompt, state, is_slow):
    row = start(tmux(), lab, harness, lab.repo(), prompt, state)
    until(lambda: rows()[row.id].state == state and (rows()[row.id].resets_at or not is_slow))
    assert ("can take a minute" in fleetui("restart", row.id, "--dry-run").stdout) == is_slow
