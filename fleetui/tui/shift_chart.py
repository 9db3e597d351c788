"""Drawing a shift: a row of bars for each figure, over one axis of time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

from textual.content import Content

from fleetui.model import labels
from fleetui.model.shift import Moment
from fleetui.reports.shift import dropped_in
from fleetui.tui.styling import ACCENT, ERROR, KEY, MUTED, SUCCESS, WARNING, StyledText, styled

LABEL_WIDTH, PEAK_WIDTH = 9, 7
_BLOCKS = " ▁▂▃▄▅▆▇█"
_UNWATCHED = ("·", MUTED)
_TICK_HOURS = (1, 2, 3, 4, 6, 12)
_TICK_WIDTH = 8


class _Series(NamedTuple):
    """One figure of a moment."""

    name: str
    value: Callable[[Moment], float]
    tone: str
    is_tall: bool = False
    needs_a_watch: bool = False


_SERIES = (
    _Series("working", lambda moment: len(moment.working), SUCCESS, is_tall=True),
    _Series("waiting", lambda moment: len(moment.waiting), WARNING, needs_a_watch=True),
    _Series("spend", lambda moment: moment.total_spent, ACCENT, is_tall=True),
    _Series("drops", lambda moment: len(dropped_in(moment)), ERROR, needs_a_watch=True),
    _Series("failures", lambda moment: len(moment.failed), ERROR),
)


def chart(columns: Sequence[Moment], chosen: Moment, height: int) -> list[Content]:
    """A moment may have several columns. The two main figures each have `height` lines."""
    lines: list[Content] = []
    for series in _SERIES:
        lines += _bars(series, columns, height if series.is_tall else 1)
    outages = (
        ("█", ERROR) if moment.has_outage else (" ", "") if moment.was_watched else _UNWATCHED
        for moment in columns
    )
    axis = (("▲", KEY) if moment is chosen else ("─", MUTED) for moment in columns)
    hours = [(_hours(columns), MUTED)]
    return [*lines, _line("outages", outages), _line("", axis), _line("", hours)]


def _bars(series: _Series, moments: Sequence[Moment], height: int) -> Iterator[Content]:
    values, steps = [series.value(moment) for moment in moments], len(_BLOCKS) - 1
    peak = max(values)
    # Rounded up, so that a little is never drawn as nothing.
    levels = [ceil(value / peak * steps * height) if value > 0 else 0 for value in values]
    for row in reversed(range(height)):
        bars = (
            _UNWATCHED
            if series.needs_a_watch and not (level or moment.was_watched)
            else (_BLOCKS[min(max(level - row * steps, 0), steps)], series.tone)
            for level, moment in zip(levels, moments, strict=True)
        )
        line = _line("" if row else series.name, bars)
        said = f"{peak:,.0f}"
        if series.name == "spend":
            said = f"${said}" if peak >= 100 else labels.dollars(peak)
        yield line + styled((f" {said}" if row == height - 1 and peak else "", MUTED))


def _line(name: str, cells: Iterable[StyledText]) -> Content:
    return styled((f"{name:<{LABEL_WIDTH}}", MUTED), *cells)


def _hours(columns: Sequence[Moment]) -> str:
    columns_an_hour = len(columns) * 3_600 / (columns[-1].end - columns[0].start)
    every = next((hours for hours in _TICK_HOURS if hours * columns_an_hour >= _TICK_WIDTH), 24)
    text, before = "", labels.clock(columns[0].start - 1, "%H")
    for at, moment in enumerate(columns):
        hour = labels.clock(moment.end - 1, "%H")
        if hour != before and int(hour) % every == 0:
            text = f"{text:<{at}}{hour}:00"
        before = hour
    return text
