"""What is left to read, resume and watch after two histories have been made one."""

import json
import time

import pytest
from claude_agent_sdk import project_key_for_directory

from fleetui.engine.duties import repairer
from fleetui.harnesses.authoring import EntryStamper
from fleetui.mirror.repair import repair
from fleetui.state.context import Context
from fleetui.verdicts import judging
from tests.support.command import fleetui
from tests.support.lab import model, script
from tests.support.looking import row
from tests.support.mirroring import act, claude_key, claude_turns, lines, verdict
from tests.support.plain_stores import plain_store
from tests.support.waiting import until


def prompts_in(entries):
    messages = (entry["message"] for entry in map(json.loads, entries) if entry["type"] == "user")
    return [message["content"] for message in messages]


def test_the_log_has_the_models_order_after_a_join_by_appending(write, s3_url):
    context, stamper = Context.load({"store": s3_url}), EntryStamper(now=time.time() - 60)
    author = write("claude", sdk=True, stamper=stamper)
    [first] = claude_turns(author, "apple")
    stale = author.path.read_bytes()
    [late] = claude_turns(author, "banana")
    author.path.write_bytes(stale)
    third, fourth = claude_turns(
        write("claude", id=author.id, sdk=True, stamper=stamper), "cherry", "date"
    )
    author.path.unlink()
    context.store.append(claude_key(author), first + third + fourth + late)
    assert act(repair, author, context=context).rejoined
    said = fleetui("log", author.id, env={"FLEETUI_STORE": s3_url}).stdout
    order = ["apple", "banana", "cherry", "date"]
    assert sorted(order, key=said.index) == order


def test_keeping_both_sides_writes_them_to_the_local_file_too(write, context):
    author = write("claude").turn("a")
    stale = author.path.read_bytes()
    context.store.append(claude_key(author), lines(author.turn("the store's").path))
    author.path.write_bytes(stale)
    write("claude", id=author.id).turn("the local one")
    assert act(repair, author, "both").outcome == "done"
    assert prompts_in(lines(author.path)) == ["a", "the store's", "the local one"]
    assert verdict(row(author)) == ("both", "synced")
    write("claude", id=author.id).turn("more")
    assert row(author).authority == "local"


@pytest.mark.parametrize("harness", ["claude"])
async def test_a_node_heals_a_session_that_enters_a_worktree(
    lab, harness, fleet_at, redis_url, monkeypatch
):
    def reply_to(request, cli):
        if request.says("MOVE") and not request.tool_results:
            return script.Call("EnterWorktree", {"name": "fix"})
        return script.reply_to(request, cli)

    async def ask(folder, *prompts, **options):
        async with lab.service(
            folder, store, allowed_tools=["EnterWorktree"], **options
        ) as service:
            for prompt in prompts:
                await service.turn(prompt)
        return service.id, [prompt.split()[0] for prompt in lab.requests()[-1].prompts]

    def is_whole():
        found = node.rows[session]
        return found.mirror in ("synced", "sole") and not found.rescued

    monkeypatch.setattr(model, "reply_to", reply_to)
    cwd, host = lab.repo(), fleet_at(None, store=redis_url, grace=1).host("a", env=lab.env)
    node = host.watch(is_node=True)
    async with plain_store(redis_url) as store:
        session, _ = await ask(cwd, "quince")
        await ask(cwd, "b MOVE", "c", resume=session)
        until(lambda: "mirror.repaired" in [event.kind for event in node.events] and is_whole())
        for folder in (cwd, cwd / ".claude/worktrees/fix"):
            _, shown = await ask(folder, "d", resume=session, fork_session=True)
            assert shown == ["quince", "b", "c", "d"]
        await store.delete({"project_key": project_key_for_directory(cwd), "session_id": session})
    until(lambda: "mirror rm" in " ".join(node.rows[session].problems))
    assert not node.engine.finished.done()


@pytest.mark.parametrize(
    ("module", "name"), [(repairer, "repair"), (repairer, "was_removed"), (judging, "cut_entries")]
)
def test_a_bug_that_one_session_meets_ends_no_watch(fleet_at, monkeypatch, module, name):
    def fail_for_one(*arguments, **options):
        if any(getattr(getattr(given, "ref", None), "id", None) == bad.id for given in arguments):
            raise KeyError("a prompt")
        return real(*arguments, **options)

    real, host = getattr(module, name), fleet_at(None, auto_repair=True).host("a")
    bad, good = (host.write(sdk=True).turn("a").turn("dropped").turn("c") for _ in range(2))
    for author in (bad, good):
        host.store(author, skip=["dropped"])
    monkeypatch.setattr(module, name, fail_for_one)
    node = host.watch(is_node=True)
    until(lambda: good.id in node.rows and node.rows[good.id].mirror == "synced")
    until(lambda: "KeyError" in f"{node.events} {node.rows[bad.id].evidence}")
    assert "a prompt" not in f"{node.events} {node.rows}" and node.rows[bad.id].alarm
    assert not node.engine.finished.done()


def test_a_heal_is_not_announced_with_what_the_store_lacks(fleet_at):
    host = fleet_at(None, grace=3_600).host("a")
    author = host.write(sdk=True).turn("a").turn("dropped").turn("c")
    host.store(author, skip=["dropped"])
    assert host.rows()[author.id].mirror == "dropped"
    act(repair, author, context=host.context)
    author.turn("on its way")
    assert host.rows()[author.id].mirror == "pending"
    [healed] = [event for event in host.context.events.after() if event.kind == "mirror.healed"]
    assert "lacks" not in healed.detail
