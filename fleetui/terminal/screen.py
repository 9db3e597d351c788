"""A picture of a terminal: text in styles, with no escape sequence left in it."""

from typing import Literal

from msgspec import Struct

Size = tuple[int, int]
"""Columns and rows."""
Colour = int | str | None
"""An index into the 256-colour palette, `#rrggbb`, or None for the terminal's own."""

FLAG_CODES = {"bold": 1, "dim": 2, "italic": 3, "underline": 4, "reverse": 7, "strike": 9}


class Style(Struct, frozen=True, omit_defaults=True, gc=False, cache_hash=True):
    """The colours and attributes of some text."""

    fg: Colour = None
    bg: Colour = None
    bold: bool = False
    dim: bool = False
    italic: bool = False
    underline: bool = False
    reverse: bool = False
    strike: bool = False

    @property
    def ansi(self) -> str:
        """The sequence that selects this style, whichever came before."""
        flags = "".join(f";{code}" for flag, code in FLAG_CODES.items() if getattr(self, flag))
        return f"\x1b[0{flags}{_colour_codes(self.fg, 30)}{_colour_codes(self.bg, 40)}m"


PLAIN = Style()


class Span(Struct, frozen=True, omit_defaults=True, gc=False):
    """A stretch of a row in one style."""

    text: str
    style: Style = PLAIN


class Screen(Struct, kw_only=True):
    """What a terminal shows at one moment."""

    columns: int
    lines: list[list[Span]]
    """One for each row, without its trailing blanks."""
    cursor: tuple[int, int] | None = None
    """Column and row, from 0. None while it is hidden."""
    source: Literal["live", "ended", "tmux"] = "live"
    exit_code: int | None = None
    title: str = ""

    @property
    def text(self) -> str:
        rows = ("".join(span.text for span in line).rstrip() for line in self.lines)
        return "\n".join(rows).rstrip()


def coloured(line: list[Span]) -> str:
    """A row for a terminal. Its only escapes are the styles, which are made anew."""
    return "".join(span.style.ansi + span.text for span in line) + PLAIN.ansi


def _colour_codes(colour: Colour, base: int) -> str:
    if colour is None:
        return ""
    if isinstance(colour, str):
        return f";{base + 8};2;" + ";".join(map(str, bytes.fromhex(colour[1:])))
    if colour < 16:
        return f";{base + colour % 8 + colour // 8 * 60}"
    return f";{base + 8};5;{colour}"
