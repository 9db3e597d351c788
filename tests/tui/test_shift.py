"""The shift at a glance, and runaways, from the dashboard."""

import time

import pytest

from fleetui.harnesses.authoring import EntryStamper
from fleetui.model import labels
from fleetui.model.session import Tokens
from fleetui.model.shift import slot_of
from fleetui.sessions.runaways import REPEATS
from fleetui.state.context import Context
from tests.support.launching import launched
from tests.support.looking import rows
from tests.support.mirroring import ref_of
from tests.tui.seat import dashboard

A_DOLLAR = Tokens(output=66_667)


async def test_a_moment_shows_its_events_for_the_fleet_or_the_filter(context, write):
    then = slot_of(time.time() - 7_200)
    cart = write("claude", stamper=EntryStamper(now=then)).turn("Round the cart", "b", A_DOLLAR)
    write("claude").turn("Port the menu", "b", A_DOLLAR + A_DOLLAR)
    context.events.record("store.down", None, "Connection refused")
    context.events.record("mirror.dropped", ref_of(cart), "It would forget [bold]turn 2")
    context.events.record("store.up")
    context.database.execute("UPDATE events SET time = ?", then + 10)
    async with dashboard(context, (80, 24)) as seat:
        await seat.sees("2 sessions")
        await seat.press("W")
        await seat.sees("The last 5 hours", "2 worked", "$3.00", "1 dropped")
        await seat.press("[")
        await seat.sees(f"{labels.clock(then)}–", "an outage", "Round the cart $1.00")
        await seat.sees("Connection refused", "forget [bold]turn 2", "No dashboard or node")
        await seat.press("s")
        await seat.sees("The last 12 hours", "Connection refused")
        await seat.press("escape", "/", *"menu", "enter", "W")
        await seat.sees("filtered", "1 worked", "$2.00")
        assert "1 dropped" not in seat.text


async def test_an_hour_over_budget_is_a_key_from_an_interrupt(write):
    with (author := write("claude")).alive():
        author.turn("Port the menu", "b", A_DOLLAR).prompt("More")
        async with dashboard(Context.load({"budget": {"hour": 0.5}}), (80, 24)) as seat:
            await seat.sees("The last hour has cost $1.00")
            await seat.press("B", "I")
            await seat.sees("Interrupt Port the menu")


async def test_a_real_agent_that_loops_is_flagged_and_interrupted(lab, harness, context):
    # Grok soon ends an endless loop itself, and writes each result only with the next update.
    prompt = f"LOOP {REPEATS + 1}" if harness == "grok" else "LOOP"
    session = launched("new", harness, "--cwd", str(lab.repo()), "--prompt", prompt)["id"]
    async with dashboard(context, (80, 24)) as seat:
        await seat.sees("1 running away", "call has failed", "I interrupt")
        assert max(len(request.tool_results) for request in lab.model.requests) >= REPEATS - 1
        await seat.press("I")
        await seat.sees("End its turn")
        await seat.press("y")
        await seat.until(lambda: "running away" not in seat.text)
    assert rows()[session].state == "idle"


@pytest.mark.parametrize("harness", ["grok"])
async def test_a_loop_that_grok_ends_itself_is_explained(lab, harness, context):
    launched("new", harness, "--cwd", str(lab.repo()), "--prompt", "LOOP")
    async with dashboard(context, (80, 24)) as seat:
        await seat.sees("1 unread", "Grok ended the turn")
        assert "running away" not in seat.text
