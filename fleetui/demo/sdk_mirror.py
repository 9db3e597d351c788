"""Mirroring as the SDK does it: a batch that fails is reported once, and never sent again."""

import json
from pathlib import Path

from fleetui.demo.sandbox import Sandbox
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.authoring import Author
from fleetui.stores.backend import Key, StoreError


class SdkMirror:
    """Mirrors one author's session. A batch is what it has added since the last one."""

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
        sdk_key = {"project_key": key.project, "session_id": key.session}
        message = {"type": "system", "subtype": "mirror_error", "error": error, "key": sdk_key}
        with self._sandbox.log.open("a") as log:
            print(json.dumps(message), file=log)
