"""The program that stands in for every harness's CLI. It calls no model and runs no tool."""

import os
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import deque
from pathlib import Path

from fleetui.demo.console import END_OF_INPUT, ESCAPE, INTERRUPT, AgentConsole
from fleetui.demo.story import StoryBeat, act, story
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import Author
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.measured import measured_version

_ACCENTS = ("38;5;209", "38;5;75", "38;5;141")
_PAUSES = {"reply": 0.4, "call": 1.8, "result": 0.8}
_STOP_KEYS = (ESCAPE, INTERRUPT, END_OF_INPUT)
_QUIT = ("/exit", "/quit")
_APPROVING_KEYS, _DENYING_KEYS = ("1", "y", "\r"), ("2", "n", *_STOP_KEYS)


class SimulatedAgent:
    """Takes prompts from a console, and answers each by acting out a turn of the story."""

    def __init__(self, author: Author, console: AgentConsole) -> None:
        self._author, self._console = author, console
        self._queue: deque[str] = deque()

    def converse(self, prompt: str | None) -> None:
        self._queue.extend(filter(None, [prompt]))
        while True:
            while not self._queue:
                if self._listen() in (INTERRUPT, END_OF_INPUT):
                    return
            if (prompt := self._queue.popleft()) in _QUIT:
                return
            self._take_turn(prompt)

    def _listen(self) -> str | None:
        key = self._console.key()
        had_draft = bool(self._console.draft)
        if key and (line := self._console.type(key)):
            self._queue.append(line)
        return None if key == INTERRUPT and had_draft else key

    def _take_turn(self, prompt: str) -> None:
        console = self._console
        console.busy_since = time.monotonic()
        for beat in act(self._author, story().turn_for(prompt)):
            if beat.kind == "question":
                goes_on = self._is_approved(beat.text)
            else:
                console.show(beat)
                goes_on = self._pause(_PAUSES.get(beat.kind, 0))
            if not goes_on:
                self._author.interrupt()
                console.show(StoryBeat("error", "Interrupted. What should be done instead?"))
                break
        console.busy_since = None

    def _pause(self, seconds: float) -> bool:
        """False if a person interrupts, or sends another prompt."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            if self._listen() in _STOP_KEYS or self._queue:
                return False
        return True

    def _is_approved(self, command: str) -> bool:
        console, key = self._console, None
        console.question = command
        while key not in (*_APPROVING_KEYS, *_DENYING_KEYS):
            key = console.key()
        console.question = None
        return key in _APPROVING_KEYS


def main(name: str) -> None:
    harness, arguments = HARNESSES[name], _parse(name)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit())
    if arguments.serve:
        from fleetui.demo.sandbox import MARK, Sandbox
        from fleetui.demo.service import serve

        serve(Sandbox(os.environ[MARK]), story().session(arguments.serve))
        return
    cwd = Path.cwd()
    branch = cwd.name if cwd.parent.name.endswith("-wt") else "main"
    opened = arguments.resume or arguments.session_id
    author = harness.authoring.Author(harness.home(os.environ), cwd, opened, branch=branch)
    accent = _ACCENTS[list(HARNESSES).index(name) % len(_ACCENTS)]
    subtitle = f"{author.model} · {cwd.parent.name}/{cwd.name}"
    console = AgentConsole(harness.title, subtitle, accent, harness.screens)
    _show_history(harness, author, console)
    if arguments.fork_session:
        author = author.fork(arguments.session_id)
    with author.alive(), console.opened():
        SimulatedAgent(author, console).converse(arguments.prompt)


def _parse(name: str) -> Namespace:
    """Every form in which the spawner calls a harness: a session is named by a flag or a verb."""
    parser = ArgumentParser(allow_abbrev=False)
    parser.add_argument("--version", action="version", version=measured_version(name))
    parser.add_argument("--fork-session", action="store_true")
    for option in ("--resume", "--session-id", "--serve"):
        parser.add_argument(option)
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    arguments, last = parser.parse_known_args(words[:split])[0], words[split + 1 :]
    if words[:1] in (["resume"], ["fork"]):
        arguments.resume, arguments.fork_session = last.pop(0), words[0] == "fork"
    arguments.resume = arguments.resume and Path(arguments.resume).stem
    arguments.prompt = last[0] if last else None
    return arguments


def _show_history(harness: Harness, author: Author, console: AgentConsole) -> None:
    conversation = harness.conversation
    history = author.path.read_bytes() if author.path.exists() else b""
    for entry in conversation.ENTRIES.entries(history):
        if said := conversation.speech(entry):
            console.show(StoryBeat("prompt" if said.kind == "prompt" else "reply", said.text))
