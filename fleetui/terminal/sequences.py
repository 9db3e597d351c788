"""The grammar of terminal output, and cutting a stream of it where no sequence is split."""

import codecs
import re

LONGEST = 16_384
"""A longer sequence, such as an image, is skipped."""

_CSI = r"\x1b\[(?P<private>[<-?]?)(?P<numbers>[0-?]*+)(?P<command>[ -/]*+[@-~])"
_STRING = r"\x1b[\]PX^_][^\x07\x18\x1a\x1b]*+"
TOKEN = re.compile(
    rf"(?P<text>[^\x00-\x1f\x7f-\x9f]{{1,256}})|{_CSI}|{_STRING}|\x1b\[[0-?]*+[ -/]*+"
    r"|\x1b(?P<escape>[ -/]*+[0-~])|(?P<control>.)",
    re.DOTALL,
)
"""Matches anywhere. Strings (titles, links, images) and broken sequences match no group."""

_UNFINISHED = re.compile(rf"(?:{_STRING}\x1b?|\x1b(?:\[[0-?]*+)?[ -/]*+)\Z")
_IGNORED_STRING = "\x1b_"


class Splitter:
    """Turns bytes into text that ends between sequences, and holds the rest back."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    @property
    def held(self) -> bytes:
        return self._held.encode() + self._decoder.getstate()[0]

    def feed(self, data: bytes) -> str:
        text, self._held = self._held + self._decoder.decode(data), ""
        # A final ESC may begin the terminator of a string that an earlier ESC began.
        start = max(0, text.rfind("\x1b", 0, -1))
        if unfinished := _UNFINISHED.search(text, start):
            text, self._held = text[: unfinished.start()], unfinished[0]
            if len(self._held) > LONGEST:
                self._held = _IGNORED_STRING + ("\x1b" if self._held.endswith("\x1b") else "")
        return text


def parameters(numbers: str) -> list[int]:
    """`1;;30` as [1, 0, 30]. Whatever is not a small number is 0, which means the default."""
    return [number(word) for word in numbers.split(";", 32)]


def number(word: str) -> int:
    return int(word) if word.isdigit() and len(word) <= 5 else 0
