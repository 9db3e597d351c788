"""The package, installed from a wheel and from a git URL, works far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fleetui.harnesses import HARNESSES

ROOT = Path(__file__).parents[2]
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
LOAD_THE_DATA = """
import json
from fleetui.harnesses import HARNESSES, contract
from fleetui.tui import themes

print(json.dumps({
    "from": [contract.__file__, str(themes.BUNDLED)],
    "contracts": [
        name for name, harness in HARNESSES.items()
        if harness.can_launch and contract.load_contract(name).rows
    ],
    "themes": [themes.load_theme(name).name for name in themes.theme_files()],
}))
"""


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", source)  # By way of the sdist.
    (built,) = source.glob("dist/*.whl")
    return built


def git_url(source):
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "--message=Everything"]):
        run(*git, *step)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("publish", [wheel, git_url])
def test_an_installed_copy_runs_with_its_themes_and_contracts(home, write, publish):
    source, target = home / "source", home / "installed"
    for folder in ("fleetui", "themes"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", target, publish(source))
    shutil.rmtree(source)
    away = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(target)}}

    loaded = json.loads(run(sys.executable, "-c", LOAD_THE_DATA, **away))
    assert all(Path(path).is_relative_to(target) for path in loaded["from"])
    assert loaded["contracts"] == [name for name in HARNESSES if HARNESSES[name].can_launch]
    assert loaded["themes"] == [path.stem for path in sorted(ROOT.glob("themes/*.toml"))]

    session = write("claude").turn("Hello")
    (row,) = json.loads(run(target / "bin/fleetui", "ls", "--json", **away))
    assert row["id"] == session.id
    assert "Fix checkout totals" in run(target / "bin/fleetui", "demo", "ls", **away)
