"""Forking a session into another folder. Grok's own fork always runs in its parent's."""

import json
import os
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

from fleetui.files import draft_of, write_atomically
from fleetui.harnesses.grok import mirroring
from fleetui.harnesses.grok.layout import group_cwd


def fork_into(home: str, transcript: str, group: str, new_id: str, cwd: str) -> None:
    """Write what Grok would, in `group`. The fork is never seen half made."""
    source = os.path.dirname(transcript)
    old_id, draft = os.path.basename(source), draft_of(os.path.join(home, new_id))
    try:
        for file in mirroring.files(home, os.path.relpath(transcript, home)):
            name = os.path.relpath(path := os.path.join(home, file.path), source)
            if name.startswith("../") or not os.path.exists(path):
                continue
            content = Path(path).read_bytes()
            if name.endswith(".jsonl"):  # The parent may be in the middle of a line.
                content = content[: content.rfind(b"\n") + 1]
            if name == "updates.jsonl":
                # Event ids stay, and show which turns the parent has paid for.
                content = content.replace(f'"{old_id}"'.encode(), f'"{new_id}"'.encode())
            elif name == "summary.json":
                content = _summary_of_fork(content, old_id, new_id, cwd)
            elif name == "chat_history.jsonl" and (old_cwd := group_cwd(os.path.dirname(source))):
                content = _moved(content, old_cwd, cwd)
            write_atomically(os.path.join(draft, name), [content])
        os.rename(draft, os.path.join(group, new_id))
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _moved(history: bytes, old_cwd: str, cwd: str) -> bytes:
    """Grok tells the model its folder only once, and the model would go on editing the parent's."""
    old, new = (json.dumps(path, ensure_ascii=False)[1:-1].encode() for path in (old_cwd, cwd))
    whole_path = rb"(?:(?<=\\n)|(?<![\w./-]))" + re.escape(old) + rb"(?![\w-]|\.\w)"
    return re.sub(whole_path, lambda _: new, history)


def _summary_of_fork(parents: bytes, old_id: str, new_id: str, cwd: str) -> bytes:
    summary = json.loads(parents) | {
        "info": {"id": new_id, "cwd": cwd},
        "session_kind": "fork",
        "parent_session_id": old_id,
        "forked_at": datetime.now(UTC).isoformat(),
    }
    return json.dumps(summary).encode()
