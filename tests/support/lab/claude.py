"""Claude Code: its home, its headless turn, and the Messages API."""

import json

from tests.support.lab import script
from tests.support.lab.programs import bundled
from tests.support.lab.script import USAGE, Call, Request, last_match, new_id, texts

INSTALL = "pip install -e '.[dev]'"
ROUTE = "/v1/messages"
APPROVAL_QUESTION = "Do you want to proceed?"
APPROVE_KEYS = "\r"
ALLOWED_TOOLS = [f"Bash(touch {script.TOOL_FILE})"]
_KEY = "sk-ant-made-up-for-the-lab-0123456789"
_INJECTED = ("<system-reminder>", "<local-command-", "<command-name>")


def program():
    return bundled("claude_agent_sdk", "_bundled/claude")


def environment(url):
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": _KEY,
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "CLAUDE_CODE_MAX_RETRIES": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_TELEMETRY": "1",
    }


def prepare(user_home, url):
    (user_home / ".claude").mkdir(exist_ok=True)
    permissions = {"defaultMode": "default", "allow": ALLOWED_TOOLS}
    (user_home / ".claude/settings.json").write_text(json.dumps({"permissions": permissions}))
    state = {
        "hasCompletedOnboarding": True,
        "hasSeenAutoDefaultNudge": True,
        "customApiKeyResponses": {"approved": [_KEY[-20:]]},
    }
    (user_home / ".claude.json").write_text(json.dumps(state))


def log_out(user_home, env):
    del env["ANTHROPIC_API_KEY"]


def trust(user_home, folder):
    path = user_home / ".claude.json"
    state = json.loads(path.read_text())
    state.setdefault("projects", {}).setdefault(str(folder), {})["hasTrustDialogAccepted"] = True
    path.write_text(json.dumps(state))


def headless(prompt, resume, fork):
    chosen = [f"--resume={resume}"] if resume else []
    if fork:
        chosen.append("--fork-session")
    return ["-p", "--output-format=json", *chosen, "--", prompt]


def session_id(done):
    return json.loads(done.stdout)["session_id"]


def parse(body):
    prompts, results, context = [], [], texts(body.get("system"))
    for message in body["messages"]:
        context += texts(message["content"])
        if message["role"] != "user":
            continue
        for part in message["content"]:
            if isinstance(part, dict) and part["type"] == "tool_result":
                results.append("".join(texts(part.get("content"))))
        for text in map(str.strip, texts(message["content"])):
            if not text.startswith(_INJECTED):
                prompts, results = [*prompts, text], []
    latest = prompts[-1] if prompts else ""
    aside = None
    if "<summary> block" in latest:
        aside = "summary"
    elif not body.get("tools"):
        aside = "title"
    elif latest.startswith(("[SUGGESTION MODE", "<task-notification>")):
        aside = "other"
    cwd = last_match(r"[Ww]orking directory: (.+)", context)
    return Request("claude", prompts, cwd, results, aside, body)


def answer_aside(request):
    return {
        "title": json.dumps({"title": script.TITLE}),
        "summary": f"<summary>{script.SUMMARY}</summary>",
        "other": "Noted.",
    }[request.aside]


def shell(command, escalated):
    return Call("Bash", {"command": command, "description": "Leave a marker"})


def delegate(results):
    task = {
        "subagent_type": "general-purpose",
        "description": "Look around",
        "prompt": script.SUBAGENT_PROMPT,
        "run_in_background": False,
    }
    return None if results else Call("Agent", task)


def rate_limit():
    error = {"type": "rate_limit_error", "message": "The lab's limit is reached"}
    return {"Retry-After": "1"}, {"type": "error", "error": error}


def stream(request, reply):
    if isinstance(reply, Call):
        block = {"type": "tool_use", "id": reply.id, "name": reply.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
    message = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": [],
        "stop_reason": None,
        "usage": {
            "input_tokens": USAGE.input,
            "cache_read_input_tokens": USAGE.cache_read,
            "cache_creation_input_tokens": USAGE.cache_write,
            "output_tokens": 1,
        },
    }
    end = {"stop_reason": "tool_use" if isinstance(reply, Call) else "end_turn"}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": USAGE.output}},
        {"type": "message_stop"},
    ]
