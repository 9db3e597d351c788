"""Noticing the dialogs of a harness that tells of them only on its screen."""

from collections.abc import Callable

from fleetui.harnesses import HARNESSES
from fleetui.model.dialogs import WAITING_FOR
from fleetui.terminal.emulator import Emulator
from fleetui.terminal.loop import Loop
from fleetui.terminal.views import view_of

_AFTER = 0.2


class DialogWatch:
    """Reads the screen a moment after it changes, and passes on what it is waiting for."""

    def __init__(
        self, loop: Loop, emulator: Emulator, harness: str, tell: Callable[[str | None], None]
    ) -> None:
        self._loop, self._emulator, self._harness, self._tell = loop, emulator, harness, tell
        self._is_needed = HARNESSES[harness].dialogs_show_only_on_screen
        self._is_due = False

    def notice_output(self) -> None:
        if self._is_needed and not self._is_due:
            self._is_due = True
            self._loop.later(_AFTER, self._read)

    def _read(self) -> None:
        self._is_due = False
        dialog = view_of(self._harness, self._emulator.screen(current=False)).dialog
        self._tell(WAITING_FOR[dialog.kind] if dialog else None)
