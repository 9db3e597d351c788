"""Counting how often each call of an open turn has failed. Only checksums of calls are kept."""

import re
from zlib import crc32

from msgspec import Struct

from fleetui.model.message import Message

_KEPT = 32
_REMARK = re.compile(r"(?m)^(?:description|justification): .*$")
"""A model words these afresh for each try."""
_SLEEP = re.compile(r"(?:^|[;&|]\s*)sleep \d")
"""An agent that sleeps between tries is waiting for something, such as CI."""


class CallCounts(Struct, array_like=True):
    """A call that works for the first time is progress, such as an edit between two test runs."""

    awaited: dict[str, tuple[int, str]] = {}
    """By id, the checksum and the tool of each call that has no result yet."""
    failed: dict[int, tuple[int, str]] = {}
    """By checksum, how often each has failed since the last progress, and its tool."""
    worked: list[int] = []

    def take(self, message: Message) -> None:
        if message.kind == "call" and message.call:
            if _SLEEP.search(message.title):
                self.failed = {}
                return
            text = f"{message.tool}\n{_REMARK.sub('', message.text)}"
            checksum = crc32(text.encode(errors="replace"))
            self.awaited[message.call] = checksum, message.tool or ""
        elif message.kind == "result" and (call := self.awaited.pop(message.call or "", None)):
            checksum, tool = call
            times, _ = self.failed.pop(checksum, (0, tool))
            if message.failed:
                self.failed[checksum] = times + 1, tool
            elif checksum not in self.worked:
                self.failed, self.worked = {}, [*self.worked[1 - _KEPT :], checksum]
        if len(self.awaited) > _KEPT:
            del self.awaited[next(iter(self.awaited))]
        if len(self.failed) > _KEPT:
            del self.failed[next(iter(self.failed))]

    def most_failed(self) -> tuple[int, str]:
        return max(self.failed.values(), default=(0, ""))
