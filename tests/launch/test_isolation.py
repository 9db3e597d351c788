"""An isolated home shares the login, and is removed once its work is over."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from fleetui.harnesses import HARNESSES
from fleetui.launch.resolution.resolving import resolve
from fleetui.launch.spec import LaunchSpec, steps
from fleetui.launch.workspace.finished_homes import UNUSED_FOR, remove_finished_homes
from fleetui.launch.workspace.homes import isolated_home
from fleetui.model.plan import Request
from fleetui.sessions.table import SessionTable
from tests.support.command import fleetui
from tests.support.launching import launched, until_idle
from tests.support.looking import rows
from tests.support.waiting import until


@pytest.mark.parametrize("harness", ["claude"])
def test_a_browser_login_is_used_where_it_is(lab, harness, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    login = {
        "accessToken": "made-up-access",
        "refreshToken": "made-up-single-use",
        "expiresAt": int(time.time() + 86_400) * 1000,
        "scopes": ["user:inference"],
    }
    (lab.home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    plan = launched("new", harness, "--cwd", lab.repo(), "--isolate", "--prompt", "first")
    assert lab.shown("first").prompts == ["first"]
    files = (Path(top, name) for top, _, names in os.walk(plan["home"]) for name in names)
    assert not [path for path in files if path.is_file() and b"single-use" in path.read_bytes()]


@pytest.mark.parametrize("harness", ["codex"])
def test_a_login_that_codex_rewrites_reaches_the_usual_home(lab, harness, context):
    (original := lab.home / ".codex/auth.json").write_text('{"OPENAI_API_KEY": "made-up-old"}')
    request = Request(action="new", harness=harness, cwd=str(lab.repo()), isolate=True)
    spec = LaunchSpec(resolve(request, SessionTable(context).refresh()))
    for step in steps(spec):
        step.do()
    env = lab.env | {"CODEX_HOME": spec.site.home}
    command = [lab.bin / harness, "login", "--with-api-key"]
    subprocess.run(command, input=b"made-up-new", env=env, check=True, timeout=120)
    assert "made-up-new" in original.read_text()


def test_a_login_that_was_copied_by_the_first_release_is_shared_instead(lab, harness, context):
    facts = HARNESSES[harness]
    original = Path(facts.home(lab.env), facts.launching.LOGIN_FILE)
    original.write_text('{"made-up": "single-use"}')
    shutil.copytree(original.parent, home := isolated_home(context, facts, "T"))
    request = Request(action="new", harness=harness, cwd=str(lab.repo()), ticket="T", isolate=True)
    spec = LaunchSpec(resolve(request, SessionTable(context).refresh()))
    next(step for step in steps(spec) if step.kind == "home").do()
    copy, env = Path(home, original.name), facts.launching.environment(spec.site, spec.call)
    assert {
        "claude": not copy.exists() and env.get("CLAUDE_SECURESTORAGE_CONFIG_DIR") == "",
        "codex": copy.resolve() == original,
        "grok": not copy.exists() and env.get("GROK_AUTH_PATH") == str(original),
    }[harness]


@pytest.mark.parametrize("harness", ["claude"])
def test_a_finished_home_is_removed_and_its_session_goes_on(lab, harness):
    gone, repo = lab.repo("gone"), lab.repo()
    (skill := lab.home / ".claude/skills/kept").mkdir(parents=True)
    plan = launched("new", harness, "--cwd", gone, "--isolate", "--prompt", "first")
    until_idle(plan["id"])
    assert fleetui("stop", plan["id"]).returncode == 0
    until(lambda: rows()[plan["id"]].mirror == "synced")
    shutil.rmtree(gone)
    launched("new", harness, "--cwd", repo)
    assert not os.listdir(os.path.dirname(plan["home"])) and skill.exists()
    assert fleetui("check").returncode == 0
    again = launched("resume", plan["id"], "--cwd", repo, "--prompt", "second")
    assert again["home"] == plan["home"]
    assert lab.shown("second").prompts == ["first", "second"]


def test_a_home_stays_while_it_is_recent_or_has_turns_that_the_store_lacks(home, context):
    claude, long_ago = HARNESSES["claude"], time.time() - UNUSED_FOR - 1
    own = isolated_home(context, claude, "T")
    session = claude.authoring.Author(own, str(home)).turn("first", "one")

    def stays(used_at):
        os.utime(own, (used_at, used_at))
        remove_finished_homes(SessionTable(context).refresh(only=[]))
        return os.path.isdir(own)

    assert stays(long_ago)
    assert fleetui("mirror", "sync", "--yes").returncode == 0
    assert stays(time.time())
    session.turn("second", "two")
    assert stays(long_ago)
    assert fleetui("mirror", "sync", "--yes").returncode == 0
    assert not stays(long_ago)
