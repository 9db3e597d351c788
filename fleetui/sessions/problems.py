"""Trouble in a session's transcript that a resume will meet, said on its row and in its plan."""

from fleetui.harnesses.reading import Facts
from fleetui.model.failures import CAUSES
from fleetui.observe.cursor import is_compressed
from fleetui.observe.indexing.source import Source
from fleetui.verdicts.copies import Copy

OBSOLETE = "It is in a format that its harness no longer opens, so it cannot be resumed."
_BLANK_TAIL = 4
"""Bytes that may follow the last line and be no entry, such as an editor's `\\r` or BOM."""


def failure(facts: Facts) -> str | None:
    if facts.failure is None or facts.turn != "closed":
        return None
    turns = "turn" if facts.failed_turns == 1 else f"{facts.failed_turns:,} turns"
    return f"Its last {turns} failed: {CAUSES[facts.failure]}."


def cut_short(copy: Copy | None) -> Source | None:
    """Its transcript, if that ends in part of a line. While it is being written, that is normal."""
    main = copy.main if copy else None
    if main is None or isinstance(main.version, str) or main.facts.error:
        return None
    is_cut = main.version[1] - main.offset > _BLANK_TAIL and not is_compressed(main.path)
    return main if is_cut else None


def problems_of(facts: Facts, local: Copy | None, *, has_writer: bool) -> tuple[str, ...]:
    problems = [failure(facts), OBSOLETE if facts.is_obsolete else None]
    if not has_writer and (cut := cut_short(local)):
        problems.append(f"Its last line was cut short, at byte {cut.offset:,} of {cut.path}")
    return tuple(filter(None, problems))
