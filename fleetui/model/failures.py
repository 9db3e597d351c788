"""Why a turn got no answer, and what a person can do about it."""

from typing import Literal

FailureCause = Literal["login", "credit", "overload", "refused", "other", "crash"]
"""`refused` is a request that the API will not take as it is. No transcript records a `crash`."""

CAUSES: dict[FailureCause, str] = {
    "login": "the API refused the login",
    "credit": "the account is out of credit",
    "overload": "the API was overloaded or had an error",
    "refused": "the API refuses the request",
    "other": "the transcript has the error",
    "crash": "a crash or a reboot cut off its turn",
}
REMEDIES: dict[FailureCause | None, str] = {
    "login": "Log in again first, if nobody has.",
    "credit": "Add credit first, if nobody has.",
    "refused": "A resume sends the same history. Rewind in the agent, or use `fleetui switch`.",
}
