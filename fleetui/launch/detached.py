"""Processes of fleetui's own that outlive whatever started them, and the orders they are given.

An upgrade can come between a starter's own start and the process that it starts, so the two may be
of different releases. Orders are one line of JSON on standard input. A reader skips the fields
that it does not know, so a release may add one, with a default.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from fleetui.model.errors import FleetuiError
from fleetui.model.settings import Settings
from fleetui.state.context import Context

T = TypeVar("T", bound=Struct)
ProcessRole = Literal["keeper", "sidecar", "reset-waiter", "reset-waker"]
ORDERS_FORMAT = 1
"""Raise it when a field or a setting changes its name or meaning, and go on reading the old."""
STARTED = "started"
"""The report of a process that has taken on its work. Any other report says why it has not."""


class UnreadableOrders(FleetuiError):
    """The orders are from a release that this one cannot understand."""


def start_module(name: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Run a module of this installation of fleetui, out of reach of the caller's terminal."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    argv = [sys.executable, "-P", "-m", name, *arguments]
    return subprocess.Popen(argv, env=env, start_new_session=True, **options)


def start_role(role: ProcessRole, **options: Any) -> subprocess.Popen[bytes]:
    return start_module("fleetui.launch", role, **options)


def hand_over(role: ProcessRole, context: Context, orders: Struct, **options: Any) -> str:
    """Start a process with its orders. Returns its report, which is empty if it made none."""
    process = start_role(role, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    return process.communicate(encode_orders(context, orders))[0].decode(errors="replace")


def report(outcome: str) -> None:
    """Answer `hand_over`, which returns once the process that it started has also exited."""
    with suppress(BrokenPipeError):  # The starter has gone, and the work goes on without it.
        os.write(1, outcome.encode(errors="replace"))
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)


def encode_orders(context: Context, orders: Struct) -> bytes:
    """With `json`, since msgspec refuses a path or a variable that is not UTF-8."""
    message = {
        "format": ORDERS_FORMAT,
        "settings": context.settings,
        "env": dict(context.env),
        "orders": orders,
    }
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def read_orders(kind: type[T], *, more_follows: bool = False) -> tuple[Context, T]:
    """With `more_follows` it reads a byte at a time, to leave what comes after the line unread."""
    with open(0, "rb", buffering=0 if more_follows else -1, closefd=False) as starter:
        return decode_orders(starter.readline(), kind)


def decode_orders(line: bytes, kind: type[T]) -> tuple[Context, T]:
    try:
        message = json.loads(line)
        if message["format"] > ORDERS_FORMAT:
            raise ValueError(f"they have format {message['format']}, from a newer release")
        orders = msgspec.convert(message["orders"], kind)
        return Context(_settings(message["settings"]), message["env"]), orders
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise UnreadableOrders(
            f"the installed fleetui cannot read its orders ({error}); restart the dashboard, "
            "node or run that gave them"
        ) from error


def _settings(given: object) -> Settings:
    try:
        return msgspec.convert(given, Settings)
    except msgspec.ValidationError:
        # `Settings` refuses unknown keys, to catch typos. Here they are another release's.
        from msgspec.inspect import type_info

        return msgspec.convert(_known_keys(given, type_info(Settings)), Settings)


def _known_keys(value: object, expected: Any) -> object:
    """The value less the keys, at any depth, that its type from `msgspec.inspect` lacks."""
    for alternative in getattr(expected, "types", ()):
        value = _known_keys(value, alternative)
    if isinstance(value, dict) and hasattr(expected, "fields"):
        types = {field.encode_name: field.type for field in expected.fields}
        return {key: _known_keys(item, types[key]) for key, item in value.items() if key in types}
    if isinstance(value, dict) and hasattr(expected, "value_type"):
        return {key: _known_keys(item, expected.value_type) for key, item in value.items()}
    if isinstance(value, list) and hasattr(expected, "item_type"):
        return [_known_keys(item, expected.item_type) for item in value]
    return value
