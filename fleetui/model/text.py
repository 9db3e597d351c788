"""Making text from sessions, logs and URLs safe and short enough to show."""

import re
from collections.abc import Collection

_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_ESCAPE_SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"


def printable(text: str) -> str:
    """Text with its lines kept, but no terminal escape, control or bidi override."""
    if text.isprintable():
        return text
    text = re.sub(_ESCAPE_SEQUENCE, "", text.replace("\r\n", "\n")).expandtabs(4)
    return re.sub(f"[{_UNSAFE}]", "\ufffd", text)


def is_encodable(path: str) -> bool:
    """False for a file name that is not UTF-8, which no index or JSON could hold."""
    return path.isascii() or not re.search("[\ud800-\udfff]", path)


def one_line(text: str, limit: int = 200) -> str:
    """Printable text on one line, of at most `limit` characters."""
    line = printable(" ".join(text[: limit * 4].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def redact(text: str) -> str:
    """Text with the password of every URL or connection string in it hidden."""
    text = re.sub(r"(://[^:/@\s]*:)\S*@", r"\1***@", text)
    return re.sub(r"(?i)((?:password|secret|token)\w*=)[^&\s]+", r"\1***", text)


def count(number: int, singular: str, many: str = "") -> str:
    """`1 entry`, `2 entries`."""
    return f"{number:,} {singular if number == 1 else many or singular + 's'}"


def entries(number: int) -> str:
    return count(number, "entry", "entries")


def age(seconds: float) -> str:
    """A duration in its largest whole unit: `4s`, `2m`, `3h`, `12d`."""
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def release_numbers(version: str) -> tuple[int, ...]:
    """`(2, 1, 358)` from `2.1.358 (Claude Code)`, for comparing releases."""
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:3]))


def nearest(word: str, choices: Collection[str]) -> str | None:
    """The choice that a mistyped word was probably meant to be."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(word.lower(), choices, n=1)), None)


def suggestion(word: str, choices: Collection[str]) -> str | None:
    return f"did you mean `{meant}`?" if (meant := nearest(word, choices)) else None
