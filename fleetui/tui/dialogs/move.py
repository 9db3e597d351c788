"""Confirming a move to another host, where the folder may have another path."""

from collections.abc import Sequence

from textual.widget import Widget
from textual.widgets import Static

from fleetui.model.session import Session
from fleetui.tui.dialogs.dialog import CANCEL, Choice, Dialog, Field
from fleetui.tui.styling import short_name, styled

_MOVE, _TRUST = Choice("y", "Move"), Choice("t", "Move, and trust the folder there")


class Move(Dialog[tuple[str | None, bool]]):
    """Its result is the folder on the other host, and whether to trust it."""

    def __init__(self, session: Session, host: str) -> None:
        super().__init__(f"Move {short_name(session)} to {host}")
        self._said = (
            f"It is stopped on {session.host} and flushed to the store. Once the store is seen to "
            f"hold all of it, it is resumed on {host}. The worktree's files do not travel."
        )
        self._folder = Field("Folder", value=session.cwd or "")

    def body(self) -> Sequence[Widget]:
        return [Static(styled(self._said))]

    def fields(self) -> Sequence[Widget]:
        return [self._folder]

    def on_mount(self) -> None:
        self.offer([_MOVE, _TRUST, CANCEL], CANCEL)

    def chosen(self, choice: Choice) -> None:
        self.answer((self._folder.text, choice == _TRUST))

    def on_input_submitted(self) -> None:
        self.chosen(_MOVE)
