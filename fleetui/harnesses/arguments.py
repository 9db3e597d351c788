"""A person's arguments for a harness: which are refused, and how later ones amend earlier ones."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from fleetui.harnesses.launching import Flags
from fleetui.harnesses.logins import holds_a_login

WITHHELD = "<a login, not remembered>"
MAYBE_A_PROMPT = "<maybe a prompt, not remembered>"
_FLAG = re.compile(r"--[\w-]+(?==|$)|-[A-Za-z]")


class Argument(NamedTuple):
    """A flag with its values, or a bare word, which has no `flag`."""

    flag: str | None
    """By its usual name, whichever alias was typed."""
    words: tuple[str, ...]

    @property
    def value(self) -> str:
        joined = _FLAG.sub("", self.words[0], count=1).removeprefix("=")
        return " ".join(filter(None, (joined, *self.words[1:])))


def parse(words: Sequence[str], flags: Flags) -> list[Argument]:
    arguments: list[Argument] = []
    wants_value = False
    for word in words:
        is_sentence = wants_value and re.match(r"-\w+\s", word)
        if found := None if is_sentence else _FLAG.match(word):
            flag = flags.aliases.get(found[0], found[0])
            arguments.append(Argument(flag, (word,)))
            wants_value = word == found[0] and flag not in flags.switches
        elif wants_value and word != "--":
            last = arguments.pop()
            arguments.append(Argument(last.flag, (*last.words, word)))
            wants_value = last.flag in flags.lists
        else:
            arguments.append(Argument(None, (word,)))
            wants_value = False
    return arguments


def words_of(arguments: Iterable[Argument]) -> tuple[str, ...]:
    return tuple(word for argument in arguments for word in argument.words)


def objections(arguments: Iterable[Argument], flags: Flags) -> Iterator[str]:
    """A bare word is named by its place: it may be a prompt, and refusals become events."""
    place = 1
    for argument in arguments:
        if argument.flag is None:
            yield f"Argument {place} would be taken for a session, a prompt or a command."
        elif reason := flags.refused.get(argument.flag):
            yield f"{argument.flag} {reason}."
        place += len(argument.words)


def bypasses(argument: Argument, flags: Flags) -> bool:
    pattern = flags.bypassing.get(argument.flag or "")
    return pattern is not None and re.fullmatch(pattern, argument.value) is not None


def without_bypass(arguments: Iterable[Argument], flags: Flags) -> list[Argument]:
    return [argument for argument in arguments if not bypasses(argument, flags)]


def left_by(later: Sequence[Argument], earlier: Iterable[Argument], flags: Flags) -> list[Argument]:
    """The earlier arguments that the later ones do not take the place of."""
    return [old for old in earlier if not any(_replaces(new, old, flags) for new in later)]


def _replaces(new: Argument, old: Argument, flags: Flags) -> bool:
    if new.flag != old.flag:
        # A switch that turns approvals off contradicts any flag that chooses among them.
        pair = {new.flag, old.flag}
        return pair <= flags.modes and not pair.isdisjoint(flags.switches)
    if new.flag in flags.keyed:
        return new.value.partition("=")[0].strip() == old.value.partition("=")[0].strip()
    is_added = new.flag is None or (new.flag in flags.adding and WITHHELD not in old.value)
    return new.words == old.words if is_added else True


def to_remember(arguments: Iterable[Argument], flags: Flags) -> tuple[str, ...]:
    """Less those that are for one start only. One that holds a login leaves only its name."""
    return words_of(
        _withheld(argument, flags) if holds_a_login(" ".join(argument.words)) else argument
        for argument in arguments
        if argument.flag not in flags.once
    )


def less_its_prompt(words: Sequence[str], flags: Flags) -> list[Argument]:
    """The flags of a command line that a person typed, less those that are refused.

    An unknown flag may be a switch, and the word after it the prompt. So that word is withheld
    if it is the last or has a space in it, unless the prompt comes after `--`.
    """
    before = list(takewhile("--".__ne__, words))
    arguments, has_its_prompt = parse(before, flags), len(words) > len(before) + 1
    kept = []
    for argument in arguments:
        if argument.flag is None or argument.flag in flags.refused:
            continue
        is_unsure = not (has_its_prompt or flags.knows(argument.flag)) and len(argument.words) > 1
        if is_unsure and (argument is arguments[-1] or re.search(r"\s", argument.value)):
            kept.append(Argument(argument.flag, (argument.flag, MAYBE_A_PROMPT)))
        else:
            kept.append(argument)
    return kept


def _withheld(argument: Argument, flags: Flags) -> Argument:
    key = f"{argument.value.partition('=')[0]}=" if argument.flag in flags.keyed else ""
    return Argument(argument.flag, (argument.flag or "", key + WITHHELD))
