"""The operator of another host's sessions: each call runs that host's own, over ssh.

A session travels as its harness and id alone. Its pid and its run are looked up over there.
"""

import subprocess
from collections.abc import Callable
from textwrap import wrap
from threading import Event, Lock, Thread
from typing import TypeVar

import msgspec

from fleetui.actions.copy_map import CopyMap
from fleetui.actions.operator import Chore, Following
from fleetui.actions.remote_calls import ANSWER, RemoteCall
from fleetui.actions.ssh import (
    UNATTENDED,
    RelayRequest,
    ask,
    failure,
    run_attended,
    ssh_command,
)
from fleetui.model.change import Change, Keep
from fleetui.model.errors import FleetuiError
from fleetui.model.plan import LaunchFailed, LaunchRefused, Plan, Request
from fleetui.model.session import Session, SessionRef
from fleetui.state.context import Context
from fleetui.terminal.screen import Screen, Span

T = TypeVar("T")
_DWELL = 0.25
_REDIAL_AFTER = 5.0
_NOTICE_WIDTH = 72


class RemoteOperator:
    def __init__(self, context: Context, host: str) -> None:
        self._context = context
        self._host = host

    def plan(self, request: Request) -> Plan:
        return self._call(Plan, RemoteCall("plan", request=request))

    def start(self, request: Request) -> Plan:
        plan = self._call(Plan, RemoteCall("start", request=request))
        if not plan.ok:
            raise LaunchRefused(plan) if plan.failures else LaunchFailed(plan)
        return plan

    def continue_at_reset(self, sessions: list[Session]) -> None:
        self._call(object, RemoteCall("continue_at_reset", [session.ref for session in sessions]))

    def follow(self, session: Session, on_screen: Callable[[Screen | None], None]) -> Following:
        errand = RelayRequest(call=msgspec.to_builtins(RemoteCall("follow", [session.ref])))
        return _Following(self._context, self._host, errand, on_screen)

    def attach(self, session: Session) -> str:
        argv = ("attach", f"--harness={session.harness}", "--", session.id)
        if code := run_attended(self._context, self._host, argv, terminal=True):
            raise FleetuiError(f"`fleetui attach` failed on {self._host}, with exit code {code}")
        return f"back from {self._host}"

    def send(self, session: Session, text: str) -> None:
        self._call(object, RemoteCall("send", [session.ref], text=text))

    def stop(self, session: Session) -> None:
        self._call(object, RemoteCall("stop", [session.ref]))

    def accept_loss(self, session: Session) -> None:
        self._call(object, RemoteCall("accept_loss", [session.ref]))

    def mend(self, chore: Chore, session: Session, keep: Keep | None, dry_run: bool) -> Change:
        call = RemoteCall("mend", [session.ref], chore=chore, keep=keep, dry_run=dry_run)
        return self._call(Change, call)

    def copy_map(self, session: Session, read: bool) -> CopyMap:
        return self._call(CopyMap, RemoteCall("copy_map", [session.ref], read=read))

    def row(self, ref: SessionRef) -> Session:
        """That host's own view of a session, as of now."""
        return self._call(Session, RemoteCall("row", [ref]))

    def _call(self, answer: type[T], call: RemoteCall) -> T:
        printed = ask(self._context, self._host, RelayRequest(call=msgspec.to_builtins(call)))
        try:
            return msgspec.json.decode(printed.rpartition(ANSWER)[2], type=answer)
        except ValueError as error:
            raise FleetuiError(f"{self._host} gave an answer that is not fleetui's") from error


class _Following(Thread):
    def __init__(
        self,
        context: Context,
        host: str,
        errand: RelayRequest,
        tell: Callable[[Screen | None], None],
    ) -> None:
        super().__init__(name="remote screen", daemon=True)
        self._context, self._host, self._errand, self._tell = context, host, errand, tell
        self._closed, self._dialling = Event(), Lock()
        self._ssh: subprocess.Popen[bytes] | None = None
        self.start()

    def run(self) -> None:
        # A cursor that is only passing over a row opens no connection.
        pause = _DWELL
        while not self._closed.wait(pause):
            pause = _REDIAL_AFTER
            try:
                self._listen()
            except (FleetuiError, OSError, ValueError) as error:
                if not self._closed.is_set():
                    lines = [[Span(line)] for line in wrap(str(error), _NOTICE_WIDTH)]
                    self._tell(Screen(columns=_NOTICE_WIDTH, lines=lines))

    def _listen(self) -> None:
        command, pipe = (
            ssh_command(self._context, self._host, self._errand, UNATTENDED),
            subprocess.PIPE,
        )
        with self._dialling:
            if self._closed.is_set():
                return
            ssh = self._ssh = subprocess.Popen(
                command, env=self._context.env, stdin=pipe, stdout=pipe, stderr=pipe
            )
        with ssh:
            assert ssh.stdout and ssh.stderr
            for line in ssh.stdout:
                if line.startswith(ANSWER):
                    self._tell(_SCREENS.decode(line[len(ANSWER) :]))
            said = ssh.stderr.read()
        raise failure(self._host, ssh.returncode, said)

    def close(self) -> None:
        with self._dialling:
            self._closed.set()
            if self._ssh:
                self._ssh.terminate()


_SCREENS = msgspec.json.Decoder(Screen | None)
