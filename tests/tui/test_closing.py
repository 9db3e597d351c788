"""Closing work out, from the dashboard."""

import os
import sys
from contextlib import closing

from fleetui.state.context import Context
from fleetui.state.tickets import Tickets
from tests.support.lab.terminal import Terminal
from tests.support.mirroring import ref_of
from tests.support.repositories import git, repository
from tests.support.waiting import until
from tests.tui.seat import dashboard


async def test_a_ticket_is_named_shown_with_its_changes_and_finished(context, home, write):
    git(repo := repository(home), "worktree", "add", "-b", "T-1", worktree := home / "T-1")
    (worktree / "cart.py").write_text("")
    author = write("claude", cwd=worktree).turn("Round the totals")
    write("codex", cwd=repo).turn("Another")
    async with dashboard(context, (80, 24)) as seat:
        await seat.sees("Round the totals")
        await seat.go_to("Round the totals")
        await seat.press("#", *"T-1", "enter")
        await seat.until(lambda: Tickets(context.database).get("T-1"))
        await seat.sees("T-1 ±")
        await seat.press("f2", *"Mine", "enter")
        await seat.until(lambda: seat.board.selected.title == "Mine")
        await seat.press("4")
        await seat.sees("1 file not committed", "cart.py")
        await seat.press("F")
        await seat.sees("has files that are not committed")
        git(worktree, "add", ".")
        git(worktree, "commit", "-m", "Add a cart")
        (worktree / ".env").write_text("")
        await seat.press("escape", "F")
        await seat.sees("will be deleted", ".env")
        await seat.press("y")
        await seat.sees("1 hidden (.)")
    assert not worktree.exists() and Tickets(context.database).get("T-1").current == ref_of(author)


async def test_a_report_is_copied_and_read_only_covers_the_users_commands(write, home):
    write("claude").turn("a")
    settings = {"commands": {"mark": {"key": "M", "run": f"touch {home}/ran"}}, "read_only": True}
    async with dashboard(Context.load(settings), (80, 24)) as seat:
        await seat.sees("1 session")
        await seat.press("M")
        await seat.is_told("Cannot run mark", "read-only")
        await seat.press("E", "enter")
        await seat.until(lambda: "0 alerts still open" in seat.board.app.clipboard)
    assert not (home / "ran").exists()


def test_a_command_of_the_users_has_the_terminal_and_the_sessions_fields(write, home):
    author = write("claude").turn("It's $(a title)")
    run = '["printf", "<%s>\\\\n", "{title}", "{id}"]'
    (settings := home / "own.toml").write_text(
        f'[commands.say]\nkey = "M"\npause = true\nrun = {run}'
    )
    env = os.environ | {"FLEETUI_CONFIG": str(settings)}
    with closing(Terminal([sys.executable, "-m", "fleetui"], home, env)) as terminal:
        terminal.wait_for("$(a title)")
        terminal.press("M")
        terminal.wait_for("Press Enter")
        assert "<It's $(a title)>" in terminal.text and f"<{author.id}>" in terminal.text
        terminal.press("\r")
        until(lambda: "Press Enter" not in terminal.text)
