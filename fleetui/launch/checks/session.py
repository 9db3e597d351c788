"""Whether the session opens with all of its history, and in its own folder."""

import os
import re
from collections.abc import Iterator

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import History
from fleetui.harnesses.layout import UUID
from fleetui.launch.resolution.found import FoundSession
from fleetui.launch.resolution.resolving import ResolvedRequest
from fleetui.model.failures import REMEDIES
from fleetui.model.labels import clock, how_to_deliver
from fleetui.model.plan import Check
from fleetui.model.text import count, entries
from fleetui.observe.paths import Folder
from fleetui.sessions.problems import OBSOLETE, cut_short, failure

_USUAL_BRANCHES = (None, "main", "master")


def check_session(found: FoundSession, history: History | None) -> Check:
    harness, session_id = found.ref
    has_conversation = found.fullest and found.fullest.facts.has_conversation
    if not re.fullmatch(UUID, session_id):
        detail = f"Its id is not a UUID, so {harness} would not find it."
        return Check("session", False, detail, "Go on from it with `fleetui switch`.")
    if not (has_conversation or (history and HARNESSES[harness].launching.remembers(history))):
        if found.session.fallback_entries:
            detail = "Its conversation waits in the fallback."
            return Check("session", False, detail, f"{how_to_deliver(found.session)}.")
        detail = f"{session_id} holds no conversation."
        return Check("session", False, detail, f"Start one with `fleetui new {harness}`.")
    if found.fullest and found.fullest.facts.is_obsolete:
        return Check("session", False, OBSOLETE, "Go on from it with `fleetui switch`.")
    return Check("session", True, f"{session_id} is a {harness} session with a conversation.")


def check_transcript(found: FoundSession) -> Iterator[Check]:
    """What the harness will meet in it, and say nothing of."""
    if found.fullest is None:
        return
    facts = found.fullest.facts
    if failed := failure(facts):
        fix = REMEDIES.get(facts.failure)
        yield Check("transcript", True, failed, fix, warning=True)
    opened = found.copy or found.fullest
    if opened.facts.damaged or (found.writer is None and cut_short(opened)):
        detail = "Its transcript has a damaged line, so the model may forget a turn."
        fix = f"`fleetui log {found.ref.id}` shows where."
        yield Check("transcript", True, detail, fix, warning=True)


def check_handoff(source: FoundSession, target: Harness) -> Check:
    if source.ref.harness == target.name:
        detail = f"It is a {target.name} session already."
        return Check("handoff", False, detail, "Use `fleetui restart` or `fleetui fork`.")
    if source.fullest is None:
        fix = f"Stop it, and use `fleetui new {target.name}`."
        return Check("handoff", False, "It has no conversation to hand over.", fix)
    return Check("handoff", True, f"Its work can be handed to {target.title}.")


def check_chosen_id(resolved: ResolvedRequest, harness: Harness, chosen: str) -> Check:
    fix = "Choose another, or leave out --id."
    if not harness.launching.TAKES_ID:
        return Check("id", False, f"{harness.title} chooses its own ids.", "Leave out --id.")
    if not re.fullmatch(UUID, chosen):
        return Check("id", False, f"{harness.title} takes only a UUID as an id.", fix)
    if other := resolved.same_id:
        return Check("id", False, f"A {other.harness} session already has that id.", fix)
    if resolved.store_error:
        return Check("id", False, "The store cannot say whether that id is in use.", fix)
    return Check("id", True, "No session has that id.")


def check_folder(resolved: ResolvedRequest, folder: Folder, found: FoundSession | None) -> Check:
    def refuse(detail: str) -> Check:
        return Check("cwd", False, detail, "Name the folder to run in with --cwd.", option="cwd")

    if not folder.path:
        return refuse("The folder that it ran in, or is to run in, is not known.")
    if not folder.exists:
        return refuse(f"The folder {folder.path} does not exist.")
    if not os.access(folder.path, os.X_OK):
        return refuse(f"This user cannot enter {folder.path}.")
    # A main checkout without its `.git` still holds the work. Another branch's folder may not.
    was_worktree = found and (folder.worktree or found.session.branch not in _USUAL_BRANCHES)
    if was_worktree and folder.repo is None and not resolved.request.cwd:
        return refuse(f"{folder.path} is no longer a git worktree.")
    if found and found.session.cwd not in (None, folder.path):
        detail = f"It will run in {folder.path}, though it ran in {found.session.cwd}."
        return Check("cwd", True, detail, warning=True)
    return Check("cwd", True, f"It will run in {folder.path}.")


def check_home(
    resolved: ResolvedRequest, harness: Harness, home: str, found: FoundSession | None
) -> Check:
    lasting = {
        home.path for home in resolved.homes if home.harness == harness.name and home.is_usable
    }
    if resolved.request.home and home not in lasting:
        detail = f"{home} is not a lasting {harness.title} home that fleetui watches."
        return Check("home", False, detail, "Add it to the `homes` setting.")
    if found and found.copy and found.rivals:
        paths = " and ".join(copy.sources[0].path for copy in (found.copy, *found.rivals))
        detail = f"The same id has different turns in {paths}."
        return Check("home", False, detail, "Choose with --home or --cwd.", option="home")
    if os.path.exists(home) and not os.access(home, os.W_OK):
        detail = f"This user cannot write to {home}."
        return Check("home", False, detail, "Name another home with --home.", option="home")
    return Check("home", True, f"Its home is {home}.")


def home_was_changed(harness: Harness, home: str) -> Check:
    detail = f"Its command runs it in the home {home}, which the checks did not look at."
    fix = f'Put env.{harness.layout.HOME_VARIABLE} = "{home}" in a profile, so that it is watched.'
    return Check("home", True, detail, fix, warning=True)


def check_authority(resolved: ResolvedRequest, found: FoundSession) -> Check:
    session, side = found.session, resolved.request.side
    has_local = session.home is not None

    def refuse(detail: str, fix: str) -> Check:
        return Check("authority", False, detail, fix, option="side")

    if side == "local" and not has_local:
        return refuse("This host has no copy of it.", "Leave out --from local.")
    if session.mirror == "unreachable" and side != "local":
        local = "; or use --from local, which may lack turns" if has_local else ""
        detail = "The store does not answer, so the true copy cannot be told."
        return refuse(detail, f"Restore the connection{local}.")
    if side == "store" and not session.store_entries:
        return refuse("The store has no copy of it.", "Leave out --from store.")
    if session.authority == "diverged" and not side:
        fix = "Choose with --from local or --from store, or run `fleetui mirror repair`."
        return refuse(session.evidence[0], fix)
    if resolved.fuller_elsewhere and not side:
        fix = "Run `fleetui mirror sync` there first, or go on without them with --from."
        return refuse(f"{resolved.fuller_elsewhere}.", fix)
    if session.fallback_entries and session.writer_unseen and not side:
        fix = f"{how_to_deliver(session)}. To go on without it, use --from."
        return refuse("The model would not be shown what waits in the fallback.", fix)
    if left_out := _left_out(resolved, found):
        return Check("authority", True, left_out, warning=True)
    if found.is_a_services and not (resolved.context.settings.store or session.store_entries):
        detail = (
            "An SDK wrote this session, and no `store` is set. If it has since run from a store, "
            "those turns are only there, and the model will not be shown them."
        )
        return Check("authority", True, detail, "Set `store` to the service's store.", warning=True)
    known = "the store has" if session.writer_unseen else "there is"
    return Check("authority", True, f"The harness will be given every turn that {known}.")


def _left_out(resolved: ResolvedRequest, found: FoundSession) -> str | None:
    session, side = found.session, resolved.request.side
    if session.mirror == "unreachable":
        return "The store does not answer, and may hold turns that the local copy lacks."
    if other := {"local": session.missing_locally, "store": session.missing_in_store}.get(
        side or ""
    ):
        return f"Going on from the {side} copy leaves out {entries(other)} of the other."
    if side == "store" and session.forgets:
        return f"Going on from the store's copy forgets {count(session.forgets, 'turn')}."
    fullest = found.fullest if found.fullest and found.fullest.home else None
    if found.copy and fullest and fullest.entries > found.copy.entries and not found.is_overtaken:
        return f"Another local copy has {entries(fullest.entries - found.copy.entries)} more."
    if session.fallback_entries and session.writer_unseen:
        return f"The model will not be shown what waits in the fallback: {how_to_deliver(session)}."
    if session.authority == "unknown":
        return "The store lacks a batch that its writer may have. The model will not be shown it."
    if session.mirror == "lost" or (found.fullest and found.fullest.facts.gaps):
        return "Some of its entries are in no copy, so the model will not be shown them."
    if resolved.is_fleet_down:
        return "The fleet's server does not answer, and another host may hold turns of it."
    return resolved.fuller_elsewhere and f"{resolved.fuller_elsewhere}."


def check_stored_copy(resolved: ResolvedRequest, found: FoundSession) -> Iterator[Check]:
    """An SDK resumes from any copy that the store has, however little of the session it is."""
    session = found.session
    can_be_filled = session.mirror in ("dropped", "behind", "pending") and not session.losses
    is_short = session.forgets or can_be_filled
    if found.is_set_apart:
        detail = "It is a person's session, stored under a project key that no service reads."
        yield Check("store", False, detail, f"Use `fleetui resume {session.id}`.")
    elif session.store_entries and is_short:
        detail = "A service resumes from the store's copy, which is incomplete."
        fix = f"Run `fleetui mirror repair {session.id}` first, or choose it with --from."
        chosen = resolved.request.side is not None
        yield Check("store", chosen, detail, None if chosen else fix, chosen, "side")


def check_limit(resolved: ResolvedRequest, harness: Harness) -> Iterator[Check]:
    if limited := resolved.limited:
        until = f" until {clock(limited.resets_at)}" if limited.resets_at else ""
        detail = f"{harness.title} is at a rate or usage limit{until}."
        yield Check("limit", True, detail, warning=True)
