"""Work that the engine does besides watching, such as rescuing, publishing and alerting."""

from typing import Protocol

from fleetui.model.update import Update
from fleetui.sessions.table import SessionTable


class Duty(Protocol):
    def step(self, table: SessionTable, update: Update) -> None:
        """Called on the engine's thread after each round of changes, and about once a second.

        It must not wait for a network: slow work goes to a thread of the duty's own.
        """

    def close(self) -> None: ...
