"""Printing: JSON for programs, tables that fit for terminals, plain text for pipes."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import msgspec

from fleetui import log
from fleetui.model.errors import Refused
from fleetui.model.text import one_line, printable

_GAP = "  "
_NARROWEST = 12
_CELL_LIMIT = 4_096
_LOG_LINES = 50
_ENCODED_AT_ONCE = 200


def print_json(value: object) -> None:
    """One line of JSON."""
    _write_json(msgspec.json.encode(value), b"\n")


def print_json_list(values: Iterable[object]) -> None:
    """As `print_json`, for a list that may be too long to hold."""
    remaining, start = iter(values), b"["
    while some := list(islice(remaining, _ENCODED_AT_ONCE)):
        _write_json(start, msgspec.json.encode(some)[1:-1])
        start = b","
    _write_json(b"[]\n" if start == b"[" else b"]\n")


def _write_json(*texts: bytes) -> None:
    """On a terminal, what JSON allows raw but a terminal obeys is escaped."""
    sys.stdout.flush()
    for text in texts:
        if sys.stdout.isatty():
            unsafe = "[\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
            text = re.sub(unsafe, lambda found: f"\\u{ord(found[0]):04x}", text.decode()).encode()
        sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def show_log(state_folder: str, *, follow: bool) -> None:
    """`--verbose`: the end of the log, and with `follow` each line that this process adds."""
    for line in log.last_lines(state_folder, _LOG_LINES):
        _print_log_line(line)
    if follow:
        log.listeners.append(_print_log_line)


def _print_log_line(line: str) -> None:
    with suppress(OSError):  # The log still has it, and the work that failed must go on.
        warn(line)


def confirm(question: str) -> None:
    """Go on only if a person at a terminal says yes."""
    if not sys.stdin.isatty():
        raise Refused("nothing was changed: there is no terminal to confirm on; add --yes")
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Refused("nothing was changed")


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], shrink: Sequence[str] = ()
) -> None:
    """Aligned columns. On a terminal, those named in `shrink` are cut to make the table fit."""
    lines = [list(header), *([one_line(cell, _CELL_LIMIT) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        room = (os.get_terminal_size().columns or 80) - len(_GAP) * (len(widths) - 1)
        flexible = [header.index(name) for name in shrink]
        while flexible and sum(widths) > room:
            widest = max(flexible, key=widths.__getitem__)
            if widths[widest] <= _NARROWEST:
                break
            widths[widest] -= 1
    print("\n".join(_GAP.join(map(_fit, line, widths)).rstrip() for line in lines))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(0, int(wcswidth(text)))


def _fit(text: str, width: int) -> str:
    if _width(text) > width:
        text = text[: width - 1]
        while _width(text) >= width:
            text = text[:-1]
        text += "…"
    return text + " " * (width - _width(text))


def show_progress(step: tuple[int, int], what: str = "reading sessions") -> None:
    """A counter on a terminal's standard error, which clears itself at the end."""
    done, total = step
    if sys.stderr.isatty():
        line = f"{what}: {done:,} of {total:,}" if done < total else ""
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
