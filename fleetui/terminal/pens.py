"""pyte's cell attributes. Its own reading of SGR loses faint text, palette indexes and colons."""

from functools import lru_cache
from typing import Any

from pyte.screens import Char

from fleetui.terminal.screen import Colour, Style
from fleetui.terminal.sequences import number

BLANK = Char(" ")
# pyte has no field for faint text, which agents use much. Blinking, which none uses, gives way.
_FIELDS = {1: "bold", 2: "blink", 3: "italics", 4: "underscore", 7: "reverse", 9: "strikethrough"}
_CHANGES: dict[int, dict[str, Any]] = {
    0: BLANK._asdict(),
    **{code: {field: True} for code, field in _FIELDS.items()},
    **{code + 20: {field: False} for code, field in _FIELDS.items()},
    21: {"underscore": True},
    22: {"bold": False, "blink": False},
    **{first + n: {"fg": str(shift + n)} for first, shift in ((30, 0), (90, 8)) for n in range(8)},
    **{first + n: {"bg": str(shift + n)} for first, shift in ((40, 0), (100, 8)) for n in range(8)},
    39: {"fg": BLANK.fg},
    49: {"bg": BLANK.bg},
}
_EXTENDED = {38: "fg", 48: "bg", 58: None}
_VALUES_IN_FORM = {5: 1, 2: 3}


@lru_cache(maxsize=512)
def restyled(pen: Char, codes: str) -> Char:
    """The pen after `ESC [ codes m`."""
    changes: dict[str, Any] = {}
    groups = (list(map(number, word.split(":"))) for word in codes.split(";"))
    for code, *values in groups:
        if code not in _EXTENDED:
            changes |= _CHANGES.get(24 if (code, values) == (4, [0]) else code, {})
            continue
        if not values:
            values = next(groups, [0])
            values += (next(groups, [0])[0] for _ in range(_VALUES_IN_FORM.get(values[0], 0)))
        if (field := _EXTENDED[code]) and (colour := _extended_colour(*values)):
            changes[field] = colour
    return pen._replace(**changes)


def _extended_colour(form: int, *values: int) -> str | None:
    if len(values) < _VALUES_IN_FORM.get(form, 99) or max(values) > 255:
        return None
    return str(values[0]) if form == 5 else "#" + bytes(values[-3:]).hex()


@lru_cache(maxsize=512)
def style_of(attributes: tuple[Any, ...]) -> Style:
    """For a cell less its character."""
    pen = Char("", *attributes)
    return Style(
        _colour(pen.fg),
        _colour(pen.bg),
        bold=pen.bold,
        dim=pen.blink,
        italic=pen.italics,
        underline=pen.underscore,
        reverse=pen.reverse,
        strike=pen.strikethrough,
    )


def _colour(name: str) -> Colour:
    return int(name) if name.isdigit() else name if name.startswith("#") else None
