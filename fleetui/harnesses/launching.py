"""The `launching` facet: how a harness is started, and what would stop it from starting."""

import os
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from fleetui import system
from fleetui.harnesses.reading import Facts
from fleetui.model.errors import FleetuiError
from fleetui.model.plan import Check

SELECTS = "selects a session, which fleetui has already done"
MOVES = "runs the session in another folder; use fleetui's own --cwd or --worktree"
HEADLESS = "makes the harness answer once and exit; use fleetui's own --prompt"
ELSEWHERE = "hands the session to a process that fleetui cannot watch or mirror"
UNSAVED = "turns off the transcript, so nothing could be mirrored or resumed"
EXITS = "makes the harness print something and exit"
LOGIN_HOME = ".fleetui-login"
"""In an isolated home, a link to the home whose login it shares."""


class Site(Struct, frozen=True):
    """Where and how a harness is about to run. Every path is real."""

    home: str
    env: Mapping[str, str]
    cwd: str
    worktree: str | None = None
    repo: str | None = None
    extra: Sequence[str] = ()
    spellings: Mapping[str, str] = {}
    """How the person names a home, by its real path. A login in the keychain goes by that name."""
    lacks: frozenset[str] = frozenset()
    """What the contract's `since` lists, and the installed release does not have yet."""

    def ancestry(self) -> Iterator[str]:
        """The cwd and the folders above it, as far as the top of its worktree."""
        folder = self.cwd
        yield folder
        while folder not in (self.worktree, "/"):
            yield (folder := os.path.dirname(folder))

    @property
    def login_home(self) -> str:
        link = os.path.join(self.home, LOGIN_HOME)
        return os.readlink(link) if os.path.islink(link) else self.home

    def values(self, *flags: str) -> list[str]:
        """What the extra arguments give for these flags."""
        words = [*self.extra, ""]
        return [
            word.partition("=")[2] if "=" in word else words[at + 1]
            for at, word in enumerate(self.extra)
            if word.partition("=")[0] in flags
        ]


class History(Struct, frozen=True):
    """The session that a launch resumes or forks."""

    id: str
    project: str
    facts: Facts
    path: str | None = None
    """Its transcript, or else a file beside that. None until it is in the site's home."""


class LaunchCall(Struct, frozen=True):
    """What a harness is to open, and the first thing to say to it."""

    id: str | None
    """The session to open. It is a fork if that is not the history's own."""
    history: History | None = None
    prompt: str | None = None

    @property
    def forks(self) -> bool:
        return self.history is not None and self.history.id != self.id


class Flags(Struct, frozen=True):
    """What must be known of a harness's flags in order to judge a person's extra arguments."""

    refused: Mapping[str, str]
    """Each with what it does."""
    switches: frozenset[str]
    """Those that take no value."""
    valued: frozenset[str] = frozenset()
    """Those that take a value, and that no other field names."""
    lists: frozenset[str] = frozenset()
    """Those that take several."""
    aliases: Mapping[str, str] = {}
    """Other spellings, to the one that the fields here use."""
    adding: frozenset[str] = frozenset()
    """Those for which a later value adds to an earlier one. For the rest, it replaces it."""
    keyed: frozenset[str] = frozenset()
    """Those that take `KEY=VALUE`, and are given once for each key."""
    once: frozenset[str] = frozenset()
    """Those that are for one start only, so that no later one inherits them."""
    bypassing: Mapping[str, str] = {}
    """Those that can bypass permissions, each with a pattern for the values that do."""
    modes: frozenset[str] = frozenset()
    """Those that choose when the harness asks for permission."""

    def knows(self, flag: str) -> bool:
        """If not, whether it takes a value is a guess."""
        tables = (self.refused, self.switches, self.valued, self.lists, self.adding, self.keyed)
        return any(flag in table for table in (*tables, self.once, self.bypassing))


class SetUp(Struct, frozen=True):
    """Answers to a harness's first-run questions, for those that leave a person no real choice."""

    says: str
    edit: Callable[[str], str]
    """Puts them in the text of the trust file."""


class BadSettings(FleetuiError):
    """One of the harness's own files cannot be read, so it would not start."""


class Launching(Protocol):
    """The facet's module."""

    PROGRAM: str
    INSTALL: str
    TAKES_ID: bool
    """Whether a new session's id can be chosen."""
    FLAGS: Flags
    PARENT_VARIABLES: frozenset[str]
    """What a running agent tells its children about its own session."""

    LOGIN_FILE: str
    LINKS_LOGIN: bool
    """An isolated home links to that file. Otherwise `environment` points to the `login_home`."""

    def arguments(self, site: Site, call: LaunchCall) -> list[str]:
        """What follows the program's name."""

    def environment(self, site: Site, call: LaunchCall) -> Mapping[str, str]:
        """The site's environment, with what this call needs."""

    def endpoint(self, site: Site) -> dict[str, str]:
        """The variables that send its requests somewhere other than usual, as they are in force."""

    def restraints(self, site: Site, bypassed: Facts) -> list[str]:
        """Arguments that undo a bypass which the site's would bring, or a session's facts."""

    def mention(self, path: str) -> str | None:
        """Words in a prompt that show the model this file, without a request for permission."""

    def login(self, site: Site) -> Check:
        """It is a warning if the login is in a keychain, where it cannot be seen or copied."""

    def set_up(self, site: Site) -> SetUp | None:
        """What a home that is logged in still lacks, for the harness not to stop and ask."""

    def obstacles(self, site: Site, call: LaunchCall) -> Iterable[Check]:
        """Whatever else would end, block or surprise this call."""

    def remembers(self, history: History) -> bool:
        """Whether the harness would show the model any conversation."""

    def place(self, site: Site, call: LaunchCall) -> None:
        """Put the history where the harness will run it in the site's cwd."""

    def untrusted(self, site: Site) -> str | None:
        """The folder that the harness would stop to ask about."""

    def trust_file(self, site: Site) -> str: ...

    def with_trust(self, text: str, folder: str) -> str:
        """The trust file's text with this folder trusted, and the rest as it was."""

    def belongings(self, site: Site) -> dict[str, str]:
        """The settings that another home would need: by name there, the path here."""


def read_toml(path: str) -> dict[str, Any]:
    if not os.path.isfile(path):
        return {}
    try:
        with open(path, "rb") as file:
            return tomllib.load(file)
    except (OSError, ValueError) as error:
        raise BadSettings(f"{path} cannot be read: {error}.") from error


def lookup(document: object, *keys: str) -> Any:
    """A nested value, or None where the document has another shape."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def with_toml_value(text: str, table: str, entry: str, key: str, value: object) -> str:
    """A TOML document with `[table."entry"] key` set, keeping its comments and layout."""
    import tomlkit

    document = tomlkit.parse(text)
    entries = document.setdefault(table, tomlkit.table(is_super_table=True))
    if entry in entries:
        entries[entry][key] = value
    else:
        entries[entry] = {key: value}
    return tomlkit.dumps(document)


def variables_among(names: Iterable[str], env: Mapping[str, object]) -> dict[str, str]:
    return {name: str(env[name]) for name in names if env.get(name)}


def logged_in(how: str) -> Check:
    return Check("login", True, f"It is logged in by {how}.")


def in_keychain() -> Check:
    if system.keychain_is_locked():
        detail = "Its login is in the keychain, which is locked here, as it is over ssh."
        return Check("login", False, detail, "Run `security unlock-keychain` in this shell first.")
    return Check("login", True, "Its login is in the keychain, and cannot be seen.", warning=True)


def logged_out(site: Site, fix: str) -> Check:
    return Check("login", False, f"{site.home} is not logged in.", fix)
