"""Whichever copy is the true one, that is what the model is shown."""

import shutil
from pathlib import Path

import pytest

import fleetui as product
from fleetui.harnesses import HARNESSES
from tests.support.command import fleetui, fleetui_json
from tests.support.launching import launched
from tests.support.looking import rows


def sync(**options):
    done = fleetui("mirror", "sync", "--yes", **options)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def stale(lab, harness, context):
    """A session that went on on another machine, and reached the store from there."""
    repo, other = lab.repo(), lab.another()
    session = lab.turn(harness, repo, "first")
    sync()
    env = other.env | {"FLEETUI_STORE": context.store_url}
    assert fleetui("mirror", "restore", session, "--yes", env=env).returncode == 0
    other.turn(harness, repo, "stored", resume=session)
    sync(env=env)
    return rows()[session]


def test_a_stale_copy_is_brought_up_to_date(lab, stale):
    assert stale.authority == "store"
    launched("resume", stale.id, "--prompt", "last")
    assert lab.shown("last").prompts == ["first", "stored", "last"]


@pytest.mark.parametrize(
    ("harness", "side", "turn"),
    [("claude", "local", "local"), *((name, "store", "stored") for name in HARNESSES)],
)
def test_diverged_copies_need_a_side(lab, harness, stale, side, turn):
    lab.turn(harness, stale.cwd, "local", resume=stale.id)
    plan = fleetui_json("resume", stale.id, code=3)
    assert [check["option"] for check in plan["checks"] if not check["ok"]] == ["side"]
    launched("resume", stale.id, "--from", side, "--prompt", "last")
    assert lab.shown("last").prompts == ["first", turn, "last"]


@pytest.mark.parametrize("harness", ["claude"])
def test_a_turn_that_only_a_temporary_home_has_is_not_forgotten(lab, harness):
    repo = lab.repo()
    session = lab.turn(harness, repo, "first")
    temporary = lab.root / "tmp/claude-resume-x"
    shutil.copytree(lab.home / ".claude/projects", temporary / "projects")
    lab.turn(harness, repo, "second", resume=session, env={"CLAUDE_CONFIG_DIR": str(temporary)})
    inside_that_agent = {"CLAUDE_CONFIG_DIR": str(temporary)}
    assert fleetui_json("resume", session, "--dry-run", env=inside_that_agent)["home"] == str(
        lab.home / ".claude"
    )
    launched("resume", session, "--prompt", "last")
    assert lab.shown("last").prompts == ["first", "second", "last"]


@pytest.mark.parametrize("harness", ["codex"])
def test_a_session_moves_into_an_isolated_home(lab, harness):
    session = lab.turn(harness, lab.repo(), "first")
    plan = launched("resume", session, "--isolate", "--prompt", "second")
    assert lab.shown("second").prompts == ["first", "second"]
    assert fleetui("stop", session).returncode == 0
    assert fleetui_json("resume", session, "--dry-run")["home"] == plan["home"]


@pytest.mark.parametrize("harness", ["claude"])
def test_continue_finds_what_an_sdk_left_only_in_the_store(lab, harness):
    repo = lab.repo()
    service = lab.sdk_turns(repo, ["first"], product.open_store())
    Path(rows()[service.id].path).unlink()
    plan = launched("continue", "--prompt", "last", cwd=repo)
    assert lab.shown("last").prompts == ["first", "last"]
    assert "service" in [check["name"] for check in plan["checks"] if check["warning"]]
