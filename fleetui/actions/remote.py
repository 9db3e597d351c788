"""Acting on another host, through the user's own OpenSSH client and configuration."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from textwrap import wrap
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from fleetui.actions.relay import ANSWER, PROFILES_SINCE, VERBOSE_SINCE, RelayRequest, RemoteCall
from fleetui.fleet.documents import is_host_name
from fleetui.model.change import Change, Settlement
from fleetui.model.dialogs import NO_DIALOG, AgentDialog, Decision
from fleetui.model.errors import FAILURES, FleetuiError, Refused, UsageError
from fleetui.model.plan import LaunchFailed, LaunchRefused, Plan, Request
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import one_line
from fleetui.model.worktree import FinishPlan, WorktreeChanges
from fleetui.state.context import Context
from fleetui.terminal.screen import Screen, Span
from fleetui.worker import Backoff, Worker

if TYPE_CHECKING:
    from fleetui.actions.copy_map import CopyMap
    from fleetui.actions.obstacles import CopyAction
    from fleetui.actions.operators import Following
    from fleetui.actions.remote_conversation import RemoteConversation
    from fleetui.model.message import View

T = TypeVar("T")
_UNATTENDED = ("-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=10")
_SSH_FAILED = 255
_NOT_RUN = (126, 127)
_ERRORS = {error.exit_code: error for error in (UsageError, Refused)}
_LONGEST_WORD = 120_000
_FOLLOW_AFTER = 0.25
"""A cursor that is only passing over a row opens no connection."""
_NOTICE_WIDTH = 72
_NOTES: Any = list[str] | None
_DIALOG: Any = AgentDialog | None


class RemoteOperator:
    """The `Operator` of another host. Each method sends it one `RelayRequest`."""

    def __init__(self, context: Context, host: str) -> None:
        self._ssh = _Ssh(context, host)
        self._host = host

    def row(self, ref: SessionRef) -> Session:
        return self._call(Session, RemoteCall("row", [ref]))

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
        return _RemoteScreenFollower(self._ssh, session.ref, on_screen)

    def attach(self, session: Session) -> str:
        if code := self.run_command(("attach", *_naming(session)), terminal=True):
            raise FleetuiError(f"`fleetui attach` failed on {self._host}, with exit code {code}")
        return f"back from {self._host}"

    def send(self, session: Session, text: str, *, expected: str | None = None) -> list[str]:
        call = RemoteCall("send", [session.ref], text=text, dialog=expected)
        try:
            return self._call(_NOTES, call) or []
        except UsageError:
            # An older release knows no dialog's id, and has typed nothing. Its row must do.
            if expected is None or (expected == NO_DIALOG and session.state == "waiting"):
                raise
            return self.send(session, text)

    def press(self, session: Session, keys: Sequence[str], gap: float | None = None) -> None:
        self._call(object, RemoteCall("press", [session.ref], keys=keys, gap=gap))

    def dialog(self, session: Session) -> AgentDialog | None:
        dialog: AgentDialog | None = self._call(_DIALOG, RemoteCall("dialog", [session.ref]))
        return dialog

    def decide(self, session: Session, decision: Decision, expected: str | None) -> AgentDialog:
        return self._call(AgentDialog, RemoteCall(decision, [session.ref], dialog=expected))

    def interrupt(self, session: Session) -> bool:
        return self._call(bool, RemoteCall("interrupt", [session.ref]))

    def mark_read(self, session: Session) -> None:
        self._call(object, RemoteCall("mark_read", [session.ref]))

    def stop(self, session: Session) -> None:
        self._call(object, RemoteCall("stop", [session.ref]))

    def worktree_changes(self, session: Session, with_commits: bool) -> WorktreeChanges:
        return self._call(WorktreeChanges, RemoteCall("changes", [session.ref], read=with_commits))

    def plan_finish(self, session: Session) -> FinishPlan:
        return self._call(FinishPlan, RemoteCall("plan_finish", [session.ref]))

    def finish(self, session: Session, agreed: Sequence[str] | None) -> FinishPlan:
        return self._call(FinishPlan, RemoteCall("finish", [session.ref], agreed=agreed))

    def archive(self, session: Session, undo: bool) -> None:
        self._call(object, RemoteCall("unarchive" if undo else "archive", [session.ref]))

    def rename(self, session: Session, title: str) -> None:
        self._call(object, RemoteCall("rename", [session.ref], text=title))

    def assign(self, session: Session, ticket: str) -> None:
        self._call(object, RemoteCall("assign", [session.ref], text=ticket))

    def accept_loss(self, session: Session) -> None:
        self._call(object, RemoteCall("accept_loss", [session.ref]))

    def change_copies(
        self, action: CopyAction, session: Session, keep: Settlement | None, dry_run: bool
    ) -> Change:
        call = RemoteCall("mend", [session.ref], action=action, keep=keep, dry_run=dry_run)
        return self._call(Change, call)

    def copy_map(self, session: Session, read: bool) -> CopyMap:
        from fleetui.actions.copy_map import CopyMap

        return self._call(CopyMap, RemoteCall("copy_map", [session.ref], read=read))

    def conversation(self, session: Session, view: View) -> RemoteConversation:
        from fleetui.actions.remote_conversation import MESSAGES_FETCHED, RemoteConversation

        argv = ("log", "--json", f"--last={MESSAGES_FETCHED}", f"--view={view}", *_naming(session))
        return RemoteConversation(self._host, partial(self._ssh.output, RelayRequest(argv)))

    def run_command(self, argv: Sequence[str], *, terminal: bool, verbose: bool = False) -> int:
        """Run it on this process's own input and output, where ssh may ask for a password."""
        options = ("-t", "-oLogLevel=ERROR", "-enone") if terminal else ("-T",)
        request = RelayRequest(argv, version=VERBOSE_SINCE if verbose else 1)
        with self._ssh.start(request, options) as ssh:
            code = _finish(ssh).returncode
        if code == _SSH_FAILED:
            raise self._ssh.failure(code, b"ssh failed")
        if code in _NOT_RUN:
            raise self._ssh.failure(code, b"fleetui did not start")
        return code

    def _call(self, answer: type[T], call: RemoteCall) -> T:
        # An older release would pass over these fields, and start something else than was meant.
        launch = call.request
        is_new = launch and (launch.profile or launch.base or launch.branch or launch.reset_args)
        printed = self._ssh.output(RelayRequest(call=call, version=PROFILES_SINCE if is_new else 1))
        decoded: T = self._ssh.decode(printed.rpartition(ANSWER)[2], answer)
        return decoded


class _Ssh:
    """The way to one host's `fleetui relay`."""

    def __init__(self, context: Context, host: str) -> None:
        self._context = context
        self.host = host

    def start(
        self, request: RelayRequest, options: Sequence[str], **streams: Any
    ) -> subprocess.Popen[bytes]:
        context, settings, host = self._context, self._context.settings, self.host
        if host not in settings.ssh_hosts and not is_host_name(host):
            raise UsageError(f"{one_line(host)!r} is not a host's name; see `fleetui hosts`")
        request.read_only, request.asked_by = settings.read_only, context.actor
        if len(word := request.pack()) > _LONGEST_WORD:
            raise UsageError(
                "that is too long to send over ssh; put the text in a file on that host"
            )
        destination = settings.ssh_hosts.get(host, host)
        command = ["ssh", *options, "--", destination, f"{settings.remote_command} relay {word}"]
        try:
            return subprocess.Popen(command, env=context.env, **streams)
        except FileNotFoundError as error:
            raise FleetuiError(
                "other hosts are reached with ssh: install OpenSSH's client"
            ) from error

    def start_unattended(self, request: RelayRequest, stdin: int) -> subprocess.Popen[bytes]:
        pipe = subprocess.PIPE
        return self.start(request, _UNATTENDED, stdin=stdin, stdout=pipe, stderr=pipe)

    def output(self, request: RelayRequest) -> bytes:
        """What the far end prints. If it fails with nothing to show, its error is raised."""
        with self.start_unattended(request, subprocess.DEVNULL) as ssh:
            done = _finish(ssh)
        if done.returncode == 0 or (done.stdout and done.returncode != _SSH_FAILED):
            return done.stdout
        raise self.failure(done.returncode, done.stderr)

    def decode(self, answer: bytes, wanted: Any) -> Any:
        try:
            return msgspec.json.decode(answer, type=wanted)
        except ValueError as error:
            raise FleetuiError(
                f"{self.host} gave an answer that this fleetui cannot read; if its release is "
                "newer, upgrade this one"
            ) from error

    def failure(self, code: int, stderr: bytes) -> FleetuiError:
        host, text = self.host, stderr.decode(errors="replace")
        said = one_line(text.rpartition("fleetui: ")[2] if code in (1, 2, 3) else text[-500:], 500)
        if code == _SSH_FAILED:
            fix = "check ~/.ssh/config, or set `ssh_hosts`"
            return FleetuiError(f"cannot reach {host} ({said}); {fix}")
        if code in _NOT_RUN:
            return FleetuiError(f"on {host}: {said}; set `remote_command` to fleetui's path there")
        return _ERRORS.get(code, FleetuiError)(f"on {host}: {said}")


class _RemoteScreenFollower:
    """Keeps a connection that brings an agent's screen. While it has none, the screen says why."""

    def __init__(
        self, ssh: _Ssh, ref: SessionRef, on_screen: Callable[[Screen | None], None]
    ) -> None:
        self._ssh, self._on_screen = ssh, on_screen
        self._request = RelayRequest(call=RemoteCall("follow", [ref]))
        self._connecting = Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._worker = Worker(f"the screen on {ssh.host}", self._step, backoff=Backoff(1, 5))
        self._worker.start(after=_FOLLOW_AFTER)

    def _step(self) -> float:
        try:
            self._listen()
        except FAILURES as error:
            if not self._worker.is_stopping:
                lines = [[Span(line)] for line in wrap(str(error), _NOTICE_WIDTH)]
                self._on_screen(Screen(columns=_NOTICE_WIDTH, lines=lines))
                raise
        return 0

    def _listen(self) -> None:
        with self._connecting:
            if self._worker.is_stopping:
                return
            process = self._process = self._ssh.start_unattended(self._request, subprocess.PIPE)
        with process:
            assert process.stdout and process.stderr
            for line in process.stdout:
                if line.startswith(ANSWER):
                    self._on_screen(self._ssh.decode(line[len(ANSWER) :], Screen | None))
            said = process.stderr.read()
        raise self._ssh.failure(process.returncode, said)

    def close(self) -> None:
        with self._connecting:
            self._worker.stop()
            if self._process:
                self._process.terminate()


def _naming(session: Session) -> tuple[str, ...]:
    return f"--harness={session.harness}", "--", session.id


def _finish(ssh: subprocess.Popen[bytes]) -> subprocess.CompletedProcess[bytes]:
    """Wait for it to end. If the wait is interrupted, it is not left behind."""
    try:
        stdout, stderr = ssh.communicate()
    except BaseException:
        ssh.kill()
        raise
    return subprocess.CompletedProcess(ssh.args, ssh.returncode, stdout, stderr)
