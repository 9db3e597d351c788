"""One machine of the lab: a scratch HOME with the real CLIs logged in to the stand-in model."""

import contextlib
import os
import subprocess
from pathlib import Path

import psutil

from fleetui.observe.sandboxes import mark_as_sandbox
from tests.support.lab.model import CLIS
from tests.support.lab.sdk import FlakyStore, Service, run_turns
from tests.support.lab.terminal import Terminal
from tests.support.waiting import until

_MARK = "LAB_ROOT"
_GIT = ("git", "-c", "user.name=Lab", "-c", "user.email=lab@example.invalid")


class Lab:
    """Everything lives under `root`: `home`, `tmp`, `bin` and `work`. `env` is complete."""

    def __init__(self, root, model, harnesses=tuple(CLIS)):
        self.root, self.model, self.harnesses = Path(root).resolve(), model, tuple(harnesses)
        self.home, self.bin = self.root / "home", self.root / "bin"
        for name in ("home", "tmp", "bin", "work"):
            (self.root / name).mkdir(parents=True, exist_ok=True)
        mark_as_sandbox(self.root)
        self.env = {
            _MARK: str(self.root),
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
        }
        for name in self.harnesses:
            (self.bin / name).symlink_to(CLIS[name].program())
            CLIS[name].prepare(self.home, model.url)
            self.env |= CLIS[name].environment(model.url)
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        """End every process that was started in this lab's environment, keepers included."""
        self._cleanup.close()
        self.end_processes()

    def end_processes(self):
        until(lambda: not self._kill_processes(), what="the lab's processes to end")

    def another(self, name="other"):
        """A second machine on the same model, whose homes have seen nothing."""
        return self._cleanup.enter_context(Lab(self.root / name, self.model, self.harnesses))

    def repo(self, name="shop", *, trusted=True):
        """A git repository with one commit."""
        folder = self.root / "work" / name
        folder.mkdir(parents=True)
        self.git(folder, "init", "--initial-branch=main")
        self.git(folder, "commit", "--allow-empty", "--message=Start")
        if trusted:
            self.trust(folder)
        return folder

    def worktree(self, repo, branch):
        folder = repo.parent / f"{repo.name}-wt" / branch
        self.git(repo, "worktree", "add", "-b", branch, folder)
        return folder

    def git(self, folder, *arguments):
        subprocess.run(
            [*_GIT, *arguments], cwd=folder, env=self.env, check=True, capture_output=True
        )

    def trust(self, folder, *harnesses):
        for name in harnesses or self.harnesses:
            CLIS[name].trust(self.home, Path(folder).resolve())

    def log_out(self, harness):
        """Take away the login, from the lab's home and `env`."""
        CLIS[harness].log_out(self.home, self.env)

    def run(self, harness, cwd, *arguments, env=None):
        """Run the CLI to its end, with no terminal."""
        return subprocess.run(
            [self.bin / harness, *arguments],
            cwd=cwd,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def turn(self, harness, cwd, prompt, *, resume=None, fork=False, env=None):
        """One headless turn. Returns the session's id."""
        cli = CLIS[harness]
        done = self.run(harness, cwd, *cli.headless(prompt, resume, fork), env=env)
        limited = "RATELIMIT" in prompt or harness in self.model.limited
        assert done.returncode == 0 or limited, done.stderr or done.stdout
        return cli.session_id(done)

    def terminal(self, harness, cwd, *arguments, env=None):
        """Start the CLI in a PTY, as an agent that fleetui did not start."""
        terminal = Terminal([self.bin / harness, *arguments], cwd, self.env | (env or {}))
        self._cleanup.callback(terminal.close)
        return terminal

    def service(self, cwd, store=None, **options):
        """An SDK client for `async with`. The options are `ClaudeAgentOptions`'."""
        return Service(self.env, {"cwd": cwd, "session_store": store, **options})

    def sdk_turns(self, cwd, prompts, store=None, *, fail_turns=(), **options):
        """Send prompts through one SDK client. Appends fail in `fail_turns`, counted from 1."""
        store = FlakyStore(store) if fail_turns and not isinstance(store, FlakyStore) else store
        return run_turns(self.service(cwd, store, **options), prompts, store, fail_turns)

    def requests(self, harness=None):
        """The calls that turns have made to the model, without titles and other asides."""
        turns = [request for request in self.model.requests if not request.aside]
        return [request for request in turns if harness in (None, request.harness)]

    def shown(self, prompt, harness=None):
        """Wait for a turn whose prompt holds this text, and return its latest `Request`."""
        return until(
            lambda: [request for request in self.requests(harness) if prompt in request.prompt],
            what=f"the model to be shown {prompt!r}",
        )[-1]

    def processes(self):
        """Every other process that inherited this lab's environment."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(_MARK) == str(self.root)
            and process.pid != os.getpid()
        ]

    def _kill_processes(self):
        found = self.processes()
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return found
