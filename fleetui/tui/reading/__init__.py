"""Reading a conversation on the screen."""

from fleetui.tui.reading.pane import TranscriptView

__all__ = ["TranscriptView"]
