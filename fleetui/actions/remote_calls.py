"""The far end of a `RemoteOperator`: what it may ask for, and answering it."""

import sys
from collections.abc import Callable
from contextlib import closing

import msgspec
from msgspec import Struct

from fleetui.actions.local import LocalOperator
from fleetui.actions.operator import Chore
from fleetui.actions.ssh import (
    ReleasesDiffer,
)
from fleetui.model.change import Keep
from fleetui.model.plan import LaunchFailed, LaunchRefused, Request
from fleetui.model.session import Session, SessionRef
from fleetui.sessions.names import find_session
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context

ANSWER = b"fleetui-answer:"
"""Marks our lines, since a login script may print too."""


class RemoteCall(Struct, omit_defaults=True, forbid_unknown_fields=True):
    method: str
    sessions: list[SessionRef] = []
    request: Request | None = None
    text: str = ""
    chore: Chore = "sync"
    keep: Keep | None = None
    dry_run: bool = False
    read: bool = False


def own_rows(context: Context, refs: list[SessionRef]) -> list[Session]:
    rows = (
        SessionTable(context).refresh(refs, choose=lambda _: refs).sessions.values() if refs else ()
    )
    return [find_session(ref.id, rows, ref.harness) for ref in refs]


def serve(context: Context, asked: dict[str, object]) -> None:
    """The far end of a call."""
    try:
        call = msgspec.convert(asked, RemoteCall)
    except ValueError as error:
        raise ReleasesDiffer(error) from error
    operator, sessions = LocalOperator(context), own_rows(context, call.sessions)
    request = call.request or Request(action="resume")
    methods: dict[str, Callable[[], object]] = {
        "plan": lambda: operator.plan(request),
        "start": lambda: operator.start(request),
        "continue_at_reset": lambda: operator.continue_at_reset(sessions),
        "send": lambda: operator.send(sessions[0], call.text),
        "stop": lambda: operator.stop(sessions[0]),
        "accept_loss": lambda: operator.accept_loss(sessions[0]),
        "mend": lambda: operator.mend(call.chore, sessions[0], call.keep, call.dry_run),
        "copy_map": lambda: operator.copy_map(sessions[0], call.read),
        "row": lambda: sessions[0],
    }
    if call.method == "follow":
        with closing(operator.follow(sessions[0], _answer)):
            sys.stdin.buffer.read()  # Until the caller hangs up.
        return
    if call.method not in methods:
        raise ReleasesDiffer(f"it has no {call.method!r}")
    try:
        _answer(methods[call.method]())
    except (LaunchRefused, LaunchFailed) as error:
        _answer(error.plan)


def _answer(value: object) -> None:
    sys.stdout.buffer.write(ANSWER + msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()
