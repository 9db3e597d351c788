"""Picking one of a list by typing part of it: the palette, and every smaller menu."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from fleetui.model.text import one_line
from fleetui.tui.dialogs.dialog import Modal
from fleetui.tui.styling import KEY, MUTED, fit, styled

_WIDEST_NAME = 32


class Item(NamedTuple):
    """One line of a `Chooser`."""

    name: str
    note: str = ""
    key: str = ""
    dimmed: bool = False


class Chooser(Modal[str]):
    """Its result is the name of the item."""

    BINDINGS = [
        Binding("down,tab,ctrl+n", "step(1)"),
        Binding("up,shift+tab,ctrl+p", "step(-1)"),
    ]

    def __init__(
        self,
        title: str,
        items: Sequence[Item],
        current: str | None = None,
        on_highlight: Callable[[str], object] = lambda name: None,
    ) -> None:
        super().__init__()
        self._heading, self._items, self._current = title, items, current
        self._on_highlight = on_highlight
        self._shown = items
        self._options = OptionList(compact=True)
        self._options.can_focus = False

    def compose(self) -> ComposeResult:
        with Vertical(id="box") as box:
            box.border_title = styled(one_line(self._heading))
            box.border_subtitle = styled("↑↓ choose · enter accept · esc cancel")
            yield Input(placeholder="type to narrow", compact=True)
            yield self._options

    def on_mount(self) -> None:
        self.set_focus(typed := self.query_one(Input))
        typed.cursor_blink = False
        self._list(self._items)
        names = [item.name for item in self._items]
        self._options.highlighted = names.index(self._current) if self._current in names else 0

    def on_input_changed(self, event: Input.Changed) -> None:
        typed = event.value.strip().casefold()
        texts = ((item, f"{item.name} {item.note}".casefold()) for item in self._items)
        found = [item for item, text in texts if all(word in text for word in typed.split())]
        self._list(sorted(found, key=lambda item: not item.name.casefold().startswith(typed)))
        self._options.highlighted = 0

    def _list(self, items: Sequence[Item]) -> None:
        self._shown = items
        self._options.set_options(Option(self._line(item)) for item in items)

    def _line(self, item: Item) -> Content:
        name_width = min(max(cell_len(item.name) for item in self._items), _WIDEST_NAME)
        key_width = max(len(item.key) for item in self._items)
        return styled(
            (f"{item.key:>{key_width}}  " if key_width else "", MUTED if item.dimmed else KEY),
            (fit(item.name, name_width), MUTED if item.dimmed else ""),
            (f"  {one_line(item.note)}", MUTED),
        )

    def action_step(self, step: int) -> None:
        if self._shown:
            self._options.highlighted = ((self._options.highlighted or 0) + step) % len(self._shown)

    def on_option_list_option_highlighted(self) -> None:
        if self._options.highlighted is not None:
            self._on_highlight(self._shown[self._options.highlighted].name)

    def on_input_submitted(self) -> None:
        if self._options.highlighted is not None:
            self.answer(self._shown[self._options.highlighted].name)

    on_option_list_option_selected = on_input_submitted
