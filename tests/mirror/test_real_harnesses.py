"""Judged by what the real CLIs and SDK then show the model."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import fleetui_json
from tests.support.lab.sdk import FlakyStore
from tests.support.looking import event_kinds, rows
from tests.support.plain_stores import plain_store
from tests.support.waiting import until


@pytest.fixture
def shared_store(redis_url, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", redis_url)
    monkeypatch.setenv("FLEETUI_GRACE", "0")
    return redis_url


def serve(lab, cwd, url, prompts, fail_turns=(), drops=lambda key, entries: False, **options):
    """One run of a service that mirrors through the SDK's example adapter."""

    async def converse():
        async with plain_store(url) as plain:
            store = FlakyStore(plain, drops)
            async with lab.service(cwd, store, **options) as service:
                for number, prompt in enumerate(prompts, 1):
                    store.down = number in fail_turns
                    await service.turn(prompt)
        return service

    return asyncio.run(converse())


@pytest.mark.parametrize("dropped", [1, 2, 3], ids=["head", "middle", "tail"])
def test_the_model_is_shown_every_turn_after_a_repair(lab, shared_store, dropped):
    repo = lab.repo()
    service = serve(lab, repo, shared_store, ["one", "two", "three"], [dropped])
    assert service.mirror_errors and rows()[service.id].mirror == "dropped"
    assert fleetui_json("mirror", "repair", service.id)["outcome"] == "done"
    serve(lab.another(), repo, shared_store, ["four"], resume=service.id)
    assert lab.shown("four").prompts == ["one", "two", "three", "four"]


def test_the_turns_after_a_dropped_compaction_are_shown(lab, shared_store):
    repo = lab.repo()
    service = serve(lab, repo, shared_store, ["one", "two", "/compact", "three", "four"], [3])
    assert service.mirror_errors
    fleetui_json("mirror", "repair", service.id)
    serve(lab.another(), repo, shared_store, ["five"], resume=service.id)
    shown = lab.shown("five").prompts
    assert shown[-3:] == ["three", "four", "five"] and "one" not in shown


def test_a_dropped_subagent_batch_comes_back_for_the_sdk(lab, shared_store):
    from claude_agent_sdk import get_subagent_messages_from_store, list_subagents_from_store

    repo = lab.repo()
    service = serve(
        lab, repo, shared_store, ["SUBAGENT", "two"], drops=lambda key, _: "subpath" in key
    )
    assert service.mirror_errors and rows()[service.id].mirror == "dropped"
    fleetui_json("mirror", "repair", service.id)

    async def subagent_messages():
        async with plain_store(shared_store) as store:
            [agent] = await list_subagents_from_store(store, service.id, str(repo))
            return await get_subagent_messages_from_store(store, service.id, agent, str(repo))

    assert [message.type for message in asyncio.run(subagent_messages())] == ["user", "assistant"]
    serve(lab.another(), repo, shared_store, ["three"], resume=service.id)
    assert lab.shown("three").prompts == ["SUBAGENT", "two", "three"]


async def test_a_repair_waits_for_a_services_turn_and_not_for_its_exit(lab, shared_store):
    repo = lab.repo()
    async with plain_store(shared_store) as plain:
        store = FlakyStore(plain)
        async with lab.service(repo, store) as service:
            await service.turn("one")
            store.down = True
            await service.turn("two")
            store.down = False
            third = asyncio.create_task(service.turn("three HANG"))
            await asyncio.to_thread(lab.shown, "three")
            change = await asyncio.to_thread(fleetui_json, "mirror", "repair", service.id)
            lab.model.release()
            await third
            assert change["outcome"] == "queued"
            change = await asyncio.to_thread(fleetui_json, "mirror", "repair", service.id)
        assert change["outcome"] == "done" and rows()[service.id].mirror == "synced"
        async with lab.another().service(repo, plain, resume=service.id) as resumed:
            await resumed.turn("four")
    assert lab.shown("four").prompts == ["one", "two", "three HANG", "four"]


def test_a_turn_dropped_in_a_temporary_home_is_rescued_and_shown(lab, shared_store):
    repo = lab.repo()
    session = serve(lab, repo, shared_store, ["one"]).id
    node = subprocess.Popen(
        [sys.executable, "-m", "fleetui", "node"],
        env=os.environ | {"FLEETUI_AUTO_REPAIR": "true"},
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        assert "watching" in node.stderr.readline()
        assert serve(lab, repo, shared_store, ["two"], [1], resume=session).mirror_errors
        assert not list(Path(lab.env["TMPDIR"]).glob("claude-resume-*"))
        until(lambda: "mirror.repaired" in event_kinds() and rows()[session].mirror == "synced")
    finally:
        node.terminate()
        node.communicate()
    serve(lab.another(), repo, shared_store, ["three"], resume=session)
    assert lab.shown("three").prompts == ["one", "two", "three"]


def test_a_session_goes_to_a_home_that_never_saw_it_and_back(lab, harness, shared_store):
    repo, other = lab.repo(), lab.another()
    other.trust(repo)
    session = lab.turn(harness, repo, "one SUBAGENT")
    fleetui_json("mirror", "sync", session)

    fleetui_json("mirror", "restore", session, env=other.env)
    other.turn(harness, repo, "two", resume=session)
    assert lab.shown("two").prompts == ["one SUBAGENT", "two"]
    fleetui_json("mirror", "sync", session, env=other.env)

    assert fleetui_json("mirror", "restore", session)["backup"]
    lab.turn(harness, repo, "three", resume=session)
    assert lab.shown("three").prompts == ["one SUBAGENT", "two", "three"]


def test_a_fork_resumes_elsewhere_with_its_parents_turns(lab, harness, shared_store):
    repo, other = lab.repo(), lab.another()
    fork = lab.turn(harness, repo, "two", resume=lab.turn(harness, repo, "one"), fork=True)
    fleetui_json("mirror", "sync", fork)
    fleetui_json("mirror", "restore", fork, env=other.env)
    other.turn(harness, repo, "three", resume=fork)
    assert lab.shown("three").prompts == ["one", "two", "three"]


def test_both_branches_resume_after_one_is_chosen(lab, harness, shared_store):
    repo, other = lab.repo(), lab.another()
    session = lab.turn(harness, repo, "one")
    fleetui_json("mirror", "sync", session)
    fleetui_json("mirror", "restore", session, env=other.env)
    other.turn(harness, repo, "there", resume=session)
    fleetui_json("mirror", "sync", session, env=other.env)
    lab.turn(harness, repo, "here", resume=session)

    [fork] = fleetui_json("mirror", "repair", session, "--keep", "store")["forks"]

    lab.turn(harness, repo, "on the kept", resume=session)
    assert lab.shown("on the kept").prompts == ["one", "there", "on the kept"]
    lab.turn(harness, repo, "on the fork", resume=fork)
    assert lab.shown("on the fork").prompts == ["one", "here", "on the fork"]
