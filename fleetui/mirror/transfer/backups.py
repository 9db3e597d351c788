"""What a repair or a restore replaced: `backups/<harness>/<id>/<time>/` in the state folder."""

import os
import time
from collections.abc import Iterable
from functools import partial

from fleetui.files import write_atomically
from fleetui.model.session import SessionRef
from fleetui.observe.cursor import CHUNK, open_file
from fleetui.state.context import Context
from fleetui.state.folders import backups_of, path_part
from fleetui.stores.backend import Key

_FORMAT = b'{"format": 1}\n'


class Backup:
    """What one action replaces. Its folder is made when the first thing is kept."""

    def __init__(self, context: Context, ref: SessionRef) -> None:
        self.folder: str | None = None
        self._parent = backups_of(context, ref)

    def keep_stream(self, key: Key, lines: Iterable[bytes]) -> None:
        name = path_part(f"{key.session}/{key.subpath}".rstrip("/")) + ".jsonl"
        self._keep(f"store/{path_part(key.project)}/{name}", (line + b"\n" for line in lines))

    def keep_file(self, path: str) -> None:
        with open_file(path) as file:
            self._keep(f"files{path}", iter(partial(file.read, CHUNK), b""))

    def _keep(self, name: str, pieces: Iterable[bytes]) -> None:
        if self.folder is None:
            stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            self.folder = os.path.join(self._parent, f"{stamp}-{os.urandom(3).hex()}")
            write_atomically(os.path.join(self.folder, "backup.json"), [_FORMAT])
        write_atomically(os.path.join(self.folder, name), pieces)
