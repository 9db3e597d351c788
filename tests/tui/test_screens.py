"""A picture of each screen, small and large. UPDATE_SNAPSHOTS=1 stores them anew."""

import os
from pathlib import Path

import pytest
from rich.cells import cell_len

from fleetui.model.update import Host

SNAPSHOTS = Path(__file__).with_name("snapshots")
UPDATING = bool(os.environ.get("UPDATE_SNAPSHOTS"))
SIZES = {"80x24": (80, 24), "160x40": (160, 40)}
SCENES = {}
HOSTS = (
    Host(name="testhost", status="up", is_local=True, version="1.0", sessions=4, live=2, alarms=2),
    Host(
        name="gpu-2",
        status="up",
        seen_ago=2,
        version="1.0",
        harnesses={"claude": "2.1.358", "codex": "0.173.0"},
        sessions=1,
        live=1,
    ),
    Host(name="ci-7", status="silent", seen_ago=310, sessions=1, problem="2 rows are malformed"),
)


def scene(*, prepare=lambda stage: stage.populate()):
    def register(play):
        SCENES[play.__name__] = prepare, play

    return register


def with_hosts(stage):
    stage.populate().health = {"hosts": HOSTS, "fleet": "postgres"}
    stage.looks[stage.authors["T-201"].id]["host"] = "gpu-2"


def with_trouble(stage):
    notices = ("No failure log (`logs`, `log_commands`): drops are found only by comparing.",)
    stage.populate().health = {"store_error": "connection refused", "notices": notices}


def untrusted(stage):
    stage.populate().untrusted = True


@scene()
async def dropped(seat):
    await seat.sees("dropped 1 turn", "─A resume would forget", "Round half up")
    assert (seat.board.selected.mirror, seat.board.selected.missing_in_store) == ("dropped", 2)


@scene(prepare=lambda stage: stage.deliver_late())
async def off_the_chain(seat):
    await seat.sees("dropped 2 turns", "true copy: neither", "Send it to 3 Quay", "set for Friday")
    assert "gift wrap" not in seat.text.lower()


@scene(prepare=lambda stage: stage.deliver_late())
async def forgotten_turns(seat):
    await seat.press("3")
    await seat.sees("Gift wrap is added.")
    await seat.press("enter")
    await seat.sees("Where is my order?", "┏ a resume would forget this", "┃ ❯ Not before Friday")


@scene()
async def diverged(seat):
    assert (await seat.go_to("T-102")).authority == "diverged"
    await seat.sees("Only local", "Only in the store", "Use Redis")


@scene()
async def terminal(seat):
    await seat.go_to("T-201")
    await seat.sees("Yes, proceed", "live")
    assert seat.board.panes.current == "Terminal"


@scene()
async def transcript_tail(seat):
    await seat.press("2")
    await seat.sees("no terminal", "three")
    assert seat.board.selected.run is None


@scene()
async def transcript(seat):
    await seat.press("3")
    await seat.sees("three")
    await seat.press("enter")
    await seat.sees("Fix the checkout totals")
    assert not seat.board.list.display


@scene()
async def usage(seat):
    await seat.press("4")
    await seat.sees("cache read")
    assert seat.board.selected.tokens.output == 3 * 340


@scene()
async def events(seat):
    await seat.press("5")
    await seat.until(lambda: seat.board.panes.current == "Events")
    await seat.sees("run.started")


@scene()
async def grouped(seat):
    await seat.press("b", *"repo", "enter")
    await seat.sees("▾ api", "Yes, proceed")
    assert seat.board.listing.groups["api"].sessions == 2


@scene()
async def search(seat):
    await seat.press("/", *"quokka harness:grok")
    await seat.sees("1 of 6", "› ", "is gone.")
    assert seat.board.selected.ticket == "T-301"


@scene()
async def resume(seat):
    session = await seat.go_to("T-301")
    await seat.press("r")
    await seat.sees(f"--resume {session.id[:8]}")
    assert seat.app.focused.choice.label == "Resume"


@scene(prepare=untrusted)
async def refused(seat):
    await seat.go_to("T-301")
    await seat.press("r")
    await seat.sees("Refused", "Trust the folder", "press t")
    assert seat.app.focused.choice.label == "Cancel"


@scene()
async def new(seat):
    await seat.press("n", "enter")
    await seat.sees("New worktree")
    assert seat.app.screen.request.cwd == "/srv/shop/T-101"


@scene()
async def switch(seat):
    await seat.go_to("T-201")
    await seat.press("s")
    await seat.sees("Switch T-201 to", "limited too")
    assert seat.text.index("a new Grok") < seat.text.index("a new Claude")


@scene()
async def reply(seat):
    await seat.go_to("T-201")
    await seat.press("i", "1")
    await seat.sees("Reply to T-201", "Yes, proceed")
    assert seat.app.focused.text == "1"


@scene()
async def repair(seat):
    await seat.go_to("T-101")
    await seat.press("p")
    await seat.sees("Repair T-101", "Cancel")
    assert seat.app.focused.choice.label == "Cancel"


@scene()
async def settle(seat):
    await seat.go_to("T-102")
    await seat.press("d")
    await seat.sees("Keep local", "Keep both", "Use Redis", "LRU")
    assert seat.app.focused.choice.label == "Cancel"


@scene()
async def several(seat):
    await seat.press("ctrl+a", "x")
    await seat.sees("Stop 3 of 6 sessions")
    assert len(seat.board.list.marked) == 6


@scene()
async def commands(seat):
    await seat.press(":", *"re")
    await seat.sees("Commands", "resume the session")
    assert "fleetui did not start this agent" in seat.text


@scene()
async def keys(seat):
    await seat.press("?")
    await seat.sees("Keys", "resume the session")


@scene(prepare=with_hosts)
async def many_hosts(seat):
    await seat.sees("gpu-2", "ci-7 has been silent", "Round half up")
    assert "HOST" in seat.text


@scene(prepare=with_hosts)
async def hosts(seat):
    await seat.press("H")
    await seat.sees("Retire a host", "2 rows are malformed")


@scene(prepare=with_trouble)
async def notices(seat):
    await seat.sees("sqlite DOWN", "connection refused")
    await seat.press("B")
    await seat.sees("Notices", "No failure log")


@scene(prepare=lambda stage: None)
async def empty(seat):
    await seat.sees("/home/ops/.claude", "fleetui demo")
    assert not seat.board.listing.sessions


def picture(seat):
    """Of a dialog, only its box: what is behind it stopped wherever it was."""
    if seat.app.screen is seat.board:
        return seat.text
    x, y, width, height = seat.app.screen.query_one("#box").region
    return "\n".join(strip.crop(x, x + width).text for strip in seat.strips()[y : y + height])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", SCENES)
async def test_screen(bare_stage, name, size):
    prepare, play = SCENES[name]
    prepare(bare_stage)
    stored = SNAPSHOTS / f"{name}-{size}.txt"
    async with bare_stage.dashboard(SIZES[size]) as seat:
        await play(seat)
        if UPDATING:
            await seat.pilot.pause(1)
            stored.write_text(picture(seat) + "\n")
        wanted = stored.read_text().removesuffix("\n")
        await seat.until(lambda: picture(seat) == wanted)
        assert {cell_len(strip.text) for strip in seat.strips()} == {SIZES[size][0]}
