"""The dashboard on the real CLIs, the real SDK and a real Redis."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

import pytest
from textual.events import Paste

from fleetui.state.context import Context
from fleetui.state.search_text import FORMAT
from tests.support.command import fleetui
from tests.support.lab.sdk import FlakyStore
from tests.support.lab.terminal import Terminal
from tests.support.plain_stores import plain_store
from tests.support.waiting import until
from tests.tui.seat import dashboard

only_claude = pytest.mark.parametrize("harness", ["claude"])


@only_claude
async def test_a_batch_that_the_sdk_drops_is_shown_and_repaired(lab, harness, redis_url, home):
    log = home / "service.log"
    context = Context.load({"store": redis_url, "logs": [str(log)]})
    async with dashboard(context) as seat, plain_store(redis_url) as redis:
        await seat.sees("No sessions yet", "fleetui demo")
        store = FlakyStore(redis)
        async with lab.service(lab.repo(), store) as service:
            for prompt in ("first", "second", "third"):
                store.down = prompt == "second"
                await service.turn(prompt)
        log.write_text("".join(json.dumps(error) + "\n" for error in service.mirror_errors))
        await seat.sees("dropped ", "─A resume would forget", "❯  second", "error")
        await seat.row(lambda row: (row.authority, row.state) == ("local", "stopped"))
        await seat.press("p")
        await seat.sees("y Repair")
        await seat.press("y")
        await seat.row(lambda row: (row.authority, row.mirror) == ("both", "synced"))


@only_claude
async def test_a_dropped_turn_is_rejoined_after_the_service_went_on(lab, harness, redis_url):
    folder = lab.repo()
    async with plain_store(redis_url) as redis:
        store = FlakyStore(redis)
        async with lab.service(folder, store) as first:
            await first.turn("first")
            store.down = True
            await first.turn("second")
        store.down = False
        async with lab.service(folder, store, resume=first.id) as next_request:
            await next_request.turn("third")
        async with dashboard(Context.load({"store": redis_url}), (80, 24)) as seat:
            await seat.sees("neither", "dropped 1 turn", "❯  second", "●  echo: second")
            await seat.press("3")
            await seat.sees("echo: second", "echo: third", "┏ a resume would forget this")
            await seat.press("p")
            await seat.sees("y Repair")
            await seat.press("y")
            await seat.is_told("Its turns are on one chain again.")
            await seat.row(lambda row: (row.mirror, row.forgets) == ("synced", 0))
        async with lab.service(folder, store, resume=first.id) as last_request:
            await last_request.turn("fourth")
    assert lab.shown("fourth").prompts == ["first", "second", "third", "fourth"]


async def test_a_session_resumed_with_a_key_answers_in_the_terminal_pane(lab, harness):
    lab.turn(harness, lab.repo(), "remember the heron")
    async with dashboard(Context.load()) as seat:
        await seat.sees("stopped")
        await seat.press("r")
        await seat.sees("y Resume", seat.board.selected.id[:8])
        await seat.press("enter")
        await seat.is_told("has opened the session")
        await seat.sees("live", "echo: remember the heron")
        await seat.press("i", *"and now", "enter")
        await seat.sees("echo: and now")
        assert seat.board.panes.current == "Terminal"
        assert "remember the heron" in lab.shown("and now").prompts[0]

        await seat.press("r")
        await seat.sees("Refused", "Fix:")
        await seat.press("escape", "x")
        await seat.sees("y Stop")
        await seat.press("y")
        await seat.is_told("It has stopped")
        await seat.sees("last screen")


@pytest.mark.parametrize("harness", ["codex"])
async def test_a_new_session_in_an_untrusted_folder_is_started_and_answered(
    lab, harness, monkeypatch
):
    monkeypatch.chdir(lab.repo(trusted=False))
    async with dashboard(Context.load()) as seat:
        await seat.press("n", *harness, "enter")
        await seat.sees("Trust the folder")
        await seat.press("t")
        await seat.sees("y Start")
        await seat.press("shift+tab", *"APPROVE", "enter")
        await seat.sees("1 waiting", "+ approve")
        await seat.press("i", *"No", "enter")
        await seat.sees("Reply failed")
        await seat.press("escape")
        await seat.sees("Reply    No")
        await seat.press("escape", "+")
        await seat.sees("touch lab-approved", "y Approve")
        await seat.press("y")
        await seat.row(lambda row: row.state == "idle")
        assert lab.requests(harness)[-1].tool_results


@only_claude
async def test_a_start_up_dialog_takes_passed_keys_and_a_reply_has_lines(lab, harness, monkeypatch):
    monkeypatch.chdir(repo := lab.repo())
    (repo / ".mcp.json").write_text('{"mcpServers": {"notes": {"command": "true"}}}')
    async with dashboard(Context.load()) as seat:
        await seat.press("n", *harness, "enter")
        await seat.sees("y Start")
        await seat.press("y")
        await seat.is_told("waiting at a dialog")
        await seat.sees("1 waiting", "> pass keys")
        await seat.press(">")
        await seat.sees("Your keys go to", "New MCP server")
        await seat.press("escape", "ctrl+right_square_bracket")
        await seat.row(lambda row: row.state == "idle")
        await seat.until(lambda: seat.board.is_active)
        await seat.press("i")
        await seat.sees("Reply to")
        seat.app.post_message(Paste("one\rtwo"))
        await seat.sees("Reply    one")
        await seat.press("ctrl+j", *"three", "enter")
        await seat.is_told("Sent.")
        assert lab.shown("three").prompts == ["one\ntwo\nthree"]


@pytest.mark.parametrize("harness", ["codex"])
async def test_an_agent_that_asks_before_it_has_a_session_has_a_row(lab, harness):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "true"}]}]}
    (lab.home / ".codex/hooks.json").write_text(json.dumps({"hooks": hooks}))
    done = fleetui("new", harness, "--cwd", lab.repo(), "--prompt", "first", "--ticket", "T-1")
    assert "waiting at a start-up dialog" in done.stderr
    assert "run.failed" not in fleetui("events").stdout
    async with dashboard(Context.load(), (80, 24)) as seat:
        await seat.sees("1 waiting", "a start-up dialog", "> pass keys")
        await seat.press(">")
        await seat.sees("Your keys go to T-1", "Hooks need review")
        await seat.press("3", "ctrl+right_square_bracket")
        await seat.sees("echo: first", "1 session ")
        assert lab.shown("first").prompts == ["first"]


@only_claude
def test_attach_gives_the_agent_the_terminal_and_takes_it_back(lab, harness):
    repo = lab.repo()
    assert fleetui("resume", lab.turn(harness, repo, "hello"), "--detach").returncode == 0
    terminal = Terminal([sys.executable, "-m", "fleetui"], repo, lab.env)
    try:
        terminal.wait_for("a attach")
        terminal.press("a")
        until(lambda: "TRUE COPY" not in terminal.text and "echo: hello" in terminal.text)
        terminal.submit("typed while attached")
        terminal.wait_for("echo: typed while attached")
        terminal.press("\x1d")
        terminal.wait_for("TRUE COPY")
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
    finally:
        terminal.close()


def test_a_verbose_dashboard_shows_what_it_logs(write, home):
    write("claude").turn("hello")
    Path(Context.load().path("cache", f"text-{FORMAT}.db")).mkdir(parents=True)
    with closing(
        Terminal([sys.executable, "-m", "fleetui", "--verbose"], home, os.environ)
    ) as terminal:
        terminal.wait_for("TRUE COPY")
        terminal.press("/hello")
        terminal.wait_for("searching:")


def test_a_signal_ends_the_dashboard_in_good_order(home):
    terminal = Terminal([sys.executable, "-m", "fleetui"], home, os.environ)
    terminal.wait_for("No sessions yet")
    terminal.process.terminate()
    assert terminal.wait_for_exit() == 0
    terminal.close()


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [("THEME", "drak", "there is no theme 'drak'"), ("KEYS", '{ resum = "e" }', "`resume`?")],
)
def test_a_bad_theme_or_key_exits_2_with_the_fix(home, variable, value, said):
    env = os.environ | {f"FLEETUI_{variable}": value}
    terminal = Terminal([sys.executable, "-m", "fleetui"], home, env)
    assert terminal.wait_for_exit() == 2
    assert said in terminal.text and "Traceback" not in terminal.text
    terminal.close()
