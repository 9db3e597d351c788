"""Running fleetui on another host, through the user's own OpenSSH client and configuration.

The remote shell sees only `remote_command relay WORD`, where the word is base64. So nothing that a
person typed, or that the fleet's server holds, can become an option or shell text.
"""

import subprocess
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from fleetui.fleet.documents import is_host_name
from fleetui.model.errors import FleetuiError, Refused, UsageError
from fleetui.model.text import one_line
from fleetui.state.context import Context

_SSH_FAILED = 255
_NOT_RUN = (126, 127)
_LONGEST_WORD = 120_000
UNATTENDED = ("-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=10")
_ERRORS = {error.exit_code: error for error in (UsageError, Refused)}


class ReleasesDiffer(UsageError):
    def __init__(self, cause: object) -> None:
        super().__init__(f"this host's fleetui is too old for that request; upgrade it ({cause})")


class RelayRequest(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A command line, or a call of the dashboard's operator."""

    argv: Sequence[str] = ()
    call: dict[str, Any] | None = None
    read_only: bool = False
    asked_by: str = ""

    @classmethod
    def unpack(cls, word: str) -> "RelayRequest":
        try:
            return msgspec.json.decode(b64decode(word), type=cls)
        except ValueError as error:
            raise ReleasesDiffer(error) from error


def ssh_command(
    context: Context, host: str, errand: RelayRequest, options: Sequence[str]
) -> list[str]:
    settings = context.settings
    if host not in settings.ssh_hosts and not is_host_name(host):
        raise UsageError(f"{one_line(host)!r} is not a host's name; see `fleetui hosts`")
    errand.read_only, errand.asked_by = settings.read_only, context.actor
    word = b64encode(msgspec.json.encode(errand)).decode()
    if len(word) > _LONGEST_WORD:
        raise UsageError("that is too long to send over ssh; put the text in a file on that host")
    destination = settings.ssh_hosts.get(host, host)
    return ["ssh", *options, "--", destination, f"{settings.remote_command} relay {word}"]


def run_attended(context: Context, host: str, argv: Sequence[str], *, terminal: bool) -> int:
    """Run a command on this process's own input and output, where ssh may ask for a password."""
    options = ("-t", "-oLogLevel=ERROR", "-enone") if terminal else ("-T",)
    code = _run(ssh_command(context, host, RelayRequest(argv), options), context).returncode
    if code in (_SSH_FAILED, *_NOT_RUN):
        raise failure(
            host, code, b"ssh failed" if code == _SSH_FAILED else b"fleetui did not start"
        )
    return code


def ask(context: Context, host: str, errand: RelayRequest) -> bytes:
    """What a command prints. One that fails with nothing to show raises its own error."""
    done = _run(ssh_command(context, host, errand, UNATTENDED), context, capture=True)
    if done.returncode == 0 or (done.stdout and done.returncode != _SSH_FAILED):
        return done.stdout
    raise failure(host, done.returncode, done.stderr)


def output_of(context: Context, host: str, *argv: str) -> bytes:
    return ask(context, host, RelayRequest(argv))


def failure(host: str, code: int, stderr: bytes) -> FleetuiError:
    text = stderr.decode(errors="replace")
    said = one_line(text.rpartition("fleetui: ")[2] if code in (1, 2, 3) else text[-500:], 500)
    if code == _SSH_FAILED:
        return FleetuiError(
            f"cannot reach {host} ({said}); check ~/.ssh/config, or set `ssh_hosts`"
        )
    if code in _NOT_RUN:
        return FleetuiError(f"on {host}: {said}; set `remote_command` to fleetui's path there")
    return _ERRORS.get(code, FleetuiError)(f"on {host}: {said}")


def _run(
    command: list[str], context: Context, capture: bool = False
) -> subprocess.CompletedProcess[bytes]:
    stdin = subprocess.DEVNULL if capture else None
    try:
        return subprocess.run(command, env=context.env, stdin=stdin, capture_output=capture)
    except FileNotFoundError as error:
        raise FleetuiError("other hosts are reached with ssh: install OpenSSH's client") from error
