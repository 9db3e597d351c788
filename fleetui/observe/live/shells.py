"""What an agent was started from: a shell, tmux, or something that fleetui cannot repeat."""

import os
import re
from collections.abc import Sequence

_SHELLS = frozenset({"ash", "bash", "csh", "dash", "fish", "ksh", "nu", "sh", "tcsh", "zsh"})


def is_at_a_prompt(argv: Sequence[str]) -> bool:
    """Whether this is a shell that a person types in, and so one that outlives its commands."""
    options = argv[1:]
    return _name(argv) in _SHELLS and all(word.startswith("-") for word in options)


def is_a_plain_parent(argv: Sequence[str]) -> bool:
    """A shell that runs a script is not: the script may do anything."""
    has_a_command = _name(argv) in _SHELLS and any(re.fullmatch(r"-\w*c", it) for it in argv[1:3])
    return has_a_command or is_at_a_prompt(argv) or _name(argv).startswith("tmux")


def _name(argv: Sequence[str]) -> str:
    """A login shell has a dash before its name."""
    return os.path.basename(argv[0]).removeprefix("-") if argv else ""
