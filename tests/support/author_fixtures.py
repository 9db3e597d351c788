"""Sessions written in each harness's own format, into the scratch home."""

import os

import pytest

from fleetui.harnesses import HARNESSES


@pytest.fixture(params=[name for name, harness in HARNESSES.items() if harness.has("authoring")])
def each_harness(request):
    """Runs the test once for the name of each harness whose sessions can be written."""
    return request.param


@pytest.fixture
def write(home):
    """`write("codex")` is an `Author` for a new session; with `id=`, for an existing one."""

    def author(harness, cwd=None, id=None, harness_home=None, **options):
        cwd = cwd or home / "work"
        os.makedirs(cwd, exist_ok=True)
        harness_home = harness_home or HARNESSES[harness].home(os.environ)
        return HARNESSES[harness].authoring.Author(harness_home, cwd, id, **options)

    return author
