"""What a key says of a row, against what the command does with the same session."""

import json

import pytest

from fleetui.actions.obstacles import why_not
from fleetui.mirror.repair import sync
from fleetui.model.session import Session
from tests.support.command import fleetui
from tests.support.looking import row, rows
from tests.support.mirroring import act, claude_key, claude_turns


@pytest.fixture
def each_kind(write, context):
    """A session for each verdict, and one that is live."""
    synced, sole, diverged, live = (write("claude").turn("a") for _ in range(4))
    write("claude").turn("never stored")
    dropped = write("claude", sdk=True)
    first, _, third = claude_turns(dropped, "a", "b", "c")
    context.store.append(claude_key(dropped), first + third)
    shared = diverged.path.read_bytes()
    for author in (synced, sole, diverged.turn("stored"), live):
        act(sync, author)
    sole.path.unlink()
    diverged.path.write_bytes(shared)
    write("claude", id=diverged.id).turn("local")
    with live.alive():
        found = list(rows().values())
        assert {session.mirror for session in found} == {"synced", "sole", "dropped", "off"}
        yield found


@pytest.mark.parametrize("action", ["sync", "repair", "restore"])
def test_a_key_refuses_to_change_copies_only_where_the_command_does_nothing(each_kind, action):
    refused = 0
    for session in each_kind:
        if reason := why_not(action, session):
            change = json.loads(fleetui("mirror", action, session.id, "--dry-run", "--json").stdout)
            assert (change["outcome"], change["reason"]) in [
                ("unchanged", None),
                ("refused", reason),
            ]
            refused += 1
    assert refused == {"sync": 1, "repair": 3, "restore": 4}[action]


@pytest.mark.parametrize("command", [["send", "hello"], ["attach"], ["ack"]])
def test_a_command_is_refused_in_the_keys_words_and_audited(write, context, command):
    action, *words = command
    stopped, by_hand = write("claude").turn("a"), write("claude").turn("a")
    with by_hand.alive():
        for author in (stopped, by_hand):
            reason, done = why_not(action, row(author)), fleetui(action, author.id, *words)
            assert (done.returncode, done.stderr) == (3, f"fleetui: {reason}\n")
            assert context.events.after()[-1].detail.endswith(f"{action}: refused: {reason}")


def test_stopping_what_is_not_running_is_success_to_a_script(write):
    author = write("claude").turn("a")
    assert why_not("stop", row(author)) == "it is not running"
    assert fleetui("stop", author.id).returncode == 0


def test_a_session_that_may_be_running_is_not_said_to_be_stopped():
    session = Session(harness="claude", id="id", host="here", state="unknown")
    assert "for certain" in why_not("stop", session)


def test_a_session_that_stopped_at_its_limit_can_still_go_on_at_the_reset():
    session = Session(harness="claude", id="id", host="here", state="stopped", resets_at=1e10)
    assert why_not("at_reset", session) is None
