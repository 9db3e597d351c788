"""The user's own programs, from the `commands` setting, run on a session."""

import os
import re
import signal
import subprocess

from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import Session
from fleetui.model.settings import COMMAND_FIELDS, Command
from fleetui.state.context import Context

_FIELD = re.compile(rf"(?<![{{$])\{{({'|'.join(COMMAND_FIELDS)})\}}")


def arguments_for(command: Command, session: Session) -> list[str]:
    """Each word stays one argument, whatever a field holds. Raises `Refused`."""

    def value_of(found: re.Match[str]) -> str:
        if (value := getattr(session, found[1])) is None:
            raise Refused(f"this session has no {found[1]}")
        return str(value).replace("\0", "")

    arguments: list[str] = []
    for word in command.words:
        filled = _FIELD.sub(value_of, word)
        if filled.startswith("-") and not word.startswith("-") and "--" not in arguments:
            raise Refused(f"{word} begins with a dash, and would be taken for an option")
        arguments.append(filled)
    return arguments


def run_command(context: Context, name: str, session: Session) -> int:
    """It has this process's terminal until it ends. Call it on the main thread."""
    with context.action(f"command {name}", session.ref) as audit:
        program, *arguments = arguments_for(context.settings.commands[name], session)
        is_here = session.host == context.settings.host and os.path.isdir(session.cwd or "")
        # Ctrl+C reaches us too, and is meant for the program alone.
        earlier = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            code = subprocess.call(
                [os.path.expanduser(program), *arguments],
                cwd=session.cwd if is_here else None,
                env=context.env,
            )
        except OSError as error:
            raise FleetuiError(f"{program} cannot be run: {error.strerror}") from error
        finally:
            signal.signal(signal.SIGINT, earlier)
        audit.result = f"exit code {code}"
        return code
