"""Writing a Claude transcript, and the registry file of a live process."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from fleetui.harnesses import authoring
from fleetui.harnesses.authoring import USAGE, Json, Tool
from fleetui.harnesses.claude.entries import ENTRIES
from fleetui.harnesses.claude.layout import project_key
from fleetui.harnesses.jsonl import LineDecoder
from fleetui.model.session import Tokens

VERSION = "2.1.358"
_TOOLS = {"run": ("Bash", "command"), "read": ("Read", "file_path"), "edit": ("Edit", "file_path")}
_ATTACHMENTS = ("environment", "model", "skill_listing", "session_context", "date")


class ClaudeAuthor(authoring.Author):
    """One Claude session being written."""

    MODEL = "claude-sonnet-4-5-20250929"
    _agent: str | None = None
    _registration: Path | None = None
    _last_prompt = ""

    def _open(self) -> None:
        project = self.home / "projects" / project_key(os.path.realpath(self.cwd))
        self.path = project / f"{self.id}.jsonl"
        earlier = ENTRIES.entries(self.path.read_bytes()) if self.path.exists() else []
        self._leaf = next((entry.uuid for entry in reversed(earlier) if entry.uuid), None)

    def prompt(self, text: str) -> None:
        first, self._last_prompt = self._leaf is None, text[:200]
        self._add_bookkeeping("file-history-snapshot", snapshot={"trackedFileBackups": {}})
        self._add_user_entry(text, permissionMode="default", promptId=self.stamper.uuid())
        for kind in _ATTACHMENTS if first and self.bookkeeping else ():
            self._add_to_chain("attachment", attachment={"type": kind})
        self._register("busy")

    def _call(self, tool: Tool, target: str, tokens: Tokens, saying: str, asks: bool) -> str:
        name, field = _TOOLS[tool]
        call = self._call_tool(name, {field: target}, tokens, saying)
        if asks:
            self._register("waiting", waitingFor="permission prompt")
        return call

    def result(self, call: str, output: str, *, failed: bool = False) -> None:
        self._add_result(
            call, output, failed, {"stdout": output, "stderr": "", "interrupted": False}
        )
        self._register("busy")

    def reply(self, text: str, tokens: Tokens = USAGE) -> None:
        self._respond([{"type": "text", "text": text}], "end_turn", tokens)
        if self.bookkeeping and not (self.sdk or self._agent):
            self._add_to_chain("system", subtype="turn_duration", durationMs=3_000, isMeta=False)
        self._add_bookkeeping("last-prompt", lastPrompt=self._last_prompt, leafUuid=self._leaf)
        self._add_bookkeeping("mode", mode="normal")
        self._add_bookkeeping("permission-mode", permissionMode="default")
        self._add_bookkeeping("api-request-route", provider="firstParty", credential="key")
        self._register("idle")

    def interrupt(self) -> None:
        notice = [{"type": "text", "text": "[Request interrupted by user]"}]
        self._add_user_entry(notice, interruptedMessageId=f"msg_{self.stamper.hex(24)}")
        self._register("idle")

    def limit(self, resets_at: float) -> None:
        clock = time.strftime("%b %d, %I:%M%p", time.gmtime(resets_at))
        text = f"You've hit your limit · resets {clock[:-2]}{clock[-2:].lower()} (UTC)"
        message = _message(self.stamper.uuid(), "<synthetic>", "stop_sequence", Tokens())
        message["content"] = [{"type": "text", "text": text}]
        self._add_to_chain("assistant", message=message, error="rate_limit", isApiErrorMessage=True)
        self._register("idle")

    def compact(self, summary: str) -> None:
        before, self._leaf = self._leaf, None
        self._add_to_chain(
            "system",
            subtype="compact_boundary",
            logicalParentUuid=before,
            content="Conversation compacted",
            compactMetadata={"trigger": "manual"},
        )
        self._add_user_entry(summary, isCompactSummary=True, isVisibleInTranscriptOnly=True)

    def title(self, text: str) -> None:
        self._append(self.path, {"type": "custom-title", "customTitle": text, "sessionId": self.id})

    @contextmanager
    def subagent(self, task: str) -> Iterator[Self]:
        call = self._call_tool("Agent", {"description": task, "prompt": task}, USAGE)
        child = self._another()
        child.id, child._agent = self.id, f"a{self.stamper.hex(16)}"
        child.path = self.path.with_suffix("") / "subagents" / f"agent-{child._agent}.jsonl"
        about = {"agentType": "general-purpose", "description": task, "toolUseId": call}
        self._replace(child.path.with_suffix(".meta.json"), about)
        with child.batch():
            child.prompt(task)
        yield child
        self.spent += child.spent
        self._add_result(call, "Finished.", False, {"status": "completed", "agentId": child._agent})

    def fork(self, id: str | None = None) -> Self:
        fork = self._another(id)
        with fork.batch():
            for entry in LineDecoder(Json).entries(self.path.read_bytes()):
                if entry["type"] == "assistant":
                    entry.setdefault("requestSessionId", self.id)
                if "uuid" in entry:
                    fork._append(fork.path, entry | {"sessionId": fork.id})
        fork._leaf = self._leaf
        return fork

    @contextmanager
    def alive(self) -> Iterator[None]:
        self._registration = registration = self.home / "sessions" / f"{os.getpid()}.json"
        self._register("idle")
        try:
            yield
        finally:
            self._registration = None
            registration.unlink(missing_ok=True)

    def _register(self, status: str, **fields: str) -> None:
        if self._registration:
            now = int(time.time() * 1000)
            process = {"pid": os.getpid(), "startedAt": now, "entrypoint": self._entrypoint}
            state = {"sessionId": self.id, "cwd": self.cwd, "status": status, "updatedAt": now}
            self._replace(self._registration, process | state | fields)

    @property
    def _entrypoint(self) -> str:
        return "sdk-py" if self.sdk else "cli"

    def _call_tool(self, name: str, arguments: Json, tokens: Tokens, saying: str = "") -> str:
        call = f"toolu_{self.stamper.hex(24)}"
        blocks: list[Json] = [{"type": "text", "text": saying}] if saying else []
        blocks.append({"type": "tool_use", "id": call, "name": name, "input": arguments})
        self._respond(blocks, "tool_use", tokens)
        self._add_bookkeeping("call-started", toolUseId=call, name=name, input=arguments)
        return call

    def _add_result(self, call: str, output: str, failed: bool, details: Json) -> None:
        block = {"tool_use_id": call, "type": "tool_result", "content": output, "is_error": failed}
        self._add_user_entry([block], toolUseResult=details)

    def _respond(self, blocks: list[Json], stop_reason: str, tokens: Tokens) -> None:
        """Each block is an entry of its own, which repeats the message's id and usage."""
        key = self.stamper.hex(24)
        self.spent += tokens
        self._add_bookkeeping(
            "api-request", id=key, params={"model": self.model, "max_tokens": 128_000}
        )
        message = _message(f"msg_{key}", self.model, stop_reason, tokens)
        for block in blocks:
            self._add_to_chain(
                "assistant", message=message | {"content": [block]}, requestId=f"req_{key}"
            )

    def _add_user_entry(self, content: str | list[Any], **fields: Any) -> None:
        self._add_to_chain("user", message={"role": "user", "content": content}, **fields)

    def _add_to_chain(self, kind: str, **fields: Any) -> None:
        parent, self._leaf = self._leaf, self.stamper.uuid()
        entry = {
            "parentUuid": parent,
            "isSidechain": bool(self._agent),
            **({"agentId": self._agent} if self._agent else {}),
            "type": kind,
            **fields,
            "uuid": self._leaf,
            "timestamp": self.stamper.stamp(),
            "userType": "external",
            "entrypoint": self._entrypoint,
            "cwd": self.cwd,
            "sessionId": self.id,
            "version": VERSION,
            "gitBranch": self.branch,
        }
        self._append(self.path, entry)

    def _add_bookkeeping(self, kind: str, **fields: Any) -> None:
        if self.bookkeeping:
            self._append(self.path, {"type": kind, **fields, "sessionId": self.id})


def _message(id: str, model: str, stop_reason: str, tokens: Tokens) -> Json:
    return {
        "id": id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": stop_reason,
        "usage": {
            "input_tokens": tokens.input,
            "cache_creation_input_tokens": tokens.cache_write,
            "cache_read_input_tokens": tokens.cache_read,
            "output_tokens": tokens.output,
        },
    }


Author = ClaudeAuthor
