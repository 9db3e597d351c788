"""Whatever would die, hang or forget is refused with its fix, and starts no process."""

import json
import os
import shutil
import uuid
from pathlib import Path

import pytest

from fleetui import launch
from fleetui.harnesses import HARNESSES
from fleetui.launch import LaunchRefused, Request
from fleetui.model.errors import Refused, UsageError
from fleetui.state.context import Context
from fleetui.state.locks import lock_session
from tests.support.command import fleetui, fleetui_json
from tests.support.lab.codex import edit_toml
from tests.support.launching import runs
from tests.support.looking import event_kinds, rows
from tests.support.waiting import until


@pytest.fixture
def refused(lab):
    """Try to start, and return the failed checks by name. The CLIs only note that they ran."""
    ran = lab.root / "ran"

    def attempt(action, session=None, context=None, **options):
        for name in lab.harnesses:
            if (program := lab.bin / name).is_symlink():
                program.unlink()
                program.write_text(f"#!/bin/sh\ntouch {ran}\n")
                program.chmod(0o700)
        with pytest.raises(LaunchRefused) as refusal:
            launch.start(Request(action=action, session=session, **options), context)
        failures = refusal.value.plan.failures
        assert all(check.fix for check in failures)
        assert not ran.exists() and not runs()
        assert event_kinds()[-1] == "run.refused"
        return {check.name: check for check in failures}

    return attempt


@pytest.fixture
def session(lab, write, harness):
    return write(harness, lab.repo()).turn("first", "one")


def planned(action, session=None, **options):
    return launch.plan(Request(action=action, session=session, **options))


def notes(plan):
    assert plan.ok, plan.failures
    return {check.name: check.detail for check in plan.checks if check.warning}


def test_every_failure_is_listed_at_once(lab, harness, write):
    repo = lab.repo(trusted=False)
    (repo / "AGENTS.md").write_text("Be brief.")
    session = write(harness, repo).turn("first", "one")
    lab.log_out(harness)
    env = {**lab.env, "PATH": os.defpath, "ANTHROPIC_API_KEY": "", "XAI_API_KEY": ""}
    done = fleetui("resume", session.id, "--", "--help", env=env)
    assert done.returncode == 3
    failed = [line.split()[1] for line in done.stderr.splitlines() if line.startswith("FAILED")]
    assert failed == ["installed", "arguments", "login", "trust"]


def test_an_id_that_is_unknown_or_another_harnesses(refused, session, harness):
    other = next(name for name in HARNESSES if name != harness)
    assert refused("resume", session.id, harness=other).keys() == {"harness"}
    for name in (str(uuid.uuid4()), "not an id", "", "../x"):
        assert refused("resume", name).keys() == {"session"}


def test_an_emptied_transcript(refused, session):
    for transcript in Path(session.path).parent.glob("*.jsonl"):
        transcript.write_text("")
    assert "session" in refused("resume", session.id)


def test_continue_with_sessions_only_in_a_sibling_worktree(lab, refused, session):
    sibling = lab.worktree(Path(session.cwd), "t-1")
    assert refused("continue", cwd=sibling).keys() == {"session"}


def test_a_chosen_id_that_exists_in_another_folder(lab, refused, session, harness):
    for chosen in (session.id, "no-uuid"):
        assert refused("new", harness=harness, cwd=lab.repo(chosen), id=chosen).keys() == {"id"}


def test_a_folder_that_is_gone_or_no_longer_a_worktree(lab, refused, write, harness):
    repo = lab.repo()
    gone, unlinked = (lab.worktree(repo, name) for name in ("gone", "unlinked"))
    ids = [write(harness, cwd, branch=cwd.name).turn("a", "b").id for cwd in (gone, unlinked)]
    shutil.rmtree(gone)
    shutil.rmtree(repo / ".git/worktrees/unlinked")
    for session_id in ids:
        assert "--cwd" in refused("resume", session_id)["cwd"].fix


def test_a_session_that_another_process_has_open(lab, refused, harness):
    repo = lab.repo()
    agent = lab.terminal(harness, repo, "--", "first turn")
    lab.shown("first turn")
    session = until(lambda: next((row for row in rows().values() if row.pid and row.tokens), None))
    other = next(name for name in HARNESSES if name != harness)
    assert str(agent.pid) in refused("resume", session.id)["writer"].detail
    assert f"Stop process {agent.pid}" in planned("switch", session.id, to=other).steps[0]
    assert planned("fork", session.id).ok


@pytest.mark.parametrize("harness", ["claude"])
def test_a_session_whose_lock_is_held(refused, session, context):
    with lock_session(context, ("claude", session.id)):
        assert refused("resume", session.id).keys() == {"writer"}
    assert planned("resume", session.id).ok


@pytest.mark.parametrize(
    ("harness", "extra"),
    [
        ("claude", ["--resume", "x"]),
        ("claude", ["--session-id=x"]),
        ("claude", ["-c"]),
        ("claude", ["--no-session-persistence"]),
        ("claude", ["--model", "opus", "mcp"]),
        ("codex", ["--last"]),
        ("codex", ["-C/tmp"]),
        ("codex", ["--search", "my-session"]),
        ("codex", ["--", "x"]),
        ("grok", ["-rTitle"]),
        ("grok", ["--leader"]),
    ],
)
def test_arguments_that_select_a_session_or_defeat_the_mirror(refused, session, extra):
    assert refused("resume", session.id, extra=tuple(extra)).keys() == {"arguments"}


@pytest.mark.parametrize(
    ("harness", "extra"),
    [
        ("claude", ["--add-dir", "a", "b", "--model=opus", "--append-system-prompt", "-cut it"]),
        ("codex", ["-c", "model=x", "-s", "read-only", "-p", "work", "--no-daemon"]),
        ("grok", ["--model", "x", "--no-plan"]),
    ],
)
def test_harmless_arguments_are_passed_on(session, extra):
    plan = planned("resume", session.id, extra=tuple(extra))
    assert plan.ok and set(extra) <= set(plan.argv)


def test_a_store_that_does_not_answer_needs_a_side(refused, session):
    down = Context.load({"store": "redis://127.0.0.1:1", "expect": [str(session.cwd)]})
    assert refused("resume", session.id, down)["authority"].option == "side"
    assert refused("resume", session.id, down, side="store").keys() == {"authority"}
    plan = launch.plan(Request(action="resume", session=session.id, side="local"), down)
    assert "authority" in notes(plan)


def test_one_id_with_different_turns_in_two_homes(
    lab, refused, write, session, harness, monkeypatch
):
    home, twin = Path(HARNESSES[harness].home(os.environ)), lab.home / "twin"
    shutil.copytree(home, twin)
    monkeypatch.setenv("FLEETUI_HOMES", str(twin))
    write(harness, session.cwd, session.id, twin).turn("in the twin", "two")
    assert planned("resume", session.id).home == str(twin)
    session.turn("at home", "three")
    assert refused("resume", session.id)["home"].option == "home"
    assert planned("resume", session.id, home=str(home)).ok


def test_settings_that_the_harness_cannot_read(lab, refused, session, harness):
    names = {"claude": ".claude.json", "codex": ".codex/config.toml", "grok": ".grok/config.toml"}
    (lab.home / names[harness]).write_text("{ = ")
    assert names[harness] in refused("resume", session.id)["settings"].detail


@pytest.mark.parametrize("harness", ["claude"])
def test_which_of_two_logins_pays_is_left_to_a_person(lab, refused, session):
    state = json.loads((path := lab.home / ".claude.json").read_text())
    del state["customApiKeyResponses"]
    path.write_text(json.dumps(state))
    (lab.home / ".claude/.credentials.json").write_text("{}")
    assert refused("resume", session.id).keys() == {"login"}


@pytest.mark.parametrize("harness", ["claude"])
def test_claudes_bypass_that_was_never_accepted(lab, refused, session, monkeypatch):
    monkeypatch.setenv("IS_SANDBOX", "1")
    for flag in ("--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"):
        assert refused("resume", session.id, extra=(flag,)).keys() == {"permissions"}
    settings = {"permissions": {"defaultMode": "bypassPermissions"}}
    (lab.home / ".claude/settings.json").write_text(json.dumps(settings))
    assert refused("resume", session.id).keys() == {"permissions"}
    assert not notes(planned("resume", session.id, extra=("--permission-mode", "plan")))
    accepted = ("--settings", '{"skipDangerousModePermissionPrompt": true}')
    assert "no approvals" in notes(planned("resume", session.id, extra=accepted))["permissions"]


@pytest.mark.parametrize("harness", ["claude"])
def test_a_projects_settings_that_claude_would_ask_about(refused, session):
    (path := Path(session.cwd, ".claude/settings.local.json")).parent.mkdir()
    for harmless in ("", "\ufeff{}"):
        path.write_text(harmless)
        assert planned("resume", session.id).ok
    path.write_text('{"model": "opus",}')
    assert str(path) in refused("resume", session.id)["settings"].detail
    assert planned("resume", session.id, extra=("--setting-sources", "user")).ok


@pytest.mark.parametrize("harness", ["codex"])
def test_codex_archived_orphaned_or_without_its_provider(lab, refused, harness):
    repo = lab.repo()
    parent = lab.turn(harness, repo, "first")
    fork = lab.turn(harness, repo, "second", resume=parent, fork=True)
    assert "no approvals" in notes(planned("resume", fork))["permissions"]
    assert "permissions" not in notes(planned("resume", fork, extra=("-a", "on-request")))
    assert lab.run(harness, repo, "archive", parent).returncode == 0
    assert refused("resume", parent).keys() == {"archive"}
    os.remove(rows()[parent].path)
    assert refused("resume", fork).keys() == {"parent"}
    with edit_toml(lab.home / ".codex/config.toml") as settings:
        settings["model_providers"] = {"renamed": settings["model_providers"].popitem()[1]}
        settings["model_provider"] = "renamed"
    assert "provider" in refused("resume", fork)


@pytest.mark.parametrize("harness", ["grok"])
def test_grok_with_a_torn_summary_or_a_folder_too_deep(lab, refused, session):
    assert refused("fork", session.id, cwd=lab.repo("deep/" * 40)).keys() == {"move"}
    Path(session.path).with_name("summary.json").write_text('{"info": ')
    assert refused("resume", session.id).keys() == {"summary"}


@pytest.mark.parametrize("harness", ["claude"])
def test_a_worktree_that_cannot_be_made(lab, refused, harness):
    repo = lab.repo()
    lab.worktree(repo, "taken")
    (repo.with_name("shop-worktrees") / "blocked").mkdir(parents=True)
    for ticket, cwd in (("taken", repo), ("blocked", repo), ("T", lab.home)):
        assert "worktree" in refused("new", harness=harness, cwd=cwd, ticket=ticket, worktree=True)


@pytest.mark.parametrize("harness", ["claude"])
def test_bad_usage_and_read_only(session, write, harness):
    for request in (
        Request(action="new", harness="vim"),
        Request(action="new", harness=harness, worktree=True),
        Request(action="new", harness=harness, ticket="two\nlines"),
        Request(action="switch", session=session.id),
        Request(action="resume"),
        Request(action="reboot", session=session.id),
        Request(action="resume", session=session.id, side="both"),
        Request(action="resume", session=session.id, extra="--verbose"),
        Request(action="resume", session=session.id, prompt="\udcff"),
    ):
        with pytest.raises(UsageError):
            launch.plan(request)
    twin = write(harness, session.cwd, session.id[:-1] + "0f"[session.id[-1] == "0"]).turn("a", "b")
    done = fleetui("resume", session.id[:8])
    assert done.returncode == 2 and twin.id in done.stderr and session.id in done.stderr
    [check] = fleetui_json("resume", session.id, "--read-only", code=3)["checks"]
    assert not check["ok"] and "read-only" in check["detail"]
    with pytest.raises(Refused, match="read-only"):
        launch.start(
            Request(action="resume", session=session.id), Context.load({"read_only": True})
        )


def test_a_dry_run_changes_nothing(lab, harness):
    repo = lab.repo(trusted=False)
    (repo / "AGENTS.md").write_text("Be brief.")

    def files():
        found = (path for path in lab.root.rglob("*") if ".local" not in path.parts)
        return {path: path.lstat().st_mtime_ns for path in found if path != lab.home}

    before = files()
    options = ("--cwd", repo, "--ticket", "T", "--worktree", "--isolate", "--trust", "--dry-run")
    plan = fleetui_json("new", harness, *options)
    assert plan["ok"] and len(plan["steps"]) == 3 and plan["argv"][0] == harness
    assert files() == before and not runs()


@pytest.mark.parametrize("harness", ["codex"])
def test_a_switch_warns_when_its_target_is_limited(lab, write, session):
    limited = write("claude", lab.repo("other"))
    limited.prompt("first")
    limited.limit(4e9)
    assert "limit" in notes(planned("switch", session.id, to="claude"))
    assert "limit" not in notes(planned("switch", session.id, to="grok"))
