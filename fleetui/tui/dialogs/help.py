"""Every key, and what the words on the board mean."""

from collections.abc import Sequence

from textual.binding import Binding
from textual.containers import ItemGrid
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from fleetui.tui.actions import SECTIONS
from fleetui.tui.columns import BARS
from fleetui.tui.dialogs.dialog import CLOSE, Dialog
from fleetui.tui.ink import KEY, MUTED, ink, stack
from fleetui.tui.keymap import Keymap

_LEGEND = {
    "Mirror": {
        "synced": "the store has all of it",
        "pending": "a turn is on its way",
        "behind": "nothing mirrored the tail",
        "dropped": "the store has holes",
        "lost": "entries are in no copy",
        "sole": "only the store has it",
        "off": "not expected in the store",
    },
    "Signs": {
        "!": "a copy is in danger",
        "?": "the agent needs you",
        "●": "marked",
        BARS["pty"][1:6]: "terminal output",
        BARS["appends"]: "appends to a transcript",
        "~$": "an estimated cost",
    },
    "Filters": {
        "state:": "waiting, working,idle",
        "mirror:": "dropped, alarm, !off",
        "harness:": "and host: repo: ticket:",
        "age:": "<2h, >7d",
        "words": "in titles and conversations",
    },
}
_COLUMN = 36


class Help(Dialog[None]):
    BINDINGS = [Binding("question_mark,q", "dismiss")]

    def __init__(self, keymap: Keymap) -> None:
        super().__init__("Keys", classes="wide")
        self._keymap = keymap

    def body(self) -> Sequence[Widget]:
        keys = {
            title: {self._keymap.shown(name, 2): one.summary for name, one in section.items()}
            for title, section in SECTIONS.items()
        }
        sections = (Static(_section(title, lines)) for title, lines in (keys | _LEGEND).items())
        return [ItemGrid(*sections, min_column_width=_COLUMN)]

    async def on_mount(self) -> None:
        self.query_one("#box").border_subtitle = "↑↓ scroll"
        await self.offer([CLOSE], CLOSE)


def _section(title: str, lines: dict[str, str]) -> Content:
    width = max(map(len, lines))
    entries = (ink((f"{term:>{width}}", KEY), f" {meaning}") for term, meaning in lines.items())
    return stack([ink((title, f"bold {MUTED}")), *entries])
