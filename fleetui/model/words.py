"""Finding words in text, whatever their case, width or Unicode composition."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from unicodedata import normalize


def fold(text: str) -> str:
    return text.lower() if text.isascii() else normalize("NFKC", text).casefold()


def spans(text: str, words: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Where in `text` any of the words are, in order."""
    folded, found = fold(text), []
    for word in filter(None, map(fold, words)):
        end = 0
        while (start := folded.find(word, end)) >= 0:
            end = start + len(word)
            found.append((start, end))
    for span in sorted(found):
        yield span if len(folded) == len(text) else _unfolded(text, *span)


def _unfolded(text: str, start: int, end: int) -> tuple[int, int]:
    def folded_length(length: int) -> int:
        return len(fold(text[:length]))

    lengths = range(len(text) + 1)
    first = bisect_right(lengths, start, key=folded_length) - 1
    last = bisect_right(lengths, end, key=folded_length) - 1
    return first, max(last, bisect_left(lengths, end, key=folded_length))
