"""The private parts of Textual that have no public equal. Each test fails when its part goes."""

import ast
import inspect
import pkgutil
import textwrap
from importlib import import_module

import pytest
from textual.message_pump import MessagePump

import fleetui.tui
from fleetui.model.update import Alert


async def test_an_alert_reaches_the_terminal_through_the_driver(stage, monkeypatch):
    async with stage.dashboard() as seat:
        written = []
        monkeypatch.setattr(seat.app._driver, "write", written.append)
        seat.app.alert([Alert(key="a", kind="waiting", summary="It is waiting")])
        assert "\x1b]9;fleetui: It is waiting\x1b\\" in written


async def test_the_report_of_a_crash_has_no_local_variables(stage, capsys):
    def crash(password="-".join(["not", "for", "the", "screen"])):  # noqa: B008
        raise RuntimeError("a bug")

    with pytest.raises(RuntimeError, match="a bug"):
        async with stage.dashboard() as seat:
            seat.app.call_later(crash)
            await seat.until(lambda: seat.app.return_code)
    report = "".join(capsys.readouterr())
    assert "RuntimeError: a bug" in report and "not-for-the-screen" not in report


async def test_the_seat_reads_a_dialog_and_the_screen_behind_it(stage):
    async with stage.dashboard() as seat:
        await seat.press("b")
        await seat.sees("Group by", "1 waiting")


def private_names(cls):
    """Those that its own source defines, or uses on `self`."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    names = {node.name for node in definition.body if hasattr(node, "name")}
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            names.add(node.attr)
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def test_no_other_private_name_is_shared_with_textual():
    """One that is shared by accident would replace a part of Textual's."""
    shared, names_of = set(), {}
    for found in pkgutil.walk_packages(fleetui.tui.__path__, "fleetui.tui."):
        for _, cls in inspect.getmembers(import_module(found.name), inspect.isclass):
            if cls.__module__ != found.name or not issubclass(cls, MessagePump):
                continue
            for base in cls.__mro__:
                if base.__module__.startswith("textual."):
                    if base not in names_of:
                        names_of[base] = private_names(base)
                    common = private_names(cls) & names_of[base]
                    shared |= {f"{cls.__name__}.{name}" for name in common}
    assert shared == {"Dashboard._driver", "Dashboard._fatal_error"}
