"""A simulated agent's terminal: a conversation, with a line to type on beneath it."""

import os
import re
import select
import sys
import termios
import textwrap
import time
import tty
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from fleetui.demo.story import StoryBeat
from fleetui.harnesses.screens import Screens
from fleetui.model.text import printable

ESCAPE, INTERRUPT, END_OF_INPUT = "\x1b", "\x03", "\x04"
_STASH = "\x13"
_KEY = re.compile(r"\x1b\[200~.*?\x1b\[201~|\x1b\[(?!200~)[0-?]*[@-~]|(?!\x1b\[).", re.DOTALL)
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME = 0.2
_WIDEST = 70
_LINES_OF_A_BEAT = 8
_BOLD, _DIM, _RED, _GREEN, _YELLOW, _CYAN = "1", "2", "31", "32", "33", "36"


class AgentConsole:
    """Draws a simulated agent's screen, and reads its keys."""

    def __init__(self, title: str, subtitle: str, accent: str, screens: Screens) -> None:
        self._screens = screens
        self.draft = ""
        """What has been typed and not yet sent."""
        self.busy_since: float | None = None
        self.question: str | None = None
        self._title, self._subtitle, self._accent = title, subtitle, accent
        self._beats: deque[StoryBeat] = deque(maxlen=60)
        self._drawn: list[str] = []
        self._size = (0, 0)
        self._cursor: tuple[int, int] | None = None
        self._unread = ""

    @contextmanager
    def opened(self) -> Iterator[None]:
        before = termios.tcgetattr(0)
        tty.setraw(0, termios.TCSANOW)
        print("\x1b[?2004h\x1b[?25l\x1b[?7l", end="")
        try:
            yield
        finally:
            print(f"\x1b[?2004l\x1b[?25h\x1b[?7h\x1b[{len(self._drawn)}H\r", flush=True)
            termios.tcsetattr(0, termios.TCSANOW, before)

    def show(self, beat: StoryBeat) -> None:
        self._beats.append(beat)

    def key(self) -> str | None:
        """Draw, and wait a moment for a key. Pasted text goes straight into the draft."""
        self._draw()
        if not _KEY.match(self._unread) and select.select([0], [], [], _FRAME)[0]:
            self._unread += os.read(0, 65_536).decode(errors="ignore") or END_OF_INPUT
        if not (found := _KEY.match(self._unread)):
            return None
        self._unread = self._unread[found.end() :]
        if found[0].startswith("\x1b[200~"):
            self.draft += found[0][6:-6].replace("\r", "\n")
            return None
        return found[0]

    def type(self, key: str) -> str | None:
        """Edit the draft. Returns it at Enter."""
        if key in "\r\n":
            line, self.draft = self.draft.strip(), ""
            return line
        if key == _STASH or (key == INTERRUPT and self.draft):
            self.draft = ""
        elif key in "\x7f\b":
            self.draft = self.draft[:-1]
        elif key.isprintable():
            self.draft += key
        return None

    def _draw(self) -> None:
        columns, rows = size = os.get_terminal_size()
        if size != self._size:
            self._size, self._drawn = size, []
            sys.stdout.write("\x1b[2J")
        head = [
            _styled(f"▌ {self._title} ", _BOLD, self._accent)
            + _styled(" SIMULATED ", "7", _YELLOW),
            _styled("▌ ", self._accent) + _styled(self._subtitle, _DIM),
        ]
        width = max(min(columns - 4, _WIDEST), 1)
        body = [line for beat in self._beats for line in self._lines(beat, width)]
        footer, cursor = self._footer(columns)
        lines = [*head, *body, "", *footer][-rows:]
        for row, line in enumerate([*lines, *[""] * (len(self._drawn) - len(lines))]):
            if [line] != self._drawn[row : row + 1]:
                sys.stdout.write(f"\x1b[{row + 1}H\x1b[K{line}")
        if cursor != self._cursor or lines != self._drawn:
            top = len(lines) - len(footer)
            place = cursor and f"\x1b[{top + cursor[1] + 1};{cursor[0] + 1}H\x1b[?25h"
            sys.stdout.write(place or "\x1b[?25l")
        sys.stdout.flush()
        self._drawn, self._cursor = lines, cursor

    def _lines(self, beat: StoryBeat, width: int) -> Iterator[str]:
        text = printable(beat.text).replace("**", "")
        lines = [part for line in text.split("\n") for part in textwrap.wrap(line, width)]
        if beat.kind == "result":
            colours = {"+": _GREEN, "-": _RED}
            for line in lines:
                yield _styled("  │ ", _DIM) + _styled(line, colours.get(line[0], _DIM))
            return
        mark, style = {
            "prompt": (_styled("❯", _BOLD, self._accent), _BOLD),
            "call": (_styled("●", _GREEN), _CYAN),
            "error": (_styled("■", _RED), _RED),
        }.get(beat.kind, (_styled("●", self._accent), "0"))
        yield ""
        for number, line in enumerate(lines[:_LINES_OF_A_BEAT]):
            yield f"{' ' if number else mark} {_styled(line, style)}"

    def _footer(self, columns: int) -> tuple[list[str], tuple[int, int] | None]:
        """In the harness's own manner, so that fleetui reads it as it does the real one."""
        draft = printable(self.draft).replace("\n", " ")
        is_working = self.busy_since is not None
        footer, cursor = self._screens.imitate(columns, draft, self.question, is_working)
        if self.busy_since is None or self.question:
            return footer, cursor
        seconds = time.monotonic() - self.busy_since
        spinner = _SPINNER[int(seconds / _FRAME) % len(_SPINNER)]
        status = _styled(f"{spinner} Thinking ", self._accent) + _styled(f"{seconds:.0f}s", _DIM)
        return [status, *footer], cursor and (cursor[0], cursor[1] + 1)


def _styled(text: str, *codes: str) -> str:
    return f"\x1b[{';'.join(codes)}m{text}\x1b[0m"
