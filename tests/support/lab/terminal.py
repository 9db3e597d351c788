"""A CLI in a terminal of its own, as a person would start it, without fleetui."""

import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import threading

import pyte

from tests.support.waiting import until

_ROWS, _COLUMNS = 40, 120
_MISREAD = re.compile(rb"\x1b\[[<>=?][\d;]*[um]|\x1b[_P].*?\x1b\\")


class Terminal:
    def __init__(self, argv, cwd, env):
        self._keyboard, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", _ROWS, _COLUMNS, 0, 0))
        self.process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            preexec_fn=lambda: os.login_tty(0),
        )
        os.close(theirs)
        self.pid = self.process.pid
        self._screen = pyte.Screen(_COLUMNS, _ROWS)
        self._screen.write_process_input = self.press
        self._drawing = threading.Lock()
        self._is_closing = False
        self._reader = threading.Thread(target=self._draw, daemon=True)
        self._reader.start()

    @property
    def text(self):
        with self._drawing:
            return "\n".join(line.rstrip() for line in self._screen.display)

    def wait_for(self, text):
        until(lambda: text in self.text, what=repr(text))

    def wait_for_exit(self):
        """The exit code, once all that the process printed is on the screen."""
        until(lambda: self.process.poll() is not None, what="an exit")
        until(self._has_drawn_all, what="the last output")
        return self.process.returncode

    def press(self, keys):
        os.write(self._keyboard, keys.encode())

    def submit(self, line):
        """Type a line. An Enter in the same burst would be taken as part of a paste."""
        self.press(f"\x1b[200~{line}\x1b[201~")
        self.wait_for(line)
        self.press("\r")

    def answer(self, question, keys):
        """Press keys until a question has gone: a dialog ignores those of its first moments."""
        self.wait_for(question)
        while question in self.text:
            self.press(keys)
            with contextlib.suppress(AssertionError):
                until(lambda: question not in self.text, timeout=3)

    def close(self):
        print(self.text.strip())  # pytest shows it beside a failure.
        self.process.kill()
        until(lambda: self.process.poll() is not None, what="an exit")
        self._is_closing = True
        self._reader.join()  # First, or it could read whatever next gets this descriptor's number.
        os.close(self._keyboard)

    def _has_drawn_all(self):
        """The PTY need not end with the process: a daemon that it started may hold it open."""
        with self._drawing:
            return not (self._reader.is_alive() and self._has_output(0))

    def _has_output(self, seconds):
        poll = select.poll()
        poll.register(self._keyboard, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def _draw(self):
        stream = pyte.ByteStream(self._screen)
        with contextlib.suppress(OSError):  # Linux ends a PTY with EIO.
            while not self._is_closing:
                if not self._has_output(0.1):
                    continue
                with self._drawing:
                    if not (output := os.read(self._keyboard, 65_536)):
                        return
                    stream.feed(_MISREAD.sub(b"", output))
