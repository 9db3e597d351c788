"""`preflight` on the real SDK's options, and on sessions that it wrote."""

import asyncio
import json
import shutil

import pytest
from claude_agent_sdk import ClaudeAgentOptions, InMemorySessionStore

import fleetui
from fleetui.model.errors import Refused
from tests.stores.adapters import TwoMethods
from tests.support.lab.sdk import FlakyStore


def report(cwd, store=None, **options):
    options = ClaudeAgentOptions(cwd=cwd, session_store=store or InMemorySessionStore(), **options)
    return asyncio.run(fleetui.preflight(options))


def failures(cwd, store=None, **options):
    return [check.name for check in report(cwd, store, **options).failures]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, []),
        ({"continue_conversation": True}, ["continue"]),
        ({"continue_conversation": True, "store": TwoMethods()}, ["methods"]),
        ({"store": TwoMethods()}, []),
        ({"resume": "abc"}, ["resume"]),
        ({"resume": "cffce17b-f28b-48f1-8f12-0ef72175695d"}, ["resume"]),
        ({"enable_file_checkpointing": True}, ["options"]),
        ({"extra_args": {"no-session-persistence": None}}, ["options"]),
        ({"env": {"CLAUDE_CODE_PROJECT_DIR_NAME": "shop"}}, ["key"]),
    ],
)
def test_options(home, options, expected):
    assert failures(home, **options) == expected


def test_it_warns_of_batched_flushing_and_of_having_nowhere_lasting(home, sqlite_url):
    def warnings(store, flush="eager"):
        found = report(home, store, session_store_flush=flush)
        assert found.ok
        return [check.name for check in found.checks]

    def guarded(**options):
        return fleetui.guard(InMemorySessionStore(), **options)

    assert warnings(InMemorySessionStore(), "batched") == ["flush", "fallback"]
    assert warnings(guarded()) == ["store", "fallback"]
    assert warnings(guarded(name="prod", fallback=sqlite_url)) == []
    (home / "broken.db").write_text("no database" * 100)
    assert warnings(guarded(name="prod", fallback=f"sqlite:///{home}/broken.db")) == ["fallback"]


def test_an_adapters_own_message_is_not_in_the_report(home):
    class Quoting(TwoMethods):
        async def load(self, key):
            raise OSError("login refused for app/hunter2")

    said = str(report(home, Quoting(), resume="cffce17b-f28b-48f1-8f12-0ef72175695d"))
    assert "store: The store could not be read: OSError at guard/test_preflight.py" in said
    assert "hunter2" not in said


def test_all_failures_are_raised_at_once_with_their_fixes(home):
    with pytest.raises(Refused, match=r"(?s)cwd: .*key: .*emoji"):
        report(home / "😀").require()


def test_a_login_in_settings_that_would_not_be_read(home, monkeypatch):
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(json.dumps({"apiKeyHelper": "echo made-up"}))
    (cwd := home / "shop").mkdir()
    assert failures(cwd, setting_sources=["project"]) == ["login"]
    assert failures(cwd, setting_sources=[], env={"ANTHROPIC_API_KEY": "made-up"}) == []
    assert failures(cwd, setting_sources=[], env={"CLAUDE_CODE_USE_MANTLE": "1"}) == []
    assert failures(cwd, setting_sources=[], env={"CLAUDE_CODE_USE_VERTEX": "0"}) == ["login"]
    assert failures(cwd) == []
    monkeypatch.setattr("claude_agent_sdk.__version__", "0.2.136")
    assert failures(cwd) == ["login"]


@pytest.mark.parametrize("harness", ["claude"])
def test_real_sessions(lab, harness):
    cwd, store = lab.repo(), InMemorySessionStore()
    whole = lab.sdk_turns(cwd, ["apple"], store).id
    assert failures(cwd, store, continue_conversation=True) == []
    assert failures(cwd, resume=whole) == ["history"]
    assert failures(lab.repo("other"), store, resume=whole) == ["cwd"]

    holed = lab.sdk_turns(cwd, ["apple", "banana", "cherry"], store, fail_turns=[2]).id
    assert "local copy, so the model would forget 2 turns" in str(report(cwd, store, resume=holed))
    shutil.rmtree(lab.home / ".claude/projects")
    assert "hole" in str(report(cwd, store, resume=holed))
    assert failures(cwd, store, resume=whole) == []


@pytest.mark.parametrize("harness", ["claude"])
def test_a_rewind_and_an_abandoned_request_are_no_failures(lab, harness):
    cwd, store = lab.repo(), InMemorySessionStore()
    first = lab.sdk_turns(cwd, ["apple", "banana"], store)
    apple = next(message.uuid for message in first.messages if hasattr(message, "model"))
    lab.sdk_turns(cwd, ["cherry"], fleetui.guard(store), resume=first.id, resume_session_at=apple)
    assert failures(cwd, store, resume=first.id) == []

    async def abandon():
        async with lab.service(cwd, flaky := FlakyStore(store)) as service:
            await service.turn("damson")
            flaky.down = True
            await service.client.query("elder HANG")
            await asyncio.to_thread(lab.shown, "elder")
            await service.client.interrupt()
        return service.id

    session = asyncio.run(abandon())
    assert "elder" in next(lab.home.glob(f".claude/projects/*/{session}.jsonl")).read_text()
    assert failures(cwd, store, resume=session) == []
