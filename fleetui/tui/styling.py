"""Styled text. What a session wrote only ever reaches the screen through here, as plain text."""

from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size
from textual.content import Content

from fleetui.model import labels
from fleetui.model.session import Session
from fleetui.model.text import one_line, printable

MUTED, ACCENT, ERROR, WARNING, SUCCESS = "$text-muted", "$primary", "$error", "$warning", "$success"
TONES = (MUTED, ACCENT, ERROR, WARNING, SUCCESS)
KEY = f"bold {ACCENT}"
STATE_TONES = {
    "working": SUCCESS,
    "waiting": WARNING,
    "failed": ERROR,
    "running_away": WARNING,
    "stalled": WARNING,
    "abandoned": WARNING,
    "limited": WARNING,
    "unread": ACCENT,
    "stopped": MUTED,
    "unknown": MUTED,
}

StyledText = tuple[str, str]
"""Text and its style."""


def styled(*parts: str | StyledText) -> Content:
    spans = ((part, "") if isinstance(part, str) else part for part in parts)
    return Content.assemble(*((printable(text), style) for text, style in spans))


def stack(lines: Iterable[Content]) -> Content:
    return Content("\n").join(lines)


def hints(pairs: Iterable[tuple[str, str]]) -> Content:
    """`r resume   a attach`, from keys and what they do."""
    return Content("   ").join(styled((key, KEY), f" {label}") for key, label in pairs)


def fit(text: str, width: int, *, right: bool = False) -> str:
    """One printable line of exactly `width` cells."""
    text = one_line(text, width * 2 + 2)
    spare = width - cell_len(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…" if width else ""
    return " " * spare + text if right else text + " " * spare


def sentence(text: str) -> str:
    """A reason or an error, made fit to stand among sentences."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "!", "?", "…")) else ".")


def compact(number: int) -> str:
    """`950`, `12k`, `3.4M`."""
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= size:
            return f"{number / size:.1f}{unit}" if number < 10 * size else f"{number // size}{unit}"
    return str(number)


def short_name(session: Session) -> str:
    """What a person calls a session where there is no room for its row."""
    place = labels.place_label(session)
    unnamed = f"{session.harness} in {place}" if place else session.id[:8]
    return one_line(session.ticket or session.title or unnamed, 40)


def mirror_tone(session: Session) -> str:
    if session.alarm:
        return ERROR
    return {"synced": SUCCESS, "behind": WARNING, "off": MUTED}.get(session.mirror, "")
