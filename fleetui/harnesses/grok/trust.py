"""Grok asks about a folder only if it holds something that would instruct or run an agent."""

import os

from fleetui.harnesses.launching import Site, lookup, read_toml, with_toml_value

_INSTRUCTIONS = ("AGENTS.md", "AGENT.md", "Agents.md", "CLAUDE.md", "CLAUDE.local.md", "Claude.md")
_MARKERS = (
    *_INSTRUCTIONS,
    *(".envrc", ".mcp.json", ".agents/skills", ".agents/commands"),
    *(f".cursor/{name}" for name in ("hooks.json", "mcp.json", "rules", "skills")),
    *(f".claude/{name}" for name in ("CLAUDE.md", "settings.json", "settings.local.json")),
    *(f".claude/{name}" for name in ("agents", "commands", "plugins", "rules", "skills")),
    *(f".grok/{name}" for name in ("agents", "commands", "hooks", "lsp.json", "personas")),
    *(f".grok/{name}" for name in ("plugins", "roles", "rules", "skills", "workflows")),
)
_SENSITIVE_SETTINGS = ("mcp_servers", "permission", "plugins")


def untrusted(site: Site) -> str | None:
    unrecordable = ("/", os.path.realpath(site.env.get("HOME") or os.path.expanduser("~")))
    is_bare = site.repo is not None and not os.path.lexists(f"{site.repo}/.git")
    key = (site.worktree if is_bare else site.repo) or site.cwd
    key = site.cwd if key in unrecordable else key
    if key in unrecordable or not _asks_at_all(site) or "--trust" in site.extra:
        return None
    if lookup(read_toml(trust_file(site)), "folders", key, "trusted"):
        return None
    if not os.path.isdir(site.cwd):  # A worktree that is yet to be made will be like its source.
        return key if _instructs(key) else None
    searched = site.ancestry() if site.worktree not in (None, *unrecordable) else [site.cwd]
    return key if any(map(_instructs, searched)) else None


def _asks_at_all(site: Site) -> bool:
    if switch := site.env.get("GROK_FOLDER_TRUST"):
        return switch.lower() not in ("0", "false", "no", "off")
    return lookup(read_toml(f"{site.home}/config.toml"), "folder_trust", "enabled") is not False


def _instructs(folder: str) -> bool:
    if any(os.path.exists(os.path.join(folder, marker)) for marker in _MARKERS):
        return True
    return any(map(read_toml(f"{folder}/.grok/config.toml").get, _SENSITIVE_SETTINGS))


def trust_file(site: Site) -> str:
    return os.path.join(site.home, "trusted_folders.toml")


def with_trust(text: str, folder: str) -> str:
    return with_toml_value(text, "folders", folder, "trusted", True)
