"""`claude [--resume ID [--fork-session]] [--session-id ID] -- PROMPT`."""

import os
import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from fleetui.harnesses import launching
from fleetui.harnesses.claude import account
from fleetui.harnesses.claude.layout import HOME_VARIABLE, PIN_VARIABLE, project_key
from fleetui.harnesses.launching import Flags, History, LaunchCall, Site
from fleetui.harnesses.reading import Facts
from fleetui.model.plan import Check

login, set_up, belongings = account.login, account.set_up, account.belongings
untrusted, trust_file, with_trust = account.untrusted, account.trust_file, account.with_trust
endpoint = account.endpoint

PROGRAM = "claude"
INSTALL = "npm install -g @anthropic-ai/claude-code"
TAKES_ID = True
LOGIN_FILE, LINKS_LOGIN = account.CREDENTIALS, False
_BYPASS, _MAY_BYPASS = "--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"
FLAGS = Flags(
    refused={
        **dict.fromkeys(("--resume", "-r", "--continue", "-c", "--session-id"), launching.SELECTS),
        **dict.fromkeys(("--fork-session", "--from-pr", "--teleport"), launching.SELECTS),
        "--resume-session-at": launching.SELECTS,
        **dict.fromkeys(("--worktree", "-w", "--tmux"), launching.MOVES),
        **dict.fromkeys(("--print", "-p"), launching.HEADLESS),
        **dict.fromkeys(("--bg", "--background", "--desktop"), launching.ELSEWHERE),
        **dict.fromkeys(("--cloud", "--remote", "--environment"), launching.ELSEWHERE),
        "--no-session-persistence": launching.UNSAVED,
        **dict.fromkeys(("--help", "-h", "--version", "-v"), launching.EXITS),
    },
    switches=frozenset(
        {_BYPASS, _MAY_BYPASS, "--bare", "--brief", "--chrome", "--ide", "--disable-slash-commands"}
        | {"--no-chrome", "--restricted", "--safe-mode", "--strict-mcp-config", "--verbose"}
        | {"--allow-account-switch", "--ax-screen-reader", "--forward-subagent-text"}
        | {"--exclude-dynamic-system-prompt-sections", "--include-hook-events"}
        | {"--include-partial-messages", "--init", "--maintenance", "--replay-user-messages"}
    ),
    valued=frozenset(
        {"--agent", "--agents", "--append-system-prompt", "--append-system-prompt-file"}
        | {"--autocompact", "--debug", "--debug-file", "--effort", "--fallback-model"}
        | {"--max-budget-usd", "--max-turns", "--model", "--permission-prompts", "--plugin-url"}
        | {"--prompt-suggestions", "--remote-control", "--remote-control-session-name-prefix"}
        | {"--setting-sources", "--settings", "--system-prompt", "--system-prompt-file"}
        | {"--system-prompt-snapshot"}
    ),
    lists=frozenset(
        {"--add-dir", "--allowedTools", "--betas", "--file", "--tools"}
        | {"--disallowedTools", "--mcp-config"}
    ),
    aliases={
        "--allowed-tools": "--allowedTools",
        "--disallowed-tools": "--disallowedTools",
        "-d": "--debug",
        "-n": "--name",
    },
    adding=frozenset({"--add-dir", "--disallowedTools", "--mcp-config", "--plugin-dir"}),
    once=frozenset({"--file", "--init", "--maintenance", "--name", "--prefill"}),
    bypassing={_BYPASS: "", _MAY_BYPASS: "", "--permission-mode": "bypassPermissions"},
    modes=frozenset({_BYPASS, "--permission-mode"}),
)
PARENT_VARIABLES = frozenset(
    {"AI_AGENT", "CLAUDECODE", "CLAUDE_AGENT_SDK_VERSION", "CLAUDE_ENV_FILE", "CLAUDE_JOB_DIR"}
    | {"CLAUDE_PID", "CLAUDE_PROJECT_DIR"}
    | {
        f"CLAUDE_CODE_{name}"
        for name in (
            *("CHILD_SESSION", "ENTRYPOINT", "EXECPATH", "SSE_PORT", "SKIP_PROMPT_HISTORY"),
            *("SESSION_ID", "SESSION_KIND", "SESSION_ATTENDED", "SESSION_ACCESS_TOKEN"),
            *("BRIDGE_SESSION_ID", "REMOTE_SESSION_ID", "MESSAGING_SOCKET", "MESSAGING_TOKEN"),
        )
    }
)


def arguments(site: Site, call: LaunchCall) -> list[str]:
    words = []
    if history := call.history:
        # Given only an id, it may open another project's session of that id, or neither.
        its_project = environment(site, call).get(PIN_VARIABLE) or project_key(site.cwd)
        path = f"{site.home}/projects/{history.project}/{history.id}.jsonl"
        words += ["--resume", history.id if history.project == its_project else path]
    if call.forks:
        words.append("--fork-session")
    if call.id and (call.forks or not history):
        words += ["--session-id", call.id]
    words += site.extra
    if call.prompt:
        # Even after `--`, a lone word such as `update` would run that subcommand.
        is_lone_word = re.fullmatch(r"[a-z][a-z-]*", call.prompt)
        words += ["--", f"{call.prompt} " if is_lone_word else call.prompt]
    return words


def environment(site: Site, call: LaunchCall) -> Mapping[str, str]:
    """A session that was kept under a pinned project key stays under it, as do its forks."""
    history = call.history
    can_pin = bool(site.env.get(HOME_VARIABLE)) and PIN_VARIABLE not in site.lacks
    env = {**site.env, **account.shared_login(site)}
    if history is None and can_pin:
        return env
    env.pop(PIN_VARIABLE, None)
    # A key that was made from a path starts with the dash that stands for its first slash.
    if history and can_pin and re.fullmatch(r"\w[\w-]{0,63}", history.project, re.ASCII):
        env[PIN_VARIABLE] = history.project
    return env


def restraints(site: Site, bypassed: Facts) -> list[str]:
    """`--settings` can bypass permissions too, and is kept for the rules that it may also hold."""
    usual = account.default_mode(replace(site, extra=()))
    is_bypassed = account.default_mode(site) == "bypassPermissions" != usual
    is_chosen = site.values("--permission-mode")
    return ["--permission-mode", usual or "default"] if is_bypassed and not is_chosen else []


def mention(path: str) -> str | None:
    return None if re.search(r'["#\n]', path) else f'@"{path}"'


def obstacles(site: Site, call: LaunchCall) -> Iterator[Check]:
    mode = [account.default_mode(site), *site.values("--permission-mode")][-1]
    bypasses = _BYPASS in site.extra or mode == "bypassPermissions"
    if not (bypasses or _MAY_BYPASS in site.extra):
        return
    if os.geteuid() == 0 and site.env.get("IS_SANDBOX") != "1":
        detail = "Its arguments or settings bypass permissions, which Claude Code refuses as root."
        fix = "Run it as another user, or with only `-- --permission-mode default`."
        yield Check("permissions", False, detail, fix)
    elif not account.accepts_bypass(site):
        detail = "Claude Code would stop to ask whether you accept bypassing permissions."
        yield Check("permissions", False, detail, f"Run `claude {_BYPASS}` once, and accept.")
    elif bypasses:
        yield Check("permissions", True, "It will run with no approvals.", warning=True)


def remembers(history: History) -> bool:
    return history.facts.has_conversation


def place(site: Site, call: LaunchCall) -> None:
    """Claude Code runs where it is started, wherever the transcript is."""
