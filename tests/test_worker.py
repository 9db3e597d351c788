"""The one background loop."""

import threading
from itertools import islice
from queue import SimpleQueue

import pytest

from fleetui import log
from fleetui.worker import UNTIL_WOKEN, Backoff, Worker
from tests.support.waiting import until


def test_pauses_double_up_to_a_limit_and_start_again():
    backoff = Backoff(1, 5)
    assert list(islice(iter(backoff.grow, None), 5)) == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.grow() == 1


def test_a_wake_during_a_step_brings_another():
    steps = []

    def step():
        steps.append(1)
        if len(steps) == 1:
            worker.wake()
        return UNTIL_WOKEN

    worker = Worker("test", step)
    with worker.start():
        until(lambda: len(steps) == 2)
    assert len(steps) == 2 and not worker.is_running


def test_a_failed_step_is_logged_and_tried_again(context):
    errors, tries = [OSError("disk full")] * 2, []

    def step():
        tries.append(1)
        if errors:
            raise errors.pop()
        return UNTIL_WOKEN

    with Worker("saving", step, backoff=Backoff(0.001, 0.001)).start():
        until(lambda: len(tries) == 3)
    [line] = log.last_lines(context.settings.state_dir, 10)
    assert line.endswith("saving: disk full")


@pytest.mark.parametrize("step", [lambda: UNTIL_WOKEN, lambda: 0, lambda: open("/nowhere")])  # noqa: SIM115
def test_stop_ends_any_pause_and_finish_runs(step):
    for _ in range(50):
        finished = threading.Event()
        with Worker("test", step, backoff=Backoff(600, 600), finish=finished.set).start():
            pass
        assert finished.is_set()


def test_a_bug_ends_the_thread_loudly(monkeypatch):
    deaths = SimpleQueue()
    monkeypatch.setattr(threading, "excepthook", deaths.put)
    Worker("test", lambda: 1 / 0).start().join()
    assert deaths.get_nowait().exc_type is ZeroDivisionError


def test_a_task_that_fails_is_not_tried_again():
    tries = []
    Worker.once("test", lambda: tries.append(1) or open("/nowhere")).join()  # noqa: SIM115
    assert tries == [1]
