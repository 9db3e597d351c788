"""What happened before the demo opens: each session's earlier turns, and their copies."""

import shutil
import time

from fleetui.demo.sandbox import Sandbox
from fleetui.demo.sdk_mirror import SdkMirror
from fleetui.demo.store import backdate
from fleetui.demo.story import SessionStory, StoryTurn, act
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import Author, EntryStamper
from fleetui.harnesses.layout import TRANSCRIPT
from fleetui.harnesses.reading import Facts, Reading
from fleetui.model.session import SessionRef
from fleetui.state.mirror_state import MirrorStates
from fleetui.state.runs import Run, Runs, new_run_id


def write_history(sandbox: Sandbox, session: SessionStory) -> None:
    began = time.time() - session.hours_ago * 3_600 - 60
    stamper = EntryStamper(now=began, step=session.seconds_a_step)
    away = session.fate in ("stored", "lost", "late")
    author = sandbox.author(session, stamper, sandbox.away / "first" if away else None)
    mirror = SdkMirror(sandbox, author, session.harness)
    slow_pod: SdkMirror | None = None
    for number, turn in enumerate(session.turns, 1):
        is_last = number == len(session.turns)
        if session.fate == "diverged" and number == len(session.turns) - 1:
            _go_on_elsewhere(sandbox, session, author, turn).flush()
            continue
        if session.fate == "late" and number == 2:
            slow_pod = _go_on_elsewhere(sandbox, session, author, turn)
            continue
        _write(author, turn)
        if number == 1:
            author.title(session.title)
        if session.fate in ("dropped", "lost") and number == 2:
            mirror.drop("Connection reset by peer")
        elif session.fate != "local" and not (is_last and session.fate in ("behind", "diverged")):
            mirror.flush()
    if slow_pod:
        slow_pod.flush()
    if session.fate == "lost":
        _watch_it_vanish(sandbox, session, author)
    shutil.rmtree(sandbox.away, ignore_errors=True)
    if away:
        backdate(sandbox, session.id, stamper.tick())
    elif session.fate == "crashed":
        _leave_a_dead_run(sandbox, session, author)


def _write(author: Author, turn: StoryTurn) -> None:
    with author.batch():
        for _ in act(author, turn):
            pass


def _go_on_elsewhere(
    sandbox: Sandbox, session: SessionStory, author: Author, turn: StoryTurn
) -> SdkMirror:
    """Another machine resumes the session from the store. Its batch is yet to be flushed."""
    home = sandbox.away / "second"
    copy = home / author.path.relative_to(author.home)
    copy.parent.mkdir(parents=True)
    shutil.copy(author.path, copy)
    rival = sandbox.author(session, author.stamper, home)
    mirror = SdkMirror(sandbox, rival, session.harness)
    _write(rival, turn)
    return mirror


def _watch_it_vanish(sandbox: Sandbox, session: SessionStory, author: Author) -> None:
    """Only a host that saw the last copy go can call a turn lost."""
    reading = Reading(str(author.path), session.id, Facts())
    HARNESSES[session.harness].reader.fold(reading, TRANSCRIPT, author.path.read_bytes())
    states, ref = MirrorStates(sandbox.context().database), SessionRef(session.harness, session.id)
    (start, _), (end, _) = reading.added.turn_ends[:2]
    states.entries_vanished(ref, "", reading.added.ids[start:end], str(author.cwd))


def _leave_a_dead_run(sandbox: Sandbox, session: SessionStory, author: Author) -> None:
    run = Run(
        id=new_run_id(),
        harness=session.harness,
        session=session.id,
        cwd=author.cwd,
        home=str(author.home),
        started_at=author.stamper.tick(),
        opened=True,
    )
    Runs(sandbox.context().database).put(run.id, run)
