"""An agent's terminal in full, with each key passed on to it."""

import asyncio
from collections.abc import Iterable

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen

from fleetui.actions.operators import Operator
from fleetui.model.errors import FAILURES, explain
from fleetui.model.session import Session
from fleetui.terminal.keys import is_key
from fleetui.tui.dialogs.live_screen import LiveScreen
from fleetui.tui.styling import short_name, styled

_FRAME = 2
_SPELLED_OUT = {
    "ctrl+right_square_bracket": "ctrl+]",
    "ctrl+backslash": "ctrl+\\",
    "ctrl+circumflex_accent": "ctrl+^",
    "ctrl+underscore": "ctrl+_",
}


class KeyRelay(ModalScreen[str | None], inherit_bindings=False):
    """Only `leave_key` is kept back. Its result is why the keys stopped, if that was a failure."""

    AUTO_FOCUS = ""

    def __init__(self, session: Session, operator: Operator, leave_key: str) -> None:
        super().__init__()
        self._session, self._operator, self._leave_key = session, operator, leave_key.lower()
        self._keys: asyncio.Queue[str] = asyncio.Queue()

    def compose(self) -> ComposeResult:
        with Vertical(id="box") as box, VerticalScroll(can_focus=False):
            box.styles.width = box.styles.height = box.styles.max_height = "100%"
            box.border_title = styled(f"Your keys go to {short_name(self._session)}")
            box.border_subtitle = styled(f"{self._leave_key} takes them back")
            yield LiveScreen(self._session, self._operator, _FRAME)

    def on_mount(self) -> None:
        self.run_worker(self._relay())

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        character = event.character if event.is_printable else None
        name = character or _SPELLED_OUT.get(event.key, event.key)
        if name == self._leave_key or is_key(name):
            self._keys.put_nowait(name)

    def on_paste(self) -> None:
        self.notify("A paste is not passed on, as a dialog would take it for keys. Use Reply.")

    async def _relay(self) -> None:
        """In order, and together if they come faster than they go, as they do over ssh."""
        while True:
            keys = [await self._keys.get(), *self._waiting()]
            meant = keys[: keys.index(self._leave_key)] if self._leave_key in keys else keys
            try:
                if meant:
                    await asyncio.to_thread(self._operator.press, self._session, meant, 0.01)
            except FAILURES as error:
                self.dismiss(explain(error))
                return
            if meant != keys:
                self.dismiss(None)
                return

    def _waiting(self) -> Iterable[str]:
        return [self._keys.get_nowait() for _ in range(self._keys.qsize())]
