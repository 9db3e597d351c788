"""The home, folder and environment that a harness is given."""

import os
import re
from collections.abc import Mapping, Sequence
from zlib import crc32

from fleetui import system
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import Site
from fleetui.model.text import redact
from fleetui.observe.homes import is_temporary
from fleetui.observe.paths import Folder
from fleetui.state.context import ASKED_BY, Context

_SLUG_LIMIT = 60


def own_environment(context: Context) -> dict[str, str]:
    """fleetui's environment, less whatever belongs to an agent or a request that started it."""
    dropped = {ASKED_BY}
    for name, harness in HARNESSES.items():
        if harness.can_launch:
            dropped |= harness.launching.PARENT_VARIABLES
        if is_temporary(name, harness.home(context.env)):
            dropped.add(harness.layout.HOME_VARIABLE)
    return {name: value for name, value in context.env.items() if name not in dropped}


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    """Less fleetui's own passwords: an agent can print its environment to a model."""
    return {
        name: value
        for name, value in env.items()
        if not name.startswith("FLEETUI_") or (name != "FLEETUI_ALERTS" and redact(value) == value)
    }


def site_for(
    context: Context,
    harness: Harness,
    folder: Folder,
    home: str | None = None,
    extra: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> Site:
    """Without `home`, it is the one that the harness would find. An empty variable is unset."""
    env = own_environment(context) | {"PWD": folder.path}
    for name, value in (variables or {}).items():
        env[name] = value
        if not value:
            del env[name]
    variable, found = harness.layout.HOME_VARIABLE, harness.home(env)
    home = home or found
    named = env.pop(variable, None)
    spellings = _spellings(context, harness, named)
    # Naming the usual home is not the same as leaving the variable unset: settings move with it.
    if (named and home == found) or home != harness.home(env):
        env[variable] = spellings.get(home, home)
    return Site(home, env, folder.path, folder.worktree, folder.repo, extra, spellings)


def _spellings(context: Context, harness: Harness, named: str | None) -> dict[str, str]:
    """From the home's variable, else a profile's, else the `homes` setting."""
    settings, variable = context.settings, harness.layout.HOME_VARIABLE
    in_profiles = (profile.variables.get(variable, "") for profile in settings.profiles.values())
    names = (*settings.homes, *map(os.path.expandvars, in_profiles))
    # The usual home is not named unless the variable names it now.
    usual = harness.home({"HOME": context.env.get("HOME", "")})
    found = {system.real_path(name): name for name in names if os.path.isabs(name)}
    found.pop(usual, None)
    return found | ({system.real_path(named): named} if named and os.path.isabs(named) else {})


def slug(ticket: str) -> str:
    """A name that is safe for a folder and a branch, and that no other ticket has."""
    safe = re.sub(r"[^\w-]+", "-", ticket).strip("-")[:_SLUG_LIMIT]
    return safe if safe == ticket else f"{safe or 'ticket'}-{crc32(ticket.encode()):08x}"
