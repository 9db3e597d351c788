"""Everything that a key can do. The keys, the footer, the palette and the help all read this."""

from collections.abc import Mapping
from typing import NamedTuple

from fleetui.actions.obstacles import SessionAction
from fleetui.model.settings import Command


class Action(NamedTuple):
    """One thing that a key can do, and when it can."""

    keys: str
    """The default keys, between spaces."""
    summary: str
    handler: str
    """`module:function [argument]` in `flows`. The function takes the board and the argument."""
    needs_session: bool = False
    judged_as: SessionAction | None = None
    """The name under which `actions.obstacles` says why it is not possible."""
    changes: bool = False
    """`--read-only` disables it."""
    many: bool = False
    """It acts on all the marked sessions."""
    in_pane: str | None = None
    """What it is instead while a pane is open: one of that widget's own actions."""


def _on_one(
    keys: str, summary: str, handler: str, judged_as: SessionAction | None = None
) -> Action:
    return Action(keys, summary, handler, True, judged_as, changes=True)


def _on_marked(
    keys: str, summary: str, handler: str, judged_as: SessionAction | None = None
) -> Action:
    return Action(keys, summary, handler, True, judged_as, changes=True, many=True)


def _in_transcript(keys: str, summary: str, action: str) -> Action:
    return Action(
        keys, summary, f"navigation:in_transcript {action}", needs_session=True, in_pane=action
    )


IN_TRANSCRIPT = {
    "fold": _in_transcript("enter space", "fold or unfold", "fold"),
    "fold_all": _in_transcript("e", "fold or unfold everything", "fold_all"),
    "view": _in_transcript("v", "all, as resumed, or raw", "view"),
    "find": _in_transcript("/", "find, from the cursor back", "ask_what_to_find"),
    "earlier_match": _in_transcript("n", "an earlier match", "find(-1)"),
    "later_match": _in_transcript("N", "a later match", "find(1)"),
    "next_prompt": _in_transcript("J", "the next prompt", "prompt(1)"),
    "previous_prompt": _in_transcript("K", "the previous prompt", "prompt(-1)"),
}
"""These have their keys only while a transcript is open, and then before any other action."""
SECTIONS: dict[str, dict[str, Action]] = {
    "Agents": {
        "resume": _on_marked("r", "resume the session", "launching:relaunch resume"),
        "attach": _on_one("a", "attach to its terminal", "terminal:attach", "attach"),
        "reply": _on_marked("i", "reply to it", "terminal:reply", "send"),
        "approve": _on_marked("+", "approve, this once", "terminal:decide approve", "approve"),
        "deny": _on_marked("-", "deny what it asks", "terminal:decide deny", "deny"),
        "interrupt": _on_marked("I", "interrupt its turn", "terminal:interrupt", "interrupt"),
        "pass_keys": _on_one(">", "pass keys to its terminal", "terminal:pass_keys", "send"),
        "stop": _on_marked("x", "stop its run", "terminal:stop", "stop"),
        "restart": _on_marked("R", "restart: stop, then resume", "launching:relaunch restart"),
        "switch": _on_marked("s", "switch to another harness", "launching:switch"),
        "at_reset": _on_marked(
            "L", "continue when its limit resets", "launching:at_reset", "at_reset"
        ),
        "fork": _on_marked("f", "fork it into a new session", "launching:relaunch fork"),
        "continue": _on_one("c", "continue its folder's latest", "launching:continue_", "continue"),
        "new": Action("n", "start a new session", "launching:new", changes=True),
        "recover": Action("U", "recover what a crash ended", "launching:recover", changes=True),
        "retry": Action("t", "try failed agents again", "retrying:retry", changes=True),
        "move": _on_one("m", "move it to another host", "fleet:move"),
    },
    "Work": {
        "finish": _on_marked("F", "finish: remove its worktree", "closing:finish"),
        "archive": _on_marked("X", "archive it, or bring it back", "closing:archive"),
        "rename": _on_one("f2", "rename it", "closing:rename"),
        "assign": _on_one("#", "give it a ticket", "closing:assign"),
        "report": Action("E", "write an incident report", "looking_back:report"),
    },
    "Copies and alerts": {
        "repair": _on_marked(
            "p", "repair the store's holes", "copies:change_copies repair", "repair"
        ),
        "settle": _on_one("d", "settle a divergence", "copies:settle", "settle"),
        "sync": _on_marked("S", "sync it to the store", "copies:change_copies sync", "sync"),
        "restore": _on_marked(
            "w", "restore the store's copy", "copies:change_copies restore", "restore"
        ),
        "acknowledge": _on_marked("A", "acknowledge a loss or alert", "fleet:ack", "ack"),
        "snooze": _on_marked("z", "snooze its alerts", "fleet:snooze", "snooze"),
    },
    "Find": {
        "next": Action("] !", "next one that needs you", "navigation:next_needing 1"),
        "previous": Action("[", "previous one", "navigation:next_needing -1"),
        "filter": Action("/", "filter, and search turns", "viewing:filter_"),
        "group": Action("b", "group by repository, host…", "viewing:group"),
        "sort": Action("o", "sort in another order", "viewing:sort"),
        "hidden": Action(".", "show archived and empty ones", "viewing:hidden"),
        "mark": Action("space", "mark, to act on several", "navigation:mark", needs_session=True),
        "mark_all": Action("ctrl+a", "mark all that are shown", "navigation:mark_all"),
        "copy_id": Action("y", "copy the id", "viewing:copy id", needs_session=True, many=True),
        "copy_command": Action(
            "Y", "copy its resume command", "viewing:copy command", needs_session=True
        ),
    },
    "Look": {
        "copies": Action("1", "copies, with their holes", "navigation:pane Copies"),
        "terminal": Action("2", "terminal, live", "navigation:pane Terminal"),
        "transcript": Action("3", "transcript", "navigation:pane Transcript"),
        "usage": Action("4", "usage, details, changed files", "navigation:pane Usage"),
        "events": Action("5", "events", "navigation:pane Events"),
        "next_pane": Action("tab", "the next pane", "navigation:next_pane"),
        "zoom": Action("enter", "open the pane in full", "navigation:zoom"),
        "shift": Action("W", "the shift at a glance", "looking_back:shift"),
        "hosts": Action("H", "hosts of the fleet", "fleet:hosts"),
        "notices": Action("B", "notices and blind spots", "fleet:notices"),
        "theme": Action("T", "theme", "viewing:theme"),
    },
    "Move": {
        "down": Action("j down", "down", "navigation:line 1", in_pane="move(1)"),
        "up": Action("k up", "up", "navigation:line -1", in_pane="move(-1)"),
        "page_down": Action(
            "pagedown ctrl+d", "a page down", "navigation:page 1", in_pane="page(1)"
        ),
        "page_up": Action("pageup ctrl+u", "a page up", "navigation:page -1", in_pane="page(-1)"),
        "top": Action("g home", "to the top", "navigation:end -1", in_pane="start"),
        "bottom": Action("G end", "to the bottom", "navigation:end 1", in_pane="follow"),
        "back": Action("escape", "back, or clear", "navigation:back"),
        "commands": Action(": ctrl+p", "every action, by name", "viewing:commands"),
        "help": Action("? f1", "these keys", "viewing:help_"),
        "quit": Action("q ctrl+c", "quit; agents run on", "navigation:quit_"),
    },
    "In an open transcript": IN_TRANSCRIPT,
}
ACTIONS = {name: action for section in SECTIONS.values() for name, action in section.items()}


def own_actions(commands: Mapping[str, Command]) -> dict[str, Action]:
    """The `commands` setting's. Their names are apart from fleetui's own."""
    return {
        f"run_{name}": _on_one(command.key, name, f"own_commands:run {name}")
        for name, command in commands.items()
    }


def label(name: str) -> str:
    return {"at_reset": "continue at reset", "zoom": "open"}.get(name, name.replace("_", " "))
