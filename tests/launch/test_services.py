"""Services: started by fleetui in place of the CLI, or borrowing its checks and its lock."""

import json
import subprocess
import sys

import pytest

import fleetui as product
from fleetui import launch
from tests.support.command import fleetui, fleetui_json
from tests.support.launching import launched, runs

pytestmark = pytest.mark.parametrize("harness", ["claude"])

SERVICE = """
import asyncio, sys
import fleetui
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

async def main(session, prompt):
    with fleetui.launch.hold(session) as plan:
        store = fleetui.open_store()
        options = ClaudeAgentOptions(cwd=plan.cwd, resume=plan.id, session_store=store)
        async with ClaudeSDKClient(options) as client:
            await client.query(prompt)
            await asyncio.Event().wait()

asyncio.run(main(sys.argv[1], sys.argv[2].removeprefix("say=")))
"""


def failed(plan):
    return [check["name"] for check in plan["checks"] if not check["ok"]]


def test_a_configured_service_is_the_start_step(lab, harness, monkeypatch):
    repo = lab.repo(trusted=False)
    session = lab.sdk_turns(repo, ["first"], product.open_store()).id
    (script := lab.root / "service.py").write_text(SERVICE)
    command = json.dumps([sys.executable, str(script), "{id}", "say={prompt}"])
    monkeypatch.setenv("FLEETUI_SERVICES", f'[{{cwd = "{repo.parent}", command = {command}}}]')
    assert failed(fleetui_json("resume", session, "--no-service", code=3)) == ["trust"]
    plan = launched("resume", session, "--prompt", "{cwd} $(second)")
    assert plan["argv"][:2] == [sys.executable, str(script)]
    asked = lab.shown("second")
    assert (asked.prompts, asked.cwd) == (["first", "{cwd} $(second)"], str(repo))
    assert failed(fleetui_json("resume", session, code=3)) == ["writer"]


def test_a_held_session_cannot_be_resumed(lab, write, harness):
    session = write(harness, lab.repo()).turn("first", "one")
    with launch.hold(session.id[:8]) as plan:
        assert (plan.id, plan.cwd) == (session.id, str(session.cwd))
        assert failed(fleetui_json("resume", session.id, code=3)) == ["writer"]
        with pytest.raises(launch.LaunchRefused), launch.hold(session.id):
            pytest.fail("it was held twice")
    assert fleetui("resume", session.id, "--dry-run").returncode == 0
    assert not runs()


def test_a_service_is_kept_from_a_stored_copy_with_holes(lab, harness):
    session = lab.sdk_turns(lab.repo(), ["a", "b", "c"], product.open_store(), fail_turns=[2]).id
    with pytest.raises(launch.LaunchRefused, match="mirror repair"), launch.hold(session):
        pytest.fail("it would forget a turn")
    assert fleetui("mirror", "repair", session, "--yes").returncode == 0
    with launch.hold(session) as plan:
        assert plan.ok


def test_importing_the_spawner_costs_nothing(harness):
    code = "import sys, fleetui.launch; print(*(m for m in sys.modules if 'fleetui' in m))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(loaded) == ["fleetui", "fleetui.guard", "fleetui.launch"]
