"""Writing a Grok session folder, and its line in the registry of live terminals."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any, Self
from urllib.parse import quote

from fleetui.harnesses import authoring
from fleetui.harnesses.authoring import USAGE, Json, Tool, iso
from fleetui.harnesses.grok.layout import ACTIVE_SESSIONS
from fleetui.harnesses.jsonl import LineDecoder, read_document
from fleetui.model.session import Tokens

_TOOLS = {
    "run": ("run_terminal_command", "command"),
    "read": ("read_file", "target_file"),
    "edit": ("search_replace", "file_path"),
}
_STANDARD = ("user_message_chunk", "agent_message_chunk", "tool_call", "tool_call_update")
"""The updates of the Agent Client Protocol. The rest are Grok's own."""
_TICKS_PER_TOKEN = 10_000
_NAME_LIMIT = 255
_WINDOW = 256_000
_LINES = LineDecoder(Json)


class GrokAuthor(authoring.Author):
    """One Grok session being written."""

    MODEL = "grok-code-fast-1"
    _turn = ""
    _awaiting: str | None = None

    def _open(self) -> None:
        cwd = os.path.realpath(self.cwd)
        group = self.home / "sessions" / quote(cwd, safe="")
        if len(group.name) > _NAME_LIMIT:
            group = group.with_name(f"long-{blake2b(cwd.encode(), digest_size=8).hexdigest()}")
            group.mkdir(parents=True, exist_ok=True)
            (group / ".cwd").write_text(cwd, encoding="utf-8")
        self._folder = group / self.id
        self.path = self._folder / "updates.jsonl"
        earlier = self.path.read_bytes() if self.path.exists() else b""
        self._updates = earlier.count(b"\n")
        self._prompts = earlier.count(b'"sessionUpdate":"user_message_chunk"')
        self._unreported = Tokens()
        self._summary: Json = read_document(str(self._folder / "summary.json"), Json) or {
            "info": {"id": self.id, "cwd": self.cwd},
            "session_summary": "",
            "created_at": self.stamper.stamp(),
            "chat_format_version": 1,
            "head_branch": self.branch,
            **({"session_kind": "headless"} if self.sdk else {}),
        }

    def prompt(self, text: str) -> None:
        self._turn = self.stamper.uuid()
        self._write_summary()
        self._event("turn_started", session_id=self.id, turn_number=self._prompts, yolo_mode=False)
        meta = {"modelId": self.model, "promptIndex": self._prompts}
        self._update("user_message_chunk", content=_text(text), _meta=meta)
        self._prompts += 1
        if self.bookkeeping:
            entry = {"timestamp": self.stamper.stamp(), "session_id": self.id, "prompt": text}
            self._append(self._folder.with_name("prompt_history.jsonl"), entry)

    def _call(self, tool: Tool, target: str, tokens: Tokens, saying: str, asks: bool) -> str:
        name, field = _TOOLS[tool]
        self._respond(saying, tokens)
        call = self._call_tool(name, {field: target})
        if asks:
            self._awaiting = name
            self._event("permission_requested", tool_name=name)
        return call

    def result(self, call: str, output: str, *, failed: bool = False) -> None:
        if self._awaiting:
            self._event("permission_resolved", tool_name=self._awaiting, decision="allow")
            self._awaiting = None
        status = "failed" if failed else "completed"
        content = [{"type": "content", "content": _text(output)}]
        self._update("tool_call_update", toolCallId=call, status=status, content=content)

    def reply(self, text: str, tokens: Tokens = USAGE) -> None:
        self._respond(text, tokens)
        signals = {"contextTokensUsed": tokens.total, "contextWindowTokens": _WINDOW}
        self._replace(self._folder / "signals.json", signals)
        self._end_turn("end_turn", "completed")

    def interrupt(self) -> None:
        self._end_turn("cancelled", "cancelled")

    def limit(self, resets_at: float) -> None:
        reason = "API error (status 429 Too Many Requests): Rate limit reached"
        self._update(
            "retry_state", type="exhausted", attempts=0, reason=reason, is_rate_limited=True
        )
        self._end_turn("rate_limit", "error")

    def compact(self, summary: str) -> None:
        self._update("auto_compact_completed", tokens_after=2_000, summary_preview=summary)

    def title(self, text: str) -> None:
        self._write_summary(generated_title=text, session_summary=text, title_is_manual=True)

    @contextmanager
    def subagent(self, task: str) -> Iterator[Self]:
        self._respond("", USAGE)
        call = self._call_tool("spawn_subagent", {"description": task, "prompt": task})
        child = self._another()
        child._summary["session_kind"] = "subagent"
        ids = {"subagent_id": child.id, "child_session_id": child.id}
        about = ids | {"parent_session_id": self.id, "subagent_type": "general-purpose"}
        self._replace(self._folder / "subagents" / child.id / "meta.json", about)
        self._update("subagent_spawned", **about, description=task)
        with child.batch():
            child.prompt(task)
        yield child
        self.spent += child.spent
        self._unreported += child.spent
        outcome = {"status": "completed", "tool_calls": 0, "turns": 1, "duration_ms": 1_000}
        self._update("subagent_finished", **ids, **outcome)
        self.result(call, "Finished.")

    def fork(self, id: str | None = None) -> Self:
        fork = self._another(id)
        with fork.batch():
            fork._write_summary(
                session_kind="fork", parent_session_id=self.id, forked_at=self.stamper.stamp()
            )
            for line in _LINES.entries(self.path.read_bytes()):
                line["params"]["sessionId"] = fork.id
                fork._append(fork.path, line)
        fork._updates, fork._prompts = self._updates, self._prompts
        return fork

    @contextmanager
    def alive(self) -> Iterator[None]:
        self._write_summary()
        self._flush()
        me = {"session_id": self.id, "pid": os.getpid(), "cwd": self.cwd}
        with (self._folder / "events.jsonl").open("ab"):
            self._register([me | {"opened_at": iso(time.time())}])
            try:
                yield
            finally:
                self._register([])

    def _register(self, own: list[Json]) -> None:
        registry = self.home / ACTIVE_SESSIONS
        with registry.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            listed = read_document(str(registry), list[Json]) or []
            self._replace(
                registry, [other for other in listed if other["session_id"] != self.id] + own
            )
            self._flush()

    def _respond(self, text: str, tokens: Tokens) -> None:
        self.spent += tokens
        self._unreported += tokens
        for phase in ("waiting_for_model", "streaming_text") if self.bookkeeping else ():
            self._event("phase_changed", phase=phase)
        if text:
            self._update("agent_message_chunk", content=_text(text))

    def _call_tool(self, name: str, arguments: Json) -> str:
        call = f"call_{self.stamper.hex(12)}"
        self._update("tool_call", toolCallId=call, title=name, rawInput=arguments)
        if self.bookkeeping:
            self._update("tool_call_update", toolCallId=call, locations=[], rawInput=arguments)
        return call

    def _end_turn(self, stop_reason: str, outcome: str) -> None:
        used, self._unreported, self._awaiting = self._unreported, Tokens(), None
        usage = {
            "inputTokens": used.total - used.output,
            "outputTokens": used.output,
            "totalTokens": used.total,
            "cachedReadTokens": used.cache_read,
            "cacheCreationTokens": used.cache_write,
            "costUsdTicks": (used.input + used.output) * _TICKS_PER_TOKEN,
        }
        report = {"usage": usage | {"modelUsage": {self.model: usage}}} if used.total else {}
        self._update("turn_completed", prompt_id=self._turn, stop_reason=stop_reason, **report)
        self._event("turn_ended", outcome=outcome)
        self._write_summary()

    def _write_summary(self, **fields: Any) -> None:
        counts = {"num_messages": self._updates, "num_chat_messages": self._updates}
        self._summary |= {"updated_at": self.stamper.stamp(), "current_model_id": self.model}
        self._summary |= counts | fields
        self._replace(self._folder / "summary.json", self._summary)

    def _event(self, kind: str, **fields: Any) -> None:
        entry = {"ts": self.stamper.stamp(), "type": kind, **fields}
        self._append(self._folder / "events.jsonl", entry)

    def _update(self, kind: str, /, **fields: Any) -> None:
        now, self._updates = self.stamper.tick(), self._updates + 1
        params = {
            "sessionId": self.id,
            "update": {"sessionUpdate": kind, **fields},
            "_meta": {"eventId": f"{self.id}-{self._updates}", "agentTimestampMs": int(now * 1000)},
        }
        method = "session/update" if kind in _STANDARD else "_x.ai/session/update"
        self._append(self.path, {"timestamp": int(now), "method": method, "params": params})


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


Author = GrokAuthor
