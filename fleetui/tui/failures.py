"""What an action may fail with. Anything else is a bug."""

import sqlite3

from fleetui.model.errors import FleetuiError
from fleetui.model.text import redact

FAILURES = (FleetuiError, OSError, sqlite3.Error)


def explain(error: Exception) -> str:
    return redact(str(error))
