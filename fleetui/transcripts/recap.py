"""A conversation in brief, for whoever takes the work over."""

from collections.abc import Iterator

from msgspec import Struct

from fleetui.model.message import Message
from fleetui.state.context import Context
from fleetui.transcripts.session_transcripts import SessionTranscripts
from fleetui.transcripts.transcript import Transcript

_BYTES_READ = 64 << 20
_MESSAGES_A_TURN = 10
_FILES_KEPT = 200


class Recap(Struct):
    """The parts of a conversation that a handoff quotes."""

    goal: str | None
    """The first prompt."""
    summary: str | None
    """What the latest compaction kept."""
    recent: list[Message]
    """The prompts and replies of the last turns, oldest first, less any that were taken back.

    A turn that a resume would forget by accident is among them.
    """
    files: list[str]
    """What it and its subagents edited, the latest first."""


def recap(context: Context, transcripts: SessionTranscripts, turns: int = 6) -> Recap:
    """Only the start and the last stretch of a very long conversation are read."""
    with transcripts.open(context) as whole:
        prompts = (message for message in whole.messages() if message.kind == "prompt")
        goal = next((message.text for message in prompts if not message.by_subagent), None)
        files: dict[str, None] = {}
        forgotten: list[Message] = []
        for message in _latest_first(whole):
            files.update(dict.fromkeys(message.files))
            if message.forgotten and message.kind in ("prompt", "reply"):
                forgotten.append(message)
            if message.subagent and len(files) < _FILES_KEPT:
                with transcripts.open(context, subagent=message.subagent) as nested:
                    files.update(
                        (path, None) for message in _latest_first(nested) for path in message.files
                    )
    summary, recent = None, list[Message]()
    most = turns * _MESSAGES_A_TURN
    with transcripts.open(context, "resume") as recalled:
        for message in _together(_latest_first(recalled), forgotten):
            if message.kind == "compaction":
                summary = summary or message.text or None
            elif turns and message.kind in ("prompt", "reply") and not message.by_subagent:
                turns -= message.kind == "prompt"
                if message.kind == "prompt" or len(recent) < most:
                    recent.append(message)
    return Recap(goal, summary, recent[::-1], list(files)[:_FILES_KEPT])


def _together(recalled: Iterator[Message], forgotten: list[Message]) -> Iterator[Message]:
    """Both, the latest first. The copy that was resumed may not be the one that forgets them."""
    waiting = sorted(forgotten, key=lambda message: (message.time or 0, message.at))
    among = {(message.time, message.text) for message in forgotten}
    for message in recalled:
        while waiting and (waiting[-1].time or 0) > (message.time or 0):
            yield waiting.pop()
        if (message.time, message.text) not in among:
            yield message
    yield from reversed(waiting)


def _latest_first(transcript: Transcript) -> Iterator[Message]:
    stop = transcript.end
    while stop > max(0, transcript.end - _BYTES_READ):
        page = transcript.before(stop)
        yield from reversed(page.messages)
        stop = page.start
