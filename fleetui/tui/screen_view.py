"""Drawing an agent's screen."""

import re
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, groupby

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from fleetui.terminal import screen as terminal
from fleetui.tui.widgets import Lines

_NOT_FRAME = re.compile(r"[^\s\u2500-\u259f]")
_FILLER = re.compile(r"([ ─━])\1{3,}")


class ScreenView(Lines):
    """Agents are told that their terminal is dark, so this is dark in every theme."""

    DEFAULT_CSS = """
    ScreenView {
        height: 0;
        &:light { color: #e5e5e5; background: #17181d; }
    }
    """

    def draw(self, lines: list[Strip]) -> None:
        self.styles.height = len(lines)
        super().draw(lines)


def fitted(screen: terminal.Screen, width: int, height: int) -> list[Strip]:
    """Where there is too little room, long lines close up or fold, and blank ones give way."""
    folded = (piece for line in screen.lines for piece in _fold(line, max(width, 1)))
    runs = [
        (blank, list(run)) for blank, run in groupby(folded, lambda strip: not strip.text.strip())
    ]
    if runs and runs[-1][0]:
        runs.pop()
    for most_blanks in (len(screen.lines), 1, 0):
        lines = [line for blank, run in runs for line in (run[:most_blanks] if blank else run)]
        if len(lines) <= height:
            break
    return lines


def _fold(line: list[terminal.Span], width: int) -> Iterator[Strip]:
    """The end of a rule or a frame is cut off, rather than given a line of its own."""
    strip = Strip([Segment(span.text, _style(span.style)) for span in line])
    if (fitting := _squeezed(strip, width)) is not None:
        yield fitting
        return
    pieces = textwrap.wrap(strip.text, width, drop_whitespace=False, break_on_hyphens=False)
    cuts = accumulate(cell_len(part) for piece in pieces for part in chop_cells(piece, width))
    for at, piece in enumerate(strip.divide(cuts)):
        if not at or _NOT_FRAME.search(piece.text):
            yield piece


def _squeezed(strip: Strip, width: int) -> Strip | None:
    """A wider terminal's line, less enough of its longest gap or rule to fit, if that can do it."""
    if (excess := strip.cell_length - width) <= 0:
        return strip
    fillers = (found.span() for found in _FILLER.finditer(strip.text))
    start, end = max(fillers, key=lambda span: span[1] - span[0], default=(0, 0))
    # A short indent says something, as in code. One that sets a line to the right does not.
    if end - start < excess + (1 if start else width // 2):
        return None
    at = cell_len(strip.text[:start])
    return Strip.join([strip.crop(0, at), strip.crop(at + excess)])


@lru_cache(maxsize=1_024)
def _style(style: terminal.Style) -> Style:
    color, bgcolor = (
        f"color({colour})" if isinstance(colour, int) else colour for colour in (style.fg, style.bg)
    )
    flags = {flag: getattr(style, flag) or None for flag in terminal.FLAG_CODES}
    return Style(color=color, bgcolor=bgcolor, **flags)
