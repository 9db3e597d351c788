"""Whether the history that the SDK would load from a store is the whole conversation."""

import os
import re
from collections.abc import Iterator
from typing import Any

import anyio

from fleetui.guard.causes import cause_of
from fleetui.guard.sender import NO_SESSION
from fleetui.guard.wrapper import Guard
from fleetui.harnesses.claude import layout, mirroring, reader, recall
from fleetui.harnesses.claude.rejoining import ledger_of
from fleetui.harnesses.launching import Site
from fleetui.harnesses.layout import TRANSCRIPT, UUID
from fleetui.harnesses.mirroring import Entry
from fleetui.harnesses.reading import Facts, Ledger, Reading
from fleetui.model.plan import Check
from fleetui.model.text import count, one_line
from fleetui.stores.backend import Key
from fleetui.stores.entries import SdkEntry, encode
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.methods import missing_methods
from fleetui.stores.sdk import in_thread

_is_id = re.compile(UUID).fullmatch


async def check_history(options: Any, site: Site, project: str) -> list[Check]:
    store, session = options.session_store, options.resume
    continues = options.continue_conversation and not session
    if continues and "list_sessions" in missing_methods(store):
        return []
    if session and not _is_id(session):
        detail = "resume is not a session's full id, so the SDK would not ask the store."
        return [Check("resume", False, detail, "Pass the full id.")]
    try:
        with anyio.fail_after(options.load_timeout_ms / 1000):
            if continues:
                session, stored = await _latest(store, project)
            else:
                stored = await _load(store, Key(project, session or NO_SESSION))
    except Exception as error:
        detail = f"The store could not be read: {one_line(cause_of(error))}."
        fix = "Check its address and password; fleetui.guard keeps new entries meanwhile."
        is_new = not (session or continues)
        return [Check("store", is_new, detail, fix, warning=is_new)]
    if continues and not session:
        detail = (
            f"The store has no session for {site.cwd}, so continue would start blank, or go on "
            "with a local session and store only its new turns."
        )
        return [Check("continue", False, detail, "Start a new one, or run `fleetui mirror sync`.")]
    if not session:
        return []
    return list(_compare(site, project, session, stored, *await in_thread(_local, site, session)))


async def _load(store: Any, key: Key) -> list[SdkEntry]:
    load = store.load_without_writing if isinstance(store, Guard) else store.load
    return await load(key_to_sdk(key)) or []


async def _latest(store: Any, project: str) -> tuple[str | None, list[SdkEntry]]:
    """The session that the SDK would continue."""
    for listed in sorted(await store.list_sessions(project), key=lambda listed: -listed["mtime"]):
        if _is_id(session := listed["session_id"]):
            stored = await _load(store, Key(project, session))
            if stored and stored[0].get("isSidechain") is not True:
                return session, stored
    return None, []


def _local(site: Site, session: str) -> tuple[str | None, Ledger]:
    """The project key and the ledger of this home's copy."""
    for path in mirroring.transcripts(site.home, session):
        with open(os.path.join(site.home, path), "rb") as file:
            return path.split("/")[1], ledger_of(Entry(line.strip()) for line in file)
    return None, Ledger()


def _compare(
    site: Site,
    project: str,
    session: str,
    stored: list[SdkEntry],
    kept_in: str | None,
    local: Ledger,
) -> Iterator[Check]:
    repair = f"Run `fleetui mirror repair {session}`."
    own_cwd = "Set cwd to the folder that the session ran in."
    if not stored:
        if kept_in is None:
            detail = f"Session {session} is not in the store under {project}, nor in {site.home}."
            yield Check("resume", False, detail, own_cwd)
        elif kept_in != project:
            detail = f"Session {session} belongs to {kept_in}, but a resume looks under {project}."
            yield Check("cwd", False, detail, own_cwd)
        else:
            detail = "The store has none of the session and would get only its new turns."
            yield Check("history", False, detail, f"Run `fleetui mirror sync {session}`.")
        return
    cwds = [cwd for entry in stored if isinstance(cwd := entry.get("cwd"), str)]
    if cwds and site.cwd not in cwds and layout.project_key(cwds[0]) == project:
        detail = f"Session {session} ran in {one_line(cwds[0])}, which has the same project key."
        yield Check("cwd", False, detail, own_cwd)
    reading = Reading("the store", session, Facts())
    reader.fold(reading, TRANSCRIPT, b"\n".join(map(encode, stored)))
    forgotten = recall.assess([reading.added], [local] if local.ids else []).forgotten
    turns = count(len(forgotten), "turn")
    if not all(turn.is_stored for turn in forgotten):
        detail = f"The store lacks part of the local copy, so the model would forget {turns}."
        yield Check("history", False, detail, repair)
    # A gap before the first entry is a head that retention has cut.
    elif any((reading.facts.gaps or {}).values()):
        detail = "The store's copy has a hole, so the model would forget part of the conversation."
        yield Check("history", False, detail, f"{repair[:-1]} on the host that ran it.")
    elif forgotten:
        detail = f"The model would forget {turns} that the store holds."
        yield Check("history", False, detail, repair)
