"""Every key, and what the words on the board mean."""

from collections.abc import Sequence

from textual.binding import Binding
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widget import Widget
from textual.widgets import Static

from fleetui.tui.columns import BARS
from fleetui.tui.dialogs.dialog import CLOSE, Dialog
from fleetui.tui.keymap import Keymap
from fleetui.tui.styling import KEY, styled
from fleetui.tui.widgets import LabelledLines

_LEGEND = {
    "True copy": {
        "both": "local and store agree",
        "local": "trust the local file",
        "store": "trust the store",
        "diverged": "each has its own turns",
        "unknown": "it cannot be told yet",
    },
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
        "~": "damaged, or folder gone",
        "*": "finished, and unread",
        "●": "marked",
        "±↑2": "uncommitted; commits ahead",
        BARS["pty"][1:6]: "terminal output",
        BARS["appends"]: "appends to a transcript",
        "~$": "an estimated cost",
    },
    "Filters": {
        "state:": "waiting  or  working,idle",
        "mirror:": "dropped, alarm  or  !off",
        "harness:": "and host: repo: ticket:",
        "is:": "archived, empty",
        "age:": "<2h, >7d",
        "words": "in titles and in turns",
    },
}
_COLUMN = 38
_MOST_COLUMNS = 4


class Help(Dialog[None]):
    """The keys in force and the legend, in as many columns as fit."""

    BINDINGS = [Binding("question_mark,q", "cancel")]

    def __init__(self, keymap: Keymap) -> None:
        super().__init__("Keys", classes="wide")
        self._keymap = keymap

    def body(self) -> Sequence[Widget]:
        keys = {
            title: {
                self._keymap.shown(name, 2 if title == "Move" else 1): action.summary
                for name, action in section.items()
            }
            for title, section in self._keymap.sections.items()
        }
        count = max(min(self.app.size.width // _COLUMN, _MOST_COLUMNS), 1)
        columns, heights = [list[Widget]() for _ in range(count)], [0] * count
        for title, lines in (keys | _LEGEND).items():
            shortest = heights.index(min(heights))
            entries = ((styled((term, KEY)), styled(meaning)) for term, meaning in lines.items())
            columns[shortest] += (Static(title, classes="title"), LabelledLines(entries))
            heights[shortest] += len(lines) + 2
        return [HorizontalGroup(*(VerticalGroup(*column) for column in columns), id="columns")]

    def on_mount(self) -> None:
        self.offer([CLOSE], CLOSE)
