"""The demo's sessions, as story.toml tells them, and how one of its turns is acted out."""

from collections.abc import Generator
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Literal, NamedTuple
from uuid import NAMESPACE_URL, uuid5

import msgspec
from msgspec import Struct

from fleetui.harnesses.authoring import Author, Tool
from fleetui.model.session import Tokens

Fate = Literal[
    "local",  # Never mirrored.
    "synced",
    "behind",  # Its last turn was written with nothing mirroring it.
    "dropped",  # The SDK dropped its second turn.
    "late",  # It ran on other machines, and its second turn reached the store after its last.
    "diverged",  # Its last two turns are rivals: a plain CLI's is local, the other in the store.
    "stored",  # It ran on another machine.
    "lost",  # Likewise, and its second turn was dropped.
    "crashed",  # Its run ended with the machine.
    "agent",  # The spawner resumes it, with its `live` turn.
    "service",  # An SDK service goes round its `live` turns.
    "rescued",  # A service in a temporary home drops its `live` turn, and exits.
]
_LIMIT_LIFTS_AFTER = 47 * 60


class StoryStep(Struct, forbid_unknown_fields=True):
    """One tool call in a turn: the tool, what it is used `on`, and the output that it `gives`."""

    tool: Tool | Literal["subagent"]
    on: str
    gives: str
    saying: str = ""
    asks: bool = False
    fails: bool = False


class StoryTurn(Struct, forbid_unknown_fields=True):
    """A prompt, the tool calls that follow it, and how the turn ends."""

    prompt: str = ""
    reply: str = ""
    steps: list[StoryStep] = []
    ends: Literal["reply", "compaction", "limit", "never"] = "reply"


class SessionStory(Struct, forbid_unknown_fields=True):
    """One session: its `turns` from before the demo opens, and those that are played `live`."""

    title: str
    harness: str
    place: str
    fate: Fate
    hours_ago: float
    turns: list[StoryTurn]
    live: list[StoryTurn] = []
    seconds_a_step: float = 2
    """Of its `turns`, which begin `hours_ago`."""

    @property
    def id(self) -> str:
        return str(uuid5(NAMESPACE_URL, self.title))

    @property
    def branch(self) -> str:
        return self.place.partition("/")[2] or "main"

    @property
    def sdk(self) -> bool:
        return self.fate in ("dropped", "late", "lost", "service", "rescued")


class Story(Struct, forbid_unknown_fields=True):
    """All of story.toml."""

    sessions: list[SessionStory]
    improvised: StoryTurn
    """How any other prompt is answered."""

    def session(self, session_id: str) -> SessionStory:
        return next(session for session in self.sessions if session.id == session_id)

    def turn_for(self, prompt: str) -> StoryTurn:
        scripted = (
            turn for session in self.sessions for turn in session.live if turn.prompt == prompt
        )
        return next(scripted, None) or msgspec.structs.replace(self.improvised, prompt=prompt)


@cache
def story() -> Story:
    return msgspec.toml.decode(Path(__file__).with_name("story.toml").read_bytes(), type=Story)


class StoryBeat(NamedTuple):
    """A step of a turn that has just been written to the transcript, for the console to show."""

    kind: Literal["prompt", "reply", "call", "question", "result", "end", "error"]
    text: str


def act(author: Author, turn: StoryTurn) -> Generator[StoryBeat, None, None]:
    """Write a turn, a step at a time. To go on after a `question` is to approve."""
    author.prompt(turn.prompt)
    yield StoryBeat("prompt", turn.prompt)
    for step in cycle(turn.steps) if turn.ends == "never" else turn.steps:
        yield from _act_step(author, step)
    if turn.ends == "limit":
        author.limit(author.stamper.tick() + _LIMIT_LIFTS_AFTER)
        yield StoryBeat("error", "You have reached your usage limit. It resets in 47 minutes.")
        return
    author.reply(turn.reply, _usage(author, turn.reply))
    if turn.ends == "compaction":
        author.compact(f"So far: {turn.reply}")
    yield StoryBeat("end", turn.reply)


def _act_step(author: Author, step: StoryStep) -> Generator[StoryBeat, None, None]:
    if step.tool == "subagent":
        with author.subagent(step.on) as helper:
            yield StoryBeat("call", f"Subagent {step.on}")
            helper.reply(step.gives, _usage(helper, step.gives))
    else:
        usage = _usage(author, step.saying + step.on)
        call = author.call(step.tool, step.on, usage, saying=step.saying, needs_approval=step.asks)
        if step.saying:
            yield StoryBeat("reply", step.saying)
        if step.asks:
            yield StoryBeat("question", step.on)
        yield StoryBeat("call", f"{step.tool.title()} {step.on}")
        author.result(call, step.gives, failed=step.fails)
    yield StoryBeat("result", step.gives)


def _usage(author: Author, said: str) -> Tokens:
    context = min(18_000 + author.written * 2, 150_000)
    return Tokens(input=40 + len(said), output=6 * len(said), cache_read=context, cache_write=900)
