"""All that differs between Linux and macOS. docs/macos.md has the source of each fact."""

import fcntl
import os
import sys
import time
from functools import cache, lru_cache
from unicodedata import normalize

IS_MAC = sys.platform == "darwin"
OFFLINE = (
    ("unshare", "--net"),
    ("unshare", "--net", "--map-current-user"),
    ("sandbox-exec", "-p", "(version 1) (allow default) (deny network-outbound)"),
)
"""Ways to run a command with no network. Which of them works has to be tried."""

_PROC = "/proc"
_TOOLS = "/usr/bin:/bin:/usr/sbin"
_TOOL_TIMEOUT = 2
_FULL_FSYNC = 51
_LONGEST_PATH = 4_096
_KEYCHAIN_IS_LOCKED = 36
_PAGE_OF_LOCKS = 3_900
_START_FIELD = 19
"""In /proc/<pid>/stat, counted from the field after the name."""


# Files.


def flush_to_disk(descriptor: int) -> None:
    """On macOS `fsync` stops at the drive's cache. Some file systems offer nothing better."""
    if IS_MAC:
        try:
            fcntl.fcntl(descriptor, _FULL_FSYNC)
            return
        except OSError:
            pass
    os.fsync(descriptor)


def reports_open_files() -> bool:
    """Whether a watch hears of writes to a file before its writer closes it."""
    return not IS_MAC


def watch_limit() -> int | None:
    """How many folders one user may watch, if there is a limit."""
    text = _read_proc("sys/fs/inotify/max_user_watches")
    return int(text) if text else None


def real_path(path: str) -> str:
    """The one name of a path: with no links, and spelled as it is on disk."""
    return as_on_disk(os.path.realpath(path))


def as_on_disk(path: str) -> str:
    """macOS finds a name in any case or composition, which `os.path.realpath` leaves as given."""
    return (_native_real_path(path) or path) if IS_MAC else path


def _native_real_path(path: str) -> str | None:
    import ctypes

    found = ctypes.create_string_buffer(_LONGEST_PATH)
    realpath = ctypes.CDLL(None).realpath
    realpath.restype = ctypes.c_char_p
    return os.fsdecode(found.value) if realpath(os.fsencode(path), found) else None


def composed(path: str) -> str:
    """A folder as Claude Code records it, whichever way the disk spells it."""
    return normalize("NFC", path) if IS_MAC else path


def managed_claude_folder() -> str:
    return "/Library/Application Support/ClaudeCode" if IS_MAC else "/etc/claude-code"


# The machine.


@cache
def host_name() -> str:
    """Unless a Mac has been given a name for good, the kernel's comes from the current network."""
    name = os.uname().nodename
    if not IS_MAC or name.endswith(".local"):
        return name
    if given := _run("scutil", "--get", "HostName")[1]:
        return given
    local = _run("scutil", "--get", "LocalHostName")[1]
    return f"{local}.local" if local else name


def has_keychain() -> bool:
    return IS_MAC


def keychain_is_locked() -> bool:
    """As over ssh, where nothing can ask for its password."""
    return IS_MAC and _run("security", "show-keychain-info")[0] == _KEYCHAIN_IS_LOCKED


def _run(*argv: str) -> tuple[int | None, str]:
    """The exit code of one of the system's own tools, and what it printed if it succeeded."""
    import subprocess

    try:
        done = subprocess.run(
            argv,
            env={**os.environ, "PATH": _TOOLS},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TOOL_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None, ""
    return done.returncode, "" if done.returncode else os.fsdecode(done.stdout).strip()


# Processes.


def has_containers() -> bool:
    """Whether a process that can be seen from here may have mounts of its own."""
    return not IS_MAC


def terminal_of(pid: int, started: float) -> str | None:
    """psutil's `terminal` knows only those that existed when it was first asked."""
    if not IS_MAC:
        stdin = _proc_link(f"{pid}/fd/0") or ""
        return stdin if stdin.startswith(("/dev/pts/", "/dev/tty")) else None
    listed_at, terminals = _terminals()
    if listed_at <= started or pid not in terminals:
        _terminals.cache_clear()
        terminals = _terminals()[1]
    name = terminals.get(pid, "")
    return f"/dev/{name}" if name.startswith(("pts/", "tty")) else None


@lru_cache(1)
def _terminals() -> tuple[float, dict[int, str]]:
    """One listing serves every process that is older than it."""
    now, listing = time.time(), _run("ps", "-A", "-o", "pid=", "-o", "tty=")[1]
    rows = map(str.split, listing.splitlines())
    return now, {int(row[0]): row[-1] for row in rows}


def terminal_is_its_input() -> bool:
    """If not, `terminal_of` gives the one that it was started under, which may be a service's."""
    return not IS_MAC


def bytes_written(pid: int) -> int:
    """To any file, pipe or terminal. 0 where that is not counted, or not ours to know."""
    counts = dict(line.split(": ") for line in (_read_proc(f"{pid}/io") or "").splitlines())
    return int(counts.get("wchar", 0))


def start_ticks(pid: int) -> int | None:
    """Clock ticks from boot to the process's start. Only Linux says."""
    status = _read_proc(f"{pid}/stat")
    return int(status.rpartition(")")[2].split()[_START_FIELD]) if status else None


def last_pid() -> str | None:
    """It differs once any process or thread has started. Only Linux says."""
    return _read_proc("sys/kernel/ns_last_pid")


def pid_namespace() -> str | None:
    return _proc_link("self/ns/pid")


def may_be_confined(pid: int) -> bool:
    """Whether a process shows any sign of a sandbox that this one is not in, or cannot be asked."""
    if not IS_MAC:
        return _confinement(str(pid)) != _confinement("self")
    import ctypes

    try:
        # With no operation named, it says whether the process has a sandbox at all.
        return bool(ctypes.CDLL(None).sandbox_check(pid, None, 0))
    except (OSError, AttributeError):
        return True


def _confinement(pid: str) -> list[str | None]:
    """Namespaces show bwrap and firejail. Landlock and seccomp need `NoNewPrivs`."""
    links = ("root", "ns/mnt", "ns/net", "ns/pid", "ns/user")
    status = (_read_proc(f"{pid}/status") or "").splitlines()
    return [
        *(_proc_link(f"{pid}/{link}") for link in links),
        *(line for line in status if line.startswith(("NoNewPrivs", "Seccomp", "CapBnd"))),
        _read_proc(f"{pid}/attr/current"),
    ]


def lock_holders() -> dict[int, int] | None:
    """The pid that has each `flock`, by inode. macOS does not say, nor do some sandboxes."""
    if (text := _read_proc("locks")) is None:
        return None
    # The kernel gives it a page at a time, and skips a line if one is removed between two.
    text += (_read_proc("locks") or "") if len(text) > _PAGE_OF_LOCKS else ""
    rows = [row.split() for row in text.splitlines() if "->" not in row]
    # The device is left out: on overlay and btrfs mounts it differs from what stat reports.
    locks = ((row[5].rpartition(":")[2], row[4]) for row in rows if row[1] == "FLOCK")
    return {int(inode): int(pid) for inode, pid in locks if inode.isdigit()}


def _read_proc(name: str) -> str | None:
    try:
        with open(f"{_PROC}/{name}", "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return None


def _proc_link(name: str) -> str | None:
    try:
        return os.readlink(f"{_PROC}/{name}")
    except OSError:
        return None
