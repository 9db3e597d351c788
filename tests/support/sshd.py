"""OpenSSH's own server on loopback, with keys and configuration that belong to one test."""

import grp
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import Server, program

_INSTALL = "sudo apt-get install openssh-server"


class SshServer(Server):
    """Each host that it serves is reached by its name, and lands in its own environment."""

    def __init__(self):
        self.sshd, self.ssh = program(_INSTALL, "sshd", "/usr/sbin/sshd"), program(_INSTALL, "ssh")
        super().__init__()
        folder = self.folder
        self.bin = folder / "bin"
        self.bin.mkdir()
        for name in ("host_key", "user_key"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name]
            subprocess.run(keygen, check=True)
        (folder / "known_hosts").write_text(f"fleet {(folder / 'host_key.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"HostName 127.0.0.1\nPort {self.port}\nHostKeyAlias fleet\nIdentitiesOnly yes\n"
            f"IdentityAgent none\nIdentityFile {folder}/user_key\n"
            f"UserKnownHostsFile {folder}/known_hosts\nKexAlgorithms curve25519-sha256\n"
        )
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user_key.pub\nStrictModes no\nPermitUserRC no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nMaxStartups 100\n"
            f"AcceptEnv FLEET_HOST\nSetEnv HOME={folder}\n"
            f'ForceCommand exec {folder}/login-"$FLEET_HOST"\n'
        )
        # ssh finds its configuration through the password file, not through $HOME.
        _script(self.bin / "ssh", f'exec {self.ssh} -F {folder}/ssh_config "$@"')
        _script(self.bin / "fleetui", f'exec {shlex.quote(sys.executable)} -m fleetui "$@"')

    def command(self):
        if os.geteuid() == 0:  # Its service would have made this.
            os.makedirs("/run/sshd", 0o755, exist_ok=True)
        return [self.sshd, "-D", "-e", "-f", self.folder / "sshd_config"]

    def ping(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    def join(self, *hosts):
        """Let these hosts reach one another."""
        for host in hosts:
            host.env["PATH"] = f"{self.bin}{os.pathsep}{host.env['PATH']}"
            variables = shlex.join(f"{name}={value}" for name, value in host.env.items())
            _script(
                self.folder / f"login-{host.name}",
                f'echo "$SSH_ORIGINAL_COMMAND" >> {self.folder}/commands\n'
                f"cd {shlex.quote(host.env['HOME'])}\n"
                f'exec env -i {variables} SSH_CONNECTION="$SSH_CONNECTION" '
                '/bin/sh -c "$SSH_ORIGINAL_COMMAND"',
            )
            with open(self.folder / "ssh_config", "a") as config:
                config.write(f"Host {host.name}\n  SetEnv FLEET_HOST={host.name}\n")

    def require_terminals(self):
        """sshd gives each terminal to the group tty, which only root can do after the fact."""
        ends = os.openpty()
        group = os.fstat(ends[1]).st_gid
        for end in ends:
            os.close(end)
        if os.geteuid() and group != grp.getgrnam("tty").gr_gid:
            pytest.skip("allow it with: sudo mount -o remount,gid=5,mode=620 /dev/pts")

    @property
    def commands(self):
        """What the remote shells were given."""
        log = self.folder / "commands"
        return log.read_text().splitlines() if log.exists() else []


def _script(path: Path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
