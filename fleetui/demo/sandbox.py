"""The demo's folder: a HOME, worktrees, a store, and simulated CLIs on a PATH of its own."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import tomlkit

from fleetui.demo.story import SessionStory
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import Author, EntryStamper
from fleetui.harnesses.measured import read_contract
from fleetui.launch.workspace.homes import record_trust
from fleetui.launch.workspace.sites import site_for
from fleetui.observe.paths import describe_folder
from fleetui.observe.sandboxes import mark_as_sandbox
from fleetui.state.context import Context

MARK = "FLEETUI_DEMO"
"""Holds the demo's folder, in the environment of every process that belongs to it."""
SIMULATED = {
    name: harness
    for name, harness in HARNESSES.items()
    if harness.can_launch and harness.has("authoring")
}
"""The harnesses that get a simulated CLI."""
_INHERITED = ("TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER")
_AUTHOR = ("-c", "user.name=Demo", "-c", "user.email=demo@example.invalid")
# Both a shell script and a Python one, so that the process is named after its harness.
_PROGRAM = """\
#!/bin/sh
'''exec' {python} "$0" "$@"
'''
import sys
sys.path[:] = {path!r}
from fleetui.demo.agent import main
main({harness!r})
"""


class Sandbox:
    """The paths and the environment of one demo. `build` makes what they name."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.user_home, self.work = self.root / "home", self.root / "code"
        self.away = self.root / "away"
        """Holds the homes of other machines, which nothing watches."""
        self.store = self.root / "store.db"
        self.log = self.root / "logs/services.log"
        self.ready = self.root / "ready"
        """Appears once the agents have been started."""
        self.no_outages = self.root / "no-outages"
        """If it exists, the demo simulates no outages of the store."""
        self.env = {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            MARK: str(root),
            "HOME": str(self.user_home),
            "TMPDIR": str(self.root / "tmp"),
            "PATH": f"{self.root / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "FLEETUI_CONFIG": str(self.root / "config.toml"),
        }
        for name in SIMULATED:
            self.env |= read_contract(name)["scratch"].get("env", {})

    def context(self, flags: Mapping[str, object] | None = None) -> Context:
        return Context.load(flags, self.env)

    def author(
        self, session: SessionStory, stamper: EntryStamper | None = None, home: Path | None = None
    ) -> Author:
        harness = HARNESSES[session.harness]
        home = home or Path(harness.home(self.env))
        if session.fate == "rescued":
            home = self.root / "tmp" / harness.layout.TEMPORARY_HOMES[0].replace("*", "demo")
        return harness.authoring.Author(
            home,
            self.worktree(session.place),
            session.id,
            branch=session.branch,
            sdk=session.sdk,
            stamper=stamper,
        )

    def program(self, harness: str) -> Path:
        return self.root / "bin" / HARNESSES[harness].launching.PROGRAM

    def worktree(self, place: str) -> Path:
        """`shop` is a main checkout, and `shop/ticket-1` one of its worktrees."""
        return self.work / place.replace("/", "-wt/")

    def build(self, places: list[str]) -> None:
        from fleetui.harnesses.contract import load_contract

        for name in ("bin", "home", "logs", "tmp", "code"):
            (self.root / name).mkdir()
        mark_as_sandbox(self.root)
        self.log.touch()
        settings = {
            "store": f"sqlite://{self.store}",
            "logs": [str(self.log)],
            "state_dir": str(self.root / "state"),
            "host": "demo",
            "alert_waiting_after": 20,
        }
        Path(self.env["FLEETUI_CONFIG"]).write_text(tomlkit.dumps(settings), encoding="utf-8")
        for name in SIMULATED:
            load_contract(name).scratch.furnish(self.user_home, self.work)
            self._install(name)
        repos = sorted({place.partition("/")[0] for place in places})
        for place in dict.fromkeys([*repos, *places]):
            self._check_out(place)

    def _install(self, harness: str) -> None:
        python, path = shlex.quote(sys.executable), list(map(os.path.abspath, sys.path))
        script = _PROGRAM.format(python=python, path=path, harness=harness)
        self.program(harness).write_text(script, encoding="utf-8")
        self.program(harness).chmod(0o700)

    def _check_out(self, place: str) -> None:
        folder, (repo, _, branch) = self.worktree(place), place.partition("/")
        folder.mkdir(parents=True)
        if branch:
            self._git(repo, "worktree", "add", "-b", branch, str(folder))
        else:
            self._git(repo, "init", "--initial-branch=main")
            self._git(repo, *_AUTHOR, "commit", "--allow-empty", "--message=Start")
        for harness in SIMULATED.values():
            site = site_for(self.context(), harness, describe_folder(str(folder)))
            if untrusted := harness.launching.untrusted(site):
                record_trust(harness, site, untrusted)

    def _git(self, repo: str, *arguments: str) -> None:
        """In the demo's HOME, away from the user's hooks and keys. Without git, folders will do."""
        with suppress(FileNotFoundError):
            argv = ["git", *arguments]
            subprocess.run(argv, cwd=self.work / repo, env=self.env, capture_output=True)
