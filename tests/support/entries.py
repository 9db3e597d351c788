"""Transcripts written entry by entry, in shapes that the authors do not make."""

import json
import uuid
from pathlib import Path

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import iso
from fleetui.harnesses.claude.layout import project_key
from fleetui.harnesses.layout import TRANSCRIPT
from fleetui.harnesses.reading import Facts, Reading

START = 1_790_000_000


def append(path, *entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)


class _Entries:
    def __init__(self, id=None, now=START):
        self.id, self.now = id or str(uuid.uuid4()), now
        self.cwd = Path.home() / "work"
        self.cwd.mkdir(exist_ok=True)

    def stamp(self, after=1):
        self.now += after
        return iso(self.now)

    def facts(self):
        """What the reader makes of it, which must not depend on how the file is cut up."""
        found = []
        for chunks in ([self.path.read_bytes()], self.path.read_bytes().splitlines(keepends=True)):
            reading = Reading(str(self.path), self.id, Facts())
            for chunk in chunks:
                HARNESSES[self.harness].reader.fold(reading, TRANSCRIPT, chunk)
            reading.facts.carry = b""
            found.append(reading.facts)
        assert found[0] == found[1]
        return found[0]


class ClaudeEntries(_Entries):
    harness = "claude"

    def __init__(self, id=None, name=None, now=START, **common):
        super().__init__(id, now)
        folder = Path.home() / ".claude/projects" / project_key(str(self.cwd))
        self.path, self.common, self.last = folder / f"{name or self.id}.jsonl", common, None

    def add(self, kind, **fields):
        parent, self.last = self.last, str(uuid.uuid4())
        head = {"type": kind, "uuid": self.last, "parentUuid": parent, "sessionId": self.id}
        where = {"cwd": str(self.cwd), "timestamp": self.stamp()}
        append(self.path, head | where | self.common | fields)
        return self

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def reply(self, content="Done.", usage=None, model="claude-opus-4-6", id=None, **fields):
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        message = {
            "id": id or f"msg_{uuid.uuid4().hex}",
            "role": "assistant",
            "model": model,
            "stop_reason": "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn",
            "content": blocks,
            "usage": usage or {"input_tokens": 40, "output_tokens": 4},
        }
        return self.add("assistant", message=message, **fields)

    def call(self, name, **arguments):
        return self.reply([{"type": "tool_use", "id": "call", "name": name, "input": arguments}])

    def result(self, output, *more):
        return self.user([{"type": "tool_result", "tool_use_id": "call", "content": output}, *more])


class CodexEntries(_Entries):
    """A rollout from before they had ordinals and items."""

    harness = "codex"

    def __init__(self, now=START, **meta):
        super().__init__(now=now)
        name = f"rollout-{iso(now)[:19].replace(':', '-')}-{self.id}.jsonl"
        self.path = Path.home() / ".codex/sessions/2026/09/21" / name
        self.total = 0
        self.line("session_meta", id=self.id, cwd=str(self.cwd), after=0, **meta)

    def line(self, kind, after=0.001, **payload):
        append(self.path, {"timestamp": self.stamp(after), "type": kind, "payload": payload})
        return self

    def event(self, kind, **payload):
        return self.line("event_msg", type=kind, **payload)

    def item(self, kind, **payload):
        return self.line("response_item", type=kind, **payload)

    def turn(self, prompt, tokens=70, model="gpt-5.4", **started):
        self.event("task_started", **started).line("turn_context", model=model, **started)
        self.event("user_message", message=prompt).event("agent_message", message="Done.")
        self.total += tokens
        info = {
            "total_token_usage": {"input_tokens": self.total},
            "last_token_usage": {"input_tokens": tokens},
        }
        return self.event("token_count", info=info).event("task_complete")

    def in_the_first_format(self, prompt):
        def message(role, words):
            return {
                "type": "message",
                "role": role,
                "content": [{"type": "input_text", "text": words}],
            }

        self.path.unlink()
        append(
            self.path,
            {"id": self.id, "timestamp": self.stamp(), "instructions": None},
            {"record_type": "state"},
            message("user", f"<environment_context><cwd>{self.cwd}</cwd></environment_context>"),
            message("user", prompt),
            {"type": "function_call", "name": "shell", "arguments": '{"command":["ls"]}'},
            message("assistant", "Done."),
        )
        return self


class GrokEntries(_Entries):
    harness = "grok"

    def __init__(self):
        super().__init__()
        group = str(self.cwd).replace("/", "%2F")
        self.path = Path.home() / ".grok/sessions" / group / self.id / "updates.jsonl"

    def update(self, kind, **fields):
        self.now += 1
        params = {"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}}
        append(self.path, {"timestamp": self.now, "method": "session/update", "params": params})
        return self
