"""Drawing the list's lines."""

from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from fleetui.model import labels
from fleetui.model.message import Match
from fleetui.model.text import count, one_line
from fleetui.tui.columns import GUTTER, PLACE, TITLE, Layout, Row
from fleetui.tui.ink import ACCENT, ERROR, MUTED, TONES, WARNING, Span, compact, fit
from fleetui.tui.roster import UNGROUPED
from fleetui.tui.totals import Totals

_MARK_TONES = {"!": ERROR, "?": WARNING}
_TITLE_BESIDE_FROM = 36


class Heading(NamedTuple):
    """A group's line."""

    name: str
    summary: str

    @classmethod
    def of(cls, group: str, grouping: str | None, totals: Totals) -> "Heading":
        parts = [count(totals.sessions, "session")]
        if totals.needing:
            parts.append(count(totals.needing, "needs you", "need you"))
        if totals.tokens:
            parts += (f"{compact(totals.tokens)} tokens", totals.cost)
        return cls(f"no {grouping}" if group == UNGROUPED else group, " · ".join(parts))


class Pen:
    """A theme's colours as ready styles. Without colour, the cursor is in reverse video."""

    def __init__(self, variables: dict[str, str], no_color: bool) -> None:
        plain = Style(color=variables["text"], bgcolor=variables["background"])
        cursor = Style(bgcolor=variables["block-cursor-background"], bold=True, reverse=no_color)
        self._plain = {"": plain} | {
            tone: plain + Style(color=variables[tone[1:]]) for tone in TONES
        }
        self._plain["bold"] = self._plain[ACCENT] + Style(bold=True)
        self._cursor = {tone: style + cursor for tone, style in self._plain.items()}

    def draw(self, line: Row | Heading | None, layout: Layout, width: int) -> Strip:
        if line is None:
            return self._strip((), width)
        if isinstance(line, Heading):
            name = f" ▾ {one_line(line.name, 60)}"
            return self._strip(((name, "bold"), (f"  {line.summary}", MUTED)), width)
        session, gap = line.session, " " * layout.gap
        spans = [
            ("●" if line.marked else "▌" if line.is_cursor else " ", ACCENT),
            (f"{(mark := labels.mark(session))} ", _MARK_TONES.get(mark, MUTED)),
        ]
        for column, size in layout.widths.items():
            if column is TITLE and line.match:
                spans += (*_found(session.title or "", line.match, size), (gap, ""))
                continue
            text, tone = column.cell(line)
            if column is PLACE and cell_len(text) > size:
                text = text.rpartition("/")[2]
            spans.append((fit(text, size, right=column.right) + gap, tone))
        return self._strip(spans, width, line.is_cursor)

    def titles(self, layout: Layout, width: int) -> Strip:
        titles = (
            fit(column.title, size, right=column.right) for column, size in layout.widths.items()
        )
        return self._strip([(" " * GUTTER + (" " * layout.gap).join(titles), MUTED)], width)

    def _strip(self, spans: Iterable[Span], width: int, is_cursor: bool = False) -> Strip:
        styles = self._cursor if is_cursor else self._plain
        strip = Strip([Segment(text, styles[tone]) for text, tone in spans])
        return strip.adjust_cell_length(width, styles[""]).simplify()


def _found(title: str, match: Match, width: int) -> list[Span]:
    """What a search found, with the words picked out, after the title if there is room."""
    head = fit(title, width * 2 // 5) + " › " if width >= _TITLE_BESIDE_FROM else "› "
    room = max(width - cell_len(head), 0)
    first = match.spans[0][0] if match.spans else 0
    start = max(first - room // 4, 0)
    start = match.snippet.find(" ", start, first) + 1 or start if start else 0
    text, spans, done = fit(match.snippet[start:], room), [(head, "")], 0
    for begin, end in match.spans:
        spans += ((text[done : begin - start], MUTED), (text[begin - start : end - start], WARNING))
        done = end - start
    return [*spans, (text[done:], MUTED)]
