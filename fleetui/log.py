"""The log of background work that failed: `fleetui.log` in the state folder.

All of a host's processes share it. It is capped in size, and holds no prompt or password.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fleetui.files import private_folder, taking_turns
from fleetui.model.errors import FAILURES, first_line, without_quotation
from fleetui.model.text import one_line

NAME = "fleetui.log"
SIZE_LIMIT = 1 << 20
"""A log of this size becomes `fleetui.log.1`, in place of the one before."""
_REPEAT_AFTER = 60.0
_LONGEST_CAUSE = 400

listeners: list[Callable[[str], object]] = []
"""Each is given every line that this process logs, on the thread that logs it."""
_folder: str | None = None
_logged_at: dict[str, float] = {}


def keep_in(state_folder: str) -> None:
    """Write this process's log to that folder from now on."""
    global _folder
    if state_folder != _folder:
        _folder = state_folder
        _logged_at.clear()


def failure(work: str, error: BaseException | str) -> None:
    """Log that some work failed. Neither `work` nor a plain `error` may hold conversation text.

    A failure that repeats is logged once a minute.
    """
    global _logged_at
    text, now = f"{one_line(work)}: {without_quotation(cause(error))}", time.monotonic()
    _logged_at = {old: at for old, at in _logged_at.copy().items() if now < at + _REPEAT_AFTER}
    if text in _logged_at:
        return
    _logged_at[text] = now
    line = f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} [{os.getpid()}] {text}"
    if _folder:
        with suppress(OSError):  # On a full disk there is nowhere left to say so.
            _append(_folder, line)
    for listener in listeners:
        listener(line)


@contextmanager
def tolerating(work: str, *errors: type[BaseException]) -> Iterator[None]:
    """Like `contextlib.suppress`, for an error that somebody may need to know of."""
    try:
        yield
    except errors as error:
        failure(work, error)


def last_lines(state_folder: str, count: int) -> list[str]:
    """The end of the log, whichever processes wrote it."""
    lines = []
    for name in (f"{NAME}.1", NAME):
        with suppress(FileNotFoundError), open(os.path.join(state_folder, name), "rb") as file:
            lines += file.read().decode(errors="replace").splitlines()
    return lines[-count:]


def cause(error: BaseException | str) -> str:
    """What may be said of an error in a log or an event."""
    if isinstance(error, (str, *FAILURES)):
        return one_line(first_line(error), _LONGEST_CAUSE) or type(error).__name__
    return type_and_place(error)


def type_and_place(error: BaseException) -> str:
    """For an error whose message could quote anything, as an unforeseen one's could."""
    from traceback import extract_tb

    frames = reversed(extract_tb(error.__traceback__)[-6:])
    places = (f"{'/'.join(frame.filename.split('/')[-2:])}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {' < '.join(places)}"


def _append(folder: str, line: str) -> None:
    path = os.path.join(private_folder(folder), NAME)
    with open(os.open(path, os.O_CREAT | os.O_APPEND | os.O_WRONLY, 0o600), "ab") as file:
        file.write(f"{line}\n".encode())
        is_full = file.tell() >= SIZE_LIMIT
    if is_full:
        with taking_turns(folder):
            if os.path.getsize(path) >= SIZE_LIMIT:  # Another process may have been first.
                os.replace(path, f"{path}.1")
