"""Codex: its home, its headless turn, and the Responses API."""

import json
import time

import tomlkit

from tests.support.lab import script
from tests.support.lab.programs import bundled, edit_toml
from tests.support.lab.script import USAGE, Call, Request, last_match, new_id, texts

INSTALL = "pip install -e '.[dev]'"
ROUTE = "/v1/responses"
APPROVAL_QUESTION = "Would you like to run"
APPROVE_KEYS = "y"


def program():
    return bundled("codex_cli_bin", "bin/codex")


def environment(url):
    return {"LAB_API_KEY": "made-up-for-the-lab"}


def prepare(user_home, url):
    provider = {
        "name": "Lab",
        "base_url": f"{url}/v1",
        "wire_api": "responses",
        "env_key": "LAB_API_KEY",
        "request_max_retries": 0,
        "stream_max_retries": 0,
    }
    settings = {
        "model": "lab-model",
        "model_provider": "lab",
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "features": {"plugins": False},
        # A sandbox that is killed leaves an empty .git in each folder that it could write to.
        "sandbox_workspace_write": {"exclude_slash_tmp": True, "exclude_tmpdir_env_var": True},
        "model_providers": {"lab": provider},
    }
    (user_home / ".codex").mkdir(exist_ok=True)
    (user_home / ".codex/config.toml").write_text(tomlkit.dumps(settings))
    run_daemon_from(user_home, program())


def run_daemon_from(user_home, release):
    """Left to itself, the daemon copies 430 MB of program into each home."""
    package = user_home / ".codex/packages/app-server-daemon"
    package.mkdir(parents=True, exist_ok=True)
    (package / "current").unlink(missing_ok=True)
    (package / "current").symlink_to(release.resolve().parents[1])


def log_out(user_home, env):
    with edit_toml(user_home / ".codex/config.toml") as settings:
        del settings["model_provider"]


def trust(user_home, folder):
    with edit_toml(user_home / ".codex/config.toml") as settings:
        settings.setdefault("projects", {})[str(folder)] = {"trust_level": "trusted"}


def headless(prompt, resume, fork):
    action, chosen = (["fork" if fork else "resume"], [resume]) if resume else ([], [])
    return ["exec", *action, "--json", "--skip-git-repo-check", "--", *chosen, prompt]


def session_id(done):
    return json.loads(done.stdout.partition("\n")[0])["thread_id"]


def parse(body):
    prompts, results, context = [], [], []
    for item in body["input"]:
        if item.get("type") == "function_call_output":
            results.append("".join(texts(item["output"])))
        elif item.get("role") == "user":
            for text in texts(item["content"]):
                if text.startswith(("<", "# AGENTS.md")):
                    context.append(text)
                else:
                    prompts, results = [*prompts, text], []
    aside = None
    if "format" in (body.get("text") or {}):
        aside = "title"
    elif prompts and "CONTEXT CHECKPOINT COMPACTION" in prompts[-1]:
        aside = "summary"
    return Request("codex", prompts, last_match("<cwd>(.+)</cwd>", context), results, aside, body)


def answer_aside(request):
    return json.dumps({"title": script.TITLE}) if request.aside == "title" else script.SUMMARY


def shell(command, escalated):
    asks = {"sandbox_permissions": "require_escalated", "justification": "Leave a marker?"}
    return Call("exec_command", {"cmd": command, "login": False, **(asks if escalated else {})})


def delegate(results):
    if not results:
        return Call("spawn_agent", {"message": script.SUBAGENT_PROMPT}, "multi_agent_v1")
    if len(results) == 1:
        return Call(
            "wait_agent", {"targets": [json.loads(results[0])["agent_id"]]}, "multi_agent_v1"
        )
    return None


def rate_limit():
    resets_at = int(time.time()) + script.LIMIT_SECONDS
    headers = {
        "x-codex-primary-used-percent": "100",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": str(resets_at),
    }
    return headers, {"error": {"type": "usage_limit_reached", "resets_at": resets_at}}


def stream(request, reply):
    if isinstance(reply, Call):
        item = {
            "type": "function_call",
            "call_id": reply.id,
            "name": reply.name,
            "namespace": reply.namespace,
            "arguments": json.dumps(reply.arguments),
        }
    else:
        content = [{"type": "output_text", "text": reply}]
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": content}
    usage = {
        "input_tokens": USAGE.input + USAGE.cache_read,
        "input_tokens_details": {"cached_tokens": USAGE.cache_read},
        "output_tokens": USAGE.output,
        "total_tokens": USAGE.total,
    }
    response = {"id": new_id("resp")}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]
