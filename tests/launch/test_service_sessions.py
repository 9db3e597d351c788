"""A person who works in a service's folder, or on its sessions, is kept apart or is told."""

import os
import sys

import pytest

import fleetui as product
from fleetui import launch
from fleetui.state.context import Context
from tests.support.command import fleetui, fleetui_json
from tests.support.lab.terminal import Terminal
from tests.support.launching import launched, runs, until_idle
from tests.support.looking import rows
from tests.support.waiting import until
from tests.tui.seat import dashboard

pytestmark = pytest.mark.parametrize("harness", ["claude"])


@pytest.fixture
def customer(lab, harness, redis_url, monkeypatch):
    monkeypatch.setenv("FLEETUI_STORE", redis_url)
    return lab.sdk_turns(lab.repo(), ["the customer's"], product.open_store())


def warnings(*arguments, **options):
    checks = fleetui_json(*arguments, "--dry-run", **options)["checks"]
    return {check["name"]: check for check in checks if check["warning"]}


def continued(lab, customer):
    """What the model is shown before the service's next request."""
    cwd = customer.options["cwd"]
    lab.sdk_turns(cwd, ["go on"], product.open_store(), continue_conversation=True)
    return lab.shown("go on").prompts[:-1]


def until_mirrored(session):
    until_idle(session)
    assert fleetui("stop", session).returncode == 0
    until(lambda: rows()[session].mirror == "synced", what="the last flush")


@pytest.mark.parametrize("action", ["new", "fork"])
def test_a_services_continue_never_takes_an_engineers_session(lab, customer, action):
    cwd, source = customer.options["cwd"], "claude" if action == "new" else customer.id
    own = launched(action, source, "--prompt", "the engineer's", cwd=cwd)["id"]
    until_mirrored(own)
    with launch.hold(launch.Request(action="continue", cwd=str(cwd))) as plan:
        assert plan.id == customer.id
    with pytest.raises(launch.LaunchRefused, match="no service reads"), launch.hold(own):
        pytest.fail("the service would not find it")
    assert fleetui_json("continue", "--dry-run", cwd=cwd)["id"] == own
    service = {"FLEETUI_SERVICES": f'[{{cwd = "{cwd}", command = ["true"]}}]'}
    assert fleetui_json("continue", "--dry-run", cwd=cwd, env=service)["id"] == customer.id
    assert fleetui_json("resume", own, "--dry-run", env=service)["argv"][0] == "claude"
    assert continued(lab, customer) == ["the customer's"]


def test_the_plan_says_that_the_services_model_will_see_it(lab, customer):
    launched("resume", customer.id, "--prompt", "the engineer's")
    lab.shown("the engineer's")  # Until it takes the prompt, it is idle after the customer's turn.
    until_mirrored(customer.id)
    check = warnings("resume", customer.id)["service"]  # Though the CLI wrote the latest turn.
    assert "service's model will see" in check["detail"] and check["offers_fork"]
    assert f"fleetui fork {customer.id}" in check["fix"]
    assert not warnings("fork", customer.id)["service"]["offers_fork"]
    assert continued(lab, customer) == ["the customer's", "the engineer's"]


@pytest.mark.parametrize(("answer", "forks"), [("y", True), ("n", False)])
def test_a_person_at_a_terminal_is_offered_a_fork(lab, customer, answer, forks):
    command = [sys.executable, "-m", "fleetui", "continue", "--prompt", "mine"]
    person = Terminal(command, customer.options["cwd"], dict(os.environ))
    person.wait_for("instead?")
    person.press(f"{answer}\r")
    person.wait_for("echo: mine")
    person.close()
    assert lab.shown("mine").prompts == ["the customer's", "mine"]
    assert [run.session != customer.id for run in runs()] == [forks]


async def test_the_dialog_has_a_key_to_fork(lab, customer):
    async with dashboard(Context.load()) as seat:
        await seat.sees("stopped")
        await seat.press("r")
        await seat.sees("y Resume", "f Fork it instead")
        await seat.press("f")
        await seat.sees("y Fork", "--fork-session")
        await seat.press("y")
        await seat.is_told("has opened the session")
    assert [run.session != customer.id for run in runs()] == [True]


def test_with_no_store_set_the_plan_says_what_it_cannot_see(lab, customer, monkeypatch):
    lab.sdk_turns(customer.options["cwd"], ["later"], product.open_store(), resume=customer.id)
    assert "authority" not in warnings("resume", customer.id)
    monkeypatch.delenv("FLEETUI_STORE")
    assert "no `store` is set" in warnings("resume", customer.id)["authority"]["detail"]
