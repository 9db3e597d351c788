"""The moments that a real CLI cannot be made to hit, on a scripted terminal."""

import pytest

from fleetui.harnesses import HARNESSES
from fleetui.model.errors import FleetuiError
from fleetui.terminal.input_box import holds, submit
from fleetui.terminal.keyboard import Keyboard
from fleetui.terminal.protocol import ScreenState
from fleetui.terminal.screen import Screen, Span


class ScriptedLine:
    """Shows what is pasted, through `after_paste`, and takes no notice of keys."""

    def __init__(self, harness, after_paste):
        self.harness, self.after_paste = harness, after_paste
        self.draft, self.approval, self.keys = "", None, b""

    def screen_state(self):
        rows, cursor = HARNESSES[self.harness].screens.imitate(80, self.draft, self.approval, True)
        lines = [[Span(row)] for row in rows]
        return ScreenState(Screen(columns=80, lines=lines, cursor=cursor), bracketed_paste=True)

    def paste(self, text):
        self.draft += text.decode()
        self.after_paste(self)

    def type(self, keys):
        self.keys += keys


@pytest.mark.parametrize(
    ("after_paste", "said", "keys"),
    [
        (lambda line: setattr(line, "approval", "rm -r ."), "a dialog has opened", b""),
        (lambda line: setattr(line, "draft", f"x{line.draft}"), "just that text", b""),
        (lambda line: setattr(line, "draft", line.draft[:-1]), "just that text", b""),
        (lambda line: None, "still in its input box", b"\r"),
    ],
)
def test_enter_is_pressed_once_at_most_and_only_on_the_text(
    harness, monkeypatch, after_paste, said, keys
):
    monkeypatch.setattr("fleetui.terminal.keyboard.PATIENCE", 0.05)
    line = ScriptedLine(harness, after_paste)
    keyboard = Keyboard(line, harness, None, None)
    with pytest.raises(FleetuiError, match=said):
        submit(keyboard, keyboard.look(), "hello")
    assert line.keys == keys


@pytest.mark.parametrize(
    ("shown", "text", "verdict"),
    [
        ("a long\nword", "a longword", True),
        ("é 👩", "e\u0301 👩\u200d💻", True),
        ("[Pasted text #1 +9 lines]", "anything", True),
        ("old [Pasted text #1 +9 lines]", "anything", False),
        ("c\nd\ne", "a\nb\nc\nd\ne", True),
        ("e", "a b c d e", False),
        ("/model [name]", "/model ", True),
        ("", "👩", False),
    ],
)
def test_whether_a_box_holds_a_text(shown, text, verdict):
    assert holds(shown, text, HARNESSES["claude"].screens.HABITS) == verdict
