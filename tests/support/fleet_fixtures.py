"""Several hosts on one machine, a webhook for their alerts, and ssh between them."""

from contextlib import ExitStack

import pytest

from tests.support.hosts import Fleet, Webhook
from tests.support.servers import NotInstalled
from tests.support.sshd import SshServer


@pytest.fixture(params=["postgres", "redis"])
def fleet_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def fleet_at(home):
    """`fleet_at(url)` is a `Fleet` on that server."""
    with ExitStack() as stack:
        yield lambda url, **settings: stack.enter_context(Fleet(home.parent, url, **settings))


@pytest.fixture
def fleet(fleet_at, fleet_url):
    """One server of each kind in turn, as both the store and the fleet's."""
    return fleet_at(fleet_url, store=fleet_url)


@pytest.fixture
def webhook():
    with Webhook() as hook:
        yield hook


@pytest.fixture
def sshd():
    try:
        server = SshServer()
    except NotInstalled as install:
        pytest.skip(f"install with: {install}")
    with server:
        yield server


@pytest.fixture
def hurry(monkeypatch):
    """Shorten the fleet's timings, for watches in this process."""
    for name, seconds in {
        "alerts.incidents._SESSION_PATIENCE": 0.5,
        "alerts.incidents._FLEET_PATIENCE": 1.5,
        "alerts.pager.MESSAGE_GAP": 1,
        "alerts.pager._SETTLE": 3,
        "fleet.subscriber._ALERTS_ONLY_EVERY": 0.5,
        "fleet.subscriber._TRAILS_EVERY": 0.5,
    }.items():
        monkeypatch.setattr(f"fleetui.{name}", seconds)
