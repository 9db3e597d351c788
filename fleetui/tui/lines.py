"""Ready-made lines, of which only those that differ are repainted."""

from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


class Lines(Widget):
    ALLOW_SELECT = False
    lines: list[Strip] = []

    def draw(self, lines: list[Strip]) -> None:
        before, self.lines = self.lines, lines
        for y in range(max(len(before), len(lines))):
            if before[y : y + 1] != lines[y : y + 1]:
                self.refresh(Region(0, y, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else Strip([])
        return line.adjust_cell_length(self.size.width, Style()).apply_style(self.rich_style)
