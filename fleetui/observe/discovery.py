"""Finding homes from their agents, whatever their TMPDIR, config folder or container."""

import os
import pwd
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec import Struct

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.confinement import confine, is_in_a_container, open_folder
from fleetui.model.text import is_encodable, one_line
from fleetui.observe.homes import (
    FolderIdentity,
    Home,
    identity_of,
    is_temporary,
    named_homes,
    temporary_folder,
)
from fleetui.observe.live.processes import ProcessTable, SystemProcess, find_process
from fleetui.observe.sandboxes import sandboxed_home
from fleetui.state.context import Context
from fleetui.state.records import Records

_SCRATCH_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
_PROVEN_AFTER = 86_400
"""A home with something this old in it was not made for one run."""
_BLIND_SPOT_LASTS = 600.0
"""So that workers which come and go make one steady notice."""
_USERS_NAMED = 5
_SETTLED_AFTER = 2.0


class _FoundHome(Struct):
    """A home that an agent was seen to use. It is watched for as long as that folder exists."""

    home: Home
    identity: FolderIdentity


class HomeFinder:
    """The homes that the settings name, and those of the agents in a process table.

    It looks into the processes of our own user and of the `users` setting, and no others. One that
    `remembers` keeps its finds in the state, so that they are known when their agents have ended.
    """

    def __init__(self, context: Context, processes: ProcessTable, *, remembers: bool) -> None:
        self.last_used: dict[Home, float] = {}
        """When an agent was last seen in each home that only an agent has pointed to."""
        self._context = context
        self._processes = processes
        self._remembers = remembers
        self._users, self._unknown_users = _uids(context.settings.users)
        self._sandbox = sandboxed_home(context.env.get("HOME") or os.path.expanduser("~"))
        self._found: dict[str, _FoundHome] | None = None
        self._placed: dict[SystemProcess, Home | None] = {}
        """The agents that need no further look, each with its home if that is a found one."""
        self._unlisted_at: dict[int, float] = {}
        self._unreadable_at: dict[int, float] = {}
        self._refused: set[SystemProcess] = set()

    def find(self) -> list[Home]:
        """Every home to watch but the rescued ones. The process table is taken as it is."""
        named = named_homes(self._context, self._users)
        before = self._recall() if self._found is None else self._found
        unplaced = self._unplaced()
        taken = {identity_of(home.path) for home in named} if before or unplaced else set()
        self._found = {
            path: found
            for path, found in before.items()
            if found.identity not in taken and identity_of(path) == found.identity
        }
        homes = {found.identity: found.home for found in self._found.values()}
        for process in unplaced:
            if (found := self._home_of(process)) is None:
                continue
            if found.identity not in taken and found.identity not in homes:
                self._found[found.home.path], homes[found.identity] = found, found.home
            self._placed[process] = homes.get(found.identity)
        now, in_use = time.monotonic(), set(self._placed.values())
        self.last_used = {
            home: now if home in in_use else self.last_used.get(home, now)
            for home in homes.values()
        }
        for home in homes.values():
            confine(home.path, home.owner)
        self._save(before, self._found)
        return [*named, *homes.values()]

    def may_have_changed(self) -> bool:
        """Whether an agent has a home that is not known, or a found home has gone."""
        unplaced = set(self._unplaced()) - self._refused
        if any(process.home and identity_of(process.home) for process in unplaced):
            return True
        return any(home and not identity_of(home.path) for home in self._placed.values()) or any(
            is_in_a_container(path) and not identity_of(path) for path in self._found or ()
        )

    def blind_spots(self, writers: Iterable[SystemProcess]) -> list[str]:
        """Whose agents have homes that are not read. `writers` are known by their sessions."""
        now, known = time.monotonic(), {pid for seen in writers for pid in (seen.pid, seen.parent)}
        for process in () if self._sandbox else self._processes.agents:
            if process.pid in known or process.uid is None or process in self._placed:
                continue
            if not self._may_look_into(process.uid):
                self._unlisted_at[process.uid] = now
            elif (process in self._refused or process.variables is None) and _is_running(process):
                self._unreadable_at[process.uid] = now
        spots = [
            f"The `users` setting names {one_line(name)}, and this host has no such user."
            for name in self._unknown_users
        ]
        if names := _names(self._unlisted_at, since=now - _BLIND_SPOT_LASTS):
            spots.append(f"Agents of {names} are not watched: `users` does not name them.")
        if names := _names(self._unreadable_at, since=now - _BLIND_SPOT_LASTS):
            fix = "run fleetui as that user and group, or as root with SYS_PTRACE"
            spots.append(f"Agents of {names} have homes that cannot be read: {fix}.")
        return spots

    def _may_look_into(self, uid: int | None) -> bool:
        return uid == os.geteuid() or uid in self._users

    def _unplaced(self) -> list[SystemProcess]:
        agents = self._processes.agents
        self._refused.intersection_update(agents)
        self._placed = {
            process: home
            for process, home in self._placed.items()
            if self._processes.has(process) and (home is None or home.path in (self._found or ()))
        }
        unplaced = []
        for process in agents:
            if process in self._placed or not self._may_look_into(process.uid):
                continue
            if (variables := process.variables) is None:
                continue
            if sandboxed_home(variables.get("HOME")) == self._sandbox:
                unplaced.append(process)
            else:
                self._placed[process] = None
        return unplaced

    def _home_of(self, process: SystemProcess) -> _FoundHome | None:
        """None until the folder exists, and for one that is not to be read."""
        if not (process.harness and (path := process.home)):
            return None
        try:
            status = _status_of_folder(path)
        except PermissionError:
            self._refused.add(process)
            return None
        except OSError:
            return None
        is_contained = is_in_a_container(path)
        owner = process.uid if is_contained or process.uid != os.geteuid() else None
        # Any process can name any folder. A container's volume is usually root's.
        is_its_own = owner in (None, status.st_uid) or (is_contained and status.st_uid == 0)
        if not (is_its_own and is_encodable(path)):
            self._refused.add(process)
            return None
        lasts = not (is_contained or self._is_throwaway(process, process.harness, path))
        home = Home(process.harness, path, "extra" if lasts else "temporary", owner)
        return _FoundHome(home, (status.st_dev, status.st_ino))

    def _is_throwaway(self, process: SystemProcess, harness: str, path: str) -> bool:
        """A folder may be deleted with its run, unless something shows that it is meant to stay."""
        own_home = os.path.realpath(self._context.env.get("HOME") or process.account_home)
        its_tmpdir = (process.variables or {}).get("TMPDIR", "/tmp")
        scratch = map(os.path.realpath, (its_tmpdir, *_SCRATCH_FOLDERS))
        folders = (own_home, temporary_folder(self._context), *scratch)
        holders = (folder for folder in folders if (path + "/").startswith(folder + "/"))
        if is_temporary(harness, path) or max(holders, key=len, default=own_home) != own_home:
            return True
        is_default = path == HARNESSES[harness].home({"HOME": process.account_home})
        return not (is_default or process.tty or _has_lasted(path))

    def _records(self) -> Records[_FoundHome]:
        return Records(self._context.database, "found_homes", _FoundHome)

    def _recall(self) -> dict[str, _FoundHome]:
        with log.tolerating("reading the homes found earlier", sqlite3.OperationalError):
            return {
                path: found
                for path, found in self._records().all().items()
                if found.home.harness in HARNESSES
                and (found.home.owner is None or self._may_look_into(found.home.owner))
            }
        return {}

    def _save(self, before: dict[str, _FoundHome], after: dict[str, _FoundHome]) -> None:
        changes = {
            path: after.get(path)
            for path in (*before, *after)
            if before.get(path) is not after.get(path)
        }
        if changes and self._remembers:
            with log.tolerating("recording the homes found", sqlite3.OperationalError):
                records = self._records()
                with records.database.transaction():
                    for path, found in changes.items():
                        records.put(path, found)


def _status_of_folder(path: str) -> os.stat_result:
    folder = open_folder(path)
    try:
        return os.fstat(folder)
    finally:
        os.close(folder)


def _has_lasted(home: str) -> bool:
    """By the time of change, which a copy into a new folder cannot keep."""
    before = time.time() - _PROVEN_AFTER
    with suppress(OSError), os.scandir(home) as children:
        return any(child.stat(follow_symlinks=False).st_ctime < before for child in children)
    return False


def _is_running(process: SystemProcess) -> bool:
    """One that is starting or ending has no environment either."""
    now = find_process(process.pid, process.started)
    return bool(now and now.harness) and time.time() - process.started > _SETTLED_AFTER


def _uids(users: Sequence[str | int]) -> tuple[set[int], list[str]]:
    """The users' numbers, and the names that this host does not have."""
    uids, unknown = set(), []
    for user in map(str, users):
        try:
            uids.add(int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid)
        except (KeyError, ValueError):
            unknown.append(user)
    return uids, unknown


def _names(seen_at: dict[int, float], since: float) -> str:
    names = sorted(_name(uid) for uid, at in seen_at.items() if at >= since)
    more = len(names) - _USERS_NAMED
    return ", ".join(names[:_USERS_NAMED]) + (f" and {more} more" if more > 0 else "")


def _name(uid: int) -> str:
    try:
        return one_line(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return f"uid {uid}"
