"""What each CLI was measured to do when it is launched. docs/contracts.md explains the format."""

import json
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fleetui.harnesses.measured import read_contract

Given = Literal[
    "session",  # The folder has one session, `{id}`, with one turn, made in a terminal.
    "headless",  # That session was made without a terminal.
    "emptied",  # Its transcript has no entries.
    "torn",  # The small files beside its transcript are cut short.
    "copied",  # A second project has a copy of it.
    "archived",
    "orphaned",  # It is a fork, and its parent is gone.
    "provider gone",  # Its model provider is no longer configured.
    "running",  # Another process has it open.
    "deleted",  # Its folder is gone.
    "elsewhere",  # The CLI is started in another folder.
    "worktree",  # The folder is a linked worktree, and only the main checkout is trusted.
    "worktree trusted",  # The folder is a linked worktree, and only it is trusted.
    "untrusted",  # Nothing is trusted.
    "parent trusted",  # Only the folder above the repository is trusted.
    "instructions",  # The folder has an AGENTS.md.
    "no repository",  # The folder is not in git, and not trusted.
    "logged out",
    "new key",  # The environment has an API key that the CLI has not seen.
    "not set up",  # The CLI has never been run in this HOME.
]
Version = Annotated[str, Field(pattern=r"^\d+(\.\d+)+$")]
ContractOutcome = Literal["exits", "blocks", "resumes", "forks", "starts blank"]


class _StrictModel(BaseModel):
    """A part of contract.toml, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class ContractRow(_StrictModel):
    """One measured case: a situation, a command line, and what the CLI then does."""

    case: str
    given: frozenset[Given] = frozenset()
    arguments: tuple[str, ...]
    """With the session's `{id}`, `{path}` and `{cwd}`, an unused id as `{new}`, and `{prompt}`."""
    terminal: bool = True
    outcome: ContractOutcome
    exit_code: int | None = None
    says: str = ""
    """Text that the CLI prints as it exits or blocks."""
    runs_in: Literal["session", "caller"] = "session"
    """Whose folder the agent's tools work in."""
    online: bool = False
    """The CLI turns to its vendor's servers."""
    spawner: str
    """What fleetui does about it."""

    @model_validator(mode="after")
    def _is_measurable(self) -> Self:
        if (self.outcome == "exits") != (self.exit_code is not None):
            raise ValueError("`exit_code` goes with the outcome `exits`, and only with that")
        if (self.outcome in ("exits", "blocks")) != bool(self.says):
            raise ValueError("`says` goes with the outcomes `exits` and `blocks`")
        return self

    @property
    def can_be_probed(self) -> bool:
        """An exit code tells it, with no model and no network."""
        offline = self.given <= {"session", "emptied"} and not self.online
        return self.outcome == "exits" and offline

    def argv(self, values: Mapping[str, str]) -> list[str]:
        return [argument.format_map(values) for argument in self.arguments]


class ScratchHome(_StrictModel):
    """What makes an empty HOME start without dialogs, on a made-up login."""

    env: dict[str, str] = {}
    files: dict[str, str] = {}
    """By path under HOME. `$cwd` stands for the working folder, as a quoted string."""

    def furnish(self, user_home: Path, cwd: Path) -> None:
        quoted = json.dumps(str(cwd), ensure_ascii=False)
        for name, text in self.files.items():
            (user_home / name).parent.mkdir(parents=True, exist_ok=True)
            (user_home / name).write_text(Template(text).substitute(cwd=quoted), encoding="utf-8")


class Contract(_StrictModel):
    """A harness's whole contract.toml."""

    version: Version
    """The pinned release, on which the rows were measured."""
    oldest: Version
    """The oldest release in the version matrix."""
    minimum: Version | None = None
    """Earlier releases were seen not to work, and are not started."""
    before_minimum: str | None = None
    """What is wrong with those."""
    since: dict[str, Version] = {}
    """The first release with each flag, variable or behaviour that some lack."""
    ready: str | None = None
    """Where `since` has `ID_AT_START`: a pattern for the screen of a CLI that takes a prompt."""
    system: str
    scratch: ScratchHome
    rows: tuple[ContractRow, ...] = Field(min_length=1)


def load_contract(harness: str) -> Contract:
    return Contract.model_validate(read_contract(harness))
