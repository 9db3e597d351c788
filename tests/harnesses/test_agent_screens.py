"""What each harness's screens mean. Those in `screens/` were recorded from the real CLIs.

A file's first line has the cursor and the title, and «dim text» is marked so.
"""

import re
from pathlib import Path

import pytest

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.screens import Capture

FOLDER = Path(__file__).with_name("screens")
BOXES = {
    "claude-fresh": "",
    "claude-interrupted": "HANG two",
    "claude-long": "cut",
    "claude-pasted": "[Pasted text #1 +29 lines]",
    "claude-queued": "working, queue",
    "claude-shell": "shell",
    "claude-two-drafts": "BBB, stash",
    "claude-working": "working",
    "claude-working-draft": "draft here, working",
    "codex-fresh": "",
    "codex-long": "cut",
    "codex-queued": "working, queue",
    "codex-shell": "shell",
    "codex-unknown-command": "/nosuch x",
    "codex-working": "working",
    "grok-fresh": "",
    "grok-interrupted": "HANG two",
    "grok-long": "cut",
    "grok-queued": "working, queue",
    "grok-shell": "shell",
    "grok-two-drafts": "BBB, stash",
    "grok-unfocused": "",
    "grok-working": "working",
}
DIALOGS = {
    "claude-agents": ("other", "agents", {}),
    "claude-approval": ("approval", "touch lab-approved", {"approve": "1", "deny": "4"}),
    "claude-approval-draft": ("approval", "touch lab-approved", {"approve": "1", "deny": "4"}),
    "claude-edit": ("approval", "new.txt", {"approve": "1", "deny": "3"}),
    "claude-mcp": ("other", "New MCP server", {}),
    "claude-model": ("other", "Select model", {}),
    "claude-plan": ("other", "Exit plan mode?", {}),
    "claude-question": ("question", "Which database?", {"own_words": "3"}),
    "claude-question-typed": ("question", "Which database?", {"own_words": "3"}),
    "claude-questions-second": ("question", "Which cloud?", {}),
    "claude-trust": ("other", "Trust this folder?", {}),
    "codex-agents": ("other", "", {}),
    "codex-approval": ("approval", "touch lab-approved", {"approve": "1", "deny": "3"}),
    "codex-edit": ("approval", "outside.txt", {"approve": "1", "deny": "3"}),
    "codex-model": ("other", "Select Model", {}),
    "codex-plan": ("other", "Implement this plan?", {}),
    "codex-question": ("question", "Which database?", {"own_words": "3"}),
    "codex-question-typed": ("question", "Which database?", {"own_words": "3"}),
    "codex-questions-second": ("question", "Which cloud?", {"own_words": "3"}),
    "grok-approval": ("approval", "touch lab-approved", {"approve": "3", "deny": "4"}),
    "grok-edit": ("approval", "newg.txt", {"approve": "3", "deny": "4"}),
    "grok-parked": ("approval", "touch lab-approved", {"approve": "3", "deny": "4"}),
    "grok-plan": ("other", "plan", {}),
    "grok-question": ("question", "Which database?", {"own_words": "z"}),
    "grok-question-typed": ("question", "Which database?", {"own_words": "z"}),
    "grok-questions-second": ("question", "Which cloud?", {}),
}
UNRECOGNISED = {"claude-suspended", "codex-suspended"}


def read(name, old="", new=""):
    header, *rows = (FOLDER / f"{name}.txt").read_text().replace(old, new).split("\n")
    place, title = re.fullmatch(r"cursor: (\S+); title: ?(.*)", header).groups()
    rows = [row.replace("\xa0", " ") for row in rows]
    capture = Capture(
        [re.sub("[«»]", "", row).rstrip() for row in rows],
        [re.sub("«(.*?)»", lambda dim: " " * len(dim[1]), row).rstrip() for row in rows],
        None if place == "hidden" else tuple(map(int, place.split(","))),
        title,
    )
    return HARNESSES[name.partition("-")[0]].screens.read(capture)


def test_every_recorded_screen_is_judged():
    assert {path.stem for path in FOLDER.iterdir()} == {*BOXES, *DIALOGS, *UNRECOGNISED}


@pytest.mark.parametrize("name", BOXES)
def test_an_input_box(name):
    view = read(name)
    marks = {
        "cut" if view.box.is_cut else view.box.text: view.box.text,
        "shell": view.box.is_shell,
        "stash": view.box.has_stash,
        "working": view.is_working,
        "queue": view.has_queue,
    }
    assert ", ".join(mark for mark, is_on in marks.items() if is_on) == BOXES[name]
    assert view.dialog is None


@pytest.mark.parametrize("name", DIALOGS)
def test_a_dialog(name):
    view, (kind, words, keys) = read(name), DIALOGS[name]
    assert view.dialog.kind == kind and words in view.dialog.text
    assert {choice.meaning: choice.key for choice in view.dialog.choices if choice.meaning} == keys
    assert bool(view.box) == name.endswith("draft")
    assert bool(view.own_words) == name.endswith("typed")


@pytest.mark.parametrize("name", sorted(UNRECOGNISED))
def test_a_shell_is_neither(name):
    assert read(name)[:2] == (None, None)


def test_a_dialog_keeps_its_id_until_something_else_is_asked(harness):
    asked = read(f"{harness}-approval").dialog.id
    assert read(f"{harness}-approval", "touch lab-", "rm -r lab-").dialog.id != asked
    assert read(f"{harness}-question").dialog.id == read(f"{harness}-question-typed").dialog.id


def test_an_approval_in_other_words_is_not_guessed_at(harness):
    once = {"claude": "1. Yes", "codex": "Yes, proceed", "grok": "Yes, proceed"}[harness]
    dialog = read(f"{harness}-approval", once, f"{once} from now on").dialog
    assert dialog.kind == "other" and not dialog.choice_for("approve")


@pytest.mark.parametrize(
    ("name", "row", "lookalike"),
    [
        ("claude-approval", "\n touch lab-approved", "\n 1. No\n 2. Yes"),
        ("codex-approval", "\n  $ touch lab-approved", "\n  1. No\n  2. Yes, proceed (y)"),
        ("grok-approval", "\n  ┃  touch lab-approved", "\n  ┃  1 (○) Yes, proceed"),
    ],
)
def test_choices_within_a_command_are_shown_and_not_picked(name, row, lookalike):
    dialog = read(name, row, row + lookalike).dialog
    assert dialog.choices == read(name).dialog.choices and "Yes" in dialog.text


@pytest.mark.parametrize("draft", ["", "a draft"])
@pytest.mark.parametrize("is_working", [False, True])
def test_an_imitation_reads_as_the_real_screen_does(harness, draft, is_working):
    screens = HARNESSES[harness].screens

    def view(approval):
        rows, cursor = screens.imitate(60, draft, approval, is_working)
        rows = ["", *(row.rstrip() for row in rows)]
        return screens.read(Capture(rows, rows, cursor and (cursor[0], cursor[1] + 1)))

    assert (view(None).box.text, view(None).is_working) == (draft, is_working)
    assert [choice.meaning for choice in view("ls").dialog.choices] == ["approve", "deny"]
