"""An SDK service in a container: its own pids and mounts and, under root, another uid.

Run as a module, this is the service. It takes one turn for each line of its input.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_UID = 54_321
_AS_ROOT = os.geteuid() == 0
UNSHARE = ("unshare", *(() if _AS_ROOT else ("-Ur",)), "-mpf", "--mount-proc", "--kill-child")


def as_user(uid):
    """It may read anything: the interpreter and the checkout may be closed to all but root."""
    ids = (f"--reuid={uid}", f"--regid={uid}", "--clear-groups")
    reading = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    # Or access(2), with which Node looks for a file, would ignore that capability.
    return ("setpriv", *ids, *reading, "--securebits=+no_setuid_fixup")


class Container:
    """`volume` holds the service's home, TMPDIR and work, which it sees under `inside`."""

    def __init__(self, lab):
        if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
            pytest.skip("allow namespaces, and install with: sudo apt-get install util-linux")
        own = lab.another("volume")
        self.volume, self.inside = own.root, lab.root / "data"
        self.inside.mkdir()
        self._env = {
            key: text.replace(str(own.root), str(self.inside)) for key, text in own.env.items()
        }
        self._process = None
        if _AS_ROOT:
            subprocess.run(["chown", "-hR", f"{_UID}:{_UID}", self.volume], check=True)

    def start(self, store_url, resume=""):
        mount = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
        service = (sys.executable, "-B", "-m", __name__, store_url, self.inside / "work", resume)
        command = (*UNSHARE, "sh", "-c", mount, "sh", self.volume, self.inside)
        user = (*as_user(_UID), "--pdeathsig=keep") if _AS_ROOT else ()
        self._process = subprocess.Popen(
            [*command, *user, *service],
            cwd=Path(__file__).parents[2],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def turn(self, prompt):
        """Returns the session's id."""
        print(prompt, file=self._process.stdin, flush=True)
        session_id = self._process.stdout.readline().strip()
        assert session_id, "the service has died"
        return session_id

    def finish(self):
        self._process.communicate()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


async def _serve(store_url, cwd, resume):
    import fleetui
    from tests.support.lab.sdk import Service

    options = {"cwd": cwd, "session_store": fleetui.open_store(store_url), "resume": resume or None}
    async with Service(dict(os.environ), options) as service:
        while prompt := await asyncio.to_thread(sys.stdin.readline):
            await service.turn(prompt.strip())
            print(service.id, flush=True)


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
