"""`codex [resume | fork] --no-daemon -C DIR -- [ID] PROMPT`.

With the daemon, the session would belong to a shared process that outlives its terminal, and
that gives every session the environment of the first.
"""

import os
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from fleetui.harnesses import launching
from fleetui.harnesses.launching import (
    Flags,
    History,
    LaunchCall,
    Site,
    logged_in,
    logged_out,
    lookup,
)
from fleetui.harnesses.reading import Facts
from fleetui.model.plan import Check

PROGRAM = "codex"
INSTALL = "npm install -g @openai/codex"
TAKES_ID = False
_BYPASS = frozenset({"--dangerously-bypass-approvals-and-sandbox", "--yolo"})
_APPROVAL, _SANDBOX = "--ask-for-approval", "--sandbox"
_NEVER, _FULL_ACCESS = "never", "danger-full-access"
_NO_DAEMON = "--no-daemon"
_NO_UPDATE_DIALOG = "check_for_update_on_startup=false"
FLAGS = Flags(
    refused={
        **dict.fromkeys(("--last", "--all", "--session-id"), launching.SELECTS),
        **dict.fromkeys(("--cd", "-C", "--worktree"), launching.MOVES),
        **dict.fromkeys(("--remote", "--cloud"), launching.ELSEWHERE),
        "--ephemeral": launching.UNSAVED,
        **dict.fromkeys(("--help", "-h", "--version", "-V"), launching.EXITS),
    },
    switches=_BYPASS
    | {_NO_DAEMON, "--approve-for-me", "--dangerously-bypass-hook-trust", "--no-alt-screen"}
    | {"--oss", "--search", "--strict-config"},
    valued=frozenset({"--local-provider", "--model", "--profile", "--remote-auth-token-env"}),
    lists=frozenset({"--image"}),
    aliases={
        "-a": _APPROVAL,
        "-s": _SANDBOX,
        "-c": "--config",
        "-i": "--image",
        "-m": "--model",
        "-p": "--profile",
        "--yolo": "--dangerously-bypass-approvals-and-sandbox",
    },
    adding=frozenset({"--add-dir"}),
    keyed=frozenset({"--config", "--enable", "--disable"}),
    once=frozenset({"--image"}),
    bypassing={
        **dict.fromkeys((*_BYPASS, "--dangerously-bypass-hook-trust"), ""),
        _APPROVAL: _NEVER,
        _SANDBOX: _FULL_ACCESS,
        "--config": rf"(approval_policy|sandbox_mode)\s*=\W*({_NEVER}|{_FULL_ACCESS})\W*",
    },
    modes=_BYPASS | {_APPROVAL, _SANDBOX, "--approve-for-me"},
)
PARENT_VARIABLES = frozenset(
    f"CODEX_{name}"
    for name in (
        *("THREAD_ID", "SESSION_ID", "TOOL_CALL_ID", "CI", "INTERNAL_ORIGINATOR_OVERRIDE"),
        *("SANDBOX", "SANDBOX_NETWORK_DISABLED", "PERMISSION_PROFILE"),
    )
)
_CONFIG, _AUTH = "config.toml", "auth.json"
LOGIN_FILE, LINKS_LOGIN = _AUTH, True
"""Codex rewrites that file in place, so a renewal through a link reaches every home."""
_BELONGINGS = (_CONFIG, ".env", "AGENTS.md", "hooks.json", "prompts", "rules", "skills")
_OPENAI = "openai"
_BUILT_IN_PROVIDERS = (_OPENAI, "amazon-bedrock", "lmstudio", "ollama")
_ADDRESSES = {
    _OPENAI: ("OPENAI_BASE_URL",),
    **dict.fromkeys(("lmstudio", "ollama"), ("CODEX_OSS_BASE_URL", "CODEX_OSS_PORT")),
}


class _Limit(NamedTuple):
    """One of the two things that hold Codex back, and the value that turns it off."""

    name: str
    setting: str
    flags: tuple[str, str]
    off: str
    safe: str


_LIMITS = (
    _Limit("approvals", "approval_policy", (_APPROVAL, "-a"), _NEVER, "on-request"),
    _Limit("sandbox", "sandbox_mode", (_SANDBOX, "-s"), _FULL_ACCESS, "workspace-write"),
)


def arguments(site: Site, call: LaunchCall) -> list[str]:
    verb = ["fork" if call.forks else "resume"] if call.history else []
    # A prompt that starts with `!` would be run as a shell command, with no sandbox or approval.
    prompt = f" {call.prompt}" if call.prompt and call.prompt.startswith("!") else call.prompt
    last = [word for word in (call.history and call.history.id, prompt) if word]
    extra = [word for word in site.extra if word != _NO_DAEMON]
    own = [] if _NO_DAEMON in site.lacks else [_NO_DAEMON]
    own += ["-c", _NO_UPDATE_DIALOG, "-C", site.cwd]
    return [*verb, *own, *extra, *(["--", *last] if last else [])]


def environment(site: Site, call: LaunchCall) -> Mapping[str, str]:
    return site.env


def endpoint(site: Site) -> dict[str, str]:
    """Any other provider's address is in the home's settings, which the session keeps."""
    provider = "ollama" if "--oss" in site.extra else _setting(_layers(site), "model_provider")
    return launching.variables_among(_ADDRESSES.get(str(provider or _OPENAI), ()), site.env)


def restraints(site: Site, bypassed: Facts) -> list[str]:
    """Codex resumes with the session's own permissions, unless it is given others."""
    layers, usual_layers, words = _layers(site), _layers(replace(site, extra=())), []
    for limit in _LIMITS:
        usual = _setting(usual_layers, limit.setting)
        found = (bypassed.permissions, bypassed.sandbox, _setting(layers, limit.setting))
        if limit.off in found and usual != limit.off and not site.values(*limit.flags):
            words += [limit.flags[0], usual if isinstance(usual, str) else limit.safe]
    return words


def mention(path: str) -> str | None:
    return None


def _layers(site: Site) -> list[dict[str, Any]]:
    """Its settings, lowest priority first."""
    profiles = [f"{name}.{_CONFIG}" for name in site.values("--profile", "-p")]
    paths = [f"/etc/codex/{_CONFIG}", *(f"{site.home}/{name}" for name in (_CONFIG, *profiles))]
    layers = [launching.read_toml(path) for path in paths]
    for override in site.values("--config", "-c"):
        try:
            layers.append(tomllib.loads(override))
        except tomllib.TOMLDecodeError:  # Codex then takes the value as text.
            layers.append(dict([override.partition("=")[::2]]))
    return layers


def _setting(layers: list[dict[str, Any]], *keys: str) -> Any:
    found = (lookup(layer, *keys) for layer in reversed(layers))
    return next((value for value in found if value is not None), None)


def login(site: Site) -> Check:
    layers = _layers(site)
    provider = "ollama" if "--oss" in site.extra else _setting(layers, "model_provider") or _OPENAI
    table = ("model_providers", str(provider))
    if variable := _setting(layers, *table, "env_key"):
        if site.env.get(variable) or os.path.isfile(f"{site.home}/.env"):
            return logged_in(variable)
        return logged_out(site, f"Set {variable}, which its provider {provider} needs.")
    if provider != _OPENAI and not _setting(layers, *table, "requires_openai_auth"):
        return logged_in(f"its provider {provider}")
    if os.path.isfile(f"{site.home}/{_AUTH}") or site.env.get("CODEX_ACCESS_TOKEN"):
        return logged_in("a saved login")
    if _setting(layers, "cli_auth_credentials_store") in ("keyring", "auto"):
        return launching.in_keychain()
    return logged_out(site, "Run `codex login`. A key in the environment is not enough for it.")


def set_up(site: Site) -> None:
    """A login is all that it needs."""


def obstacles(site: Site, call: LaunchCall) -> Iterator[Check]:
    history = call.history
    if history and history.path and history.path.startswith(f"{site.home}/archived_sessions/"):
        detail = "The session is archived, and Codex would stop to ask."
        yield Check("archive", False, detail, f"Run `codex unarchive {history.id}`.")
    provider = history.facts.provider if history else None
    overridden = any(
        setting.startswith("model_provider=") for setting in site.values("--config", "-c")
    )
    needs_table = provider and not overridden and provider not in _BUILT_IN_PROVIDERS
    if provider and needs_table and _setting(_layers(site), "model_providers", provider) is None:
        detail = f"The session's model provider, {provider}, is no longer configured."
        fix = f"Add it to {trust_file(site)}, or end the command with `-- -c model_provider=NAME`."
        yield Check("provider", False, detail, fix)
    yield from _permissions(site, history.facts if history else Facts())


def _permissions(site: Site, inherited: Facts) -> Iterator[Check]:
    if not _BYPASS.isdisjoint(site.extra):
        yield Check("permissions", True, "It will run with no approvals or sandbox.", warning=True)
        return
    lacks = {
        f"no {limit.name}": f"{limit.flags[1]} {limit.safe}"
        for limit in _LIMITS
        if limit.off in (inherited.permissions, inherited.sandbox) and not site.values(*limit.flags)
    }
    if lacks:
        detail = f"It inherits the session's permissions: {' and '.join(lacks)}."
        fix = f"To change that, end the command with `-- {' '.join(lacks.values())}`."
        yield Check("permissions", True, detail, fix, warning=True)


def remembers(history: History) -> bool:
    return history.facts.has_conversation or history.facts.forked_from is not None


def place(site: Site, call: LaunchCall) -> None:
    """`-C` moves the session."""


def untrusted(site: Site) -> str | None:
    layers = _layers(site)
    for folder in filter(None, (site.cwd, site.worktree, site.repo)):
        if level := _setting(layers, "projects", folder, "trust_level"):
            return None if level == "trusted" else folder
    has_settings = site.cwd != os.path.dirname(site.home) and os.path.isdir(f"{site.cwd}/.codex")
    return site.repo or site.worktree or (site.cwd if has_settings else None)


def trust_file(site: Site) -> str:
    return os.path.join(site.home, _CONFIG)


def with_trust(text: str, folder: str) -> str:
    return launching.with_toml_value(text, "projects", folder, "trust_level", "trusted")


def belongings(site: Site) -> dict[str, str]:
    profiles = [name for name in os.listdir(site.home) if name.endswith(f".{_CONFIG}")]
    return {name: os.path.join(site.home, name) for name in (*_BELONGINGS, *profiles)}
