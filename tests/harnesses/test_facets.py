"""Every facet is checked by mypy and imported late, and all but two are optional."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.contract import load_contract
from fleetui.harnesses.harness import Facet
from fleetui.model.errors import Refused
from tests.support import watch_only

PACKAGE = Path(__file__).parents[2] / "fleetui"


@pytest.fixture
def jotter(monkeypatch):
    watch_only.register(monkeypatch)
    return HARNESSES["jotter"]


def test_mypy_objects_to_any_facet_of_any_harness_that_breaks_its_protocol(jotter, home):
    copy = home / "fleetui"
    for package in ("harnesses", "model"):
        shutil.copytree(PACKAGE / package, copy / package)
    shutil.copytree(Path(watch_only.__file__).with_name("jotter"), copy / "harnesses/jotter")
    (copy / "__init__.py").touch()
    expected = set()
    for name, harness in HARNESSES.items():
        for facet in filter(harness.has, get_args(Facet)):
            (copy / f"harnesses/{name}/{facet}.py").write_text("")
            expected.add((name, facet))
    mypy = [sys.executable, "-m", "mypy", "--no-site-packages", "--ignore-missing-imports"]
    said = subprocess.run([*mypy, "fleetui/harnesses"], cwd=home, capture_output=True, text=True)
    objections = re.findall(r'(\w+)/__init__.py:.* expected "(\w+?)(?:Of\[.*)?"', said.stdout)
    assert {(name, protocol.lower()) for name, protocol in objections} == expected


def test_a_facet_is_imported_only_when_it_is_used():
    program = """
import sys
from fleetui.harnesses import HARNESSES
codex = HARNESSES["codex"]
assert codex.can_launch and codex.can_mirror and codex.can_see_writers and codex.layout
print(*(name for name in sys.modules if name.startswith("fleetui.harnesses.codex.")))
"""
    imported = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert imported.split() == ["fleetui.harnesses.codex.layout"]


def test_a_harness_with_two_facets_says_that_it_can_only_be_watched(jotter):
    assert not (jotter.can_launch or jotter.can_mirror or jotter.can_see_writers)
    for facet in ("launching", "mirroring", "authoring"):
        with pytest.raises(Refused, match="can only watch Jotter"):
            getattr(jotter, facet)
    with pytest.raises(Refused, match="can only watch Jotter"):
        load_contract("jotter")
