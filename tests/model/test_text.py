import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from fleetui.model.text import one_line, printable

PIECES = [
    "\x1b]52;c;aGk=\x07",
    "\x1b[31m",
    "\x1b",
    "\x9b",
    "\u202e",
    "\ud83d",
    "\r",
    "\n",
    "\0",
    "한",
    "a",
]


@given(st.lists(st.sampled_from(PIECES) | st.characters()).map("".join))
def test_nothing_that_a_terminal_obeys_survives(text):
    shown = printable(text)
    assert "\u202e" not in shown
    assert not {"Cc", "Cs"} & {unicodedata.category(one) for one in shown.replace("\n", "")}
    assert "\n" not in one_line(text, 10) and len(one_line(text, 10)) <= 10


def test_ordinary_text_is_left_alone():
    assert printable("[bold] 한글 👩‍💻\nnext") == "[bold] 한글 👩‍💻\nnext"
