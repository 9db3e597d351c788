"""What Claude Code asks before it opens a session: set-up, a login, and trust in the folder."""

import json
import os
import sys

from msgspec import Struct

from fleetui.harnesses.claude.layout import HOME_VARIABLE
from fleetui.harnesses.jsonl import read_document
from fleetui.harnesses.launching import BadSettings, Site, in_keychain, logged_in, logged_out
from fleetui.model.plan import Check

_STATE, _CREDENTIALS = ".claude.json", ".credentials.json"
_BELONGINGS = (
    *(_CREDENTIALS, "settings.json", "CLAUDE.md", "keybindings.json"),
    *("agents", "commands", "hooks", "output-styles", "plugins", "rules", "skills"),
)
_API_KEY = "ANTHROPIC_API_KEY"
_TOKENS = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_UNIX_SOCKET")
_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_KEY_SUFFIX = 20
_MANAGED = (
    "/Library/Application Support/ClaudeCode/managed-settings.json"
    if sys.platform == "darwin"
    else "/etc/claude-code/managed-settings.json"
)


class _Project(Struct, rename="camel"):
    has_trust_dialog_accepted: bool = False


class _KeyAnswers(Struct):
    approved: list[str] = []
    rejected: list[str] = []


class _State(Struct, rename="camel"):
    has_completed_onboarding: bool = False
    custom_api_key_responses: _KeyAnswers | None = None
    primary_api_key: str | None = None
    oauth_account: dict[str, object] | None = None
    bypass_permissions_mode_accepted: bool = False
    projects: dict[str, _Project] = {}


class _Settings(Struct, rename="camel"):
    api_key_helper: str | None = None
    env: dict[str, object] = {}
    skip_dangerous_mode_permission_prompt: bool = False


def trust_file(site: Site) -> str:
    beside_home = site.env.get("HOME") or os.path.expanduser("~")
    return os.path.join(site.home if site.env.get(HOME_VARIABLE) else beside_home, _STATE)


def _state(site: Site) -> _State:
    path = trust_file(site)
    state = read_document(path, _State)
    if state is None and os.path.exists(path):
        raise BadSettings(f"{path} cannot be read as JSON.")
    return state or _State()


def _settings(site: Site) -> list[_Settings]:
    paths = [os.path.join(site.home, "settings.json"), _MANAGED]
    paths += (f"{site.cwd}/.claude/{name}" for name in ("settings.json", "settings.local.json"))
    return [found for path in paths if (found := read_document(path, _Settings))]


def login(site: Site) -> Check:
    state, settings = _state(site), _settings(site)
    env = {**site.env, **{name: value for one in settings for name, value in one.env.items()}}
    by_hand = f"Run `claude` once in a terminal, with {site.home} as its home, and "
    if not state.has_completed_onboarding:
        detail = f"Claude Code has not been set up in {site.home}, and would stop to ask."
        return Check("login", False, detail, by_hand + "finish its set-up.")
    for name in (f"CLAUDE_CODE_USE_{provider}" for provider in _PROVIDERS):
        if _is_on(env.get(name)):
            return logged_in(name)
    key, answers = str(env.get(_API_KEY) or ""), state.custom_api_key_responses or _KeyAnswers()
    if key and key[-_KEY_SUFFIX:] in answers.approved:
        return logged_in(_API_KEY)
    if key and key[-_KEY_SUFFIX:] not in answers.rejected:
        detail = f"Claude Code would stop to ask whether to use the key in {_API_KEY}."
        return Check("login", False, detail, by_hand + f"answer it; or unset {_API_KEY}.")
    if how := next((name for name in _TOKENS if env.get(name)), None):
        return logged_in(how)
    if any(one.api_key_helper for one in settings) or site.values("--settings"):
        return logged_in("its settings")
    if state.primary_api_key or os.path.isfile(os.path.join(site.home, _CREDENTIALS)):
        return logged_in("a saved login")
    if sys.platform == "darwin" and state.oauth_account:
        return in_keychain()
    return logged_out(site, f"Run `claude auth login`, or set {_API_KEY}.")


def accepts_bypass(site: Site) -> bool:
    skips = any(one.skip_dangerous_mode_permission_prompt for one in _settings(site))
    return skips or _state(site).bypass_permissions_mode_accepted


def untrusted(site: Site) -> str | None:
    projects = _state(site).projects
    trusted = {path for path, project in projects.items() if project.has_trust_dialog_accepted}
    if _is_on(site.env.get("CLAUDE_CODE_SANDBOXED")) or trusted & {site.repo, *site.ancestry()}:
        return None
    return site.repo or site.cwd


def with_trust(text: str, folder: str) -> str:
    state = json.loads(text or "{}")
    state.setdefault("projects", {}).setdefault(folder, {})["hasTrustDialogAccepted"] = True
    return json.dumps(state, indent=2, ensure_ascii=False)


def belongings(site: Site) -> dict[str, str]:
    return {_STATE: trust_file(site)} | {name: f"{site.home}/{name}" for name in _BELONGINGS}


def _is_on(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")
