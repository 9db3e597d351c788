"""Entries as lines of JSON and back, deep-equal whatever their strings hold."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from fleetui.harnesses.jsonl import UNREADABLE

SdkEntry = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(dict).decode


def encode(entry: Mapping[str, Any]) -> bytes:
    try:
        return _encode(entry)
    except UnicodeEncodeError:  # A lone surrogate can be written only as an escape.
        return json.dumps(entry, separators=(",", ":")).encode()


def decode(line: bytes) -> SdkEntry | None:
    """None for a line that is not a JSON object."""
    try:
        return _decode(line)
    except UNREADABLE:  # msgspec also refuses the escape of a lone surrogate.
        try:
            value = json.loads(line.decode("utf-8-sig", "replace"))
        except UNREADABLE:
            return None
        return value if isinstance(value, dict) else None


def uuid_of(entry: Mapping[str, Any] | None) -> str | None:
    uuid = entry and entry.get("uuid")
    return uuid if uuid and isinstance(uuid, str) else None
