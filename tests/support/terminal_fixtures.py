"""Keepers and tmux servers that end with the test."""

import os
import shutil
from contextlib import suppress
from subprocess import CalledProcessError

import pytest

from fleetui.state.context import Context
from tests.support.terminals import Kept, Tmux


@pytest.fixture
def keep(home):
    """`keep(code)` runs some Python in a keeper, under the settings of that moment."""
    started = []

    def start(code, **options):
        started.append(Kept(Context.load(), code, **options))
        return started[-1]

    yield start
    for kept in started:
        kept.close()


@pytest.fixture
def tmux(home):
    """`tmux()` starts a server in the environment of that moment."""
    if not shutil.which("tmux"):
        pytest.skip("tmux is missing: apt-get install tmux")
    servers = []

    def start():
        servers.append(Tmux(os.path.join(home.parent, f"tmux{len(servers)}")))
        return servers[-1]

    yield start
    for server in servers:
        with suppress(CalledProcessError):  # The test may have ended it.
            server("kill-server")
