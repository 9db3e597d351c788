"""The filter in front of pyte: only well-formed commands that it gets right ever reach it.

pyte's own parser prints the insides of sequences that it does not know, obeys `ESC[>4;2m` as a
style, and raises on a wrong number of parameters.
"""

from collections.abc import Callable, Iterator

import pyte

from fleetui.terminal.grid import Grid
from fleetui.terminal.modes import ALTERNATE_SCREENS, CURSOR, WRAP
from fleetui.terminal.pens import restyled
from fleetui.terminal.sequences import TOKEN, parameters

_STEP = 128
_LONGEST_STYLE = 256
_PRIVATE_MODES = {WRAP, CURSOR}
_PUBLIC_MODES = {4, 20}
"""Inserting, and a carriage return with each line feed."""


def _handlers(names: dict[str, str], leave_out: str) -> dict[str, Callable[..., None]]:
    return {key: getattr(Grid, name) for key, name in names.items() if key not in leave_out}


_CONTROLS = _handlers(pyte.Stream.basic, "\x0e\x0f")
_ESCAPES = _handlers(pyte.Stream.escape, "")
_COMMANDS = _handlers(
    pyte.Stream.csi
    | {"`": "cursor_to_column", "b": "repeat", "r": "set_region"}
    | {"S": "scroll_up", "T": "scroll_down"},
    "chlmn",
)
_TAKE_TWO = "Hfr"


def paint(grid: Grid, text: str) -> None:
    for _ in paint_in_steps(grid, text):
        pass


def paint_in_steps(grid: Grid, text: str) -> Iterator[None]:
    """Apply some output, pausing often enough for the caller to do other work."""
    pause_at = _STEP
    for token in TOKEN.finditer(text):
        kind = token.lastgroup
        if kind == "text":
            grid.draw(token[0])
        elif kind == "command":
            _obey(grid, *token.group("private", "numbers", "command"))
        elif kind and (handler := (_ESCAPES if kind == "escape" else _CONTROLS).get(token[kind])):
            handler(grid)
        if token.end() > pause_at:
            pause_at = token.end() + _STEP
            yield


def _obey(grid: Grid, private: str, numbers: str, command: str) -> None:
    if command in ("h", "l") and private in ("", "?"):
        for mode in parameters(numbers):
            if private and mode in ALTERNATE_SCREENS:
                grid.use_alternate(command == "h")
            elif mode in (_PRIVATE_MODES if private else _PUBLIC_MODES):
                (grid.set_mode if command == "h" else grid.reset_mode)(mode, private=bool(private))
    elif private:
        return
    elif command == "m" and len(numbers) <= _LONGEST_STYLE:
        grid.cursor.attrs = restyled(grid.cursor.attrs, numbers)
    elif command in ("s", "u") and not numbers:
        (grid.save_cursor if command == "s" else grid.restore_cursor)()
    elif handler := _COMMANDS.get(command):
        handler(grid, *parameters(numbers)[: 2 if command in _TAKE_TWO else 1])
