"""`fleetui ls` on real agents that fleetui did not start."""

import os
import shlex
import shutil
import subprocess

import pytest

from tests.support.command import fleetui, fleetui_json
from tests.support.lab import CLIS, USAGE
from tests.support.waiting import until


def only_row(state):
    """Wait until there is exactly one session, in this state."""

    def look():
        rows = fleetui_json("ls")
        print([(row["id"], row["state"], row["state_detail"], row["pid"]) for row in rows])
        return [row["state"] for row in rows] == [state] and rows[0]

    return until(look, what=state)


def tokens_of(replies):
    return {name: getattr(USAGE, name) * replies for name in USAGE.__struct_fields__}


def test_the_state_follows_a_terminal_through_its_life(lab, harness):
    repo = lab.repo()
    worktree = lab.worktree(repo, "ticket-1")
    terminal = lab.terminal(harness, worktree, "--", "first HANG")
    lab.shown("first")
    until(lambda: only_row("working")["branch"])
    row = only_row("working")
    assert (row["harness"], row["pid"]) == (harness, terminal.pid)
    assert (row["cwd"], row["repo"], row["branch"]) == (str(worktree), str(repo), "ticket-1")

    lab.model.release()
    only_row("idle")

    terminal.submit("APPROVE")
    only_row("waiting")
    terminal.answer(CLIS[harness].APPROVAL_QUESTION, CLIS[harness].APPROVE_KEYS)
    until(lambda: only_row("idle")["tokens"] == tokens_of(3), what="three replies' tokens")

    terminal.submit("last HANG")
    only_row("working")
    for process in lab.processes():  # With Codex's daemon.
        process.kill()
    assert only_row("stopped")["pid"] is None


def test_a_refused_request_is_a_limit(lab, harness):
    terminal = lab.terminal(harness, lab.repo(), "--", "RATELIMIT")
    assert only_row("limited")["pid"] == terminal.pid


def test_a_refused_login_is_a_failure_until_a_turn_succeeds(lab, harness):
    terminal = lab.terminal(harness, lab.repo(), "--", "FAIL 401")
    row = only_row("failed")
    assert (row["pid"], row["failure"]) == (terminal.pid, "login")
    assert "failed (login)" in fleetui("ls", "failure:login").stdout
    assert fleetui("check").returncode == 0
    terminal.submit("again")
    assert only_row("idle")["failure"] is None


def test_a_headless_turn_is_working_until_it_exits(lab, harness):
    argv = [harness, *CLIS[harness].headless("HANG", None, False)]
    with subprocess.Popen(argv, cwd=lab.repo(), stdin=subprocess.DEVNULL) as process:
        try:
            lab.shown("HANG")
            assert only_row("working")["pid"] == process.pid
        finally:
            lab.model.release()
    only_row("stopped")


def test_a_session_held_in_a_start_up_dialog_is_not_free(lab, harness):
    repo = lab.repo(trusted=False)
    (repo / "AGENTS.md").write_text("Keep it short.\n")
    session = lab.turn(harness, repo, "first")
    resume = ["resume", session] if harness == "codex" else [f"--resume={session}"]
    terminal = lab.terminal(harness, repo, *resume)
    terminal.wait_for("rust")
    assert only_row("waiting")["pid"] == terminal.pid


@pytest.mark.parametrize("harness", ["claude"])
async def test_an_sdk_service_is_live_while_its_client_is_open(lab, harness):
    async with lab.service(lab.repo()) as service:
        await service.turn("first")
        row = only_row("idle")
        assert (row["id"], row["sdk"]) == (service.id, True)
    only_row("stopped")


@pytest.mark.skipif(not shutil.which("tmux"), reason="sudo apt install tmux")
def test_an_agent_in_tmux_can_be_previewed(lab, harness):
    tmux = [
        "tmux",
        "-S",
        lab.root / "tmux",
        "-f",
        os.devnull,
        "new-session",
        "-d",
        "-c",
        lab.repo(),
    ]
    subprocess.run([*tmux, "cat"], check=True)
    command = shlex.join([harness, "--", "first"])
    pane = subprocess.check_output([*tmux, "-P", "-F", "#{pane_id}", command], text=True).strip()
    lab.shown("first")
    row = only_row("idle")
    assert row["tmux_pane"] == pane
    until(lambda: "echo: first" in fleetui("peek", row["id"]).stdout, what="a preview")


def test_a_subagent_counts_once_in_its_parents_row(lab, harness):
    session = lab.turn(harness, lab.repo(), "SUBAGENT")
    (row,) = fleetui_json("ls")
    assert (row["id"], row["subagents"], row["problems"]) == (session, 1, [])
    assert row["tokens"] == tokens_of(len(lab.requests()))


def test_a_fork_counts_only_its_own_turns(lab, harness):
    repo = lab.repo()
    parent = lab.turn(harness, repo, "one")
    lab.turn(harness, repo, "two TOOL", resume=parent)
    fork = lab.turn(harness, repo, "three", resume=parent, fork=True)
    rows = {row["id"]: (row["tokens"], row["problems"]) for row in fleetui_json("ls")}
    assert rows == {parent: (tokens_of(3), []), fork: (tokens_of(1), [])}


def test_compaction_breaks_no_chain(lab, harness):
    terminal = lab.terminal(harness, lab.repo(), "--", "first")
    terminal.wait_for("echo: first")
    only_row("idle")
    terminal.submit("/compact")
    until(lambda: any(request.aside == "summary" for request in lab.model.requests))
    until(lambda: "compacted" in terminal.text.lower() or "completed" in terminal.text.lower())
    assert only_row("idle")["problems"] == []
    terminal.submit("second")
    assert lab.shown("second").prompt == "second"
    assert only_row("idle")["problems"] == []
