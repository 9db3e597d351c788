"""A simulated SDK service: a session with no terminal, mirrored at the end of each turn."""

import shutil
import time
from glob import glob
from itertools import cycle

from fleetui.demo.sandbox import Sandbox
from fleetui.demo.sdk_mirror import SdkMirror
from fleetui.demo.story import SessionStory, StoryTurn, act
from fleetui.harnesses.authoring import Author
from fleetui.observe.homes import OWN_HOMES

_STEP_SECONDS = 1.5
_BETWEEN_TURNS = 4
_LINGER = 8


def serve(sandbox: Sandbox, session: SessionStory) -> None:
    author = sandbox.author(session)
    mirror = SdkMirror(sandbox, author, session.harness)
    with author.alive():
        if session.fate == "service":
            for turn in cycle(session.live):
                _work(author, turn)
                mirror.flush()
                time.sleep(_BETWEEN_TURNS)
        _work(author, session.live[0])
        mirror.drop("append timed out after 60 s")
        time.sleep(_LINGER)
        # A real service would not wait. This one does, in case no dashboard is open yet.
        rescued = sandbox.context().path(OWN_HOMES["rescued"])
        while not glob(f"**/{session.id}*", root_dir=rescued, recursive=True):
            time.sleep(1)
    shutil.rmtree(author.home)


def _work(author: Author, turn: StoryTurn) -> None:
    for _ in act(author, turn):
        time.sleep(_STEP_SECONDS)
