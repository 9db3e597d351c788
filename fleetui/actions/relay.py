"""What crosses ssh, and the far end that answers it.

The remote shell sees only `remote_command relay WORD`, where the word is a `RelayRequest` in
base64. So nothing that a person typed, or that the fleet's server holds, can become shell text.

A request carries the oldest version that understands it, so that hosts of different releases work
together wherever they can. Answers may gain fields, and never lose one.

1. As in fleetui 0.1.0, which is sent no `version` and refuses any field that it does not know.
2. A command line may have `--verbose`.
"""

import sys
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import closing

import msgspec
from msgspec import Struct, field

from fleetui.actions.local import LocalOperator
from fleetui.actions.obstacles import CopyAction
from fleetui.model.change import Settlement
from fleetui.model.errors import UsageError
from fleetui.model.plan import LaunchFailed, LaunchRefused, Request
from fleetui.model.session import SessionRef
from fleetui.state.context import ASKED_BY, Context

VERSION = 3
VERBOSE_SINCE, PROFILES_SINCE = 2, 3
ANSWER = b"fleetui-answer:"
"""Marks our lines, since a login script may print too."""


class ReleasesDiffer(UsageError):
    """The request comes from a later release, and needs something that this one lacks."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"this host's fleetui is too old for that request; upgrade it ({cause})")


class RemoteCall(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One method of an `Operator`, with its arguments.

    A session travels as its harness and id alone. Its pid and its run are looked up over there.
    """

    method: str
    sessions: list[SessionRef] = []
    request: Request | None = None
    text: str = ""
    action: CopyAction = field(default="sync", name="chore")
    keep: Settlement | None = None
    dry_run: bool = False
    read: bool = False
    dialog: str | None = None
    keys: Sequence[str] = ()
    gap: float | None = None
    agreed: Sequence[str] | None = ()


class RelayRequest(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """All that one host asks of another: a call, or a whole command line for a person to watch."""

    argv: Sequence[str] = ()
    call: RemoteCall | None = None
    read_only: bool = False
    asked_by: str = ""
    version: int = 1

    def pack(self) -> str:
        return b64encode(msgspec.json.encode(self)).decode()

    @classmethod
    def unpack(cls, word: str) -> "RelayRequest":
        try:
            request = msgspec.json.decode(b64decode(word), type=cls)
        except ValueError as error:
            raise ReleasesDiffer(error) from error
        if request.version > VERSION:
            raise ReleasesDiffer(f"it needs version {request.version}, and this has {VERSION}")
        return request

    def context_for(self, own: Context) -> Context:
        """This host's settings hold, and so does `read_only` at either end."""
        read_only = own.settings.read_only or self.read_only
        settings = msgspec.structs.replace(own.settings, read_only=read_only)
        return Context(settings, {**own.env, ASKED_BY: self.asked_by})


def serve(context: Context, call: RemoteCall) -> None:
    """Make a call on this host, and print the answer."""
    operator = LocalOperator(context)
    sessions, request = operator.rows(call.sessions), call.request or Request(action="resume")
    methods: dict[str, Callable[[], object]] = {
        "row": lambda: sessions[0],
        "plan": lambda: operator.plan(request),
        "start": lambda: operator.start(request),
        "continue_at_reset": lambda: operator.continue_at_reset(sessions),
        "send": lambda: operator.send(sessions[0], call.text, expected=call.dialog),
        "press": lambda: operator.press(sessions[0], call.keys, call.gap),
        "dialog": lambda: operator.dialog(sessions[0]),
        "approve": lambda: operator.decide(sessions[0], "approve", call.dialog),
        "deny": lambda: operator.decide(sessions[0], "deny", call.dialog),
        "interrupt": lambda: operator.interrupt(sessions[0]),
        "mark_read": lambda: operator.mark_read(sessions[0]),
        "stop": lambda: operator.stop(sessions[0]),
        "changes": lambda: operator.worktree_changes(sessions[0], call.read),
        "plan_finish": lambda: operator.plan_finish(sessions[0]),
        "finish": lambda: operator.finish(sessions[0], call.agreed),
        "archive": lambda: operator.archive(sessions[0], undo=False),
        "unarchive": lambda: operator.archive(sessions[0], undo=True),
        "rename": lambda: operator.rename(sessions[0], call.text),
        "assign": lambda: operator.assign(sessions[0], call.text),
        "accept_loss": lambda: operator.accept_loss(sessions[0]),
        "mend": lambda: operator.change_copies(call.action, sessions[0], call.keep, call.dry_run),
        "copy_map": lambda: operator.copy_map(sessions[0], call.read),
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
