"""What an agent is asking a person, as read from its screen."""

from typing import Literal
from zlib import crc32

from msgspec import Struct

DialogKind = Literal["approval", "question", "other"]
Decision = Literal["approve", "deny"]
NO_DIALOG = ""
"""In place of a dialog's id: the person saw none."""
WAITING_FOR: dict[DialogKind, str] = {
    "approval": "approval",
    "question": "an answer",
    "other": "a dialog",
}
"""For a row. Rows reach other hosts, so they never quote the dialog."""
START_UP_DIALOG = "a start-up dialog"
KIND_WAITED_FOR: dict[str | None, DialogKind] = {
    **{words: kind for kind, words in WAITING_FOR.items()},
    START_UP_DIALOG: "other",
}
"""By a waiting row's `state_detail`. A harness may also give a reason that is not here."""


class DialogChoice(Struct, frozen=True, omit_defaults=True):
    """One numbered choice of a dialog."""

    key: str
    label: str
    detail: str = ""
    shortcut: str | None = None
    """Another key that picks it."""
    meaning: Decision | Literal["own_words"] | None = None
    """`approve` is for this once. A choice that also changes a setting has no meaning here."""
    is_selected: bool = False


class AgentDialog(Struct, frozen=True):
    """A dialog on an agent's screen."""

    id: str
    """The same for as long as the same thing is asked."""
    kind: DialogKind
    text: str
    choices: tuple[DialogChoice, ...]

    @classmethod
    def of(
        cls, kind: DialogKind, text: str, choices: tuple[DialogChoice, ...] = ()
    ) -> "AgentDialog":
        labels = (choice.label for choice in choices if choice.meaning != "own_words")
        words = " ".join((kind, *text.split(), *labels))
        return cls(f"{crc32(words.encode(errors='replace')):08x}", kind, text, choices)

    def choice_for(self, meaning: str) -> DialogChoice | None:
        return next((choice for choice in self.choices if choice.meaning == meaning), None)

    @property
    def selected(self) -> DialogChoice | None:
        return next((choice for choice in self.choices if choice.is_selected), None)
