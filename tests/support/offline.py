"""Tests run with loopback only where the system allows: the real CLIs call home.

`python -m tests.support.offline COMMAND...` runs a command that way.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

import psutil
import pytest

_SET_FLAGS, _UP = 0x8914, 1
# Postgres and sshd need the user's own uid, so root is not faked.
_UNSHARE = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]


def require_no_network():
    if any(name != "lo" and link.isup for name, link in psutil.net_if_stats().items()):
        pytest.skip("this would call a vendor's server: run scripts/test where `unshare` works")


def can_unshare():
    return subprocess.run(["env", *_UNSHARE, "true"], capture_output=True).returncode == 0


def _enter(command):
    if can_unshare():
        return [*_UNSHARE, sys.executable, "-m", __spec__.name, "--inside", *command]
    print("No network namespace can be made here, so the real CLIs may call home.", file=sys.stderr)
    return command


def _raise_loopback(command):
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    return ["setpriv", "--inh-caps=-all", "--ambient-caps=-all", *command]


if __name__ == "__main__":
    argv = _raise_loopback(sys.argv[2:]) if sys.argv[1] == "--inside" else _enter(sys.argv[1:])
    os.execvp(argv[0], argv)
