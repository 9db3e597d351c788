"""Failures that are told to the user in one line, each with its exit code."""

import sqlite3

from fleetui.model.text import one_line, redact


class FleetuiError(Exception):
    """An action failed. The message names the cause and, where there is one, the fix."""

    exit_code = 1

    @property
    def recorded(self) -> str:
        """What an event may say of it. Events reach other hosts."""
        return str(self)


class UsageError(FleetuiError):
    """Bad arguments or settings."""

    exit_code = 2


class Refused(FleetuiError):
    """A precondition does not hold, so nothing was done."""

    exit_code = 3


FAILURES = (FleetuiError, OSError, sqlite3.Error)
"""What an action may fail with. Anything else is a bug."""


_QUOTATION = ", saying “"


def quotation(message: str) -> str:
    """The end of an error's text, for a message from somebody else's code.

    The user is shown it. It could hold a prompt or a password, so the log is not given it.
    """
    return f"{_QUOTATION}{one_line(redact(message), 300)}”" if message.strip() else ""


def without_quotation(text: str) -> str:
    return text.partition(_QUOTATION)[0]


def explain(error: Exception) -> str:
    return redact(str(error))


def first_line(error: BaseException | str) -> str:
    """For logs and events. After its first line, a database's error quotes the entry it refused."""
    return redact(str(error).strip().partition("\n")[0])
