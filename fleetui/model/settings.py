"""Every setting, with its default. docs/settings.md describes them."""

import os
import re
from os.path import basename
from typing import Annotated

from msgspec import Meta, Struct

from fleetui.model.text import nearest

Seconds = Annotated[float, Meta(ge=0)]
NO_PROFILE = "none"
COMMAND_FIELDS = (
    "id", "harness", "host", "writer_host", "title", "ticket", "cwd", "worktree", "repo", "branch",
    "path", "pid", "model", "state",
)  # fmt: skip
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")


class Budget(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The dollars past which spending is an incident."""

    session: Annotated[float, Meta(gt=0)] | None = None
    hour: Annotated[float, Meta(gt=0)] | None = None
    """For all sessions together."""


class Service(Struct, frozen=True, forbid_unknown_fields=True):
    """A command that starts the sessions under `cwd` in place of the harness's own CLI."""

    cwd: str
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    harness: str | None = None


class Profile(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A named way to start a harness: through a wrapper, a gateway, an account or a model."""

    harness: str | None = None
    command: tuple[str, ...] | str = ()
    """In place of the harness's program. Text is split as a shell would split it."""
    args: tuple[str, ...] = ()
    env: dict[str, str | int | bool] = {}

    def __post_init__(self) -> None:
        texts = (*self.command_words, *self.args, *self.env, *self.variables.values())
        if any("\0" in text for text in texts) or any("=" in name or not name for name in self.env):
            raise ValueError("a variable's name has no `=`, and nothing has a NUL")

    @property
    def command_words(self) -> tuple[str, ...]:
        return _words(self.command)

    @property
    def variables(self) -> dict[str, str]:
        return {
            name: os.path.expanduser(value) if isinstance(value, str) else str(value).lower()
            for name, value in self.env.items()
        }


class Command(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One of the user's own programs, which a key runs on the session at the cursor."""

    run: tuple[str, ...] | str
    """Text is split as a shell would split it, before any `{field}` is filled in."""
    key: str = ""
    pause: bool = False
    """Wait for Enter afterwards, so that what it printed can be read."""

    def __post_init__(self) -> None:
        if not (words := self.words) or any("\0" in word for word in words):
            raise ValueError("`run` names a program, and has no NUL")
        shell = next((at for at, word in enumerate(words) if basename(word) in _SHELLS), len(words))
        after = (at for at in range(shell + 1, len(words)) if not words[at].startswith("-"))
        code = 0, next(after, 0)
        for at, word in enumerate(words):
            for name in re.findall(r"(?<![{$])\{(\w+)\}", word):
                if name in COMMAND_FIELDS and at in code:
                    raise ValueError(f"{{{name}}} would be run as code; pass it as an argument")
                if name not in COMMAND_FIELDS and (meant := nearest(name, COMMAND_FIELDS)):
                    raise ValueError(f"there is no field {{{name}}}; did you mean {{{meant}}}?")

    @property
    def words(self) -> tuple[str, ...]:
        return _words(self.run)


def _words(command: tuple[str, ...] | str) -> tuple[str, ...]:
    if isinstance(command, tuple):
        return command
    import shlex

    return tuple(shlex.split(command))


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings in force, from flags, variables and the settings file."""

    store: str | None = None
    """None is the embedded SQLite store."""
    fallback: str | None = None
    """A second store, in which `guard` keeps the batches that the first refuses."""
    expect: tuple[str, ...] = ()
    grace: Seconds = 10
    mirror_all: bool = False
    auto_repair: bool | None = None
    """None is for a node to repair what it knows at first hand, and a dashboard nothing."""
    rescue: bool = True
    keep_removed: Seconds = 7 * 86_400
    """How long fleetui's own copies of a session outlast its deletion from the store."""

    homes: tuple[str, ...] = ()
    users: tuple[str | int, ...] = ()
    """Other users, by name or number, whose agents' homes are read."""
    path_map: dict[str, str] = {}
    """Path prefixes as a container sees them, to the same folders on this host."""
    logs: tuple[str, ...] = ()
    log_commands: tuple[str, ...] = ()
    stall_after: Seconds = 600
    budget: Budget = Budget()

    services: tuple[Service, ...] = ()
    profiles: dict[str, Profile] = {}
    detach_key: str = "ctrl+]"
    read_only: bool = False

    fleet: str | None = None
    host: str = ""
    ssh_hosts: dict[str, str] = {}
    """A host's name in the fleet, to its ssh destination where the two differ."""
    remote_command: str = "fleetui"
    alerts: tuple[str, ...] = ()
    alert_waiting_after: Seconds = 300
    metrics: str | None = None

    theme: str = "dark"
    keys: dict[str, str] = {}
    commands: dict[Annotated[str, Meta(pattern=r"^[\w-]+$")], Command] = {}
    state_dir: str = ""

    def __post_init__(self) -> None:
        if NO_PROFILE in self.profiles:
            raise ValueError(f"the name {NO_PROFILE!r} stands for no profile")
