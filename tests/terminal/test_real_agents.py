"""The keeper, `send` and `stop` on the real CLIs."""

import psutil
import pytest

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


def test_a_run_is_mirrored_to_its_end(lab, harness, context):
    plan = launched("new", harness, "--cwd", lab.repo())
    send(context, plan["run"], "last words")
    until_idle(plan["id"])
    until(lambda: rows()[plan["id"]].mirror == "synced")
    assert fleetui_json("stop", plan["id"])["stopped"]
    row = rows()[plan["id"]]
    assert (row.state, row.mirror, row.missing_in_store) == ("stopped", "synced", 0)
    assert "last words" in fleetui("peek", plan["id"]).stdout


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
