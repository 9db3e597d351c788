"""A simulated SDK service: no terminal, and a mirror that drops a batch as the SDK's does."""

import json
import shutil
import time
from glob import glob
from itertools import cycle
from pathlib import Path

from fleetui.demo.sandbox import Sandbox
from fleetui.demo.story import Tale, Turn, act
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import Author, Pen
from fleetui.stores.backend import Key, StoreError

_STEP_SECONDS = 1.5
_BETWEEN_TURNS = 4
_LINGER = 12


class SdkMirror:
    """Sends what an author has added since the last batch. What fails is never sent again."""

    def __init__(self, sandbox: Sandbox, author: Author, harness: str) -> None:
        self._sandbox, self._author = sandbox, author
        self._facet = HARNESSES[harness].mirroring
        self._store = sandbox.context().store
        self._sent: dict[Key, set[bytes]] = {}
        self._take_batches()

    def flush(self) -> None:
        for key, entries in self._take_batches():
            try:
                self._store.append(key, entries)
            except StoreError as error:
                self._report(key, str(error))

    def drop(self, error: str) -> None:
        for key, _ in self._take_batches():
            self._report(key, error)

    def _take_batches(self) -> list[tuple[Key, list[bytes]]]:
        home, batches = str(self._author.home), []
        for transcript in self._facet.transcripts(home, self._author.id):
            for file in self._facet.files(home, transcript):
                path = Path(home, file.path)
                key = Key(file.place.project, file.place.id, file.place.part)
                sent = self._sent.setdefault(key, set())
                entries = (entry.text for entry in self._facet.pack(file, path.read_bytes(), 0))
                if new := [text for text in entries if text not in sent]:
                    sent.update(new)
                    batches.append((key, new))
        return batches

    def _report(self, key: Key, error: str) -> None:
        subject = {"project_key": key.project, "session_id": key.session}
        message = {"type": "system", "subtype": "mirror_error", "error": error, "key": subject}
        with self._sandbox.log.open("a") as log:
            print(json.dumps(message), file=log)


def author_of(sandbox: Sandbox, tale: Tale, home: str | Path, pen: Pen | None = None) -> Author:
    cwd, sdk = sandbox.worktree(tale.place), tale.fate in SDK_FATES
    write = HARNESSES[tale.harness].authoring.Author
    return write(home, cwd, tale.id, branch=tale.branch, sdk=sdk, pen=pen)


SDK_FATES = ("dropped", "diverged", "lost", "service", "rescued")


def home_of(sandbox: Sandbox, tale: Tale) -> str:
    if tale.fate == "rescued":
        pattern = HARNESSES[tale.harness].layout.TEMPORARY_HOMES[0]
        return f"{sandbox.env['TMPDIR']}/{pattern.replace('*', 'demo')}"
    return (
        str(sandbox.root / "away")
        if tale.fate in ("stored", "lost")
        else sandbox.home(tale.harness)
    )


def serve(sandbox: Sandbox, tale: Tale) -> None:
    author = author_of(sandbox, tale, home_of(sandbox, tale))
    mirror = SdkMirror(sandbox, author, tale.harness)
    with author.alive():
        if tale.fate == "service":
            for turn in cycle(tale.live):
                _work(author, turn)
                mirror.flush()
                time.sleep(_BETWEEN_TURNS)
        _work(author, tale.live[0])
        mirror.drop("append timed out after 60 s")
        time.sleep(_LINGER)
        # A real service would not wait. This one does, in case no dashboard is open yet.
        while not glob(f"rescued/**/{tale.id}*", root_dir=sandbox.root / "state", recursive=True):
            time.sleep(1)
    shutil.rmtree(author.home)


def _work(author: Author, turn: Turn) -> None:
    for _ in act(author, turn):
        time.sleep(_STEP_SECONDS)
