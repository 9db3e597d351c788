"""The log of background work that failed."""

import os

import pytest

from fleetui import log
from fleetui.stores.backend import StoreError


@pytest.fixture
def logged(context):
    return lambda: log.last_lines(context.settings.state_dir, 10_000)


def test_it_holds_no_password_and_no_quoted_entry(logged):
    refusal = 'redis://app:hunter2@cache refused\nDETAIL: {"content": "my secret plan"}'
    log.failure("repair", StoreError(refusal))
    with log.tolerating("reading", KeyError):
        {}["my secret plan"]
    first, second = logged()
    assert first.endswith("repair: redis://app:***@cache refused")
    assert "reading: KeyError at tests/test_log.py:" in second and "secret" not in second


def test_a_failure_that_repeats_is_one_line(logged):
    for _ in range(3):
        log.failure("publishing", "no route")
    assert len(logged()) == 1


def test_it_is_capped_and_private(context, logged, monkeypatch):
    monkeypatch.setattr(log, "SIZE_LIMIT", 1_000)
    for number in range(200):
        log.failure("work", f"failure {number}")
    files = [os.stat(file) for file in os.scandir(context.path()) if log.NAME in file.name]
    assert sum(file.st_size for file in files) < 2_200
    assert {file.st_mode & 0o777 for file in files} == {0o600}
    assert logged()[-1].endswith("failure 199")


def test_a_log_that_cannot_be_written_stops_nothing(context, monkeypatch):
    os.makedirs(context.path(log.NAME))
    monkeypatch.setattr(log, "listeners", [(heard := []).append])
    log.failure("work", "it failed")
    assert heard[0].endswith("work: it failed")
