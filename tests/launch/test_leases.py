"""A launch and the fleet's lease."""

import pytest

from fleetui import launch
from fleetui.fleet.leases import Lease
from fleetui.launch import Request
from fleetui.model.session import SessionRef
from fleetui.state.context import Context
from tests.support.command import fleetui, fleetui_json
from tests.support.launching import launched
from tests.support.looking import event_kinds

pytestmark = pytest.mark.parametrize("harness", ["claude"])


def failure(plan):
    [check] = [check for check in plan["checks"] if not check["ok"]]
    return check


def test_a_session_held_on_another_host_is_refused_by_name(lab, write, harness, redis_url):
    session = write(harness, lab.repo()).turn("first", "one")
    elsewhere = Context.load(
        {"fleet": redis_url, "host": "alpha", "state_dir": str(lab.root / "a")}
    )
    with launch.hold(session.id, elsewhere):
        for flags in ((), ("--take-over",), ("--no-lease",)):
            check = failure(
                fleetui_json("resume", session.id, "--fleet", redis_url, *flags, code=3)
            )
            assert check["name"] == "lease" and "alpha" in check["detail"]
    launched("resume", session.id, "--fleet", redis_url)
    assert not launch.plan(Request(action="resume", session=session.id), elsewhere).ok


def test_a_fleet_that_is_down_refuses_only_what_could_have_another_writer(lab, write, harness):
    session, down = write(harness, lab.repo()).turn("first", "one"), "redis://127.0.0.1:1"
    assert (
        "--no-lease" in failure(fleetui_json("resume", session.id, "--fleet", down, code=3))["fix"]
    )
    fork = fleetui_json("fork", session.id, "--fleet", down, "--dry-run")
    assert any("another host may hold turns" in check["detail"] for check in fork["checks"])
    launched("resume", session.id, "--fleet", down, "--no-lease", "--prompt", "second")
    assert lab.shown("second").prompts == ["first", "second"]
    assert fleetui("new", harness, "--cwd", session.cwd, "--fleet", down).returncode == 0


def test_taking_over_from_a_silent_host_is_deliberate(lab, write, harness, fleet_at, redis_url):
    session, fleet = write(harness, lab.repo()).turn("first", "one"), fleet_at(redis_url)
    Lease(fleet.host("alpha").context, SessionRef(harness, session.id), "its-run").acquire()
    fleet.age(60, "leases")
    check = failure(fleetui_json("resume", session.id, "--fleet", redis_url, code=3))
    assert check["option"] == "take_over" and "alpha" in check["detail"]
    launched("resume", session.id, "--fleet", redis_url, "--take-over")
    assert "lease.seized" in event_kinds()
