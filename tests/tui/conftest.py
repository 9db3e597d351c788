import time

import pytest

from tests.tui.stage import NOW, Stage


@pytest.fixture
def bare_stage(home, monkeypatch):
    """It is always the same noon, in UTC."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        patch.setattr(time, "time", lambda: NOW)
        time.tzset()
        yield Stage()
    time.tzset()


@pytest.fixture
def stage(bare_stage):
    return bare_stage.populate()
