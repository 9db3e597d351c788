"""What an agent's screen means, as its harness's `screens` reads it."""

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.screens import AgentView, Capture
from fleetui.terminal.screen import Screen


def view_of(harness: str, screen: Screen) -> AgentView:
    known = HARNESSES.get(harness)
    if screen.source == "ended" or not (known and known.has("screens")):
        return AgentView()
    rows, undimmed = [], []
    for line in screen.lines:
        rows.append("".join(span.text for span in line).replace("\xa0", " ").rstrip())
        bright = (" " * len(span.text) if span.style.dim else span.text for span in line)
        undimmed.append("".join(bright).replace("\xa0", " ").rstrip())
    return known.screens.read(Capture(rows, undimmed, screen.cursor, screen.title))
