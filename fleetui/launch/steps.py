"""What a launch does between its last check and the start of the harness."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from fleetui.launch.checks.writer_checks import own_run
from fleetui.launch.draft import Draft
from fleetui.launch.resolution.found import Found
from fleetui.launch.workspace.homes import edit_trust_file, make_isolated, record_trust
from fleetui.launch.workspace.worktrees import make_worktree
from fleetui.mirror.restore import restore
from fleetui.model.errors import FleetuiError


class Step(NamedTuple):
    text: str
    do: Callable[[], object] | None = None
    """None for one that has its own place in the start."""


def steps(draft: Draft) -> Iterator[Step]:
    look, harness, site = draft.look, draft.harness, draft.site
    if look.outgoing and (run := own_run(look, look.outgoing)):
        yield Step(f"Stop the running {run.harness}, process {run.pid}.")
    if draft.worktree_check and not draft.folder.exists:
        make = partial(make_worktree, draft.origin.path, site.cwd)
        yield Step(f"Make the worktree {site.cwd}.", make)
    if draft.lender is not site:
        make = partial(make_isolated, harness, draft.lender, site.home)
        yield Step(f"Make {site.home}, with the login and settings of {draft.lender.home}.", make)
    if draft.uses_cli:
        yield from _answers(draft)
    if found := draft.restores:
        text = f"Write out all of {found.ref.id} to {site.home}, keeping what that replaces."
        yield Step(text, partial(_restore, draft, found))
    if look.request.action == "switch":
        yield Step(f"Write a handoff to {draft.handoff_path}, and give it to {harness.title}.")


def _answers(draft: Draft) -> Iterator[Step]:
    harness, site = draft.harness, draft.site
    path = harness.launching.trust_file(site)
    if set_up := harness.launching.set_up(draft.lender):
        record = partial(edit_trust_file, harness, site, set_up.edit)
        yield Step(f"Record in {path} that {set_up.says}.", record)
    if draft.look.request.trust and (folder := harness.launching.untrusted(draft.lender)):
        record = partial(record_trust, harness, site, folder)
        yield Step(f"Record in {path} that {folder} is trusted.", record)


def _restore(draft: Draft, found: Found) -> None:
    context, side = draft.look.context, draft.look.request.side
    change = restore(context, found.target, side, draft.site.home, locked=True)
    if change.outcome == "refused":
        raise FleetuiError(f"the session could not be written out: {change.reason}")
