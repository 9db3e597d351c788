"""Reading a conversation on the screen."""

from fleetui.tui.reading.pane import TranscriptPane

__all__ = ["TranscriptPane"]
