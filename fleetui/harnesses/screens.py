"""The `screens` facet: what a harness's terminal shows, and how its input box takes text.

Reading is pure, and errs towards "not known": nothing is typed on a screen that is not recognised.
"""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from fleetui.model.dialogs import AgentDialog, Decision, DialogChoice

_NUMBERED = re.compile(r" *(?P<mark>[❯›] +)?(?:[↑↓] +)?(?P<key>[1-9])\. (?P<words>.*)")


class Capture(NamedTuple):
    """A terminal at one moment."""

    rows: Sequence[str]
    """Without their trailing blanks."""
    undimmed: Sequence[str]
    """The same, with blanks for dim text: a hint in an empty input box is dim."""
    cursor: tuple[int, int] | None
    """Column and row. None while it is hidden."""
    title: str = ""


class InputBox(NamedTuple):
    """Where a prompt is typed."""

    text: str
    """As it is shown: wrapped, and with labels in place of long pastes."""
    is_cut: bool = False
    """It has more lines than it shows."""
    is_shell: bool = False
    """What is typed would run as a shell command."""
    has_stash: bool = False
    """A draft is stashed. It comes back after the next prompt, and another would replace it."""


class AgentView(NamedTuple):
    """What a screen means. With neither a box nor a dialog, it is not recognised."""

    box: InputBox | None = None
    dialog: AgentDialog | None = None
    is_working: bool = False
    has_queue: bool = False
    """Messages are waiting for the turn to pause or end."""
    is_starting: bool = False
    """The box may be taking text, and ignoring Enter."""
    escape_shields_enter: bool = False
    """Escape does nothing now, and would take the keyboard from a dialog that has just opened."""
    keys_to_dialog: tuple[str, ...] = ()
    """These give the dialog the keyboard, if it does not have it."""
    keys_to_own_words: tuple[str, ...] = ()
    """These open a question's field for an answer that is not among its choices."""
    own_words: str | None = None
    """What that field holds, while it has the keyboard."""


class InputHabits(NamedTuple):
    """How a harness treats keys and text."""

    interrupt_key: str
    set_aside_key: str
    """It empties the input box, and keeps the draft."""
    draft_is: str
    """Where that draft then is, to finish the sentence "Its draft is …"."""
    paste_label: str
    """A pattern for what the box shows in place of a long paste or an image."""
    unknown_command: str | None = None
    """What it prints for a `{command}` that it lacks. None if the model is sent that as text."""
    echoes_commands: bool = False
    """A command is shown in the conversation, once it has been taken or turned down."""
    quitting_words: frozenset[str] = frozenset()
    """As a whole prompt, each ends the program."""
    expands_tabs: bool = False
    inline_paste: tuple[int, int] | None = None
    """The most characters and line ends in a paste that the model is not told was pasted."""
    reports_dialogs: bool = False
    """Its `liveness` tells when a dialog is open, so its screen need not be watched."""


class Screens(Protocol):
    """The facet's module."""

    HABITS: InputHabits

    def read(self, capture: Capture) -> AgentView: ...

    def imitate(
        self, columns: int, draft: str, approval: str | None, is_working: bool
    ) -> tuple[list[str], tuple[int, int] | None]:
        """The foot of a screen that `read` understands, and the cursor in it, for the demo.

        `approval` is a command that waits for one. Choice 1 approves it, and 2 denies it.
        """


def numbered_choices(rows: Sequence[str]) -> tuple[int, tuple[DialogChoice, ...]]:
    """The last list that counts from 1, and its first row. What is being asked may hold another."""
    found = [_NUMBERED.fullmatch(row) for row in rows]
    starts = [at for at, match in enumerate(found) if match and match["key"] == "1"]
    if not starts:
        return len(rows), ()
    choices: list[DialogChoice] = []
    for row, match in zip(rows[starts[-1] :], found[starts[-1] :], strict=True):
        if match and int(match["key"]) == len(choices) + 1:
            choices.append(choice_of(match["key"], match["words"], bool(match["mark"])))
        elif row.startswith("    "):
            choices[-1] = replace(choices[-1], detail=f"{choices[-1].detail} {row.strip()}".strip())
        else:
            break
    return starts[-1], tuple(choices)


def choice_of(key: str, words: str, is_selected: bool) -> DialogChoice:
    label, _, detail = words.strip().partition("  ")
    return DialogChoice(key, label, detail.strip(), is_selected=is_selected)


def with_decisions(
    choices: Iterable[DialogChoice], labels: Mapping[Decision, Sequence[str]]
) -> tuple[DialogChoice, ...] | None:
    """None unless each decision is there. Labels count whole, and the first that is found wins."""
    by_words = {f"{choice.label} {choice.detail}".strip(): choice for choice in choices}
    for decision, wanted in labels.items():
        if not (words := next((label for label in wanted if label in by_words), None)):
            return None
        by_words[words] = replace(by_words[words], meaning=decision)
    return tuple(by_words.values())


def passage(rows: Iterable[str]) -> str:
    """Rows as text, without their margin, blank rows and rules."""
    return textwrap.dedent("\n".join(row for row in rows if row.strip(" ─╌▔")))


def without_hint(shown: Sequence[str], undimmed: Sequence[str]) -> str:
    """A box's rows as text. The cursor may be drawn over a hint's first letter, undimmed."""
    text, bright = "\n".join(shown).rstrip(), "".join(undimmed).strip()
    return "" if len(bright) <= 1 < len(text.strip()) else text
