"""The terminal that an agent talks to while nobody is attached.

Taking output is quick: it is only searched for modes and questions. Drawing it is slow, so that is
put off, done in small steps, and in a flood done only for the end.
"""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator

from fleetui.terminal.grid import Grid
from fleetui.terminal.modes import APPLICATION_ARROWS, BRACKETED_PASTE, CURSOR, Modes
from fleetui.terminal.painter import paint_in_steps
from fleetui.terminal.pens import style_of
from fleetui.terminal.protocol import ScreenState
from fleetui.terminal.screen import Screen, Size, Span, coloured
from fleetui.terminal.sequences import Splitter, number

BACKLOG_LIMIT = 256 * 1024
_TAIL = 48 * 1024
_ANSWERS = {
    "c": "\x1b[?62;22c",
    "0c": "\x1b[?62;22c",
    ">c": "\x1b[>1;10;0c",
    ">0c": "\x1b[>1;10;0c",
    "5n": "\x1b[0n",
    "10;?": "\x1b]10;rgb:e5e5/e5e5/e5e5\x1b\\",
    "11;?": "\x1b]11;rgb:0000/0000/0000\x1b\\",
    "12;?": "\x1b]12;rgb:e5e5/e5e5/e5e5\x1b\\",
}
_MODE_REPORTS = {None: 0, True: 1, False: 2}


class Emulator:
    """Takes a program's output, answers its questions, and gives its screen."""

    def __init__(self, size: Size) -> None:
        self.modes = Modes()
        self.skipped_at: float | None = None
        """When output was last left undrawn, which may spoil the picture until a repaint."""
        self._grid = Grid(*size)
        self._splitter = Splitter()
        self._backlog: deque[str] = deque()
        self._backlog_size = 0
        self._overflowed = False
        self._painting: Iterator[None] | None = None

    @property
    def size(self) -> Size:
        return self._grid.columns, self._grid.lines

    def feed(self, data: bytes, reply: Callable[[bytes], None] | None = None) -> None:
        """Take output. Its questions are answered only if there is a `reply`."""
        text, queued = self._splitter.feed(data), 0

        def answer(sequence: re.Match[str]) -> None:
            nonlocal queued
            question = sequence["csi"] or sequence["osc"] or ""
            if question in ("6n", "?6n"):
                self._queue(text[queued : sequence.end()])
                queued = sequence.end()
            if reply and (said := self._answer(question)):
                reply(said.encode())

        self.modes.follow(text, answer if reply else None)
        self._queue(text[queued:])

    def _answer(self, question: str) -> str | None:
        if question in ("6n", "?6n"):
            self._catch_up()
            x, y = min(self._grid.cursor.x, self._grid.columns - 1), self._grid.cursor.y
            return f"\x1b[{question[:-2]}{y + 1};{x + 1}R"
        if question == "18t":
            return f"\x1b[8;{self._grid.lines};{self._grid.columns}t"
        if question.startswith("?") and question.endswith("$p"):
            mode = number(question[1:-2])
            return f"\x1b[?{mode};{_MODE_REPORTS[self.modes.is_on(mode)]}$y"
        return _ANSWERS.get(question)

    def _queue(self, text: str) -> None:
        self._backlog.append(text)
        self._backlog_size += len(text)
        while self._backlog_size > BACKLOG_LIMIT and len(self._backlog) > 1:
            self._backlog_size -= len(self._backlog.popleft())
            self._overflowed = True

    @property
    def behind(self) -> bool:
        return bool(self._painting or self._backlog)

    def draw(self, seconds: float) -> bool:
        """Draw for about this long. True once all that was there when it began is drawn."""
        deadline = time.monotonic() + seconds
        self._painting = self._painting or paint_in_steps(self._grid, self._take_backlog())
        for _ in self._painting:
            if time.monotonic() > deadline:
                return False
        self._painting = None
        return True

    def _catch_up(self) -> None:
        while self.behind:
            self.draw(1)

    def _take_backlog(self) -> str:
        text = "".join(self._backlog)
        if self._overflowed:
            self.skipped_at = time.monotonic()
            self._grid.use_alternate(self.modes.alternate)
            self._grid.cursor.hidden = not self.modes.is_on(CURSOR)
            text = _tail(text, 2 * self._grid.lines)
        self._backlog.clear()
        self._backlog_size, self._overflowed = 0, False
        return text

    def resize(self, size: Size) -> None:
        self._catch_up()
        self._grid.fit(*size)

    def screen(self, *, current: bool = True) -> Screen:
        if current:
            self._catch_up()
        screen = self._grid.picture()
        screen.title = self.modes.title
        return screen

    def with_modes(self, screen: Screen) -> ScreenState:
        """All that a sender needs to know before it types."""
        is_on = self.modes.is_on
        return ScreenState(screen, bool(is_on(BRACKETED_PASTE)), bool(is_on(APPLICATION_ARROWS)))

    def last_screen(self) -> Screen:
        """A full-screen program wipes its picture at exit. This has it, above its last words."""
        screen = self.screen()
        if not self.modes.alternate:
            screen.lines = _trimmed(self._grid.last_alternate) + _trimmed(screen.lines)
        screen.source, screen.cursor = "ended", None
        return screen

    def replay(self) -> bytes:
        """Makes a real terminal of this size look and behave as this one does."""
        rows, margins = enumerate(self.screen().lines, 1), self._grid.margins
        return self._and_back(
            self.modes.replay(),
            "" if self.modes.alternate else "\n" * self._grid.lines,  # Into the scrollback.
            "\x1b[0m\x1b[r\x1b[2J",
            *(f"\x1b[{y}H{coloured(line)}" for y, line in rows if line),
            f"\x1b[{margins.top + 1};{margins.bottom + 1}r" if margins else "",
        )

    def top_row(self, label: str = "") -> bytes:
        """Redraws that row in a real terminal that mirrors this one, with a label over its end."""
        label = label[: self._grid.columns]
        return self._and_back(
            f"\x18\x1b[H\x1b[0m\x1b[2K{coloured(self.screen().lines[0])}",
            f"\x1b[1;{self._grid.columns - len(label) + 1}H\x1b[7m{label}",
        )

    def _and_back(self, *drawing: str) -> bytes:
        """The program then finds its cursor, its pen and its half-sent sequence as it left them."""
        cursor = self._grid.cursor
        back = f"\x1b[{cursor.y + 1};{cursor.x + 1}H{style_of(cursor.attrs[1:]).ansi}"
        return "".join((*drawing, back)).encode() + self._splitter.held


def _tail(text: str, lines: int) -> str:
    """The end of some output, from the start of a line or else of a sequence."""
    text = text[-_TAIL:]
    head = text.rsplit("\n", lines)
    return text[len(head[0]) if len(head) > lines else max(0, text.find("\x1b")) :]


def _trimmed(lines: list[list[Span]]) -> list[list[Span]]:
    return lines[: max((y + 1 for y, line in enumerate(lines) if line), default=0)]
