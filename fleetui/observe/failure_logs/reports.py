"""Turning reports of dropped batches into events, and into their sessions' mirror states."""

import time
from collections.abc import Iterator
from io import BytesIO

from msgspec.structs import replace

from fleetui.harnesses.claude.failures import MARKS, DropReport, parse
from fleetui.model.session import SessionRef
from fleetui.model.text import one_line, redact
from fleetui.state.context import Context
from fleetui.state.mirror_state import FAILURES_KEPT, Failure, MirrorStates, key_of_session
from fleetui.state.records import Records

_TWINS_WITHIN = 60


def reports_in(chunk: bytes) -> Iterator[tuple[int, DropReport]]:
    """Each failure that these lines of a log report, with the offset at which its line ends."""
    lines = BytesIO(chunk)
    for line in lines if _is_marked(chunk) else ():
        if _is_marked(line) and (report := parse(line.decode("utf-8-sig", "replace"))):
            yield lines.tell(), report


def _is_marked(text: bytes) -> bool:
    return any(mark in text for mark in MARKS)


def record_failure(context: Context, ref: SessionRef | None, failure: Failure) -> None:
    """Log a `mirror.error`, and hold it against the session until the store has made it good."""
    cause = one_line(redact(failure.error)) or "the writer gave no reason"
    failure = replace(failure, error=cause)
    detail = f"{failure.part}: {failure.error}" if failure.part else failure.error
    with context.database.transaction():
        context.events.record("mirror.error", ref, detail)
        if ref:
            MirrorStates(context.database).add_failure(ref, failure)


def record_report(context: Context, report: DropReport, once: str | None = None) -> None:
    """The Python SDK reports one failure twice, as a log line and as a message: keep one."""
    ref = report.ref and SessionRef(report.ref.harness, one_line(report.ref.id))
    path = report.path and one_line(report.path, 4096)
    failure = Failure(
        time.time(), report.error, one_line(report.part), path, last=report.last_entry
    )
    once = f"message:{one_line(report.uuid)}:{ref}" if report.uuid else once
    with context.database.transaction():
        if once and not context.events.first_time(once):
            return
        if ref and report.is_kept:
            _record_kept(context, ref, report.error)
        elif ref and _is_twin(context, ref, failure):
            MirrorStates(context.database).locate_last_failure(ref, failure.path)
        else:
            record_failure(context, ref, failure)


def _record_kept(context: Context, ref: SessionRef, error: str) -> None:
    """An event only. A guard that shares this state folder has recorded its own already."""
    said = one_line(redact(error))
    if all(own.error != said for own in MirrorStates(context.database).of(ref).failures):
        context.events.record("mirror.error", ref, said)


def _is_twin(context: Context, ref: SessionRef, failure: Failure) -> bool:
    """Pair the report with one of the other kind, or leave it waiting for one."""
    unpaired = Records(context.database, "unpaired_reports", list[tuple[float, str, bool]])
    subject = one_line(redact(f"{failure.part}:{failure.error}"), 60)
    recent = unpaired.get(key_of_session(ref)) or []
    recent = [report for report in recent if failure.time - report[0] < _TWINS_WITHIN][
        -FAILURES_KEPT:
    ]
    twin = next(
        (report for report in recent if report[1:] == (subject, failure.path is None)), None
    )
    if twin:
        recent.remove(twin)
    else:
        recent.append((failure.time, subject, failure.path is not None))
    unpaired.put(key_of_session(ref), recent or None)
    return twin is not None
