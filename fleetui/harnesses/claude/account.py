"""What Claude Code asks before it opens a session: set-up, a login, and trust in the folder."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from msgspec import Struct

from fleetui import system
from fleetui.harnesses.claude.layout import HOME_FOLDER, HOME_VARIABLE
from fleetui.harnesses.jsonl import LineDecoder, read_document
from fleetui.harnesses.launching import (
    BadSettings,
    SetUp,
    Site,
    in_keychain,
    logged_in,
    logged_out,
    variables_among,
)
from fleetui.model.plan import Check

_STATE, CREDENTIALS = ".claude.json", ".credentials.json"
_CREDENTIALS_FOLDER = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
_BELONGINGS = (
    *("settings.json", "CLAUDE.md", "keybindings.json"),
    *("agents", "commands", "hooks", "output-styles", "plugins", "rules", "skills"),
)
_API_KEY = "ANTHROPIC_API_KEY"
_TOKENS = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_UNIX_SOCKET")
_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_ADDRESSES = (
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_UNIX_SOCKET", "ANTHROPIC_FOUNDRY_RESOURCE"),
    *(f"ANTHROPIC_{name}_BASE_URL" for name in ("BEDROCK", "VERTEX", "FOUNDRY", "AWS")),
    *("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "ANTHROPIC_GOOGLE_CLOUD_BASE_URL"),
)
_KEY_SUFFIX = 20
_MANAGED = f"{system.managed_claude_folder()}/managed-settings.json"


class _ProjectTrust(Struct, rename="camel"):
    """What `.claude.json` records about one folder."""

    has_trust_dialog_accepted: bool = False


class _KeyAnswers(Struct):
    """The API keys that a person has agreed or declined to use, each by its last characters."""

    approved: list[str] = []
    rejected: list[str] = []


class _ClaudeState(Struct, rename="camel"):
    """`.claude.json`: the answers to first-run questions, the saved login, and trusted folders."""

    has_completed_onboarding: bool = False
    custom_api_key_responses: _KeyAnswers | None = None
    primary_api_key: str | None = None
    oauth_account: dict[str, object] | None = None
    bypass_permissions_mode_accepted: bool = False
    projects: dict[str, _ProjectTrust] = {}


class _PermissionSettings(Struct, rename="camel"):
    """The `permissions` of a settings file."""

    default_mode: str | None = None


class _LaunchSettings(Struct, rename="camel"):
    """The keys of a settings file that bear on a login or a start-up dialog."""

    permissions: _PermissionSettings | None = None
    api_key_helper: str | None = None
    env: dict[str, object] = {}
    skip_dangerous_mode_permission_prompt: bool = False


def trust_file(site: Site) -> str:
    beside_home = site.env.get("HOME") or os.path.expanduser("~")
    return os.path.join(site.home if site.env.get(HOME_VARIABLE) else beside_home, _STATE)


def _state(site: Site) -> _ClaudeState:
    path = trust_file(site)
    state = read_document(path, _ClaudeState)
    if state is None and os.path.exists(path):
        raise BadSettings(f"{path} cannot be read as JSON.")
    return state or _ClaudeState()


def _settings(site: Site, *, of_project: bool = True) -> Iterator[_LaunchSettings]:
    """Lowest priority first. Claude Code stops to ask about a file that it cannot parse."""
    files = {"user": os.path.join(site.home, "settings.json")}
    if of_project:
        files["project"] = f"{site.cwd}/.claude/settings.json"
        files["local"] = f"{site.cwd}/.claude/settings.local.json"
    chosen = site.values("--setting-sources")
    for source, path in files.items():
        if chosen and source not in chosen[-1]:
            continue
        if found := read_document(path, _LaunchSettings):
            yield found
        elif os.path.isfile(path) and os.access(path, os.R_OK) and Path(path).read_bytes().strip():
            raise BadSettings(f"{path} is not valid, and Claude Code would stop to ask about it.")
    for given in (*site.values("--settings"), _MANAGED):
        found = LineDecoder(_LaunchSettings).decode(given.encode())
        if found := found or read_document(os.path.join(site.cwd, given), _LaunchSettings):
            yield found


def _variables(site: Site) -> dict[str, object]:
    return {
        **site.env,
        **{name: said for layer in _settings(site) for name, said in layer.env.items()},
    }


def _key_suffix(site: Site) -> str:
    """The end of the API key, under which Claude Code records whether to use that key."""
    return str(_variables(site).get(_API_KEY) or "")[-_KEY_SUFFIX:]


def _provider(site: Site) -> str | None:
    return _provider_in(_variables(site))


def _provider_in(env: Mapping[str, object]) -> str | None:
    names = (f"CLAUDE_CODE_USE_{provider}" for provider in _PROVIDERS)
    return next((name for name in names if _is_on(env.get(name))), None)


def endpoint(site: Site) -> dict[str, str]:
    env = _variables(site)
    return variables_among(filter(None, (*_ADDRESSES, _provider_in(env))), env)


def shared_login(site: Site) -> dict[str, str]:
    """The variable with which Claude Code reads and renews another home's login in place."""
    if site.login_home == site.home or _CREDENTIALS_FOLDER in site.env:
        return {}
    usual = "" if site.login_home == _usual_home(site) else site.login_home
    return {_CREDENTIALS_FOLDER: site.spellings.get(site.login_home, usual)}


def _usual_home(site: Site) -> str:
    return system.real_path(f"{site.env.get('HOME') or os.path.expanduser('~')}/{HOME_FOLDER}")


def _has_credentials(site: Site) -> bool:
    folder = site.env.get(_CREDENTIALS_FOLDER, site.login_home) or _usual_home(site)
    return os.path.isfile(os.path.join(folder, CREDENTIALS))


def logs_in_only_by_user_settings(site: Site) -> bool:
    """Whether the home's settings file has a login, and nothing else does."""
    paths = [f"{site.home}/settings.json", _MANAGED]
    paths += (f"{site.cwd}/.claude/{name}" for name in ("settings.json", "settings.local.json"))
    sources = [read_document(path, _LaunchSettings) or _LaunchSettings() for path in paths]
    user, *others = (
        bool(layer.api_key_helper or _provider_in(layer.env))
        or any(map(layer.env.get, (_API_KEY, *_TOKENS)))
        for layer in (*sources, _LaunchSettings(env=dict(site.env)))
    )
    return user and not any(others) and not _has_credentials(site)


def login(site: Site) -> Check:
    if provider := _provider(site):
        return logged_in(provider)
    state, suffix = _state(site), _key_suffix(site)
    answers, other = state.custom_api_key_responses or _KeyAnswers(), _other_login(site, state)
    if suffix in answers.approved or (suffix and suffix not in answers.rejected and not other):
        return logged_in(_API_KEY)
    if suffix and suffix not in answers.rejected:
        detail = (
            f"Claude Code has a login, and would stop to ask whether to use {_API_KEY} instead."
        )
        return Check("login", False, detail, f"Unset {_API_KEY}, or run `claude` once and answer.")
    return other or logged_out(site, f"Run `claude auth login`, or set {_API_KEY}.")


def _other_login(site: Site, state: _ClaudeState) -> Check | None:
    if how := next(filter(_variables(site).get, _TOKENS), None):
        return logged_in(how)
    if any(layer.api_key_helper for layer in _settings(site)):
        return logged_in("its settings")
    if state.primary_api_key or _has_credentials(site):
        return logged_in("a saved login")
    return in_keychain() if system.has_keychain() and state.oauth_account else None


def set_up(site: Site) -> SetUp | None:
    """A home that only the SDK has used would ask for a theme, and whether to use its only key."""
    state, suffix = _state(site), "" if _provider(site) else _key_suffix(site)
    answers = state.custom_api_key_responses or _KeyAnswers()
    if suffix and suffix not in (*answers.approved, *answers.rejected):
        return SetUp(f"its set-up is done, and it is to use {_API_KEY}", partial(_set_up, suffix))
    if not state.has_completed_onboarding:
        return SetUp("its set-up is done", partial(_set_up, None))
    return None


def _set_up(key_suffix: str | None, text: str) -> str:
    state = json.loads(text or "{}") | {"hasCompletedOnboarding": True}
    if key_suffix:
        answers = state["customApiKeyResponses"] = state.get("customApiKeyResponses") or {}
        answers["approved"] = list(dict.fromkeys([*answers.get("approved", ()), key_suffix]))
    return _dumps(state)


def default_mode(site: Site) -> str | None:
    """A project's own settings cannot turn on bypassing, so they are left out."""
    found = (layer.permissions for layer in _settings(site, of_project=False))
    modes = [given.default_mode for given in found if given and given.default_mode]
    return modes[-1] if modes else None


def accepts_bypass(site: Site) -> bool:
    skips = any(layer.skip_dangerous_mode_permission_prompt for layer in _settings(site))
    return skips or _state(site).bypass_permissions_mode_accepted


def untrusted(site: Site) -> str | None:
    projects = _state(site).projects
    trusted = {path for path, project in projects.items() if project.has_trust_dialog_accepted}
    covering = map(system.composed, filter(None, (site.repo, *site.ancestry())))
    if _is_on(site.env.get("CLAUDE_CODE_SANDBOXED")) or trusted.intersection(covering):
        return None
    return site.repo or site.cwd


def with_trust(text: str, folder: str) -> str:
    state = json.loads(text or "{}")
    project = state.setdefault("projects", {}).setdefault(system.composed(folder), {})
    project["hasTrustDialogAccepted"] = True
    return _dumps(state)


def _dumps(state: object) -> str:
    return json.dumps(state, indent=2, ensure_ascii=False)


def belongings(site: Site) -> dict[str, str]:
    return {_STATE: trust_file(site)} | {name: f"{site.home}/{name}" for name in _BELONGINGS}


def _is_on(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")
