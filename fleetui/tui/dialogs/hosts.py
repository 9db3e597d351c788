"""The hosts of the fleet."""

from collections.abc import Callable, Sequence

from rich.cells import cell_len
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from fleetui.model.text import age, one_line
from fleetui.model.update import Host
from fleetui.tui.dialogs.dialog import CLOSE, Choice, Dialog
from fleetui.tui.ink import ERROR, MUTED, SUCCESS, WARNING, Span, fit, ink, stack

RETIRE = Choice("r", "Retire a host")
_TITLES = ("HOST", "STATUS", "SEEN", "SESSIONS", "LIVE", "ALARMS", "VERSIONS")
_TONES = {"up": SUCCESS, "silent": ERROR, "away": MUTED, "unknown": WARNING}


class Hosts(Dialog[Choice]):
    def __init__(self, hosts: Callable[[], Sequence[Host]], *, may_retire: bool) -> None:
        super().__init__("Hosts", classes="wide")
        self._hosts, self._may_retire = hosts, may_retire
        self._table = Static(classes="table")

    def body(self) -> Sequence[Widget]:
        return [self._table]

    async def on_mount(self) -> None:
        self._redraw()
        self.set_interval(1, self._redraw)
        await self.offer([RETIRE, CLOSE] if self._may_retire else [CLOSE], CLOSE)

    def _redraw(self) -> None:
        self._table.update(_table(self._hosts()))

    def chosen(self, choice: Choice) -> None:
        self.answer(choice)


def _table(hosts: Sequence[Host]) -> Content:
    rows = [[(title, MUTED) for title in _TITLES], *map(_cells, hosts)]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*rows, strict=True)]
    lines = []
    for row, host in zip(rows, (None, *hosts), strict=True):
        cells = zip(row, widths, strict=True)
        lines.append(
            ink(*((fit(text, width) + "  ", tone) for (text, tone), width in cells)).rstrip()
        )
        for trouble in filter(None, (host.store_error, host.problem) if host else ()):
            lines.append(ink((f"  △ {one_line(trouble)}", WARNING)))
    return stack(lines)


def _cells(host: Host) -> list[Span]:
    versions = {"fleetui": host.version or "?", **host.harnesses}
    return [
        (one_line(host.name, 32), "bold"),
        (host.status, _TONES[host.status]),
        ("here" if host.is_local else "" if host.seen_ago is None else age(host.seen_ago), ""),
        (f"{host.sessions:,}", ""),
        (f"{host.live:,}", ""),
        (f"{host.alarms:,}", ERROR if host.alarms else MUTED),
        (one_line(", ".join(map(" ".join, versions.items()))), MUTED),
    ]
