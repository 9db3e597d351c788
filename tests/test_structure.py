"""Rules for the source that neither ruff nor import-linter can hold."""

import ast
import re
from collections import Counter
from pathlib import Path
from typing import get_args

from fleetui.model.event import EventKind

ROOT = Path(__file__).parents[1]
TREES = {
    str(path.relative_to(ROOT / "fleetui")): ast.parse(path.read_text())
    for path in (ROOT / "fleetui").rglob("*.py")
}


def nodes(kind):
    return [
        (name, node)
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, kind)
    ]


def test_each_class_has_a_name_of_its_own_and_says_what_it_is_for():
    classes = [node for _, node in nodes(ast.ClassDef)]
    assert [name for name, uses in Counter(node.name for node in classes).items() if uses > 1] == []
    assert [node.name for node in classes if not ast.get_docstring(node)] == []


def test_background_loops_are_workers():
    """The adapter's thread only runs an asyncio loop."""
    users = {name for name, node in nodes(ast.Name) if node.id == "Thread"}
    assert users == {"worker.py", "stores/adapter.py"}


def test_no_private_part_of_a_library_is_imported():
    imported = [
        f"{node.module}.{alias.name}" for _, node in nodes(ast.ImportFrom) for alias in node.names
    ]
    imported += (alias.name for _, node in nodes(ast.Import) for alias in node.names)
    assert [name for name in imported if re.search(r"\._[^_]", name)] == []


def test_every_kind_of_event_is_documented():
    manual = (ROOT / "docs/command-line.md").read_text()
    assert [kind for kind in get_args(EventKind) if f"`{kind}`" not in manual] == []


def test_only_one_module_asks_which_system_this_is():
    asking = {"platform", "uname", "fsync", "LINUX", "MACOS", "IS_MAC"}
    assert {name for name, node in nodes(ast.Attribute) if node.attr in asking} == {"system.py"}
