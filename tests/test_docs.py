"""The examples in the docs work, and the docs cover what there is."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fleetui.cli.commands import COMMANDS
from fleetui.cli.parser import parse
from fleetui.model.settings import Settings
from fleetui.state.config import load_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    return [
        pytest.param(found[2], id=f"{page.name}:{text.count(chr(10), 0, found.start()) + 1}")
        for page in PAGES
        for text in [page.read_text()]
        for found in re.finditer(rf"(<!-- not run -->\s*)?```{language}\n(.*?)```", text, re.S)
        if not found[1]
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_python_runs(code, home):
    done = subprocess.run([sys.executable, "-c", code], cwd=home, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("text", examples("toml"))
def test_settings_load(text, home):
    (home / "example.toml").write_text(text)
    assert load_settings({"FLEETUI_CONFIG": str(home / "example.toml")}).sources


@pytest.mark.parametrize(
    "script", [one for one in examples("sh") if re.search("(?m)^fleetui", one.values[0])]
)
def test_commands_parse(script):
    for line in re.findall(r"(?m)^fleetui\b(.*)", script.replace("\\\n", " ")):
        words = shlex.split(re.split(r" (?:\||>|&&|\|\|) ", line)[0], comments=True)
        assert callable(parse(words).run)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_and_command_is_described():
    settings = (ROOT / "docs/settings.md").read_text()
    assert [key for key in Settings.__struct_fields__ if f"`{key}`" not in settings] == []
    commands = (ROOT / "docs/command-line.md").read_text()
    assert [
        name for group in COMMANDS.values() for name in group if f"`{name}" not in commands
    ] == []
