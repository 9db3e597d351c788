"""What other tests take for granted about the lab."""

import pytest

from tests.support.lab import TOOL_FILE


def test_a_resumed_turn_shows_the_history_and_runs_its_tool_in_the_worktree(lab, harness):
    worktree = lab.worktree(lab.repo(), "ticket-1")
    session = lab.turn(harness, worktree, "one")
    assert lab.turn(harness, worktree, "two TOOL", resume=session) == session
    request = lab.shown("two")
    assert (request.prompts, request.cwd) == (["one", "two TOOL"], str(worktree))
    assert (worktree / TOOL_FILE).exists()


@pytest.mark.parametrize("harness", ["claude"])
def test_the_bare_sdk_forgets_a_turn_in_which_its_store_failed(lab, harness):
    from claude_agent_sdk import InMemorySessionStore

    repo, store = lab.repo(), InMemorySessionStore()
    service = lab.sdk_turns(repo, ["one", "two", "three"], store, fail_turns=[2])
    assert service.mirror_errors
    lab.sdk_turns(repo, ["four"], store, resume=service.id)
    remembered = lab.shown("four").prompts[:-1]
    assert remembered and "two" not in remembered
