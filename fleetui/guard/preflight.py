"""`preflight(options)`: what the SDK would get wrong with these options, most of it in silence."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from fleetui import system
from fleetui.guard.fallback import FallbackDown
from fleetui.guard.preflight_history import check_history
from fleetui.guard.sender import NO_SESSION
from fleetui.guard.wrapper import Guard
from fleetui.harnesses.claude import account, layout
from fleetui.harnesses.launching import Site
from fleetui.model.errors import Refused
from fleetui.model.plan import Check
from fleetui.model.text import release_numbers
from fleetui.stores.methods import COSTS, has_method, missing_methods

_UNSAVED = "no-session-persistence"
_SKIP_HISTORY = "CLAUDE_CODE_SKIP_PROMPT_HISTORY"
_SDK_COPIES_SETTINGS_SINCE = (0, 2, 137)
_SELECTORS = ("resume", "continue")


class PreflightReport(Struct):
    """What `preflight` found wrong, or worth a warning. It is true when `ok`."""

    checks: list[Check]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.ok]

    @property
    def ok(self) -> bool:
        return not self.failures

    def require(self) -> None:
        """Raise `Refused`, naming every failure and its fix, unless `ok`."""
        if not self.ok:
            raise Refused(str(PreflightReport(self.failures)))

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return (
            "\n".join(f"{check.name}: {check.detail} {check.fix}" for check in self.checks) or "ok"
        )


async def preflight(options: Any) -> PreflightReport:
    """Check a `ClaudeAgentOptions` before using it. This reads the store, and writes nothing."""
    from claude_agent_sdk import project_key_for_directory

    env = {**os.environ, **options.env}
    cwd = system.real_path(options.cwd or ".")
    home = env.get(layout.HOME_VARIABLE) or os.path.expanduser(f"~/{layout.HOME_FOLDER}")
    site = Site(os.path.realpath(home), env, cwd)
    checks = []
    if not os.path.isdir(cwd):
        checks.append(Check("cwd", False, f"{cwd} is not a folder.", "Make it, or change cwd."))
    if options.session_store is None:
        detail = "There is no session_store, so sessions stay on this machine."
        return PreflightReport(
            [*checks, Check("store", True, detail, "Pass fleetui.open_store().", True)]
        )
    project = project_key_for_directory(cwd)
    checks += (*_conflicts(options, env), *_methods(options), *_key(site, project))
    checks += (*_login(options, site), *_flush(options), *await _somewhere_lasting(options))
    checks += await check_history(options, site, project)
    return PreflightReport(checks)


def _conflicts(options: Any, env: Mapping[str, str]) -> Iterator[Check]:
    if options.enable_file_checkpointing:
        detail = "The SDK refuses enable_file_checkpointing with a store."
        yield Check("options", False, detail, "Turn it off.")
    if _UNSAVED in options.extra_args or env.get(_SKIP_HISTORY) in ("1", "true"):
        cause = f"--{_UNSAVED}" if _UNSAVED in options.extra_args else _SKIP_HISTORY
        detail = f"With {cause} no transcript is written, so nothing reaches the store."
        yield Check("options", False, detail, "Remove it.")
    for flag in options.extra_args.keys() & _SELECTORS:
        detail = f"--{flag} in extra_args goes past the store, to whatever is on this machine."
        yield Check("options", False, detail, "Use resume= or continue_conversation=.")


def _methods(options: Any) -> Iterator[Check]:
    store = options.session_store
    for name in ("append", "load"):
        if not has_method(store, name):
            yield Check("methods", False, f"The store has no {name}.", "Every store needs it.")
    needed = "list_sessions" if options.continue_conversation and not options.resume else None
    for name in sorted(missing_methods(store)):
        detail = f"The store has no {name}: {COSTS[name]}."
        fix = "Add it, or use fleetui.open_store."
        yield Check("methods", name != needed, detail, fix, warning=name != needed)


def _flush(options: Any) -> Iterator[Check]:
    if options.session_store_flush != "eager":
        detail = (
            "The SDK stores a turn only when it ends, so a worker that is stopped in mid-turn "
            "leaves no record of the tool calls that it has finished."
        )
        yield Check("flush", True, detail, 'Set session_store_flush="eager".', True)


async def _somewhere_lasting(options: Any) -> list[Check]:
    store, fix = options.session_store, "Use fleetui.guard(store, fallback=URL)."
    if not isinstance(store, Guard):
        return [Check("fallback", True, "A batch that the store refuses is dropped.", fix, True)]
    checks = []
    if not store.is_named:
        detail = "guard's store has no name, so another process may not know its backlog."
        checks.append(Check("store", True, detail, 'Use fleetui.guard(store, name="prod").', True))
    if not store.fallback:
        detail = "A batch that the store refuses waits only on this disk, and is lost with it."
        return [*checks, Check("fallback", True, detail, fix, True)]
    try:
        await store.fallback.headers(NO_SESSION)
    except FallbackDown as error:
        detail = f"A refused batch would wait only on this disk, since {error}."
        checks.append(Check("fallback", True, detail, "Check its address and password.", True))
    return checks


def _key(site: Site, project: str) -> Iterator[Check]:
    """The CLI names the key that is written; the SDK works out its own to read."""
    # A pin needs CLAUDE_CONFIG_DIR, which the SDK itself sets when it resumes from a store.
    pinned = site.env.get(layout.PIN_VARIABLE)
    written = pinned or layout.project_key(site.cwd)
    if written != project:
        detail = f"Entries are stored under {written}, but a resume looks under {project}."
        fix = (
            f"Unset {layout.PIN_VARIABLE}."
            if pinned
            else "Use a cwd without emoji or decomposed letters."
        )
        yield Check("key", False, detail, fix)


def _login(options: Any, site: Site) -> Iterator[Check]:
    """A resume from the store runs in a temporary home, with only what the SDK copies there."""
    if not account.logs_in_only_by_user_settings(site):
        return
    where = f"The only login is in {site.home}/settings.json"
    fix = "Pass it in options.env or the environment"
    if options.setting_sources is not None and "user" not in options.setting_sources:
        if not options.settings:
            yield Check("login", False, f"{where}, which setting_sources leaves out.", f"{fix}.")
    elif not _sdk_copies_settings():
        detail = f"{where}, which this SDK does not copy when it resumes from a store."
        yield Check("login", False, detail, f"{fix}, or upgrade claude-agent-sdk.")


def _sdk_copies_settings() -> bool:
    from claude_agent_sdk import __version__

    return release_numbers(__version__) >= _SDK_COPIES_SETTINGS_SINCE
