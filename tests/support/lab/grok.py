"""Grok: its home, its headless turn, and the Chat Completions API."""

import json
import os
import re
import uuid
from pathlib import Path

import tomlkit

from fleetui.harnesses.measured import measured_version
from tests.support import releases
from tests.support.lab import script
from tests.support.lab.programs import edit_toml
from tests.support.lab.script import USAGE, Call, Request, last_match, new_id, texts

INSTALL = "scripts/test, with npm on PATH (or set GROK_BIN)"
ROUTE = "/v1/chat/completions"
APPROVAL_QUESTION = "Yes, proceed"
APPROVE_KEYS = "3"
COST_USD = 0.005
"""What the server reports for every reply."""
_MODEL = "lab-model"


def program():
    if named := os.environ.get("GROK_BIN"):
        return Path(named).absolute()
    return releases.program("grok", measured_version("grok"))


def environment(url):
    return {
        "XAI_API_KEY": "xai-made-up-for-the-lab",
        "GROK_MODELS_BASE_URL": f"{url}/v1",
        "GROK_CLI_CHAT_PROXY_BASE_URL": f"{url}/v1",
        "GROK_DISABLE_AUTOUPDATER": "1",
        "GROK_TELEMETRY_ENABLED": "0",
    }


def prepare(user_home, url):
    model = {
        "model": _MODEL,
        "base_url": f"{url}/v1",
        "env_key": "XAI_API_KEY",
        "context_window": 128_000,
    }
    settings = {
        "cli": {"auto_update": False},
        "features": {"telemetry": False, "remote_fetch": False},
        "models": {"default": _MODEL, "session_summary": _MODEL},
        "model": {_MODEL: model},
        "permission": {"allow": ["Task"], "ask": [f"Bash(touch {script.APPROVED_FILE})"]},
    }
    (user_home / ".grok").mkdir(exist_ok=True)
    (user_home / ".grok/config.toml").write_text(tomlkit.dumps(settings))


def log_out(user_home, env):
    del env["XAI_API_KEY"]


def trust(user_home, folder):
    with edit_toml(user_home / ".grok/trusted_folders.toml") as trusted:
        trusted.setdefault("folders", {})[str(folder)] = {"trusted": True}


def headless(prompt, resume, fork):
    chosen = [f"--resume={resume}"] if resume else []
    if fork:
        chosen.append("--fork-session")
    if fork or not resume:
        chosen.append(f"--session-id={uuid.uuid4()}")
    return [f"--single={prompt}", "--always-approve", *chosen]


def session_id(done):
    """From the last argument, since a turn that fails prints no id."""
    return done.args[-1].partition("=")[2]


def parse(body):
    prompts, results, context = [], [], []
    for message in body["messages"]:
        text = "".join(texts(message.get("content")))
        context.append(text)
        if message["role"] == "tool":
            results.append(text)
        elif message["role"] == "user":
            typed = re.findall(r"(?s)<user_query>\s*(.*?)\s*</user_query>", text)
            if typed or not text.startswith("<"):  # A subagent's task is not wrapped.
                prompts, results = [*prompts, *(typed or [text])], []
    tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
    aside = None
    if tools == ["session_title"]:
        aside = "title"
    elif "summary of the conversation so far" in context[-1]:
        aside = "summary"
    elif not tools or "Write an ultra-short dashboard line" in context[-1]:
        aside = "other"
    cwd = last_match("Workspace Path: (.+)", context)
    return Request("grok", prompts, cwd, results, aside, body)


def answer_aside(request):
    if request.aside == "title":
        return Call("session_title", {"session_title": script.TITLE})
    if request.aside == "summary":  # Grok asks again if a summary is short.
        return f"<summary>{script.SUMMARY * 30}</summary>"
    return script.TITLE if len(request.body["messages"]) > 2 else "NONE"


def shell(command, escalated):
    return Call("run_terminal_command", {"command": command, "description": "Leave a marker"})


def delegate(results):
    task = {"prompt": script.SUBAGENT_PROMPT, "description": "Look around", "background": False}
    return None if results else Call("spawn_subagent", task)


def rate_limit():
    return {}, {"error": {"type": "rate_limit", "message": "The lab's limit is reached"}}


def stream(request, reply):
    if isinstance(reply, Call):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": reply.id, "type": "function", "function": function}
        delta, finish = {"tool_calls": [call]}, "tool_calls"
    else:
        delta, finish = {"content": reply}, "stop"
    usage = {
        "prompt_tokens": USAGE.input + USAGE.cache_read,
        "prompt_tokens_details": {"cached_tokens": USAGE.cache_read},
        "completion_tokens": USAGE.output,
        "total_tokens": USAGE.total,
        "cost_in_usd_ticks": round(COST_USD * 1e10),
    }
    chunk = {"id": new_id("chat"), "object": "chat.completion.chunk", "created": 0, "model": _MODEL}
    return [
        {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage},
        "[DONE]",
    ]
