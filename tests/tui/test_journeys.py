"""What an engineer on call does in the demo, from the keyboard alone."""

from fleetui.demo.opening import LABEL, open_demo
from tests.tui.seat import dashboard


async def reach(seat, title, **fields):
    """Once it is in this condition, press "next" until the cursor is on it."""

    def is_it(row):
        return row.title == title and all(
            getattr(row, key) == value for key, value in fields.items()
        )

    wanted = await seat.row(is_it)
    for _ in range(seat.board.listing.page.length):
        await seat.press("]")
        if seat.board.selected.ref == wanted.ref:
            return wanted
    raise AssertionError(f"{title} does not need a person:\n{seat.text}")


async def repair_a_dropped_batch(seat):
    session = await reach(seat, "Fix checkout totals", mirror="dropped")
    await seat.sees("p repair", "dropped 2 turns", "a cent off")
    await seat.press("p")
    await seat.sees("y Repair")
    await seat.press("y")
    await seat.row(lambda row: row.ref == session.ref and row.mirror == "synced")


async def rejoin_what_a_late_batch_cut_off(seat):
    session = await reach(seat, "Change order 4417", forgets=2)
    await seat.sees("A resume would forget 2 turns", "I have moved", "set for Friday")
    await seat.press("p")
    await seat.sees("y Repair")
    await seat.press("y")
    await seat.is_told("Its turns are on one chain again.")
    await seat.row(lambda row: row.ref == session.ref and (row.mirror, row.forgets) == ("sole", 0))


async def answer_a_waiting_agent(seat):
    session = await reach(seat, "Add rate limiter", state="waiting")
    await seat.sees("+ approve", "live")
    await seat.press("+")
    await seat.sees("y Approve")
    await seat.press("y")
    await seat.row(lambda row: row.ref == session.ref and row.state in ("working", "idle"))


async def switch_a_limited_agent(seat):
    session = await reach(seat, "Port the nav bar", state="limited")
    await seat.sees("s switch")
    await seat.press("s", "enter")
    await seat.sees("y Switch")
    await seat.press("y")
    successor = await seat.row(lambda row: row.switched_from == session.ref and row.pid)
    assert successor.harness != session.harness
    await seat.until(lambda: seat.board.selected.ref == successor.ref)


async def settle_a_divergence(seat):
    session = await reach(seat, "Design the refund flow", authority="diverged")
    before = set(seat.board.listing.sessions)
    await seat.sees("d settle", "Only local", "Only in the store")
    await seat.press("d")
    await seat.sees("l Keep local")
    await seat.press("l")
    await seat.row(lambda row: row.ref == session.ref and row.authority == "both")
    await seat.row(lambda row: row.ref not in before and row.cwd == session.cwd)


async def resume_last_weeks_session(seat):
    await seat.press("/", *"thundering herd", "enter")
    await seat.sees("1 of", "› ")
    session = seat.board.selected
    assert session.title == "Explain the 03:00 latency spike"
    await seat.press("r")
    await seat.sees("y Resume")
    await seat.press("enter")
    await seat.row(lambda row: row.ref == session.ref and row.pid)
    await seat.is_told("has opened the session")
    await seat.sees("─ live ─")
    await seat.press("escape")


async def recover_a_run_that_was_cut_off(seat):
    session = await seat.row(lambda row: row.crashed)
    await seat.press("U")
    await seat.sees("y Recover")
    await seat.press("y")
    await seat.row(lambda row: row.ref == session.ref and row.pid)


async def accept_a_loss(seat):
    lost = await seat.row(lambda row: row.mirror == "lost")
    await reach(seat, lost.title)
    await seat.press("A")
    await seat.sees("y Acknowledge")
    await seat.press("y")
    await seat.row(lambda row: row.ref == lost.ref and row.acknowledged)


async def confirm(seat, title, key, verb):
    before = await seat.go_to(title)
    await seat.press(key)
    await seat.sees(f"y {verb}")
    await seat.press("y")
    await seat.until(lambda: seat.app.screen is seat.board and f"… {verb}" not in seat.text)
    return before


async def sync_and_restore(seat):
    behind = await confirm(seat, "Document the webhooks", "S", "Sync")
    sole = await confirm(seat, "Speed up product search", "w", "Restore")
    assert (behind.mirror, sole.mirror) == ("behind", "sole")
    await seat.row(lambda row: row.ref == behind.ref and row.authority == "both")
    await seat.row(lambda row: row.ref == sole.ref and row.authority == "both")


async def restart_fork_and_continue(seat):
    live = await confirm(seat, "Upgrade to Postgres 17", "R", "Restart")
    await seat.row(lambda row: row.ref == live.ref and row.pid and row.run != live.run)
    old = await confirm(seat, "Translate the checkout page", "c", "Continue")
    await seat.row(lambda row: row.ref == old.ref and row.pid)
    known = set(seat.board.listing.sessions)
    parent = await confirm(seat, "Document the webhooks", "f", "Fork")
    await seat.row(lambda row: row.ref not in known and row.cwd == parent.cwd and row.pid)


async def test_a_night_on_call():
    with open_demo(outages=False, wait=True) as demo:
        async with dashboard(demo.context(), (100, 30), LABEL) as seat:
            for journey in (
                repair_a_dropped_batch,
                rejoin_what_a_late_batch_cut_off,
                answer_a_waiting_agent,
                switch_a_limited_agent,
                settle_a_divergence,
                resume_last_weeks_session,
                recover_a_run_that_was_cut_off,
                accept_a_loss,
                sync_and_restore,
                restart_fork_and_continue,
            ):
                await journey(seat)
                await seat.until(lambda: seat.app.screen is seat.board)
                seat.app.clear_notifications()
