"""The keeper, `send` and `stop` on the real CLIs."""

from contextlib import suppress

import psutil
import pytest

from fleetui.model.errors import FleetuiError
from fleetui.model.session import SessionRef
from fleetui.state.context import Context
from fleetui.state.locks import is_locked
from fleetui.state.runs import Runs
from fleetui.state.tickets import Tickets
from fleetui.terminal.client import peek, send
from fleetui.terminal.output import output_count
from tests.support.command import fleetui, fleetui_json
from tests.support.launching import launched, until_idle, until_ready
from tests.support.looking import rows
from tests.support.terminals import is_alive
from tests.support.waiting import until


@pytest.fixture
def context(lab):
    return Context.load()


def shows(context, target, text):
    return until(lambda: (seen := peek(context, target)) and text in seen.text, what=repr(text))


def test_send_submits_any_text_and_the_run_is_mirrored_to_its_end(lab, harness, context):
    ((repo := lab.repo()) / "README.md").write_text("A shop.")
    plan = launched("new", harness, "--cwd", repo)
    long = "\n".join(f"line {number} of a long paste" for number in range(600))
    loose_ends = ("see @README", "in C:\\")
    for text in ("--version", "y", "한글 'quoted' $(id)\nand a second line", *loose_ends, long):
        before = len(lab.requests())
        done = fleetui("send", plan["id"], text)
        assert done.returncode == 0, done.stderr + peek(context, plan["run"]).text
        until(lambda before=before: len(lab.requests()) > before)
        assert text[-20:] in lab.requests()[-1].prompt
        until_idle(plan["id"])
    until(lambda: rows()[plan["id"]].mirror == "synced")
    assert fleetui_json("stop", plan["id"])["stopped"]
    row = rows()[plan["id"]]
    assert (row.state, row.mirror, row.missing_in_store) == ("stopped", "synced", 0)
    assert "long paste" in fleetui("peek", plan["id"]).stdout


def test_a_reply_never_approves_by_accident_and_a_key_does(lab, harness, context, monkeypatch):
    monkeypatch.setattr("fleetui.terminal.client._ECHO_WAIT", 1)
    repo = lab.repo()
    plan = launched("new", harness, "--cwd", repo, "--prompt", "APPROVE")
    row = until(lambda: (row := rows().get(plan["id"])) and row.state == "waiting" and row)
    shows(context, row, "Yes")
    with suppress(FleetuiError):  # Claude takes it as a message for later. The others take none.
        send(context, row, "certainly not")
    assert rows()[row.id].state == "waiting" and not (repo / "lab-approved").exists()
    shows(context, row, "❯ 1. Yes" if harness == "claude" else "Yes")
    send(context, row, {"claude": "1", "codex": "y", "grok": "3"}[harness])
    until((repo / "lab-approved").exists)
    until_idle(row.id)
    assert Runs(context.database).get(row.run).attention is None


def test_the_run_follows_a_new_conversation_but_not_a_subagent(lab, harness, context):
    plan = launched("new", harness, "--cwd", lab.repo(), "--ticket", "T-1", "--prompt", "SUBAGENT")
    first = SessionRef(harness, plan["id"])
    until(lambda: until_idle(first.id).subagents)
    until_ready(plan["run"], "Worked for" if harness == "codex" else "")
    send(context, plan["run"], "/clear")
    until_ready(plan["run"], without="SUBAGENT")
    send(context, plan["run"], "afresh")
    assert "SUBAGENT" not in str(lab.shown("afresh").prompts)

    second = until(lambda: (ref := Runs(context.database).get(plan["run"]).ref) != first and ref)
    assert Tickets(context.database).get("T-1").history == [first, second]
    assert is_locked(context, second) and not is_locked(context, first)
    until(lambda: until_idle(second.id).mirror == "synced")
    assert rows()[second.id].run == plan["run"]
    fleetui("stop", first.id)
    assert rows()[second.id].state == "idle"


def _rows(text):
    return [row.rstrip() for row in text.rstrip().split("\n")]


def test_a_real_terminal_and_the_emulated_one_show_the_same(lab, harness, context, tmux):
    plan, terminal = (
        launched("new", harness, "--cwd", lab.repo(), "--prompt", "한글 before"),
        tmux(),
    )
    shows(context, plan["run"], "echo: 한글 before")
    terminal.fleetui(f"attach {plan['id']}")
    terminal.shows("echo: 한글 before")
    terminal("send-keys", "-l", "TOOL after")
    terminal.shows("TOOL after")
    until(lambda: terminal("send-keys", "Enter") or "TOOL after" in lab.requests()[-1].prompt)
    until_idle(plan["id"])
    until(lambda: _rows(terminal.text) == _rows(peek(context, plan["run"]).text))
    terminal("send-keys", "C-]")
    terminal.shows("code=0")


def test_an_agent_in_tmux_is_previewed_jumped_to_and_stopped(lab, harness, context, tmux):
    theirs, mine = tmux(), tmux()
    theirs.enter(f"cd {lab.repo()}; {harness} hello")
    theirs.shows("echo: hello")
    row = until(lambda: next((row for row in rows().values() if row.pid), None))
    screen = peek(context, row)
    assert screen.source == "tmux" and "echo: hello" in screen.text
    assert len({span.style for line in screen.lines for span in line}) > 1
    assert fleetui("send", row.id, "hi").returncode == 3

    before = output_count(context, row)
    theirs("send-keys", "-l", "typing")
    until(lambda: theirs("send-keys", "x") or output_count(context, row) > before)

    theirs("new-window", "sh")
    mine.fleetui(f"attach {row.id}")
    mine.shows("echo: hello")
    theirs("detach-client")
    mine.shows("code=0")

    agent = psutil.Process(row.pid)
    assert fleetui_json("stop", row.id)["stopped"] and not is_alive(agent)
