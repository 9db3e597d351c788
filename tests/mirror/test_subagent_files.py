"""Subagents' files that are not plain files in their session's folder."""

import json

from fleetui.harnesses.claude import mirroring
from fleetui.harnesses.mirroring import Fork
from fleetui.mirror.repair import sync
from fleetui.mirror.restore import restore
from fleetui.model.session import SessionRef
from tests.support.entries import ClaudeEntries
from tests.support.looking import row
from tests.support.mirroring import act


def with_subagent(name):
    session = ClaudeEntries().user("Go").call("Task", prompt="Look")
    helper = ClaudeEntries(session.id, name.format(session.id), isSidechain=True)
    return session.result("Seen").reply(), helper.user("Look").reply("Seen")


def test_a_flat_subagent_is_stored_and_restored_in_its_place():
    session, helper = with_subagent("agent-0a1b")
    _, another = with_subagent("agent-2c3d")
    files = {path: path.read_bytes() for path in (session.path, helper.path)}
    act(sync, ref := SessionRef("claude", session.id))
    assert row(session).mirror == "synced"
    for path in (*files, another.path):
        path.unlink()
    assert row(session).subagents == 1

    act(restore, ref)

    assert {path: path.read_bytes() for path in files} == files
    assert not another.path.exists() and row(session).mirror == "synced"


def test_the_warm_up_of_an_unused_session_is_not_stored(context):
    session, _ = with_subagent("agent-0a1b")
    session.path.write_bytes(b"")
    act(sync, SessionRef("claude", session.id))
    assert not context.store.list_all()


def test_a_fork_does_not_take_the_place_of_a_flat_subagent(home):
    (session, helper), new_id = with_subagent("agent-0a1b"), ClaudeEntries().id
    path = str(helper.path.relative_to(home / ".claude"))
    (forked,) = mirroring.fork(
        {path: lambda: [helper.path.read_bytes()]}, Fork(session.id, new_id, "", set())
    )
    assert forked.endswith(f"/{new_id}/subagents/agent-0a1b.jsonl")


def test_a_link_to_a_parents_subagent_is_stored_and_no_other_link(home, context):
    _, helper = with_subagent("{}/subagents/agent-0a1b")
    fork = ClaudeEntries().user("Go on").reply()
    link = fork.path.with_suffix("") / "subagents" / helper.path.name
    link.parent.mkdir(parents=True)
    link.symlink_to(helper.path)
    (secret := home / ".claude/agent-0a1b.meta.json").write_text(json.dumps({"key": "secret"}))
    link.with_name(secret.name).symlink_to(secret)

    act(sync, ref := SessionRef("claude", fork.id))

    assert (row(fork).mirror, row(fork).tokens.input) == ("synced", 40)
    stored = (context.store.read(key).entries for key in context.store.list_all())
    assert not any(b"secret" in entry for entries in stored for entry in entries)
    act(restore, ref, home=str(home / "other"))
    (back,) = (home / "other").rglob("agent-*")
    assert back.read_bytes() == helper.path.read_bytes()
