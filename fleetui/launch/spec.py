"""Deciding a launch: its folder, its home, its command, and the steps that prepare for it."""

import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.arguments import to_remember, words_of
from fleetui.harnesses.endpoints import endpoint_of
from fleetui.harnesses.launching import BadSettings, History, LaunchCall, Site
from fleetui.harnesses.measured import ID_AT_START
from fleetui.harnesses.reading import Facts
from fleetui.launch.invocation import Invocation
from fleetui.launch.resolution.found import FoundSession
from fleetui.launch.resolution.resolving import ResolvedRequest, current_folder, service_for
from fleetui.launch.workspace.handoff import invitation
from fleetui.launch.workspace.homes import (
    edit_trust_file,
    has_a_copied_login,
    isolated_home,
    make_isolated,
    record_trust,
    share_login,
)
from fleetui.launch.workspace.programs import find_program
from fleetui.launch.workspace.sites import site_for, slug
from fleetui.launch.workspace.worktrees import include_file, make_worktree, plan_worktree
from fleetui.mirror.restore import restore
from fleetui.model.change import Change
from fleetui.model.errors import FleetuiError
from fleetui.model.settings import Service
from fleetui.observe.paths import Folder, describe_folder
from fleetui.state.context import Context
from fleetui.state.runs import HANDOFF, LaunchRecord, Run, is_live, new_run_id, run_folder
from fleetui.stores.keys import in_a_home
from fleetui.verdicts.copies import Copies

_LONGEST_PROMPT = 100_000
"""In bytes. The kernel limits the length of one argument."""


class LaunchSpec:
    """What is to be started, where, and with which history. Making one changes nothing.

    With `caller_starts`, as for `hold`, fleetui starts no program. A launch makes a new spec for
    each check, which takes its made-up ids from the `earlier` one.
    """

    def __init__(
        self,
        resolved: ResolvedRequest,
        *,
        caller_starts: bool = False,
        earlier: "LaunchSpec | None" = None,
    ) -> None:
        request, context, history = resolved.request, resolved.context, resolved.history
        assert resolved.harness, "only a request that was resolved can be launched"
        self.resolved, self.context, self.caller_starts = resolved, context, caller_starts
        self.run_id: str = earlier.run_id if earlier else new_run_id()
        self.new_session_id: str = earlier.new_session_id if earlier else str(uuid.uuid4())
        self.harness = HARNESSES[resolved.harness]
        self.handoff_path = os.path.join(run_folder(context, self.run_id), HANDOFF)
        self.base_folder = _folder(resolved)
        """The folder to run in or, with `worktree`, the one to make the worktree from."""
        self.worktree = plan_worktree(self.base_folder, request) if request.worktree else None
        self.folder = self.worktree.folder if self.worktree else self.base_folder

        may_serve = (
            resolved.resumed
            and not resolved.resumed.is_set_apart
            and request.action != "switch"
            and not (caller_starts or request.no_service or request.profile)
        )
        service = service_for(context.settings, self.harness.name, self.folder.path)
        self.service = service if may_serve else None
        self.invocation = invocation = Invocation(
            resolved, self.harness, by_service=not self.uses_cli
        )
        chosen_home = request.home or (invocation.home if invocation.is_chosen else None)
        home = chosen_home or (history.home if history else None) or invocation.home
        isolated = self._isolated_home(home, is_chosen=bool(chosen_home))
        if invocation.is_restrained and self.uses_cli:
            self._restrain(home)
        self.site = self.login_site = self._site(home)
        """`login_site` has the login and settings. It is `site`, once that one's home exists."""
        if isolated:
            self.site = self._site(isolated)
            self.login_site = self.site if os.path.isdir(isolated) else self.login_site
        self.is_isolated = bool(isolated) or self.site.home in self._isolated_homes

        prompt = self._prompt()
        fits = prompt is not None and len(os.fsencode(prompt)) <= _LONGEST_PROMPT
        self.call = LaunchCall(self._id(), self._history(history), prompt if fits else None)

    def _site(self, home: str | None) -> Site:
        extra, variables = self.invocation.extra, self.invocation.variables
        return site_for(self.context, self.harness, self.folder, home, extra, variables)

    def do_without(self, lacks: Iterable[str]) -> None:
        """Leave out what the installed release lacks, once the checks have asked which it is."""
        site = replace(self.site, lacks=frozenset(lacks))
        self.login_site = site if self.login_site is self.site else self.login_site
        self.site = site

    @property
    def opens_at_first_prompt(self) -> bool:
        """The harness will start, but have no session to show until something is typed."""
        return ID_AT_START in self.site.lacks and not (self.call.history or self.call.prompt)

    @property
    def usual_home(self) -> str:
        return self._site(self.invocation.home).home

    def _restrain(self, home: str | None) -> None:
        invocation, found = self.invocation, self.resolved.history
        site = replace(self._site(home), extra=words_of(invocation.inherited))
        facts = found.fullest.facts if invocation.dropped and found and found.fullest else Facts()
        with suppress(BadSettings):  # The checks report it.
            invocation.restrain(self.harness.launching.restraints(site, facts))

    @property
    def _isolated_homes(self) -> set[str]:
        return {home.path for home in self.resolved.homes if home.kind == "isolated"}

    def _isolated_home(self, home: str | None, *, is_chosen: bool) -> str | None:
        """The one to run in instead of `home`. One that was removed as finished is made again."""
        invocation, ticket = self.invocation, self.resolved.ticket_name
        last = invocation.last.isolated_home if invocation.last and self.uses_cli else None
        if last and not is_chosen and not os.path.isdir(last):
            return isolated_home(self.context, self.harness, os.path.basename(last))
        if not self._isolates(home):
            return None
        name = slug(ticket) if ticket else self.run_id
        if invocation.home:  # Another account's login needs another home.
            name += f".{slug(invocation.profile_name or '')}"
        return isolated_home(self.context, self.harness, name)

    def _isolates(self, home: str | None) -> bool:
        """Work that was isolated stays so when it is switched to another harness."""
        resolved, isolated = self.resolved, self._isolated_homes
        inherits = (
            resolved.outgoing
            and not resolved.history
            and resolved.outgoing.session.home in isolated
        )
        return (
            bool(resolved.request.isolate or (inherits and not resolved.request.home))
            and home not in isolated
        )

    def _id(self) -> str | None:
        if resumed := self.resolved.resumed:
            return resumed.ref.id
        chosen = self.resolved.request.id or self.new_session_id
        return chosen if self.harness.launching.TAKES_ID else None

    def _prompt(self) -> str | None:
        """A handoff is named in the prompt where the harness can take in a file, else typed."""
        request = self.resolved.request
        if request.action != "switch":
            return request.prompt
        mention = self.harness.launching.mention(self.handoff_path)
        return mention and f"{invitation(request.prompt)} {mention}"

    def _history(self, found: FoundSession | None) -> History | None:
        if found is None:
            return None
        is_here = found.home == self.site.home
        copy = found.copy if is_here else found.fullest
        if copy is None:
            return None
        path = (copy.main or copy.sources[0]).path if is_here else None
        return History(found.ref.id, in_a_home(copy.project), copy.facts, path)

    @property
    def uses_cli(self) -> bool:
        return not (self.caller_starts or self.service)

    @property
    def argv(self) -> list[str]:
        call, launching = self.call, self.harness.launching
        if self.service:
            values = {"id": call.id or "", "cwd": self.site.cwd, "prompt": call.prompt or ""}
            return [*_fill(self.service, harness=self.harness.name, **values), *self.site.extra]
        return [] if self.caller_starts else [*self._command, *launching.arguments(self.site, call)]

    @property
    def _command(self) -> tuple[str, ...]:
        """The program that the session keeps is named in full, where PATH would find another."""
        name, kept, env = (
            self.harness.launching.PROGRAM,
            self.invocation.kept_program,
            self.site.env,
        )
        is_kept = kept and find_program(kept, env) and kept != find_program(name, env)
        return self.invocation.command or (kept if kept and is_kept else name,)

    def record(self) -> LaunchRecord:
        """What the session's next launch is to inherit."""
        invocation = self.invocation
        extra = to_remember([*invocation.kept, *invocation.given], invocation.flags)
        if not self.uses_cli:
            return LaunchRecord(extra=extra, by_service=True)
        return LaunchRecord(
            profile=invocation.profile_name,
            program=None if invocation.command else self.program,
            extra=extra,
            endpoint=endpoint_of(self.harness, self.site),
            isolated_home=self.site.home if self.is_isolated else None,
            by_service=False,
            is_profile_restrained=invocation.is_profile_restrained,
        )

    @property
    def program(self) -> str | None:
        """Its full path, so that what was checked is what is started, in whichever folder."""
        name = self.argv[0]
        return find_program(
            os.path.join(self.site.cwd, name) if "/" in name else name, self.site.env
        )

    @property
    def restores(self) -> FoundSession | None:
        """The history, if it has to be written out because the home lacks some of it."""
        found, home = self.resolved.history, self.site.home
        if found is None or not self.uses_cli:
            return None
        session = found.session
        is_set_back = self.resolved.request.side == "store" and session.missing_in_store
        lacks_parent = not all(_is_in(home, parent.copies) for parent in found.ancestors)
        is_stale = session.missing_locally or session.authority == "store"
        is_short = found.home != home or found.is_overtaken or is_stale or found.needs_rejoining
        return found if is_short or is_set_back or lacks_parent else None

    @property
    def gathers(self) -> FoundSession | None:
        """The session to hand over, if no one copy of it would show every turn."""
        found = self.resolved.outgoing
        if found is None or self.resolved.request.action != "switch":
            return None
        is_settled = found.session.authority != "diverged" and found.session.mirror != "unreachable"
        return found if is_settled and found.session.forgets else None

    @property
    def outgoing_run(self) -> Run | None:
        """The run that a restart or a switch stops first."""
        outgoing = self.resolved.outgoing
        return own_live_run(self.context, outgoing) if outgoing else None

    @property
    def others_to_stop(self) -> list[FoundSession]:
        """An agent started by hand that is being replaced, and what a daemon only still holds."""
        return [
            found
            for found in self.exclusive
            if (found is self.resolved.outgoing and found.is_run_by_hand and not self.outgoing_run)
            or (found.is_only_lingering and found.writer and found.writer.daemon)
        ]

    @property
    def exclusive(self) -> list[FoundSession]:
        """The sessions that nothing else may be writing. A fork's source is mostly only read."""
        resolved, sessions = self.resolved, [self.resolved.outgoing, self.resolved.resumed]
        if found := self.restores:
            is_changed = found.session.missing_locally or found.needs_rejoining
            has_more = is_changed and found.home == self.site.home
            sessions += [found] if resolved.request.side or has_more else []
        return list({found.ref: found for found in sessions if found}.values())


def own_live_run(context: Context, found: FoundSession) -> Run | None:
    return found.run if found.run and is_live(context, found.run) else None


def _is_in(home: str, copies: Copies) -> bool:
    return any(copy.home and copy.home.path == home for copy in copies.local)


def _folder(resolved: ResolvedRequest) -> Folder:
    found = resolved.outgoing or resolved.history
    if path := resolved.request.cwd or (found and found.session.cwd):
        return describe_folder(path)
    if found:
        return Folder("", exists=False)
    remade = resolved.request.worktree and not (
        resolved.ticket and os.path.isdir(resolved.ticket.cwd)
    )
    path = resolved.ticket.cwd if resolved.ticket and not remade else current_folder()
    return describe_folder(path) if path else Folder("", exists=False)


def _fill(service: Service, **values: str) -> list[str]:
    """Each value stays within its argument, and is not itself searched for placeholders."""
    pattern = re.compile(rf"\{{({'|'.join(values)})\}}")
    return [pattern.sub(lambda found: values[found[1]], word) for word in service.command]


StepKind = Literal["stop", "worktree", "home", "set_up", "trust", "restore", "gather", "handoff"]


class Step(NamedTuple):
    """Something that is done before the harness starts."""

    kind: StepKind
    description: str
    do: Callable[[], object] | None = None
    """None where `starting` does the step at a moment of its own."""


def steps(spec: LaunchSpec) -> Iterator[Step]:
    resolved, harness, site = spec.resolved, spec.harness, spec.site
    if run := spec.outgoing_run:
        yield Step("stop", f"Stop the running {run.harness}, process {run.pid}.")
    for other in spec.others_to_stop:
        delay = " Its last turn failed, so that can take a minute." if other.is_slow_to_stop else ""
        if pid := other.session.pid:
            yield Step("stop", f"Stop process {pid}, which was started by hand.{delay}")
        else:
            yield Step("stop", f"Have the daemon let go of {other.ref.id}.{delay}")
    if spec.worktree and not spec.folder.exists:
        patterns = include_file(spec.base_folder)
        text = f"Make the worktree {site.cwd}"
        text += f", and copy in the ignored files that {patterns} names." if patterns else "."
        yield Step("worktree", text, partial(make_worktree, spec.base_folder, spec.worktree))
    if spec.login_site is not site:
        text = f"Make {site.home}, with the settings of {spec.login_site.home}, sharing its login."
        yield Step("home", text, partial(make_isolated, harness, spec.login_site, site.home))
    elif spec.is_isolated and has_a_copied_login(harness, source := spec.usual_home, site):
        text = f"Have {site.home} share the login of {source}, in place of its copy."
        yield Step("home", text, partial(share_login, harness, source, site.home))
    if spec.uses_cli:
        yield from _answer_dialogs(spec)
    if found := spec.restores:
        text = f"Write out all of {found.ref.id} to {site.home}, keeping what that replaces."
        yield Step("restore", text, partial(_restore, spec, found))
    if found := spec.gathers:
        text = f"Gather every turn of {found.ref.id} in a lasting home."
        yield Step("gather", text, partial(_gather, spec, found))
    if resolved.request.action == "switch":
        text = f"Write a handoff to {spec.handoff_path}, and give it to {harness.title}."
        yield Step("handoff", text)


def _answer_dialogs(spec: LaunchSpec) -> Iterator[Step]:
    harness, site = spec.harness, spec.site
    path = harness.launching.trust_file(site)
    if set_up := harness.launching.set_up(spec.login_site):
        record = partial(edit_trust_file, harness, site, set_up.edit)
        yield Step("set_up", f"Record in {path} that {set_up.says}.", record)
    if spec.resolved.request.trust and (folder := harness.launching.untrusted(spec.login_site)):
        record = partial(record_trust, harness, site, folder)
        yield Step("trust", f"Record in {path} that {folder} is trusted.", record)


def _restore(spec: LaunchSpec, found: FoundSession) -> None:
    side = spec.resolved.request.side
    _require_done(restore(spec.context, found.target, side, spec.site.home, locked=True))


def _gather(spec: LaunchSpec, found: FoundSession) -> None:
    _require_done(restore(spec.context, found.target, locked=True))


def _require_done(change: Change) -> None:
    if change.outcome == "refused":
        raise FleetuiError(f"the session could not be written out: {change.reason}")
