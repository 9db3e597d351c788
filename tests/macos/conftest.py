"""macOS, as far as its documented differences can be replayed here. docs/macos.md lists them."""

import fcntl
import os
from collections import namedtuple
from unicodedata import normalize

import psutil
import pytest
from msgspec.structs import replace

from fleetui import system
from fleetui.harnesses.claude import liveness as claude_liveness
from fleetui.observe.folder_watch import FolderWatch

OpenFile = namedtuple("OpenFile", "path fd")
"""psutil has the `mode` only on Linux."""
F_FULLFSYNC = 51


class Mac:
    def __init__(self, tools):
        self._tools = tools
        self.fully_synced = []
        self._on_disk = {}

    def tool(self, name, script):
        """Stand in for one of the system's programs. Returns a file with a line for each call."""
        calls = self._tools / f"{name}.calls"
        calls.write_text("")
        (self._tools / name).write_text(f'#!/bin/sh\necho "$*" >> {calls}\n{script}\n')
        (self._tools / name).chmod(0o700)
        return calls

    def also_found_as(self, folder, other):
        """As on APFS. A link would not do: `os.path.realpath` sees through those."""
        assert normalize("NFC", str(folder)).casefold() == normalize("NFC", str(other)).casefold()
        other.mkdir()
        for child in folder.iterdir():
            (other / child.name).symlink_to(child)
        self._on_disk[str(other)] = str(folder)
        return other

    def spelled(self, path):
        return self._on_disk.get(path, path)


@pytest.fixture
def mac(home, monkeypatch):
    (tools := home.parent / "system-tools").mkdir()
    mac = Mac(tools)
    real_path, control = system._native_real_path, fcntl.fcntl
    open_files, tell = psutil.Process.open_files, FolderWatch._tell
    registration = claude_liveness._registration

    def fcntl_as_on_a_mac(descriptor, command, *argument):
        if command != F_FULLFSYNC:
            return control(descriptor, command, *argument)
        return mac.fully_synced.append(os.fstat(descriptor).st_ino)

    def tell_only_of_closed_files(watch, paths):
        ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
        held = {file.path for process in ours for file in _files_of(process, open_files)}
        if not paths or paths - held:
            tell(watch, paths - held)

    def registered_as_on_a_mac(path):
        """Claude Code records `ps -o lstart`, where on Linux it has ticks and a namespace."""
        record = registration(path)
        return record and replace(record, proc_start="Mon Jan  4 09:00:00 2027", pid_domain="")

    monkeypatch.setattr(system, "IS_MAC", True)
    monkeypatch.setattr(claude_liveness, "_registration", registered_as_on_a_mac)
    monkeypatch.setattr(system, "_PROC", str(home / "no-proc"))
    monkeypatch.setattr(system, "_TOOLS", f"{tools}:{system._TOOLS}")
    monkeypatch.setattr(system, "_TOOL_TIMEOUT", 60)
    monkeypatch.setattr(system, "_native_real_path", lambda path: mac.spelled(real_path(path)))
    monkeypatch.setattr(fcntl, "fcntl", fcntl_as_on_a_mac)
    monkeypatch.setattr(FolderWatch, "_tell", tell_only_of_closed_files)
    monkeypatch.setattr(
        psutil.Process, "open_files", lambda self: [OpenFile(*its[:2]) for its in open_files(self)]
    )
    _forget()
    yield mac
    _forget()


def _files_of(process, open_files):
    try:
        return open_files(process)
    except (psutil.Error, OSError):  # It has just ended.
        return []


def _forget():
    system.host_name.cache_clear()
    system._terminals.cache_clear()
