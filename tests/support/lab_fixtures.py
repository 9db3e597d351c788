"""The real CLIs on PATH, logged in to a stand-in model. tests/support/lab has the details."""

import pytest

from tests.support.lab import CLIS, Lab, Model


@pytest.fixture(params=CLIS)
def harness(request):
    """Each harness's name in turn."""
    return request.param


@pytest.fixture
def lab(request, home, monkeypatch):
    """A `Lab` in the test's own HOME, with its environment exported.

    It needs the CLI of the test's `harness` parameter, or all three if there is none.
    """
    installed = [name for name, cli in CLIS.items() if cli.program()]
    needed = [request.getfixturevalue("harness")] if "harness" in request.fixturenames else CLIS
    for name in needed:
        if name not in installed:
            pytest.skip(f"the {name} CLI is missing: {CLIS[name].INSTALL}")
    with Model() as model, Lab(home.parent, model, installed) as lab:
        for variable, value in lab.env.items():
            monkeypatch.setenv(variable, value)
        yield lab
