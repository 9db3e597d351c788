"""Deciding a launch: its folder, its home, the copies to write out, and its command."""

import os
import uuid
from typing import NamedTuple

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.launching import History, LaunchCall, Site
from fleetui.launch.resolution.found import Found
from fleetui.launch.resolution.resolving import Look
from fleetui.launch.resolution.validation import current_folder
from fleetui.launch.workspace.handoff import invitation
from fleetui.launch.workspace.homes import isolated_home
from fleetui.launch.workspace.programs import find_program
from fleetui.launch.workspace.services import fill, service_for
from fleetui.launch.workspace.sites import site_for, slug
from fleetui.launch.workspace.worktrees import plan_worktree
from fleetui.model.plan import Check
from fleetui.observe.paths import Folder, describe_folder
from fleetui.state.runs import new_run_id, run_folder
from fleetui.verdicts.copies import Copies

_LONGEST_PROMPT = 100_000
"""In bytes. The kernel limits the length of one argument."""


class Ids(NamedTuple):
    """They stay the same each time that one launch is checked."""

    run: str
    session: str

    @classmethod
    def new(cls) -> "Ids":
        return cls(new_run_id(), str(uuid.uuid4()))


class Draft:
    """Making one changes nothing. With `lent`, the caller will start the agent itself."""

    def __init__(self, look: Look, harness: str, ids: Ids, *, lent: bool = False) -> None:
        request, context, history = look.request, look.context, look.history
        self.look, self.ids, self.lent = look, ids, lent
        self.harness = HARNESSES[harness]
        self.handoff_path = os.path.join(run_folder(context, ids.run), "handoff.md")
        self.origin = _folder(look)
        self.folder = self.origin
        self.worktree_check: Check | None = None
        if request.worktree and request.ticket:
            self.folder, self.worktree_check = plan_worktree(self.origin, request.ticket)

        last = history.run if history and request.action == "restart" else None
        self.extra = request.extra or (last.extra if last and last.opened else ())
        home = request.home or (history.home if history else None)
        self.site = self.lender = self._site(home)
        """`lender` has the login and settings while the site's home is yet to be made."""
        if self._isolates(home):
            name = slug(look.ticket_name) if look.ticket_name else ids.run
            self.site = self._site(isolated_home(context, self.harness, name))
            self.lender = self.site if os.path.isdir(self.site.home) else self.lender

        may_serve = look.resumed and request.action != "switch" and not (lent or request.no_service)
        service = service_for(context.settings, harness, self.folder.path)
        self.service = service if may_serve else None
        prompt = self._prompt()
        fits = prompt is not None and len(os.fsencode(prompt)) <= _LONGEST_PROMPT
        self.call = LaunchCall(self._id(), self._history(history), prompt if fits else None)

    def _site(self, home: str | None) -> Site:
        return site_for(self.look.context, self.harness, self.folder, home, self.extra)

    def _isolates(self, home: str | None) -> bool:
        """Work that was isolated stays so when it is switched to another harness."""
        look = self.look
        isolated = {home.path for home in look.homes if home.kind == "isolated"}
        inherits = look.outgoing and not look.history and look.outgoing.session.home in isolated
        return bool(look.request.isolate or (inherits and not home)) and home not in isolated

    def _id(self) -> str | None:
        if resumed := self.look.resumed:
            return resumed.ref.id
        chosen = self.look.request.id or self.ids.session
        return chosen if self.harness.launching.TAKES_ID else None

    def _prompt(self) -> str | None:
        """A handoff is named in the prompt where the harness can take in a file, else typed."""
        request = self.look.request
        if request.action != "switch":
            return request.prompt
        mention = self.harness.launching.mention(self.handoff_path)
        return mention and f"{invitation(request.prompt)} {mention}"

    def _history(self, found: Found | None) -> History | None:
        if found is None:
            return None
        is_here = found.home == self.site.home
        copy = found.copy if is_here else found.fullest
        if copy is None:
            return None
        path = (copy.main or copy.sources[0]).path if is_here else None
        return History(found.ref.id, copy.project, copy.facts, path)

    @property
    def uses_cli(self) -> bool:
        return not (self.lent or self.service)

    @property
    def argv(self) -> list[str]:
        call, launching = self.call, self.harness.launching
        if self.service:
            values = {"id": call.id or "", "cwd": self.site.cwd, "prompt": call.prompt or ""}
            return [*fill(self.service, harness=self.harness.name, **values), *self.extra]
        return [] if self.lent else [launching.PROGRAM, *launching.arguments(self.site, call)]

    @property
    def program(self) -> str | None:
        """Its full path, so that what was checked is what is started, in whichever folder."""
        name = self.argv[0]
        return find_program(
            os.path.join(self.site.cwd, name) if "/" in name else name, self.site.env
        )

    @property
    def restores(self) -> Found | None:
        """The history, if the home is without some of what the harness should be given."""
        found, home = self.look.history, self.site.home
        if found is None or not self.uses_cli:
            return None
        session = found.session
        is_set_back = self.look.request.side == "store" and session.missing_in_store
        lacks_parent = not all(_is_in(home, parent.copies) for parent in found.ancestors)
        is_short = found.home != home or found.is_overtaken or session.missing_locally
        return found if is_short or is_set_back or lacks_parent else None

    @property
    def exclusive(self) -> list[Found]:
        """The sessions that nothing else may be writing. A fork's source is mostly only read."""
        look, sessions = self.look, [self.look.outgoing, self.look.resumed]
        if found := self.restores:
            has_more = found.session.missing_locally and found.home == self.site.home
            sessions += [found] if look.request.side or has_more else []
        return list({found.ref: found for found in sessions if found}.values())


def _is_in(home: str, copies: Copies) -> bool:
    return any(copy.home and copy.home.path == home for copy in copies.local)


def _folder(look: Look) -> Folder:
    found = look.outgoing or look.history
    if path := look.request.cwd or (found and found.session.cwd):
        return describe_folder(path)
    if found:
        return Folder("", exists=False)
    remade = look.request.worktree and not (look.ticket and os.path.isdir(look.ticket.cwd))
    path = look.ticket.cwd if look.ticket and not remade else current_folder()
    return describe_folder(path) if path else Folder("", exists=False)
