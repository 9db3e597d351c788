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


class Author(authoring.Author):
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
        self._keep_books("file-history-snapshot", snapshot={"trackedFileBackups": {}})
        self._user(text, permissionMode="default", promptId=self.pen.uuid())
        for kind in _ATTACHMENTS if first and self.bookkeeping else ():
            self._link("attachment", attachment={"type": kind})
        self._register("busy")

    def _call(self, tool: Tool, target: str, tokens: Tokens, saying: str, asks: bool) -> str:
        name, field = _TOOLS[tool]
        call = self._use(name, {field: target}, tokens, saying)
        if asks:
            self._register("waiting", waitingFor="permission prompt")
        return call

    def result(self, call: str, output: str, *, failed: bool = False) -> None:
        self._answer(call, output, failed, {"stdout": output, "stderr": "", "interrupted": False})
        self._register("busy")

    def reply(self, text: str, tokens: Tokens = USAGE) -> None:
        self._respond([{"type": "text", "text": text}], "end_turn", tokens)
        if self.bookkeeping and not (self.sdk or self._agent):
            self._link("system", subtype="turn_duration", durationMs=3_000, isMeta=False)
        self._keep_books("last-prompt", lastPrompt=self._last_prompt, leafUuid=self._leaf)
        self._keep_books("mode", mode="normal")
        self._keep_books("permission-mode", permissionMode="default")
        self._keep_books("api-request-route", provider="firstParty", credential="key")
        self._register("idle")

    def interrupt(self) -> None:
        notice = [{"type": "text", "text": "[Request interrupted by user]"}]
        self._user(notice, interruptedMessageId=f"msg_{self.pen.hex(24)}")
        self._register("idle")

    def limit(self, resets_at: float) -> None:
        clock = time.strftime("%b %d, %I:%M%p", time.gmtime(resets_at))
        text = f"You've hit your limit · resets {clock[:-2]}{clock[-2:].lower()} (UTC)"
        message = _message(self.pen.uuid(), "<synthetic>", "stop_sequence", Tokens())
        message["content"] = [{"type": "text", "text": text}]
        self._link("assistant", message=message, error="rate_limit", isApiErrorMessage=True)
        self._register("idle")

    def compact(self, summary: str) -> None:
        before, self._leaf = self._leaf, None
        self._link(
            "system",
            subtype="compact_boundary",
            logicalParentUuid=before,
            content="Conversation compacted",
            compactMetadata={"trigger": "manual"},
        )
        self._user(summary, isCompactSummary=True, isVisibleInTranscriptOnly=True)

    def title(self, text: str) -> None:
        self._append(self.path, {"type": "custom-title", "customTitle": text, "sessionId": self.id})

    @contextmanager
    def subagent(self, task: str) -> Iterator[Self]:
        call = self._use("Agent", {"description": task, "prompt": task}, USAGE)
        child = self._another()
        child.id, child._agent = self.id, f"a{self.pen.hex(16)}"
        child.path = self.path.with_suffix("") / "subagents" / f"agent-{child._agent}.jsonl"
        about = {"agentType": "general-purpose", "description": task, "toolUseId": call}
        self._replace(child.path.with_suffix(".meta.json"), about)
        with child.batch():
            child.prompt(task)
        yield child
        self.spent += child.spent
        self._answer(call, "Finished.", False, {"status": "completed", "agentId": child._agent})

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

    def _use(self, name: str, arguments: Json, tokens: Tokens, saying: str = "") -> str:
        call = f"toolu_{self.pen.hex(24)}"
        blocks: list[Json] = [{"type": "text", "text": saying}] if saying else []
        blocks.append({"type": "tool_use", "id": call, "name": name, "input": arguments})
        self._respond(blocks, "tool_use", tokens)
        self._keep_books("call-started", toolUseId=call, name=name, input=arguments)
        return call

    def _answer(self, call: str, output: str, failed: bool, details: Json) -> None:
        block = {"tool_use_id": call, "type": "tool_result", "content": output, "is_error": failed}
        self._user([block], toolUseResult=details)

    def _respond(self, blocks: list[Json], stop_reason: str, tokens: Tokens) -> None:
        """Each block is an entry of its own, which repeats the message's id and usage."""
        key = self.pen.hex(24)
        self.spent += tokens
        self._keep_books("api-request", id=key, params={"model": self.model, "max_tokens": 128_000})
        message = _message(f"msg_{key}", self.model, stop_reason, tokens)
        for block in blocks:
            self._link("assistant", message=message | {"content": [block]}, requestId=f"req_{key}")

    def _user(self, content: str | list[Any], **fields: Any) -> None:
        self._link("user", message={"role": "user", "content": content}, **fields)

    def _link(self, kind: str, **fields: Any) -> None:
        parent, self._leaf = self._leaf, self.pen.uuid()
        entry = {
            "parentUuid": parent,
            "isSidechain": bool(self._agent),
            **({"agentId": self._agent} if self._agent else {}),
            "type": kind,
            **fields,
            "uuid": self._leaf,
            "timestamp": self.pen.stamp(),
            "userType": "external",
            "entrypoint": self._entrypoint,
            "cwd": self.cwd,
            "sessionId": self.id,
            "version": VERSION,
            "gitBranch": self.branch,
        }
        self._append(self.path, entry)

    def _keep_books(self, kind: str, **fields: Any) -> None:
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
