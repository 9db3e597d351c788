"""What the benchmarks share: a scratch home, timing whole processes, and programs in a PTY."""

import fcntl
import os
import pty
import resource
import select
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from fleetui.observe.sandboxes import mark_as_sandbox

FLEETUI = str(Path(sys.executable).with_name("fleetui"))
ANSWERS = {b"\x1b[c": "\x1b[?62c", b"\x1b[6n": "\x1b[1;1R", b"\x1b[5n": "\x1b[0n"}
"""Some programs wait until the terminal has answered these."""


@contextmanager
def scratch_home():
    """Make a new home, with a settings file, this process's whole environment."""
    before = dict(os.environ)
    root = Path(tempfile.mkdtemp(prefix="bench", dir="/tmp")).resolve()
    home = root / "home"
    (home / ".config/fleetui").mkdir(parents=True)
    (home / ".config/fleetui/config.toml").write_text('host = "bench"\ngrace = 10\n')
    (root / "tmp").mkdir()
    mark_as_sandbox(root)
    os.environ.clear()
    os.environ.update(
        {name: before[name] for name in ("PATH", "GROK_BIN", "WEED_BIN") if name in before}
    )
    os.environ.update(HOME=str(home), TMPDIR=str(root / "tmp"), LANG="C.UTF-8")
    os.environ.update(TERM="xterm-256color", COLORTERM="truecolor", DO_NOT_TRACK="1")
    try:
        yield home
    finally:
        os.environ.clear()
        os.environ.update(before)
        shutil.rmtree(root, ignore_errors=True)


def forget(*folders):
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Run:
    """One command, from its start to its exit."""

    def __init__(self, *argv, codes=(0,)):
        with tempfile.TemporaryFile(dir=os.environ["TMPDIR"]) as output:
            began, cpu = time.perf_counter(), children_cpu_seconds()
            done = subprocess.run(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
            )
            self.seconds = time.perf_counter() - began
            self.cpu_seconds = children_cpu_seconds() - cpu
            output.seek(0)
            self.output = output.read()
        assert done.returncode in codes, f"{argv} exited {done.returncode}: {done.stderr.decode()}"


def medians(*trials, runs):
    """Each trial's median. They take turns, so that a drifting machine slows all alike."""
    rounds = [[trial() for trial in trials] for _ in range(runs)]
    return [statistics.median(results) for results in zip(*rounds, strict=True)]


def p95(samples):
    return sorted(samples)[round(0.95 * (len(samples) - 1))]


def ms(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.01 else 0}f} ms"


def table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print()


class Screen:
    """A full-screen program in a 160x50 PTY."""

    def __init__(self, *argv):
        self._terminal, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        self.began = time.perf_counter()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self._child = subprocess.Popen(argv, preexec_fn=lambda: os.login_tty(0), **streams)
        os.close(theirs)
        self.process = psutil.Process(self._child.pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.terminate()
        with suppress(OSError):
            while self._child.poll() is None:
                self._read(0.05)
        self._child.wait()
        os.close(self._terminal)

    def _read(self, patience):
        ready = select.select([self._terminal], [], [], max(0, patience))[0]
        output = os.read(self._terminal, 1 << 20) if ready else b""
        for query, answer in ANSWERS.items():
            if query in output:
                self.press(answer)
        return output

    def press(self, keys):
        os.write(self._terminal, keys.encode())

    def shows(self, *texts, since=None, timeout=120):
        """Seconds from `since`, or the program's start, until it draws any of the texts."""
        seen, deadline = b"", time.perf_counter() + timeout
        while not any(text.encode() in seen for text in texts):
            assert time.perf_counter() < deadline, f"{texts} never appeared"
            seen = seen[-200:] + self._read(1)
        return time.perf_counter() - (since or self.began)

    def run_for(self, seconds):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            self._read(end - time.perf_counter())

    def settle(self):
        """Wait until it has finished whatever it does at the start."""
        while self.cpu_share(1) > 0.2:
            pass

    def cpu_share(self, seconds):
        """Its use of one core, with that of the commands it runs."""
        before = sum(self.process.cpu_times()[:4])
        self.run_for(seconds)
        return (sum(self.process.cpu_times()[:4]) - before) / seconds

    @property
    def megabytes(self):
        return self.process.memory_info().rss / 1e6
