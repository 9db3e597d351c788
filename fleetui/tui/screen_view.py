"""Drawing an agent's screen."""

from functools import lru_cache
from itertools import groupby

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from fleetui.terminal import screen as terminal

Lines = list[list[terminal.Span]]


class ScreenView(Widget):
    DEFAULT_CSS = "ScreenView { height: 0; }"

    def __init__(self) -> None:
        super().__init__()
        self.lines: Lines = []

    def draw(self, lines: Lines) -> None:
        before, self.lines = self.lines, lines
        if len(lines) != len(before):
            self.styles.height = len(lines)
            self.refresh()
        for y, (was, now) in enumerate(zip(before, lines, strict=False)):
            if was != now:
                self.refresh(Region(0, y, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        base, spans = self.rich_style, self.lines[y] if y < len(self.lines) else ()
        strip = Strip([Segment(span.text, base + _style(span.style)) for span in spans])
        return strip.adjust_cell_length(self.size.width, base)


def visible_lines(screen: terminal.Screen, height: int) -> Lines:
    """Where the screen is taller than the room for it, blank lines give way first."""
    runs = [(blank, list(lines)) for blank, lines in groupby(screen.lines, _is_blank)]
    if runs and runs[-1][0]:
        runs.pop()
    for most_blanks in (len(screen.lines), 1, 0):
        lines = [line for blank, run in runs for line in (run[:most_blanks] if blank else run)]
        if len(lines) <= height:
            break
    return lines


def _is_blank(line: list[terminal.Span]) -> bool:
    return not any(span.text.strip() for span in line)


@lru_cache(maxsize=1_024)
def _style(style: terminal.Style) -> Style:
    color, bgcolor = (
        f"color({one})" if isinstance(one, int) else one for one in (style.fg, style.bg)
    )
    flags = {flag: getattr(style, flag) or None for flag in terminal.FLAG_CODES}
    return Style(color=color, bgcolor=bgcolor, **flags)
