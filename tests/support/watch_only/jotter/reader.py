"""Each line is one thing that the user or the agent said."""

from msgspec import Struct

from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.harnesses.reading import TITLE_LIMIT, Reading

REPLACED: frozenset[str] = frozenset()


class _Jotting(Struct):
    by: str = ""
    text: str = ""
    cwd: str | None = None


def fold(reading: Reading, kind: str, chunk: bytes) -> None:
    facts = reading.facts
    lines, ids = numbered_lines(chunk, facts.entries)
    for index, jotting in LineDecoder(_Jotting).by_line(lines, chunk, reading.note_damage):
        facts.has_conversation, facts.cwd = True, facts.cwd or jotting.cwd
        if jotting.by == "user":
            facts.turn, facts.first_prompt = (
                "open",
                facts.first_prompt or jotting.text[:TITLE_LIMIT],
            )
        else:
            facts.turn = "closed"
            reading.end_turn(facts.entries + index + 1, None)
    facts.entries += len(ids)
    reading.added.ids += ids
