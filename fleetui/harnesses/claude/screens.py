"""Claude's input box lies between two rules. A dialog takes its place, under one rule.

A dialog that opens while the box holds a draft is drawn above the box, and takes no keys.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from fleetui.harnesses.screens import (
    AgentView,
    Capture,
    InputBox,
    InputHabits,
    numbered_choices,
    passage,
    with_decisions,
    without_hint,
)
from fleetui.model.dialogs import AgentDialog, DialogChoice

HABITS = InputHabits(
    interrupt_key="escape",
    set_aside_key="ctrl+s",
    draft_is="stashed, and comes back after the next prompt",
    paste_label=r"\[(?:Pasted\s+text|Image|\.\.\.Truncated\s+text)\s+#[^\]]*\]",
    unknown_command="Unknown command: {command}",
    echoes_commands=True,
    quitting_words=frozenset({"exit", "quit", ":q", ":q!", ":wq", ":wq!"}),
    expands_tabs=True,
    inline_paste=(700, 2),
    reports_dialogs=True,
)

_RULES = ("──", "▔▔")
_CUT = re.compile(r"[↑↓] \d+ more")
_SPINNER = re.compile(r"[·✢✳✶✻✽*] \S[^…]*…")
_KEY_HINT = re.compile(r"(?i)\b(?:esc|enter) to (?!interrupt)\w+")
_PLAIN_HINT = re.compile(r'Try ".*|Press up to edit queued messages|Once fixed, send a message')
"""Hints that must be known by their words where there are no styles, as with NO_COLOR."""
_HELD_BACK = "Send or clear your message to answer"
_OWN_WORDS = "Type something"


def read(capture: Capture) -> AgentView:
    rows = capture.rows
    rules = [at for at, row in enumerate(rows) if row.startswith(_RULES)]
    if capture.title.endswith("claude agents"):  # Its box would start another session.
        return AgentView(dialog=AgentDialog.of("other", "The list of Claude's agents"))
    if len(rules) < 2 or not (box := _box(capture, *rules[-2:])):
        if rules and not any(rows[rules[-1] + 1 :]):  # A session's name is in a rule of its own.
            rows = rows[: rules[-1]]
        return _dialog(rows) if _KEY_HINT.search(passage(rows).rpartition("\n")[2]) else AgentView()
    above, below = rows[: rules[-2]], " ".join(rows[rules[-1] :])
    for at in range(max(len(above) - 4, 0), len(above)):
        if above[at].lstrip().startswith(_HELD_BACK):
            return _dialog(above[:at])._replace(box=box)
    return AgentView(
        box,
        is_working="esc to interrupt" in below or any(map(_SPINNER.match, above)),
        has_queue=any("⎿" in row and "Queued" in row for row in above),
    )


def _box(capture: Capture, top: int, bottom: int) -> InputBox | None:
    rows = capture.rows
    is_cut = bool(_CUT.search(rows[top] + rows[bottom]))
    mark, below = rows[top + 1][:1], [row for row in rows[bottom + 1 :] if row]
    if not (mark in ("❯", "!") or is_cut) or numbered_choices(below)[1]:
        return None
    inside = slice(top + 1, bottom)
    text = without_hint(*([row[2:] for row in part[inside]] for part in (rows, capture.undimmed)))
    return InputBox(
        "" if _PLAIN_HINT.fullmatch(text) else text,
        is_cut,
        is_shell=mark == "!",
        has_stash=top > 0 and rows[top - 1].endswith("draft stashed"),
    )


def _dialog(rows: Sequence[str]) -> AgentView:
    """A dialog that is taller than the screen has lost its rule."""
    top = max((at for at, row in enumerate(rows) if row.startswith(_RULES)), default=-1)
    rows = rows[top + 1 :]
    start, choices = numbered_choices(rows)
    text, hints = passage(rows[:start]), passage(rows[start:])
    if choices and re.match(r" *Ask\b", text) and "to navigate" in hints:
        return _question(text, choices, hints)
    asks = re.search(r"(?m)^ *Do you want to [^?]*\?\Z", text)
    denials = ("No", "No, and tell Claude what to do differently (esc)")
    if asks and (decided := with_decisions(choices, {"approve": ("Yes",), "deny": denials})):
        return AgentView(dialog=AgentDialog.of("approval", text, decided))
    return AgentView(dialog=AgentDialog.of("other", text, choices))


def _question(text: str, choices: tuple[DialogChoice, ...], hints: str) -> AgentView:
    """The last choice is a field, whose label is what has been typed in it."""
    *given, last = choices
    is_empty = last.label.startswith(_OWN_WORDS)
    if "to toggle" in hints or not (is_empty or "to edit in" in hints):
        return AgentView(dialog=AgentDialog.of("question", text, choices))
    typed = "" if is_empty else f"{last.label} {last.detail}"
    return AgentView(
        dialog=AgentDialog.of("question", text, (*given, replace(last, meaning="own_words"))),
        keys_to_own_words=(last.key,),
        own_words=typed if last.is_selected or typed else None,
    )


def imitate(
    columns: int, draft: str, approval: str | None, is_working: bool
) -> tuple[list[str], tuple[int, int] | None]:
    draft = draft if len(draft) < columns - 6 else "[Pasted text #1]"
    rule = "─" * columns
    if approval:
        asked = [" Bash command", f"   {approval}", " Do you want to proceed?"]
        return [rule, *asked, " ❯ 1. Yes", "   2. No", " esc to cancel"], None
    hint = "  esc to interrupt" if is_working else ""
    return [rule, f"❯ {draft}", rule, hint], (2 + len(draft), 1)
