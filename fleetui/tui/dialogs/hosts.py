"""The hosts of the fleet."""

from collections.abc import Callable, Sequence

from rich.cells import cell_len
from textual.content import Content
from textual.widget import Widget

from fleetui.model.details import HOST_COLUMNS, host_cells
from fleetui.model.text import one_line
from fleetui.model.update import Host
from fleetui.tui.dialogs.dialog import CLOSE, Choice, Dialog
from fleetui.tui.styling import ERROR, MUTED, SUCCESS, WARNING, StyledText, fit, styled
from fleetui.tui.widgets import LabelledLine, LabelledLines

RETIRE = Choice("r", "Retire a host")
_TONES = {"up": SUCCESS, "silent": ERROR, "away": MUTED, "unknown": WARNING}


class Hosts(Dialog[Choice]):
    """The table of hosts, kept up to date. Its result is `RETIRE`, if that was chosen."""

    def __init__(self, hosts: Callable[[], Sequence[Host]], *, may_retire: bool) -> None:
        super().__init__("Hosts", classes="wide")
        self._hosts, self._may_retire = hosts, may_retire
        self._table = LabelledLines()

    def body(self) -> Sequence[Widget]:
        return [self._table]

    def on_mount(self) -> None:
        self._redraw()
        self.set_interval(1, self._redraw)
        self.offer([RETIRE, CLOSE] if self._may_retire else [CLOSE], CLOSE)

    def _redraw(self) -> None:
        self._table.update(_table(self._hosts()))

    def chosen(self, choice: Choice) -> None:
        self.answer(choice)


def _table(hosts: Sequence[Host]) -> list[LabelledLine]:
    """The last column wraps, and under it go a host's troubles."""
    rows = [[(title, MUTED) for title in HOST_COLUMNS], *map(_cells, hosts)]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*rows, strict=True)]
    lines = []
    for (*row, last), host in zip(rows, (None, *hosts), strict=True):
        cells = (styled((fit(text, widths[at]), tone)) for at, (text, tone) in enumerate(row))
        lines.append((Content("  ").join(cells), styled(last)))
        for trouble in filter(None, (host.store_error, host.problem) if host else ()):
            lines.append((styled(), styled((f"△ {one_line(trouble)}", WARNING))))
    return lines


def _cells(host: Host) -> list[StyledText]:
    tones = {"HOST": "bold", "STATUS": _TONES[host.status], "VERSIONS": MUTED}
    tones["ALARMS"] = ERROR if host.alarms else MUTED
    cells = zip(HOST_COLUMNS, host_cells(host), strict=True)
    return [(one_line(text), tones.get(column, "")) for column, text in cells]
