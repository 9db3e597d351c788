"""Telling a store that answers but takes no writes from one that is down, whatever its driver."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fleetui.stores.backend import StoreError, StoreRefusesWrites

_POSTGRES = {"25006", "42501", "53100"}
"""A read-only transaction, no privilege, and a full disk."""
S3_CODES = {"AccessDenied", "AllAccessDisabled", "QuotaExceeded", "XMinioStorageFull"}
_SQLITE = ("SQLITE_READONLY", "SQLITE_FULL", "SQLITE_PERM", "SQLITE_CANTOPEN")
_FILES = {errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT}
_REDIS_PASSING = ("WRONGTYPE", "BUSY")
"""Codes that are about one key or one moment. Any other reply to a write would meet every write."""


@contextmanager
def writing() -> Iterator[None]:
    """Around a write: turns the `StoreError` for a refusal into `StoreRefusesWrites`."""
    try:
        yield
    except StoreError as error:
        if not isinstance(error, StoreRefusesWrites) and _is_refusal(error.__cause__ or error):
            raise StoreRefusesWrites(str(error)) from error
        raise


def _is_refusal(error: BaseException) -> bool:
    """It imports no driver: one that raised this error is loaded already."""
    if (redis := sys.modules.get("redis")) and isinstance(error, redis.ResponseError):
        return set(str(error).replace("-", " ").split()).isdisjoint(_REDIS_PASSING)
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("Error", {}).get("Code") in S3_CODES
    return (
        getattr(error, "sqlstate", None) in _POSTGRES
        or getattr(error, "sqlite_errorname", "").startswith(_SQLITE)
        or (isinstance(error, OSError) and error.filename is not None and error.errno in _FILES)
    )
