"""Failed and unread agents on the board, and the room that rows and terminals get."""

from fleetui.tui import read_marks
from tests.tui.stage import Stage

LIVE = {"pid": 5, "run": "run"}


def with_agents(**looks):
    stage = Stage()
    for ticket, look in looks.items():
        author = stage.add(f"shop/{ticket}", "claude", f"Work on {ticket}", 60, **look)
        stage.turn(author, "Go", "Done.")
    return stage


async def test_one_key_retries_all_that_failed_for_the_cause_at_the_cursor():
    overloaded = {"state": "failed", "failure": "overload", "state_detail": "overloaded", **LIVE}
    stage = with_agents(A=overloaded, B=overloaded, C=overloaded | {"failure": "refused"})
    async with stage.dashboard() as seat:
        await seat.go_to("A")
        await seat.sees("3 failed", "Failed: overloaded.", "t retry")
        await seat.press("t")
        await seat.sees("Retry 2 of 2 sessions", "Tell it to go on")
        await seat.press("y")
        await seat.is_told("Retry 2 sessions")
    assert {done[:2] for done in stage.done} == {("send", stage.authors[it].id) for it in "AB"}


async def test_an_unread_agent_stands_out_until_it_is_opened_or_dwelt_on(monkeypatch):
    idle = {"state": "idle", **LIVE}
    stage = with_agents(A=idle, B=idle | {"unread": True}, C=idle | {"unread": True})
    monkeypatch.setattr(read_marks, "READ_AFTER", float("inf"))
    async with stage.dashboard() as seat:
        await seat.sees("2 unread", "* unread")
        assert seat.board.selected.unread
        await seat.go_to("A")
        opened = await seat.go_to("B")
        await seat.until(lambda: seat.board.panes.current == "Terminal")
        await seat.press("enter")
        assert await seat.until(lambda: stage.done) == [("read", opened.id)]

        await seat.press("escape")
        dwelt_on = await seat.go_to("C")
        monkeypatch.setattr(read_marks, "READ_AFTER", 0)
        await seat.press("G")
        await seat.until(lambda: ("read", dwelt_on.id) in stage.done)


async def test_a_healthy_fleet_gives_its_titles_the_room_and_its_agents_the_panes_width():
    stage = with_agents(A={"state": "idle", **LIVE})
    async with stage.dashboard() as seat:
        await seat.sees("synced", "Work on A")
        assert "TRUE COPY" not in seat.text
        await seat.until(lambda: stage.sizes == {stage.authors["A"].id: (76, 40)})
