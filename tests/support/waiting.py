"""Tests wait on conditions."""

import time


def until(condition, timeout=60, what=None, every=0.02):
    """Return the condition's first true value. The timeout only bounds a failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(every)
    return value
