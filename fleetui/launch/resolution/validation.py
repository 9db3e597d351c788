"""Requests that contradict themselves are bad usage, whatever the state of the fleet."""

import os
import re
from typing import get_args

from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.model.errors import UsageError
from fleetui.model.plan import LaunchAction, Request

_TICKET_LIMIT = 200
_ONLY_FOR = {
    "to": ("switch",),
    "back": ("switch",),
    "worktree": ("new",),
    "id": ("new", "fork", "switch"),
}


def validated(request: Request) -> Request:
    """The request with its paths made real and its names trimmed."""
    action, ticket = request.action, request.ticket
    if action not in get_args(LaunchAction):
        raise UsageError(
            f"there is no action {action!r}; choose from {', '.join(get_args(LaunchAction))}"
        )
    if request.side not in (None, "local", "store"):
        raise UsageError("`side` is local or store")
    if isinstance(request.extra, str):
        raise UsageError("`extra` is a sequence of arguments, not one string")
    for name in (request.harness, request.to):
        if name is not None and name not in HARNESSES:
            raise UsageError(f"there is no harness {name!r}; choose from {', '.join(HARNESSES)}")
    for field, actions in _ONLY_FOR.items():
        if getattr(request, field) and action not in actions:
            raise UsageError(f"`{field}` is for {' and '.join(actions)}, not for {action}")
    if action == "new" and not request.harness:
        raise UsageError("say which harness to start")
    if action not in ("new", "continue") and request.session is None and not ticket:
        raise UsageError(f"say which session to {action}: an id, a prefix of one, or a ticket")
    if action == "switch" and not (request.to or request.back):
        raise UsageError("say where to switch: --to HARNESS, or --back")
    if request.worktree and not ticket:
        raise UsageError("a worktree is named after its ticket: add --ticket")
    if request.isolate and request.home:
        raise UsageError("--isolate makes a home, so it cannot go with --home")
    if ticket is not None and not (
        ticket.isprintable() and 0 < len(ticket.strip()) <= _TICKET_LIMIT
    ):
        raise UsageError(f"a ticket's name is one line of at most {_TICKET_LIMIT} characters")
    cwd, home = (path and os.fspath(path) for path in (request.cwd, request.home))
    texts = (request.session, request.prompt, cwd, home, request.id, *request.extra)
    if any(re.search("[\0\ud800-\udfff]", text or "") for text in texts):
        raise UsageError("a name, prompt, path or argument must be UTF-8 text, with no NUL")
    return replace(
        request,
        cwd=_real(cwd),
        home=_real(home),
        extra=tuple(request.extra),
        ticket=ticket and ticket.strip(),
        id=request.id and request.id.lower(),
        prompt=request.prompt if request.prompt and request.prompt.strip() else None,
    )


def current_folder() -> str:
    """A shell can be left standing in a worktree that has been removed."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.environ.get("PWD", "")


def _real(path: str | None) -> str | None:
    return os.path.realpath(os.path.expanduser(path)) if path else None
