"""How the SDKs and `guard` report a batch that failed, and finding that in a line of a log."""

import json
import re
from typing import Any, NamedTuple

from fleetui.harnesses.claude import layout
from fleetui.harnesses.jsonl import UNREADABLE
from fleetui.model.session import SessionRef

HARNESS = "claude"
ON_DISK, IN_FALLBACK = "kept on disk by guard", "kept in the fallback by guard"
UNDELIVERED = "left undelivered by guard at exit"
"""What `guard` logs, in Python and in TypeScript."""
MARKS = (b"mirror_error", b"flush failed for ", b" by guard")
"""A line without either of these is no report."""

_CONVERSATION = ("user", "assistant", "result", "stream_event")
_FLUSH_FAILED = r"\[TranscriptMirrorBatcher\] flush failed for (.+?\.jsonl):? ?(.*)"
_KEPT = rf"session ([\w-]+): ((?:{ON_DISK}|{IN_FALLBACK}): .*)"
_LEFT = rf"session ([\w-]+): ({UNDELIVERED}: \d[\d,]* \w+)(?: up to ([\w-]+))?(?: in ([\w/.-]+))?"
_OBJECTS_TRIED = 20


class DropReport(NamedTuple):
    """What a log line says about a batch that an SDK gave up on."""

    ref: SessionRef | None
    part: str
    error: str
    path: str | None = None
    """The local transcript. Only the "flush failed" line names it."""
    uuid: str | None = None
    is_kept: bool = False
    """`guard` has the batch, or it holds no conversation, so nothing is known to be lost."""
    last_entry: str | None = None
    """The `uuid` at which the batch ends, if `guard` says."""


def parse(line: str) -> DropReport | None:
    """The report in a line, which may have a prefix or be wrapped in JSON by a log collector."""
    for start in [found.start() for found in re.finditer(r'\{\s*"', line)][:_OBJECTS_TRIED]:
        try:
            value, end = json.JSONDecoder().raw_decode(line, start)
        except UNREADABLE:
            continue
        if any(mark.decode() in line[start:end] for mark in MARKS):
            return _within(value)
    return _flush_failed(line) or _printed_message(line) or _by_guard(line)


def _within(value: Any) -> DropReport | None:
    if isinstance(value, str):
        return parse(value) if any(mark.decode() in value for mark in MARKS) else None
    # An agent that reads or talks about mirror errors has not had one.
    if not isinstance(value, dict) or value.get("type") in _CONVERSATION:
        return None
    if value.get("subtype") != "mirror_error":
        return next(filter(None, map(_within, value.values())), None)
    if isinstance(value.get("data"), dict):
        value = value | value["data"]
    key = value["key"] if isinstance(value.get("key"), dict) else {}
    return _message({name: text for name, text in (value | key).items() if isinstance(text, str)})


def _message(fields: dict[str, str]) -> DropReport:
    session_id = fields.get("sessionId") or fields.get("session_id")
    ref = SessionRef(HARNESS, session_id) if session_id else None
    return DropReport(
        ref, fields.get("subpath", ""), fields.get("error", ""), None, fields.get("uuid")
    )


def _flush_failed(line: str) -> DropReport | None:
    if not (found := re.search(_FLUSH_FAILED, line)):
        return None
    path, error = found.groups()
    place = layout.place(["projects", *path.rpartition("/projects/")[2].split("/")])
    ref = SessionRef(HARNESS, place.id) if place else None
    return DropReport(ref, place.part if place else "", error.strip(), path)


def _by_guard(line: str) -> DropReport | None:
    if found := re.search(_KEPT, line):
        return DropReport(SessionRef(HARNESS, found[1]), "", found[2].strip(), is_kept=True)
    if found := re.search(_LEFT, line):
        session, said, last, part = found.groups()
        ref = SessionRef(HARNESS, session)
        return DropReport(ref, part or "", said, is_kept=last is None, last_entry=last)
    return None


def _printed_message(line: str) -> DropReport | None:
    """The message as Python prints it."""
    if not re.search(r"MirrorErrorMessage\(|\{'type': 'system', 'subtype': 'mirror_error'", line):
        return None
    pairs = re.findall(r"""'(\w+)': (['"])(.*?)(?<!\\)\2""", line)
    return _message({name: text for name, _, text in reversed(pairs)})
