"""Jotter, a made-up harness with only a `layout` and a `reader`, so fleetui can only watch it.

`python -m tests.support.watch_only ARGS...` runs fleetui's command line with it registered.
"""

import json
from pathlib import Path

from fleetui import harnesses
from fleetui.harnesses.harness import Harness

JOTTER = Harness("jotter", "Jotter")


def register(monkeypatch):
    """As if its folder were in `fleetui/harnesses`, and its line in `HARNESSES`."""
    monkeypatch.setattr(harnesses, "__path__", [*harnesses.__path__, str(Path(__file__).parent)])
    monkeypatch.setitem(harnesses.HARNESSES, JOTTER.name, JOTTER)


def write_session(user_home, session_id, cwd, *prompts):
    """Add a finished turn for each prompt."""
    path = Path(user_home, ".jotter/jottings", f"{session_id}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        for prompt in prompts:
            print(json.dumps({"by": "user", "text": prompt, "cwd": str(cwd)}), file=file)
            print(json.dumps({"by": "agent", "text": "Noted."}), file=file)
    return path
