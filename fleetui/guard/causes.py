"""What may be said of an error that could be an adapter's, whose message could quote anything."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from fleetui import log
from fleetui.model.errors import FleetuiError, without_quotation


def cause_of(error: Exception) -> str:
    """Only fleetui's own errors keep their message: an HTTP client's is an `OSError` too."""
    if isinstance(error, FleetuiError):
        return without_quotation(log.cause(error))
    if isinstance(error, TimeoutError):
        return "the store did not answer in time"
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(number, int) and number in errno.errorcode:
        return f"{os.strerror(number)}: {log.type_and_place(error)}"
    return log.type_and_place(error)


@contextmanager
def tolerating(work: str) -> Iterator[None]:
    """`log.tolerating`, for work that calls an adapter."""
    try:
        yield
    except Exception as error:
        log.failure(work, cause_of(error))
