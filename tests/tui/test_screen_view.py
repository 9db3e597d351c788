"""An agent's screen in a pane that is narrower than its terminal."""

import pytest

from fleetui.terminal.screen import Screen, Span, Style
from fleetui.tui.screen_view import fitted


@pytest.mark.parametrize(
    ("line", "drawn"),
    [
        ("│ 한글" + " " * 30 + "6:46 │", ["│ 한글" + " " * 8 + "6:46 │"]),
        ("╰" + "─" * 30 + " model ─╯", ["╰" + "─" * 10 + " model ─╯"]),
        (" " * 30 + "Logged in", [" " * 11 + "Logged in"]),
        ("        return total + tax", ["        return total", " + tax"]),
    ],
)
def test_a_gap_or_a_rule_closes_up_and_no_word_or_indent_is_lost(line, drawn):
    screen = Screen(columns=60, lines=[[Span(line, Style())]])
    assert [strip.text for strip in fitted(screen, 20, 10)] == drawn
