"""`grok --no-leader [--resume=ID [--fork-session]] [--session-id=ID] -- PROMPT`.

With a leader, the session would belong to a shared process that outlives its terminal.
"""

import os
import re
from collections.abc import Iterator, Mapping
from glob import escape, glob
from urllib.parse import quote

from fleetui import system
from fleetui.harnesses import launching
from fleetui.harnesses.grok.forking import fork_into
from fleetui.harnesses.grok.layout import group_cwd
from fleetui.harnesses.jsonl import read_document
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

PROGRAM = "grok"
INSTALL = "npm install -g @xai-official/grok"
TAKES_ID = True
_NO_APPROVALS = frozenset({"--always-approve", "--yolo", "--dangerously-skip-permissions"})
_TRUSTS = frozenset({"--trust", "--trust-folder"})
_NO_LEADER = "--no-leader"
FLAGS = Flags(
    refused={
        **dict.fromkeys(("--resume", "-r", "--continue", "-c"), launching.SELECTS),
        **dict.fromkeys(("--session-id", "-s", "--fork-session", "--load"), launching.SELECTS),
        **dict.fromkeys(("--cwd", "--worktree", "-w", "--worktree-ref", "--ref"), launching.MOVES),
        **dict.fromkeys(("--single", "-p", "--prompt-file", "--prompt-json"), launching.HEADLESS),
        "--print": launching.HEADLESS,
        "--leader": launching.ELSEWHERE,
        **dict.fromkeys(("--help", "-h", "--version", "-v"), launching.EXITS),
    },
    switches=_NO_APPROVALS
    | {_NO_LEADER, "--debug", "--disable-web-search", "--fullscreen", "--minimal", "--trust"}
    | {"--no-alt-screen", "--no-plan", "--no-subagents", "--verbatim"}
    | {"--oauth", "--restore-code", "--include-partial-messages"}
    # These are not in its --help.
    | {"--experimental-memory", "--force-login", "--fs-read", "--fs-write", "--log-sampling"}
    | {"--memory-flush", "--no-ask-user", "--no-auto-update", "--no-memory", "--terminal"}
    | {"--no-wait-for-background", "--todo-gate"},
    valued=frozenset(
        {"--agent", "--agents", "--allow", "--compaction-detail", "--compaction-mode"}
        | {"--debug-file", "--disallowed-tools", "--hunk-tracker-mode", "--leader-socket"}
        | {"--max-turns", "--model", "--reasoning-effort", "--rules", "--sandbox"}
        | {"--storage-mode", "--system-prompt-override", "--tools"}
    ),
    aliases={
        "--allowedTools": "--allow",
        "--disallowedTools": "--deny",
        "-m": "--model",
        "--effort": "--reasoning-effort",
        "--system-prompt": "--system-prompt-override",
        "--append-system-prompt": "--rules",
        **dict.fromkeys(_TRUSTS, "--trust"),
        **dict.fromkeys(_NO_APPROVALS, "--always-approve"),
    },
    adding=frozenset({"--deny"}),
    once=frozenset({"--force-login", "--oauth", "--restore-code", "--trust"}),
    bypassing={"--always-approve": "", "--permission-mode": "bypassPermissions"},
    modes=frozenset({"--always-approve", "--permission-mode"}),
)
PARENT_VARIABLES = frozenset({"GROK_SESSION_ID", "GROK_HOOK_EVENT", "GROK_HOOK_NAME"})
_CONFIG, _AUTH = "config.toml", "auth.json"
LOGIN_FILE, LINKS_LOGIN = _AUTH, False
_ADDRESSES = ("GROK_MODELS_BASE_URL", "GROK_CLI_CHAT_PROXY_BASE_URL", "GROK_XAI_API_BASE_URL")
_BELONGINGS = (
    *(_CONFIG, "trusted_folders.toml", "managed_config.toml", "AGENTS.md"),
    *("agents", "hooks", "plugins", "rules", "skills"),
)
_LONGEST_NAME = 255
_FIRST_TURN_WITHIN = 4 << 20
# The first format of the chat history has `role` for `type`. Not every prompt is wrapped.
_PROMPT_OR_REPLY = rb'</user_query>|"(?:type|role)": ?"assistant"'
_LOGIN_VARIABLES = (
    *("XAI_API_KEY", "GROK_CODE_XAI_API_KEY"),
    *("GROK_AUTH", "GROK_AUTH_PATH", "GROK_AUTH_PROVIDER_COMMAND"),
)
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


def arguments(site: Site, call: LaunchCall) -> list[str]:
    words = [_NO_LEADER]
    if call.history is None:
        words.append(f"--session-id={call.id}")
    elif call.forks and not _moves(site, call.history):
        words += [f"--resume={call.history.id}", "--fork-session", f"--session-id={call.id}"]
    else:  # A fork into another folder has been made by `place`.
        words.append(f"--resume={call.id}")
    words += (word for word in site.extra if word != _NO_LEADER)
    return [*words, "--", call.prompt] if call.prompt else words


def environment(site: Site, call: LaunchCall) -> Mapping[str, str]:
    if site.login_home == site.home:
        return site.env
    return {"GROK_AUTH_PATH": f"{site.login_home}/{_AUTH}", **site.env}


def endpoint(site: Site) -> dict[str, str]:
    return launching.variables_among(_ADDRESSES, site.env)


def restraints(site: Site, bypassed: Facts) -> list[str]:
    """Only its arguments and settings bypass permissions."""
    return []


def mention(path: str) -> str | None:
    return None if re.search(r"[\s@]", path) else f"@{path}"


def login(site: Site) -> Check:
    config = launching.read_toml(f"{site.home}/{_CONFIG}")
    models = list(table.values()) if isinstance(table := config.get("model"), dict) else []
    named = [lookup(model, "env_key") or [] for model in models]
    names = [
        name
        for variable in named
        for name in (variable if isinstance(variable, list) else [variable])
    ]
    if os.path.isfile(f"{site.login_home}/{_AUTH}"):
        return logged_in("a saved login")
    if how := next((name for name in (*_LOGIN_VARIABLES, *names) if site.env.get(name)), None):
        return logged_in(how)
    if any(lookup(model, "api_key") for model in models) or lookup(config, "auth"):
        return logged_in("its settings")
    return logged_out(site, "Run `grok login`, or set XAI_API_KEY.")


def set_up(site: Site) -> None:
    """A login is all that it needs."""


def obstacles(site: Site, call: LaunchCall) -> Iterator[Check]:
    if history := call.history:
        folder = history.path and os.path.dirname(history.path)
        if folder and not read_document(f"{folder}/summary.json", dict[str, object]):
            detail = f"{folder}/summary.json is missing or damaged, so Grok cannot load it."
            fix = "Restore that file, or go on in another harness with `fleetui switch`."
            yield Check("summary", False, detail, fix)
        if _moves(site, history) and _group(site) is None:
            detail = "Grok has never run in that folder, and its path is too long to move into."
            yield Check("move", False, detail, "Start `grok` there once, and quit.")
    if _NO_APPROVALS.intersection(site.extra) or "bypassPermissions" in site.values(
        "--permission-mode"
    ):
        yield Check("permissions", True, "It will run with no approvals.", warning=True)


def remembers(history: History) -> bool:
    """Without a transcript, it still has what it last showed the model."""
    if history.facts.has_conversation or history.path is None:
        return history.facts.has_conversation
    shown = os.path.join(os.path.dirname(history.path), "chat_history.jsonl")
    if not os.path.isfile(shown):
        return False
    with open(shown, "rb") as file:
        return re.search(_PROMPT_OR_REPLY, file.read(_FIRST_TURN_WITHIN)) is not None


def place(site: Site, call: LaunchCall) -> None:
    """A session runs in the folder that its group is named for, wherever Grok is started."""
    if not (call.id and call.history and call.history.path):
        return
    folder = os.path.dirname(call.history.path)
    if _moves(site, call.history) and (group := _group(site)):
        os.makedirs(group, 0o700, exist_ok=True)
        if call.forks:
            fork_into(site.home, f"{folder}/updates.jsonl", group, call.id, site.cwd)
        else:
            os.rename(folder, os.path.join(group, call.id))


def _moves(site: Site, history: History) -> bool:
    group = history.path and os.path.dirname(os.path.dirname(history.path))
    cwd = group_cwd(group) if group else history.facts.cwd
    return cwd is not None and system.real_path(cwd) != site.cwd


def _group(site: Site) -> str | None:
    """Past the longest file name, a group is named by a hash, so Grok must have made it."""
    if len(name := quote(site.cwd, safe="")) <= _LONGEST_NAME:
        return os.path.join(site.home, "sessions", name)
    groups = map(os.path.dirname, glob(f"{escape(site.home)}/sessions/*/.cwd"))
    return next((group for group in groups if group_cwd(group) == site.cwd), None)


def untrusted(site: Site) -> str | None:
    """Grok asks about a folder only if it holds something that would instruct or run an agent."""
    unrecordable = ("/", system.real_path(site.env.get("HOME") or os.path.expanduser("~")))
    is_bare = site.repo is not None and not os.path.lexists(f"{site.repo}/.git")
    key = (site.worktree if is_bare else site.repo) or site.cwd
    key = site.cwd if key in unrecordable else key
    if key in unrecordable or not _trust_is_enabled(site) or _TRUSTS.intersection(site.extra):
        return None
    if lookup(launching.read_toml(trust_file(site)), "folders", key, "trusted"):
        return None
    if not os.path.isdir(site.cwd):  # A worktree that is yet to be made will be like its source.
        return key if _has_instructions(key) else None
    searched = site.ancestry() if site.worktree not in (None, *unrecordable) else [site.cwd]
    return key if any(map(_has_instructions, searched)) else None


def _trust_is_enabled(site: Site) -> bool:
    if switch := site.env.get("GROK_FOLDER_TRUST"):
        return switch.lower() not in ("0", "false", "no", "off")
    return (
        lookup(launching.read_toml(f"{site.home}/{_CONFIG}"), "folder_trust", "enabled")
        is not False
    )


def _has_instructions(folder: str) -> bool:
    if any(os.path.exists(os.path.join(folder, marker)) for marker in _MARKERS):
        return True
    return any(map(launching.read_toml(f"{folder}/.grok/config.toml").get, _SENSITIVE_SETTINGS))


def trust_file(site: Site) -> str:
    return os.path.join(site.home, "trusted_folders.toml")


def with_trust(text: str, folder: str) -> str:
    return launching.with_toml_value(text, "folders", folder, "trusted", True)


def belongings(site: Site) -> dict[str, str]:
    return {name: os.path.join(site.home, name) for name in _BELONGINGS}
