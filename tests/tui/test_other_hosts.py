"""The same keys on another host's rows, through a real sshd and Postgres."""

import time

import pytest

from fleetui.harnesses import HARNESSES
from tests.support.command import fleetui
from tests.support.mirroring import claude_key, claude_turns
from tests.tui.seat import dashboard


@pytest.mark.parametrize("harness", ["claude"])
async def test_another_hosts_session_is_resumed_answered_snoozed_and_moved_here(
    lab, harness, fleet_at, postgres_url, sshd
):
    fleet = fleet_at(postgres_url, store=postgres_url, alert_waiting_after=0)
    elsewhere = lab.another()
    here, there = fleet.host("here", lab.env), fleet.host("there", elsewhere.env)
    folder = lab.repo(trusted=False)
    elsewhere.trust(folder)
    elsewhere.turn(harness, folder, "remember the heron")
    sshd.join(here, there)
    there.node()
    async with dashboard(here.context) as seat:
        await seat.sees("2 hosts", "there", "echo: remember the heron")
        await seat.press("1")
        await seat.sees("local   ▆▆▆")
        await seat.press("r")
        await seat.sees("on there", "y Resume")
        await seat.press("enter")
        await seat.sees("─ live ─", "i reply", "echo: remember the heron")
        await seat.press("i", *"APPROVE", "enter")
        await seat.until(lambda: seat.board.health.alerts)
        await seat.press("z", "enter")
        await seat.sees("Waiting for you", "snoozed")

        await seat.press("m", "enter")
        await seat.sees("y Move")
        await seat.press("t")
        await seat.row(lambda row: row.host == "here" and row.pid)
        await seat.is_told("It is running on here")


@pytest.mark.parametrize("harness", ["claude"])
async def test_a_turn_that_only_another_host_holds_is_quoted_and_marked(
    lab, harness, fleet_at, postgres_url, sshd, write
):
    fleet, elsewhere = fleet_at(postgres_url, store=postgres_url), lab.another()
    here, there = fleet.host("here", lab.env), fleet.host("there", elsewhere.env)
    author = write(harness, harness_home=HARNESSES[harness].home(elsewhere.env), sdk=True)
    author.stamper.now, author.stamper.step = time.time() - 3_600, 1
    first, _, third = claude_turns(author, "an egret", "a heron", "a stork")
    there.context.store.append(claude_key(author), first + third)
    sshd.join(here, there)
    there.node()
    async with dashboard(here.context) as seat:
        await seat.sees("there", "dropped 1 turn", "─A resume would forget", "❯  a heron")
        await seat.press("3")
        await seat.sees("┃ ❯ a heron")
    assert "a heron" in fleetui("show", author.id, env=here.env).stdout
