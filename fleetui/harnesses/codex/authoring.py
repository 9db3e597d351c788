"""Writing a Codex rollout, and holding its lock."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from fleetui.harnesses import authoring
from fleetui.harnesses.authoring import USAGE, Json, Tool
from fleetui.harnesses.codex.layout import LOCKS, TITLES_FILE
from fleetui.harnesses.jsonl import LineDecoder
from fleetui.model.session import Tokens

VERSION = "0.173.0"
_WINDOW = 258_400
_INSTRUCTIONS = "You are a coding agent. Read the code before you change it. "
_REAL_INSTRUCTIONS = 22_000
"""How long the first line of a real rollout is."""


class CodexAuthor(authoring.Author):
    """One Codex session being written."""

    MODEL = "gpt-5-codex"
    _turn = ""

    def _open(self) -> None:
        self._origin: Json | None = {}
        """What the first line will add about where the session came from; None once written."""
        self._ordinal = 0
        self._total = Tokens()
        self._patches: set[str] = set()
        started = time.gmtime(self.stamper.tick())
        name = time.strftime(f"%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{self.id}.jsonl", started)
        self.path = self.home / "sessions" / name
        if self._chosen_id and (found := sorted(self.home.glob(f"sessions/*/*/*/*-{self.id}*l"))):
            self.path, self._origin = found[-1], None
            lines = LineDecoder(Json).entries(self.path.read_bytes())
            self._ordinal = lines[-1]["ordinal"] + 1

    def prompt(self, text: str) -> None:
        self._start_turn()
        if self.bookkeeping:
            self._message("user", f"<environment_context>{self.cwd}</environment_context>")
            self._line("world_state", full=False, state={"model": self.model})
        self._line(
            "turn_context",
            turn_id=self._turn,
            cwd=self.cwd,
            approval_policy="on-request",
            sandbox_policy={"type": "workspace-write"},
            model=self.model,
            summary="none",
        )
        self._message("user", text)
        self._item("UserMessage", content=[{"type": "text", "text": text, "text_elements": []}])

    def _call(self, tool: Tool, target: str, tokens: Tokens, saying: str, asks: bool) -> str:
        if saying:
            self._say(saying)
        if tool == "edit" and not asks:
            patch = f"*** Begin Patch\n*** Update File: {target}\n*** End Patch"
            call = self._call_tool("custom_tool_call", tokens, name="apply_patch", input=patch)
            self._patches.add(call)
            return call
        arguments = {"cmd": {"read": "cat ", "edit": "touch "}.get(tool, "") + target}
        if asks:
            arguments["sandbox_permissions"] = "require_escalated"
        return self._call_tool(
            "function_call", tokens, name="exec_command", arguments=json.dumps(arguments)
        )

    def result(self, call: str, output: str, *, failed: bool = False) -> None:
        if call in self._patches:
            self._line("response_item", type="custom_tool_call_output", call_id=call, output=output)
            return
        output = f"Process exited with code {int(failed)}\nOutput:\n{output}"
        self._line("response_item", type="function_call_output", call_id=call, output=output)

    def reply(self, text: str, tokens: Tokens = USAGE) -> None:
        self._say(text)
        self._record_usage(tokens)
        self._event("task_complete", turn_id=self._turn, last_agent_message=text)

    def interrupt(self) -> None:
        self._event("turn_aborted", turn_id=self._turn, reason="interrupted")

    def limit(self, resets_at: float) -> None:
        window = {"used_percent": 100.0, "window_minutes": 300, "resets_at": int(resets_at)}
        self._event("token_count", info=None, rate_limits={"primary": window})
        error = {"message": "You've hit your usage limit."}
        error["codex_error_info"] = "usage_limit_exceeded"
        self._event("task_complete", turn_id=self._turn, last_agent_message=None, error=error)

    def compact(self, summary: str) -> None:
        self._start_turn()
        history = [{"type": "message", "role": "user", "content": _content("user", summary)}]
        self._line("compacted", message=summary, replacement_history=history)
        self._item("ContextCompaction")
        self._event("task_complete", turn_id=self._turn, last_agent_message=None)

    def title(self, text: str) -> None:
        entry = {"id": self.id, "thread_name": text, "updated_at": self.stamper.stamp()}
        self._append(self.home / TITLES_FILE, entry)

    @contextmanager
    def subagent(self, task: str) -> Iterator[Self]:
        arguments = json.dumps({"message": task})
        call = self._call_tool("function_call", USAGE, name="spawn_agent", arguments=arguments)
        child = self._another()
        spawn = {"parent_thread_id": self.id, "depth": 1}
        child._origin = {
            "session_id": self.id,
            "parent_thread_id": self.id,
            "source": {"subagent": {"thread_spawn": spawn}},
            "thread_source": "subagent",
        }
        with child.batch():
            child.prompt(task)
        self._item(
            "CollabAgentToolCall",
            id=call,
            tool="spawn_agent",
            status="completed",
            sender_thread_id=self.id,
            receiver_thread_ids=[child.id],
            prompt=task,
            agents_states={},
        )
        output = json.dumps({"agent_id": child.id})
        self._line("response_item", type="function_call_output", call_id=call, output=output)
        yield child
        self.spent += child.spent

    def fork(self, id: str | None = None) -> Self:
        fork = self._another(id)
        base = {
            "thread_id": self.id,
            "end_ordinal_exclusive": self._ordinal,
            "end_byte_offset": self.path.stat().st_size,
        }
        fork._origin = {"forked_from_id": self.id, "history_base": base}
        fork._ordinal, fork._total = self._ordinal, self._total
        fork._write_first_line()
        return fork

    @contextmanager
    def alive(self) -> Iterator[None]:
        path = self.home / LOCKS / f"{self.id}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Taking a lock is no file event, and a watcher may have looked just before it.
            path.touch()
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def _write_first_line(self) -> None:
        if self._origin is None:
            return
        repeats = _REAL_INSTRUCTIONS // len(_INSTRUCTIONS) if self.bookkeeping else 1
        meta = {
            "session_id": self.id,
            "id": self.id,
            "timestamp": self.stamper.stamp(),
            "cwd": self.cwd,
            "originator": "codex_exec" if self.sdk else "codex-tui",
            "cli_version": VERSION,
            "source": "exec" if self.sdk else "cli",
            "thread_source": "user",
            "base_instructions": {"text": _INSTRUCTIONS * repeats},
            "history_mode": "paginated",
            "git": {"branch": self.branch},
        }
        self._line("session_meta", **meta | self._origin)
        self._origin = None

    def _start_turn(self) -> None:
        self._write_first_line()
        self._turn = self.stamper.uuid()
        self._event("task_started", turn_id=self._turn, model_context_window=_WINDOW)

    def _say(self, text: str) -> None:
        self._item("AgentMessage", content=[{"type": "Text", "text": text}])
        self._message("assistant", text)

    def _call_tool(self, kind: str, tokens: Tokens, **fields: str) -> str:
        call = f"call_{self.stamper.hex(12)}"
        self._line("response_item", type=kind, **fields, call_id=call)
        self._record_usage(tokens)
        return call

    def _record_usage(self, tokens: Tokens) -> None:
        self.spent += tokens
        self._total += tokens
        last, total = _usage(tokens), _usage(self._total)
        self._line(
            "token_usage_record",
            thread_id=self.id,
            turn_id=self._turn,
            session_id=self.id,
            root_turn_id=self._turn,
            response_id=f"resp_{self.stamper.hex(12)}",
            usage=last,
            turn_token_usage=last,
            thread_token_usage=total,
        )
        info = {"total_token_usage": total, "last_token_usage": last}
        self._event("token_count", info=info | {"model_context_window": _WINDOW}, rate_limits=None)

    def _message(self, role: str, text: str) -> None:
        self._line("response_item", type="message", role=role, content=_content(role, text))

    def _item(self, kind: str, **fields: Any) -> None:
        item = {"type": kind, "id": self.stamper.uuid(), **fields}
        self._event("item_completed", thread_id=self.id, turn_id=self._turn, item=item)

    def _event(self, kind: str, **fields: Any) -> None:
        self._line("event_msg", type=kind, **fields)

    def _line(self, kind: str, /, **payload: Any) -> None:
        head = {"timestamp": self.stamper.stamp(), "ordinal": self._ordinal, "type": kind}
        self._ordinal += 1
        self._append(self.path, head | {"payload": payload})


def _content(role: str, text: str) -> list[Json]:
    return [{"type": "input_text" if role == "user" else "output_text", "text": text}]


def _usage(tokens: Tokens) -> Json:
    return {
        "input_tokens": tokens.total - tokens.output,
        "cached_input_tokens": tokens.cache_read,
        "cache_write_input_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
        "reasoning_output_tokens": 0,
        "total_tokens": tokens.total,
    }


Author = CodexAuthor
