"""When a person last looked at each agent, from which a finished turn is `unread` or not."""

import time

from fleetui.model.session import SessionRef
from fleetui.state.database import Database
from fleetui.state.records import Records

UNREAD_FOR = 7 * 86_400
"""An older turn is no longer news, so an older look need not be kept."""


class Looks(Records[float]):
    """By session."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, "looks", float)

    def note(self, ref: SessionRef) -> None:
        now = time.time()
        with self.database.transaction():
            for key, looked_at in self.all().items():
                if looked_at < now - UNREAD_FOR:
                    self.put(key, None)
            self.put("/".join(ref), now)
