"""Why a model's API failed a turn, from what a harness recorded of its answer."""

import re

from fleetui.model.failures import FailureCause

_STATUS = r"(?i)(?:status:? |error: |unauthorized \()([45]\d\d)\b"
# Providers send these under 400, 403 and 429, so the status does not tell.
_NO_CREDIT = (
    r"(?i)credit balance|out of credits|available credits|spend(?:ing)? limit|"
    r"quota exceeded|insufficient_quota"
)
_BY_WORDS: dict[FailureCause, str] = {
    "login": r"(?i)/login|api key|unauthorized|authentication|log in again|sign in again",
    "overload": r"(?i)overloaded|high demand|at capacity|internal server error",
    "refused": r"(?i)invalid_request|prompt is too long|context window",
}


def cause_of(message: str, status: int | None = None) -> FailureCause:
    if status is None and (found := re.search(_STATUS, message)):
        status = int(found[1])
    if status == 402 or re.search(_NO_CREDIT, message):
        return "credit"
    if status in (401, 403):
        return "login"
    if status and status >= 500:
        return "overload"
    if status in (400, 404, 413, 422):
        return "refused"
    causes = (cause for cause, words in _BY_WORDS.items() if re.search(words, message))
    return next(causes, "other")
