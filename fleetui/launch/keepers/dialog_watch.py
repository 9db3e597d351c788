"""Noticing the dialogs that a harness tells of only on its screen, as all do while they start."""

from fleetui.harnesses import HARNESSES
from fleetui.launch.keepers.recorder import Recorder
from fleetui.model.dialogs import WAITING_FOR
from fleetui.terminal.emulator import Emulator
from fleetui.terminal.loop import Loop
from fleetui.terminal.views import view_of

_AFTER = 0.2


class DialogWatch:
    """Reads the screen a moment after it changes, and passes on what it is waiting for."""

    def __init__(self, loop: Loop, emulator: Emulator, recorder: Recorder) -> None:
        self._loop, self._emulator, self._recorder = loop, emulator, recorder
        self._harness = recorder.run.harness
        self._is_always_needed = HARNESSES[self._harness].dialogs_show_only_on_screen
        self._is_due = False

    def notice_output(self) -> None:
        if (self._is_always_needed or not self._recorder.run.opened) and not self._is_due:
            self._is_due = True
            self._loop.later(_AFTER, self._read)

    def _read(self) -> None:
        self._is_due = False
        dialog = view_of(self._harness, self._emulator.screen(current=False)).dialog
        self._recorder.notice_dialog(WAITING_FOR[dialog.kind] if dialog else None)
