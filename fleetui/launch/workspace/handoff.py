"""The document with which one harness's work is handed to another."""

from fleetui.harnesses import HARNESSES
from fleetui.launch.resolution.found import FoundSession
from fleetui.launch.workspace.git import git
from fleetui.model.message import Message
from fleetui.model.text import printable
from fleetui.state.context import Context
from fleetui.transcripts.recap import recap
from fleetui.transcripts.session_transcripts import SessionTranscripts

# In bytes. Together they stay under what every harness will take in with a prompt.
_GOAL, _SUMMARY, _TURNS, _FILES, _STATUS = 2_500, 2_500, 7_000, 1_500, 1_500
_MESSAGE = 1_500
_LINE_NUMBER = 8
"""A harness numbers the lines of a file that it takes in, and that counts too."""
_CUT = "\n[…]\n"


def invitation(prompt: str | None) -> str:
    """Its own words come first, or a prompt that starts with `!` or `/` would make a command."""
    return f"Take over this work from another agent. {prompt or 'Go on with it.'}"


def handoff(
    context: Context, source: FoundSession, cwd: str, first_transcripts: SessionTranscripts | None
) -> str:
    """It names no id, since an id means nothing to another harness."""
    record = recap(context, source.transcripts)
    # A session that began with a handoff has no goal of its own.
    goal = (first_transcripts and recap(context, first_transcripts).goal) or record.goal
    status = git(cwd, "status", "--short", "--branch")
    sections = {
        "Goal": _fit(goal or "", _GOAL),
        "Earlier work, in summary": _fit(record.summary or "", _SUMMARY),
        "Recent turns": _turns(record.recent),
        "Files touched": _fit("\n".join(f"- {path}" for path in record.files), _FILES),
        "Git status": _fit(status.stdout, _STATUS),
    }
    opening = (
        f"# Handoff from {HARNESSES[source.ref.harness].title}\n\n"
        "Another coding agent was doing this work, and has been stopped. This is a record of it, "
        "cut short where it was long. Look at the files before you rely on it.\n"
    )
    return opening + "".join(f"\n## {name}\n\n{text}\n" for name, text in sections.items() if text)


def _turns(messages: list[Message]) -> str:
    kept: list[str] = []
    room = _TURNS
    for message in reversed(messages):
        text = f"{'User' if message.kind == 'prompt' else 'Agent'}: {_fit(message.text, _MESSAGE)}"
        room -= _size(text + "\n\n")
        if room < 0:
            break
        kept.append(text)
    return "\n\n".join(reversed(kept))


def _fit(text: str, size: int) -> str:
    """Both ends of a long text."""
    fitted = text = printable(text).strip()
    end = size // 2
    while _size(fitted) > size:
        fitted, end = text[:end] + _CUT + text[max(end, len(text) - end) :], end * 9 // 10
    return fitted


def _size(text: str) -> int:
    return len(text.encode()) + _LINE_NUMBER * text.count("\n")
