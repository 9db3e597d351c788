"""Whether this machine is fit to watch and to launch: homes, CLIs, logins, the store and limits."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from fleetui import log, system
from fleetui.engine.view import Snapshot
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import BadSettings
from fleetui.launch.probe import probe
from fleetui.launch.self_test import self_test
from fleetui.launch.workspace.programs import check_version, find_program, version_of
from fleetui.launch.workspace.sites import site_for
from fleetui.model.plan import Check, CheckName
from fleetui.model.text import age, count, entries, one_line, redact
from fleetui.observe.paths import describe_folder
from fleetui.observe.watched_files import WatchedFiles
from fleetui.state.context import Context
from fleetui.stores.backend import StoreError
from fleetui.stores.facts import server_facts

_LOW_DISK = 1 << 30
_RECENT = 86_400


def examine(context: Context, seen: Snapshot, *, probing: bool) -> Iterator[tuple[str, Check]]:
    """Each finding as it is made, with what it is about."""
    for name, harness in HARNESSES.items():
        yield from ((name, check) for check in _homes(harness, seen))
        yield from ((name, check) for check in _unknown_entries(harness, seen))
        yield from ((name, check) for check in _program(context, harness, probing))
    servers = (*_servers(context, seen), *_store_risks(context, seen))
    for check in (*servers, *_globs(context), _state(context), *_watch(seen)):
        yield "fleetui", check
    if probing:
        yield from (("fleetui", check) for check in self_test(context))
    yield "fleetui", _log(context)
    for notice in seen.health.notices:
        yield "fleetui", Check("blind spot", True, notice, warning=True)


def _homes(harness: Harness, seen: Snapshot) -> Iterator[Check]:
    sessions = Counter(row.home for row in seen.table.sessions.own())
    homes = [home for home in seen.table.inventory.all_homes if home.harness == harness.name]
    short_lived = Counter(home.kind for home in homes if home.kind not in ("default", "extra"))
    for home in homes:
        if home.kind in short_lived:
            continue
        if not os.path.exists(home.path):
            yield Check("home", True, f"{home.path} does not exist yet.")
        elif os.path.isdir(home.path) and os.access(home.path, os.R_OK | os.X_OK):
            yield Check("home", True, f"{home.path} has {count(sessions[home.path], 'session')}.")
        else:
            fix = "Run fleetui as its owner, or let this user read it."
            yield Check("home", False, f"{home.path} is not a folder that can be read.", fix)
    if short_lived:
        kinds = ", ".join(count(number, f"{kind} home") for kind, number in short_lived.items())
        yield Check("home", True, f"Also watched: {kinds}.")


def _unknown_entries(harness: Harness, seen: Snapshot) -> Iterator[Check]:
    kinds, sessions = Counter[str](), 0
    for ref in seen.table.sessions:
        if ref.harness == harness.name and (copy := seen.table.copies(ref).fullest):
            found = [source.facts.unknown for source in copy.sources if source.facts.unknown]
            sessions += bool(found)
            for counts in found:
                kinds.update(counts)
    if kinds:
        named = ", ".join(f"{one_line(kind)} ({number:,})" for kind, number in kinds.most_common(5))
        where = f"{entries(kinds.total())} in {count(sessions, 'session')}"
        detail = f"Unknown kinds, {where}: {named}."
        fix = "`fleetui log --full` shows them. A newer fleetui may know them."
        yield Check("entries", True, detail, fix, warning=True)


def _program(context: Context, harness: Harness, probing: bool) -> Iterator[Check]:
    if not harness.can_launch:
        yield Check("program", True, f"{harness.refusal('start them')}.")
        return
    launching = harness.launching
    program = find_program(launching.PROGRAM, context.env)
    if program is None:
        detail = f"`{launching.PROGRAM}` is not on PATH: its sessions can be seen, not started."
        yield Check("program", True, detail, f"Run `{launching.INSTALL}`.", warning=True)
        return
    if (version := version_of(context, harness, program)) is None:
        detail = f"`{program} --version` tells no version."
        yield Check("program", False, detail, f"Install it again: `{launching.INSTALL}`.")
        return
    yield Check("program", True, f"{launching.PROGRAM} is {program}.")
    yield check_version(harness, version)
    try:
        yield launching.login(site_for(context, harness, describe_folder(os.getcwd())))
    except BadSettings as error:
        yield Check("login", False, str(error), "Repair that file.")
    if probing:
        yield from probe(harness, program, version, context.env.get("PATH", os.defpath))


def _servers(context: Context, seen: Snapshot) -> Iterator[Check]:
    health = seen.health
    stored = seen.table.sessions.totals().conditions["stored"]
    stored = health.history[1] if health.history else stored
    servers: list[tuple[CheckName, str, str | None, str]]
    servers = [("store", context.store_url, health.store_error, count(stored, "session"))]
    if fleet := context.settings.fleet:
        servers.append(("fleet", fleet, health.fleet_error, count(len(health.hosts), "host")))
    for name, url, error, contents in servers:
        if error:
            fix = f"Check the server, and the `{name}` setting."
            yield Check(name, False, f"{redact(url)} cannot be read: {error}", fix)
        else:
            yield Check(name, True, f"{redact(url)} answers, and has {contents}.")


def _store_risks(context: Context, seen: Snapshot) -> Iterator[Check]:
    """A store that answers may yet refuse writes, or throw away what it has taken."""
    for incident in seen.health.incidents:
        if incident.kind != "store.read_only":
            yield Check("store", False, f"{incident.summary[:1].upper()}{incident.summary[1:]}.")
    if seen.health.store_error:
        return
    facts = server_facts(context.store)
    try:
        refusal, policy = facts.write_refusal(), facts.eviction_policy()
        advice = facts.advice()
    except StoreError as error:
        yield Check("store", False, f"It has stopped answering: {error}", "Check the server.")
        return
    if refusal:
        is_meant = refusal.is_replica and context.settings.read_only
        fix = "Name the primary, or mend the server. To watch a replica, set `read_only`."
        detail = f"It refuses writes: {redact(refusal.cause)}"
        yield Check("store", is_meant, detail, None if is_meant else fix)
    if policy:
        spares_sessions = policy.startswith("volatile-")
        which = "sessions that have a time to live" if spares_sessions else "sessions"
        detail = f"Its maxmemory-policy is {policy}: when it is full, it throws away {which}."
        fix = "Set maxmemory-policy to noeviction."
        yield Check("store", spares_sessions, detail, fix, warning=spares_sessions)
    yield from (Check("store", True, detail, fix, warning=True) for detail, fix in advice)


def _globs(context: Context) -> Iterator[Check]:
    settings = context.settings
    globs: dict[CheckName, tuple[str, ...]] = {"homes": settings.homes, "logs": settings.logs}
    for key, patterns in globs.items():
        for pattern in patterns:
            paths = glob(pattern, recursive=True)
            closed = [path for path in paths if not os.access(path, os.R_OK)]
            if closed:
                yield Check(key, False, f"{closed[0]} cannot be read.", "Let this user read it.")
            else:
                detail = f"{pattern} matches {count(len(paths), 'path')}."
                yield Check(key, True, detail, warning=not paths)


def _state(context: Context) -> Check:
    folder = context.settings.state_dir
    if _is_open_to_others(folder):
        detail = f"{folder} holds conversations, and other users can open it."
        return Check("state", False, detail, "Set its mode to 700.")
    free = shutil.disk_usage(folder).free
    detail = f"{folder} is private, with {free / 1e9:,.1f} GB free."
    if free < _LOW_DISK:
        return Check("state", True, detail, "Make room: rescued transcripts go there.", True)
    return Check("state", True, detail)


def _is_open_to_others(folder: str) -> bool:
    """On macOS a person makes it, for the settings, with any mode. But ~/Library is private."""
    is_behind_a_door = any(
        status.st_uid == os.geteuid() and not status.st_mode & 0o011
        for status in map(os.stat, Path(folder).resolve().parents)
    )
    return bool(os.stat(folder).st_mode & 0o077) and not is_behind_a_door


def _log(context: Context) -> Check:
    """What it holds has been tried again, or has an alarm of its own, so it fails nothing."""
    path = context.path(log.NAME)
    try:
        quiet_for = max(time.time() - os.stat(path).st_mtime, 0)
    except FileNotFoundError:
        return Check("log", True, f"Background failures go to {path}, which is empty.")
    detail = f"Background failures go to {path}, which has none from the last day."
    if quiet_for < _RECENT:
        detail = (
            f"Background failures go to {path}. It has recent lines, the last from "
            f"{age(quiet_for)} ago: --verbose shows them."
        )
    return Check("log", True, detail)


def _watch(seen: Snapshot) -> Iterator[Check]:
    """The real watch is set up for a moment, which is the only way to know that it can be."""
    files = WatchedFiles(seen.table.context, lambda paths: None)
    try:
        files.aim(seen.table.inventory.homes, [])
    finally:
        files.close()
    fix = "On a local disk, raise fs.inotify.max_user_watches and max_user_instances with sysctl."
    for notice in files.notices:
        yield Check("watch", True, notice, fix, warning=True)
    if not files.notices:
        detail = "Changes are heard as they happen."
        if limit := system.watch_limit():
            detail += f" The kernel allows {limit:,} watches, one a folder."
        yield Check("watch", True, detail)
