"""The shift at a glance, and what happened at the moment that is chosen in it."""

import asyncio
from collections.abc import Callable, Collection, Sequence

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Static

from fleetui.model import labels
from fleetui.model.errors import FAILURES, explain
from fleetui.model.session import SessionRef
from fleetui.model.shift import Moment
from fleetui.model.text import one_line
from fleetui.reports.shift import dropped_in
from fleetui.tui.dialogs.dialog import Modal
from fleetui.tui.listing import Listing
from fleetui.tui.panes.events import event_rows
from fleetui.tui.shift_chart import LABEL_WIDTH, PEAK_WIDTH, chart
from fleetui.tui.styling import ERROR, KEY, MUTED, WARNING, hints, short_name, stack, styled
from fleetui.tui.widgets import Bar, LabelledLine, LabelledLines

_HOURS = (5, 12, 24, 1)
_READ_EVERY = 10
_NAMED, _EVENTS_SHOWN = 5, 100
_LINES_FOR_ONE_OF_BARS = 11
_KEYS = (("←→", "moment"), ("[ ]", "trouble"), ("↑↓", "scroll"), ("s", "span"), ("esc", "close"))


class ShiftView(Modal[None]):
    """`read` blocks, and gives the slots of so many seconds."""

    BINDINGS = [
        Binding("left,h", "move(-1)"),
        Binding("right,l", "move(1)"),
        Binding("home,g", "move(-1000)"),
        Binding("end,G", "move(1000)"),
        Binding("left_square_bracket", "trouble(-1)"),
        Binding("right_square_bracket", "trouble(1)"),
        Binding("down,j", "scroll(1)"),
        Binding("up,k", "scroll(-1)"),
        Binding("s", "span"),
        Binding("q", "cancel"),
    ]

    def __init__(self, read: Callable[[int], list[Moment]], listing: Listing, scope: str) -> None:
        super().__init__()
        self._read, self._listing, self._scope = read, listing, scope
        self._hours = _HOURS[0]
        self._slots: list[Moment] = []
        self._moments: list[Moment] = []
        self._columns: list[int] = []
        """For each column of the chart, which of the moments it shows."""
        self._chosen_time: int | None = None
        """None follows the present."""
        self._title, self._chart = Bar(id="header"), Static(id="chart")
        self._details, self._footer = LabelledLines(), Bar(id="footer")
        self._scroller = VerticalScroll(self._details, id="moment", can_focus=False)

    def compose(self) -> ComposeResult:
        yield from (self._title, self._chart, self._scroller, self._footer)

    def on_mount(self) -> None:
        self._title.show([styled(("Reading the shift…", MUTED))])
        self._footer.show([hints([pair]) for pair in _KEYS], styled(("· not watched", MUTED)))
        self._read_again()
        self.set_interval(_READ_EVERY, self._keep_current)

    def _keep_current(self) -> None:
        if self._reading.is_finished:
            self._read_again()

    def _read_again(self) -> None:
        self._reading = self.run_worker(self._take_slots(), exclusive=True)

    async def _take_slots(self) -> None:
        try:
            self._slots = await asyncio.to_thread(self._read, self._hours * 3_600)
        except FAILURES as error:
            self._title.show([styled((one_line(explain(error)), ERROR))])
            return
        await self.on_resize()

    async def on_resize(self) -> None:
        if not (slots := self._slots):
            return
        room = max(self.size.width - 2 - LABEL_WIDTH - PEAK_WIDTH, 1)
        each = -(-len(slots) // room)

        def fitted() -> tuple[list[Moment], Moment]:
            ends = reversed(range(len(slots), each - 1, -each))
            return [Moment.of(slots[end - each : end]) for end in ends], Moment.of(slots)

        self._moments, whole = await asyncio.to_thread(fitted)
        self._columns = [column * len(self._moments) // room for column in range(room)]
        span = "hour" if self._hours == 1 else f"{self._hours} hours"
        title = [
            styled((f"The last {span}", KEY)),
            styled(self._scope),
            *map(styled, _figures(whole)),
        ]
        self._title.show(title)
        self._draw()

    @property
    def _chosen(self) -> int:
        later = (at for at, it in enumerate(self._moments) if it.end > (self._chosen_time or 1e99))
        return next(later, len(self._moments) - 1)

    def _draw(self) -> None:
        moment, height = self._moments[self._chosen], self.size.height // _LINES_FOR_ONE_OF_BARS
        columns = [self._moments[at] for at in self._columns]
        self._chart.update(stack(chart(columns, moment, max(height, 1))))
        span = "–".join(labels.clock(when, "%H:%M") for when in (moment.start, moment.end))
        self._scroller.border_title = styled(f"{span}  {', '.join(_figures(moment))}")
        self._details.update(self._about(moment))

    def _about(self, moment: Moment) -> list[LabelledLine]:
        rows: list[LabelledLine] = []
        spenders = sorted(moment.spent, key=moment.spent.__getitem__, reverse=True)
        for label, tone, refs, costs in (
            ("waiting", WARNING, sorted(moment.waiting), None),
            ("failed", ERROR, sorted(moment.failed), None),
            ("spent most", MUTED, spenders, moment.spent),
        ):
            if refs:
                rows.append((styled((label, tone)), styled(self._names(refs, costs))))
        if not moment.was_watched:
            said = "No dashboard or node was running here, so waiting and outages are not known."
            rows.append((styled(("not watched", MUTED)), styled((said, MUTED))))
        for head, detail in event_rows(self._listing, moment.events[:_EVENTS_SHOWN], brief=False):
            rows.append((head[:8], head[9:] + styled("  ") + detail))
        if (more := len(moment.events) - _EVENTS_SHOWN) > 0:
            rows.append((styled(), styled((f"and {more:,} more: see `fleetui events`", MUTED))))
        return rows if moment.events else [*rows, (styled(), styled(("No events.", MUTED)))]

    def _names(self, refs: Sequence[SessionRef], costs: dict[SessionRef, float] | None) -> str:
        names = []
        for ref in refs[:_NAMED]:
            name = short_name(row) if (row := self._listing.sessions.get(ref)) else ref.id[:8]
            names.append(f"{name} {labels.dollars(costs[ref])}" if costs else name)
        return ", ".join(names) + (f" and {len(refs) - _NAMED:,} more" if refs[_NAMED:] else "")

    def _choose(self, at: int) -> None:
        if self._moments:
            is_latest = at >= len(self._moments) - 1
            self._chosen_time = None if is_latest else self._moments[max(at, 0)].start
            self._scroller.scroll_home(animate=False)
            self._draw()

    def action_move(self, step: int) -> None:
        self._choose(self._chosen + step)

    def action_trouble(self, step: int) -> None:
        """To the next moment that has a drop, a failure, a runaway or an outage."""
        for at in range(self._chosen + step, len(self._moments) if step > 0 else -1, step):
            it = self._moments[at]
            has_runaway = any(event.kind == "agent.runaway" for event in it.events)
            if it.failed or it.has_outage or dropped_in(it) or has_runaway:
                self._choose(at)
                return

    def action_scroll(self, lines: int) -> None:
        self._scroller.scroll_relative(y=lines, animate=False)

    def action_span(self) -> None:
        self._hours = _HOURS[(_HOURS.index(self._hours) + 1) % len(_HOURS)]
        self._read_again()

    def on_click(self, event: events.Click) -> None:
        column = event.screen_x - self._chart.content_region.x - LABEL_WIDTH
        if event.widget is self._chart and 0 <= column < len(self._columns):
            self._choose(self._columns[column])


def _figures(moment: Moment) -> list[str]:
    counted: list[tuple[Collection[SessionRef], str]] = [
        (moment.waiting, "waited"),
        (dropped_in(moment), "dropped"),
        (moment.failed, "failed"),
    ]
    spent = labels.dollars(moment.total_spent) + (" (partial)" if moment.has_unpriced else "")
    figures = [f"{len(moment.working):,} worked", spent]
    figures += (f"{len(refs):,} {word}" for refs, word in counted if refs)
    return [*figures, "an outage"] if moment.has_outage else figures
