"""What happened before the demo opens: each session's earlier turns, and their copies."""

import shutil
import time

from fleetui.demo.sandbox import Sandbox
from fleetui.demo.sdk_mirror import SdkMirror
from fleetui.demo.store import backdate
from fleetui.demo.story import SessionStory, StoryTurn, act
from fleetui.harnesses.authoring import Author, EntryStamper
from fleetui.state.runs import Run, Runs, new_run_id

_STEP_SECONDS = 2


def write_history(sandbox: Sandbox, tale: SessionStory) -> None:
    pen = EntryStamper(now=time.time() - tale.hours_ago * 3_600 - 60, step=_STEP_SECONDS)
    away = tale.fate in ("stored", "lost")
    author = sandbox.author(tale, pen, away=away)
    mirror = SdkMirror(sandbox, author, tale.harness)
    for number, turn in enumerate(tale.turns, 1):
        is_last = number == len(tale.turns)
        if tale.fate == "diverged" and number == len(tale.turns) - 1:
            _go_on_elsewhere(sandbox, tale, author, turn)
            continue
        _write(author, turn)
        if number == 1:
            author.title(tale.title)
        if tale.fate in ("dropped", "lost") and number == 2:
            mirror.drop("Connection reset by peer")
        elif tale.fate != "local" and not (is_last and tale.fate in ("behind", "diverged")):
            mirror.flush()
    if away:
        backdate(sandbox, tale.id, pen.tick())
        shutil.rmtree(author.home)
    elif tale.fate == "crashed":
        _leave_a_dead_run(sandbox, tale, author)


def _write(author: Author, turn: StoryTurn) -> None:
    with author.batch():
        for _ in act(author, turn):
            pass


def _go_on_elsewhere(sandbox: Sandbox, tale: SessionStory, author: Author, turn: StoryTurn) -> None:
    """Another machine resumes the session from the store."""
    copy = sandbox.away / author.path.relative_to(author.home)
    copy.parent.mkdir(parents=True)
    shutil.copy(author.path, copy)
    rival = sandbox.author(tale, author.pen, away=True)
    mirror = SdkMirror(sandbox, rival, tale.harness)
    _write(rival, turn)
    mirror.flush()
    shutil.rmtree(sandbox.away)


def _leave_a_dead_run(sandbox: Sandbox, tale: SessionStory, author: Author) -> None:
    run = Run(
        id=new_run_id(),
        harness=tale.harness,
        session=tale.id,
        cwd=author.cwd,
        home=str(author.home),
        started_at=author.pen.tick(),
        opened=True,
    )
    Runs(sandbox.context().database).put(run.id, run)
