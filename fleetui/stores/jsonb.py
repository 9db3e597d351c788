"""Entries that `jsonb` would refuse: those with a NUL character or a lone surrogate.

Such an entry is stored with U+FFFD in their place, for any adapter to read, and with the original
line in a field of its own.
"""

import json
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

from fleetui.stores.backend import StoreError
from fleetui.stores.entries import decode, encode

EXACT = "fleetui.exact"
_FIELD = json.dumps(EXACT).encode()
_maybe_refused = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])").search
_REFUSED = re.compile("[\0\ud800-\udfff]")


def to_jsonb(line: bytes) -> bytes:
    if not _maybe_refused(line) and _FIELD not in line and b"\n" not in line:
        return line
    if (entry := decode(line)) is None:
        raise StoreError("Postgres holds only JSON, and an entry is not")
    readable = _readable(entry)
    if readable != entry or EXACT in entry:
        readable[EXACT] = b64encode(line).decode()
    return encode(readable)


def from_jsonb(row: bytes) -> bytes:
    if _FIELD not in row or (stored := decode(row)) is None or EXACT not in stored:
        return row
    with suppress(ValueError, TypeError):  # The field is not fleetui's, so the row stands.
        line = b64decode(stored[EXACT])
        # Another adapter may have copied the row and changed it, as a fork changes the ids.
        if (entry := decode(line)) and _readable(entry) | {EXACT: stored[EXACT]} == stored:
            return line
    return row


def _readable(value: Any) -> Any:
    if isinstance(value, str):
        return _REFUSED.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_readable(name): _readable(inner) for name, inner in value.items()}
    return [_readable(inner) for inner in value] if isinstance(value, list) else value
