"""Judging the arguments that a person passes through to a harness."""

import re
from collections.abc import Iterator, Sequence

from fleetui.harnesses.launching import Flags
from fleetui.model.plan import Check


def check_extra(extra: Sequence[str], flags: Flags) -> Check:
    if objections := list(_objections(extra, flags)):
        return Check("arguments", False, " ".join(objections), "Leave that out after `--`.")
    return Check("arguments", True, "The extra arguments select no session.")


def _objections(extra: Sequence[str], flags: Flags) -> Iterator[str]:
    """A bare word is named by its place: it may be a prompt, and refusals become events."""
    wants_value: str | None = None
    for place, word in enumerate(extra, 1):
        is_sentence = wants_value and re.match(r"-\w+\s", word)
        flag = None if is_sentence else re.match(r"--[\w-]+(?==|$)|-[A-Za-z]", word)
        if flag and (reason := flags.refused.get(flag[0])):
            yield f"{flag[0]} {reason}."
        if flag:
            wants_value = word if word == flag[0] and word not in flags.switches else None
        elif wants_value is None or word == "--":
            yield f"Extra argument {place} would be taken for a session, a prompt or a command."
        elif wants_value not in flags.lists:
            wants_value = None
