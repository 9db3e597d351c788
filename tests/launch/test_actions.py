"""Each action on each real CLI reaches the model with the right history, in the right folder."""

import json
import os
import shutil
import stat
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import psutil
import pytest

from fleetui import launch
from fleetui.harnesses import HARNESSES
from fleetui.state.tickets import Tickets
from fleetui.terminal.client import peek, send
from tests.support.command import fleetui, fleetui_json
from tests.support.lab.script import TOOL_FILE
from tests.support.lab.terminal import Terminal
from tests.support.launching import launched, runs, until_idle, until_ready
from tests.support.looking import event_kinds, rows
from tests.support.waiting import until

HOSTILE = """--version "quoted" $(touch pwned) ../up"""


def test_new_then_restart_by_ticket(lab, harness, context):
    repo = lab.repo()
    plan = launched(
        "new", harness, "--ticket", "-T/../1", "--worktree", "--prompt", HOSTILE, cwd=repo
    )
    worktree = Path(plan["cwd"])
    asked = lab.shown(HOSTILE)
    assert (asked.prompts, asked.cwd) == ([HOSTILE], str(worktree))
    assert worktree.parent == repo.with_name("shop-worktrees")
    row = until_idle(plan["id"])
    assert (row.ticket, row.repo, row.pid) == ("-T/../1", str(repo), plan["pid"])

    again = launched("restart", "--ticket", "-T/../1", "--prompt", "update")
    assert again["id"] == plan["id"]
    assert lab.shown("update").prompts == [HOSTILE, "update"]
    assert not psutil.pid_exists(plan["pid"])
    assert event_kinds().count("run.started") == 2
    assert not [event for event in context.events.after() if "quoted" in event.detail]


def test_resume_runs_in_the_sessions_folder(lab, harness):
    repo = lab.repo()
    worktree = lab.worktree(repo, "t-1")
    session = lab.turn(harness, worktree, "first")
    plan = launched("resume", session[:18], "--prompt", "second TOOL", cwd=lab.home)
    assert (plan["id"], plan["cwd"]) == (session, str(worktree))
    assert lab.shown("second").prompts == ["first", "second TOOL"]
    until((worktree / TOOL_FILE).exists)


def test_continue_takes_this_folders_latest(lab, harness):
    repo = lab.repo("a-b")
    lab.turn(harness, repo, "older")
    wanted = lab.turn(harness, repo, "first")
    lab.turn(harness, lab.repo("a/b"), "a newer one, under the same project key")
    (link := lab.home / "link").symlink_to(repo)
    assert launched("continue", "--prompt", "second", cwd=link)["id"] == wanted
    asked = lab.shown("second")
    assert (asked.prompts, asked.cwd) == (["first", "second"], str(repo))


def test_fork_of_a_running_session(lab, harness):
    repo = lab.repo()
    parent = launched("new", harness, "--cwd", repo, "--prompt", "first")["id"]
    before = until_idle(parent)
    plan = launched("fork", parent, "--prompt", "forked")
    asked = lab.shown("forked")
    assert (asked.prompts, asked.cwd) == (["first", "forked"], str(repo))
    assert plan["id"] != parent and plan["source"] == [harness, parent]
    until_idle(plan["id"])
    assert rows()[parent].pid == before.pid
    assert "forked" not in Path(before.path).read_text()


def test_resume_in_another_folder_once_its_own_is_gone(lab, harness):
    old, new = lab.repo("old"), lab.repo("new")
    session = lab.turn(harness, old, "first")
    shutil.rmtree(old)
    assert launched("resume", session, "--cwd", new, "--prompt", "second TOOL")["id"] == session
    assert lab.shown("second").prompts[0] == "first"
    until((new / TOOL_FILE).exists)
    assert launched("restart", session)["cwd"] == str(new)


@pytest.mark.parametrize(("source", "target"), list(permutations(HARNESSES, 2)))
def test_switch(lab, source, target):
    repo = lab.repo()
    (repo / "unsaved.py").write_text("")
    old = launched("new", source, "--cwd", repo, "--ticket", "T", "--prompt", "mend the walrus")
    until_idle(old["id"])
    new = launched("switch", "T", "--to", target, "--prompt", "/status, then carry on")
    asked = lab.shown("carry on", target)
    body = json.dumps(asked.body)
    assert "echo: mend the walrus" in body and "unsaved.py" in body
    assert old["id"] not in body and "walrus" not in " ".join(new["argv"])
    assert asked.cwd == str(repo)
    assert not psutil.pid_exists(old["pid"])
    row = until_idle(new["id"])
    assert (row.switched_from, row.ticket, row.ticket_current) == ((source, old["id"]), "T", True)
    assert rows()[old["id"]].switched_to == (target, new["id"])


def test_a_ticket_goes_back_to_its_earlier_session(lab, context):
    first = launched("new", "codex", "--cwd", lab.repo(), "--ticket", "T", "--prompt", "first")
    until_idle(first["id"])
    second = launched("switch", "T", "--to", "grok", "--prompt", "second")
    until_idle(second["id"])
    assert launched("switch", "T", "--back", "--prompt", "third")["id"] == first["id"]
    asked = lab.shown("third", "codex")
    assert asked.prompts[0] == "first" and "agent. second" in asked.prompt
    assert "## Goal\n\nfirst\n" in asked.prompt
    history = Tickets(context.database).get("T").history
    assert [ref.id for ref in history] == [first["id"], second["id"], first["id"]]
    assert fleetui("stop", "T").returncode == 0
    now = rows()
    assert now[first["id"]].switched_to is None
    assert "taken over" not in (now[first["id"]].state_detail or "")
    assert now[second["id"]].state_detail == "codex has taken over"


def test_a_refused_switch_leaves_the_old_run(lab):
    old = launched("new", "grok", "--cwd", lab.repo(), "--prompt", "first")
    until_idle(old["id"])
    lab.log_out("codex")
    plan = fleetui_json("switch", old["id"], "--to", "codex", code=3)
    assert [check["name"] for check in plan["checks"] if not check["ok"]] == ["login"]
    assert rows()[old["id"]].pid == old["pid"]


@pytest.mark.parametrize("harness", ["claude"])
def test_twenty_racing_resumes_start_one_run(lab, harness):
    session = lab.turn(harness, lab.repo(), "first")
    command = [sys.executable, "-m", "fleetui", "resume", session, "--detach", "--prompt", "second"]
    racers = [subprocess.Popen(command, stdin=subprocess.DEVNULL) for _ in range(20)]
    assert sorted(racer.wait() for racer in racers) == [0] + [3] * 19
    assert lab.shown("second").prompts == ["first", "second"]
    assert len(runs()) == 1


@pytest.mark.parametrize("harness", ["codex"])
def test_new_sessions_started_at_once_each_learn_their_own_id(lab, harness):
    repo = str(lab.repo())
    requests = [
        launch.Request(action="new", harness=harness, cwd=repo, ticket=name, prompt=f"job {name}")
        for name in "ABC"
    ]
    for plan in launch.start_all(requests):
        assert plan.ok, plan
        row = until_idle(plan.id)
        assert row.ticket == plan.ticket
        assert f"job {plan.ticket}" in Path(row.path).read_text()


def test_an_isolated_home_is_private_and_is_resumed_in(lab, harness, context):
    repo = lab.repo(trusted=False)
    (repo / "AGENTS.md").write_text("Be brief.")
    plan = launched("new", harness, "--cwd", repo, "--isolate", "--trust", "--prompt", "first")
    assert until_idle(plan["id"]).home == plan["home"]
    assert plan["home"].startswith(context.path("homes"))
    assert stat.S_IMODE(os.stat(plan["home"]).st_mode) == 0o700
    assert launched("restart", plan["id"], "--prompt", "second")["home"] == plan["home"]
    assert lab.shown("second").prompts[-2:] == ["first", "second"]
    assert fleetui("new", harness, "--cwd", repo, "--dry-run").returncode == 3


def test_a_session_resumes_from_the_store_in_a_home_that_never_saw_it(lab, harness, context):
    repo = lab.repo()
    session = lab.turn(harness, repo, "second", resume=lab.turn(harness, repo, "first"), fork=True)
    assert fleetui("mirror", "sync", "--yes").returncode == 0
    other = lab.another()
    other.trust(repo)
    env = other.env | {"FLEETUI_STORE": context.store_url}
    plan = launched("resume", session, "--prompt", "third", env=env)
    assert plan["home"].startswith(str(other.home)) and plan["steps"]
    assert lab.shown("third").prompts == ["first", "second", "third"]


@pytest.mark.parametrize("harness", ["claude"])
def test_a_pinned_project_key_is_kept(lab, harness):
    home = lab.home / ".claude"
    home.mkdir(exist_ok=True)
    shutil.copy(lab.home / ".claude.json", home)
    repo, env = lab.repo(), {"CLAUDE_CONFIG_DIR": str(home)}
    session = lab.turn(harness, repo, "first", env=env | {"CLAUDE_CODE_PROJECT_DIR_NAME": "pin"})
    fork = launched("fork", session, "--trust", "--prompt", "second", env=env)
    assert lab.shown("second").prompts == ["first", "second"]
    until((home / "projects/pin" / f"{fork['id']}.jsonl").exists)


@pytest.mark.parametrize("harness", ["claude"])
def test_a_parent_agents_variables_and_fleetuis_passwords_stay_behind(lab, harness):
    parent = {"CLAUDECODE": "1", "CLAUDE_CODE_CHILD_SESSION": "1", "CODEX_THREAD_ID": "x"}
    parent["FLEETUI_FLEET"] = "redis://:made-up@127.0.0.1:1"
    plan = launched("new", harness, "--cwd", lab.repo(), "--prompt", "first", env=parent)
    assert parent.keys().isdisjoint(psutil.Process(plan["pid"]).environ())
    assert until_idle(plan["id"]).path


@pytest.mark.parametrize("harness", ["codex"])
def test_a_harness_that_exits_early_is_a_failure(lab, harness):
    session = lab.turn(harness, lab.repo(), "first")
    done = fleetui("resume", session, "--detach", "--", "--no-such-flag")
    assert done.returncode == 1
    assert "ended as it started" in done.stderr and "--no-such-flag" in done.stderr
    assert "run.started" not in event_kinds()
    assert launched("resume", session)["id"] == session


@pytest.mark.parametrize("harness", ["grok"])
def test_grok_resumes_from_its_chat_history_alone(lab, harness):
    session = lab.turn(harness, lab.repo(), "first")
    os.remove(rows()[session].path)
    launched("resume", session, "--prompt", "second APPROVE")
    assert lab.shown("second").prompts == ["first", "second APPROVE"]
    until(lambda: rows()[session].state == "waiting", what="it to inherit no approval")


@pytest.mark.parametrize("harness", ["codex"])
def test_a_dialog_that_no_check_foresaw_is_answered_through_the_ticket(lab, harness, write):
    repo = lab.repo()
    launched("resume", write(harness, repo).turn("a", "b").id, "--ticket", "T")
    assert fleetui("stop", "T").returncode == 0
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "true"}]}]}
    (lab.home / ".codex/hooks.json").write_text(json.dumps({"hooks": hooks}))
    plan = fleetui_json("new", harness, "--ticket", "T", "--prompt", "first", code=1)
    assert f"fleetui attach {plan['run']}" in plan["error"] and "Hooks" in plan["screen"]
    assert plan["run"] in fleetui("new", harness, "--ticket", "T").stderr
    assert "Hooks need review" in fleetui("peek", "T").stdout
    assert fleetui_json("send", "T", "3")["run"] == plan["run"]
    assert lab.shown("first").prompts == ["first"]


@pytest.mark.parametrize("target", HARNESSES)
def test_a_handoff_of_a_huge_session_is_bounded_and_arrives_whole(lab, write, target):
    repo = lab.repo()
    old = write("codex" if target == "claude" else "claude", repo).turn(
        "the goal " + "목표 " * 9_000, "ok"
    )
    for number in range(300):
        old.prompt(f"ask {number} @README /quit\n" + "x\n" * 2_000)
        old.result(old.call("edit", f"{repo}/module_{number}.py"), "done")
        old.reply(f"\x1b[201~answer {number}\n" + "y " * 2_000)
        (repo / f"untracked_{number}.py").write_text("")
    launched("switch", old.id, "--to", target, "--prompt", "carry on")
    body = json.dumps(lab.shown("carry on", target).body)
    assert all(part in body for part in ("the goal", "answer 299", "module_299", "untracked_99"))
    [document] = lab.home.glob(".local/state/fleetui/runs/*/handoff.md")
    assert document.stat().st_size < 16_000 and stat.S_IMODE(document.stat().st_mode) == 0o600


@pytest.mark.parametrize("harness", ["codex", "grok"])
def test_a_ticket_follows_its_process_to_a_new_session(lab, harness, context):
    first = launched("new", harness, "--cwd", lab.repo(), "--ticket", "T", "--prompt", "first")
    until_idle(first["id"])
    until_ready(first["run"], "Worked for" if harness == "codex" else "echo: first")
    send(context, first["run"], "/new")
    if harness == "codex":
        until(lambda: "Use current Git worktree" in peek(context, first["run"]).text)
        send(context, first["run"], "")
    until_ready(first["run"], without="echo: first")
    send(context, first["run"], "second")
    tickets = Tickets(context.database)
    until(lambda: tickets.get("T").current.id != first["id"], what="the ticket to follow")
    until_idle(tickets.get("T").current.id)
    launched("restart", "T", "--prompt", "third")
    assert lab.shown("third").prompts[-2:] == ["second", "third"]
    assert "first" not in lab.shown("third").prompts


@pytest.mark.parametrize("harness", ["codex"])
def test_a_person_is_asked_about_trust_and_then_attached(lab, harness):
    command = [sys.executable, "-m", "fleetui", "new", harness, "--prompt", "first"]
    person = Terminal(command, lab.repo(trusted=False), dict(os.environ))
    person.wait_for("Trust it?")
    person.press("y\r")
    person.wait_for("echo: first")
    person.close()


def test_a_switch_that_fails_says_how_to_go_back(lab):
    unused = launched("new", "codex", "--cwd", repo := lab.repo())
    assert fleetui("switch", unused["id"], "--to", "grok").returncode == 3
    assert psutil.pid_exists(unused["pid"])
    old = launched("new", "codex", "--cwd", repo, "--ticket", "T", "--prompt", "first")
    until_idle(old["id"])
    done = fleetui("switch", "T", "--to", "grok", "--", "--no-such-flag")
    assert done.returncode == 1 and f"fleetui resume {old['id']}" in done.stderr
    assert launched("resume", "T")["id"] == old["id"]


@pytest.mark.parametrize("harness", ["claude"])
def test_a_transcript_that_the_harness_rejects_is_a_failure(lab, harness):
    session = lab.turn(harness, lab.repo(), "first")
    wrapper, real = lab.bin / harness, (lab.bin / harness).resolve()
    wrapper.unlink()
    empty_it = f'[ "$1" = --version ] || : > {rows()[session].path}'
    wrapper.write_text(f'#!/bin/sh\n{empty_it}\nexec {real} "$@"\n')
    wrapper.chmod(0o700)
    assert "ended as it started" in fleetui_json("resume", session, code=1)["error"]
