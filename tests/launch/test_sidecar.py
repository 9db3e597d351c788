"""What a keeper does besides the terminal: finding its session, mirroring it, keeping its lease."""

import pytest

from fleetui.fleet.leases import Lease, holder
from fleetui.state.context import Context
from fleetui.terminal.client import send
from fleetui.terminal.stop import stop
from tests.support.command import fleetui
from tests.support.looking import event_kinds, rows
from tests.support.terminals import AGENT
from tests.support.waiting import until


def opened(kept):
    return until(lambda: (run := kept.run).opened and run.ref, what="the session to be opened")


def turn(kept, prompt):
    send(kept.context, kept.id, prompt)
    kept.shows(f"answered {prompt}")


def is_stored(ref, **settings):
    row = rows(**settings)[ref.id]
    return row.store_entries == row.entries


def test_the_sidecar_leaves_when_idle_and_comes_back_for_each_turn_and_the_last(keep):
    kept = keep(AGENT)
    ref = opened(kept)
    turn(kept, "one")
    until(lambda: is_stored(ref) and kept.keeper.children() == [kept.agent])
    turn(kept, "two")
    until(lambda: is_stored(ref))
    before = rows()[ref.id].entries
    stop(kept.context, kept.id)
    assert rows()[ref.id].entries > before and is_stored(ref)


def test_a_sidecar_that_is_killed_is_replaced(keep):
    kept = keep(AGENT)
    ref = opened(kept)
    (sidecar,) = until(lambda: set(kept.keeper.children()) - {kept.agent})
    sidecar.kill()
    turn(kept, "one")
    until(lambda: is_stored(ref))


@pytest.mark.parametrize("outage", ["cut", "hang"])
def test_an_outage_neither_slows_the_terminal_nor_loses_a_turn(
    keep, redis_url, proxy, monkeypatch, outage
):
    link = proxy(redis_url)
    monkeypatch.setenv("FLEETUI_STORE", link.url)
    kept = keep(AGENT)
    ref = opened(kept)
    turn(kept, "one")
    until(lambda: is_stored(ref))
    getattr(link, outage)()
    assert fleetui("send", ref.id, "two").returncode == 0
    kept.shows("answered two")
    assert not is_stored(ref, store=redis_url)
    link.heal()
    until(lambda: is_stored(ref))


def test_a_session_that_opens_long_after_the_last_input_is_followed(keep):
    """The agent is as slow as on a busy machine. One line of output is the only sign."""
    code = """
        from fleetui.harnesses import HARNESSES
        claude = HARNESSES["claude"]
        for delay in (10, 3_600):
            author = claude.authoring.Author(claude.home(os.environ), os.getcwd())
            with author.alive():
                print("opened")
                input()
                time.sleep(delay)"""
    kept = keep(code, mirror=False)
    first = opened(kept)
    send(kept.context, kept.id, "")
    until(lambda: kept.run.ref != first, what="the run to follow")


def test_a_service_whose_child_has_another_home_counts_as_opened(keep, lab):
    code = """
        import subprocess
        env = os.environ | {"CLAUDE_CONFIG_DIR": os.environ["TMPDIR"] + "/claude-resume-1"}
        subprocess.run(["claude", "-p", "HANG"], env=env, stdin=subprocess.DEVNULL,
                       start_new_session=True)"""
    assert opened(keep(code, mirror=False)).id in until(rows)


def test_the_lease_is_held_for_the_run_and_released_at_its_end(keep, redis_url, monkeypatch, home):
    monkeypatch.setenv("FLEETUI_FLEET", redis_url)
    other = Context.load({"host": "other", "state_dir": str(home / "other")})
    kept = keep(AGENT)
    ref = opened(kept)
    assert until(lambda: holder(other, ref)).host == "testhost"
    stop(kept.context, kept.id)
    assert holder(other, ref) is None


def test_once_the_lease_is_taken_turns_stay_local(keep, redis_url, monkeypatch, home):
    monkeypatch.setenv("FLEETUI_FLEET", redis_url)
    other = Context.load({"host": "other", "state_dir": str(home / "other")})
    kept = keep(AGENT)
    ref = opened(kept)
    turn(kept, "one")
    until(lambda: is_stored(ref))
    stored = rows()[ref.id].store_entries

    monkeypatch.setattr("fleetui.fleet.leases.SILENT_AFTER", -1)
    Lease(other, ref, "theirs").acquire(take_over=True)
    until(lambda: "lease.lost" in event_kinds())
    turn(kept, "two")
    stop(kept.context, kept.id)
    assert rows()[ref.id].entries > rows()[ref.id].store_entries == stored
