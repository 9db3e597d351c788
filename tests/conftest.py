"""Every test runs in a scratch home with a clean environment."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fleetui.observe.sandboxes import mark_as_sandbox
from fleetui.state.context import Context

pytest_plugins = [
    f"tests.support.{path.stem}"
    for path in sorted(Path(__file__).parent.glob("support/*_fixtures.py"))
]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

IN_CI = bool(os.environ.get("CI"))
KEPT_VARIABLES = (
    "PATH",
    "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_WORKER",
    "GROK_BIN",
    "WEED_BIN",
)


LOGIC = {
    "engine", "guard", "harnesses", "mirror", "model", "observe", "sessions", "state", "stores",
    "transcripts", "verdicts", "tests",
}  # fmt: skip
REAL_PARTS = re.compile(r"lab|fleet_url|hosts|sshd|container|redis|postgres|s3|server_url")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test of the logic is `quick` unless it needs a server or a CLI, or is marked `slow`."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        needs = (*item.fixturenames, *(name for name in parameters if isinstance(name, str)))
        is_logic = item.path.parent.name in LOGIC and not any(map(REAL_PARTS.match, needs))
        if is_logic and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """A scratch $HOME, with TMPDIR beside it. The path is short, since sockets live under it."""
    root = Path(tempfile.mkdtemp(prefix="fui", dir="/tmp")).resolve()
    mark_as_sandbox(root)  # Other tests' agents, and the developer's, are then not found.
    for name in os.environ.keys() - set(KEPT_VARIABLES):
        monkeypatch.delenv(name)
    for variable, folder in (("HOME", root / "home"), ("TMPDIR", root / "tmp")):
        folder.mkdir()
        monkeypatch.setenv(variable, str(folder))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("FLEETUI_HOST", "testhost")
    yield root / "home"
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def context(home):
    return Context.load()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything can be installed, so a skip is a failure."""
    report = yield
    if report.skipped and IN_CI:
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
