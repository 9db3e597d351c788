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
    """The prompts and replies of the last turns, oldest first, less any that were taken back."""
    files: list[str]
    """What it and its subagents edited, the latest first."""


def recap(context: Context, transcripts: SessionTranscripts, turns: int = 6) -> Recap:
    """Only the start and the last stretch of a very long conversation are read."""
    with transcripts.open(context) as whole:
        prompts = (message.text for message in whole.messages() if message.kind == "prompt")
        goal = next(prompts, None)
        files: dict[str, None] = {}
        for message in _latest_first(whole):
            files.update(dict.fromkeys(message.files))
            if message.subagent and len(files) < _FILES_KEPT:
                with transcripts.open(context, subagent=message.subagent) as nested:
                    files.update(
                        (path, None) for message in _latest_first(nested) for path in message.files
                    )
    summary, recent = None, list[Message]()
    most = turns * _MESSAGES_A_TURN
    with transcripts.open(context, "resume") as recalled:
        for message in _latest_first(recalled):
            if message.kind == "compaction":
                summary = summary or message.text or None
            elif turns and message.kind in ("prompt", "reply"):
                turns -= message.kind == "prompt"
                if message.kind == "prompt" or len(recent) < most:
                    recent.append(message)
    return Recap(goal, summary, recent[::-1], list(files)[:_FILES_KEPT])


def _latest_first(transcript: Transcript) -> Iterator[Message]:
    stop = transcript.end
    while stop > max(0, transcript.end - _BYTES_READ):
        page = transcript.before(stop)
        yield from reversed(page.messages)
        stop = page.start
