"""Measuring an installed CLI against its contract, with no model, login or network."""

import os
import signal
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from fleetui import system
from fleetui.harnesses.contract import ContractRow, ScratchHome, load_contract
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.measured import lacking
from fleetui.model.plan import Check
from fleetui.model.text import one_line
from fleetui.observe.sandboxes import mark_as_sandbox
from fleetui.terminal.loop import Loop
from fleetui.terminal.program import Program
from fleetui.terminal.screen import Size

_PATIENCE = 30
_SIZE = (200, 50)


def probe(harness: Harness, program: str, version: str, path: str) -> Iterator[Check]:
    """One check for each row that an exit code can tell. `path` is all that the CLI inherits."""
    env = {"PATH": path, "LANG": "C.UTF-8", "TERM": "xterm-256color"}
    offline = next((prefix for prefix in system.OFFLINE if _works(prefix, env)), None)
    if offline is None:
        detail = "Nothing was measured, since the CLI cannot be kept off the network here."
        yield Check("probe", False, detail, "Allow user namespaces, so that `unshare` works.")
        return
    contract, lacks = load_contract(harness.name), lacking(harness.name, version)
    for row in contract.rows:
        if row.can_be_probed:
            with TemporaryDirectory(prefix="fleetui-probe-") as root:
                cwd, own_env = _furnish(Path(root).resolve(), contract.scratch)
                words = _arrange(harness, row, cwd, own_env)
                argv = [*offline, program, *(word for word in words if word not in lacks)]
                run = in_a_terminal if row.terminal else _without_a_terminal
                code, said = run(argv, cwd, env | own_env)
            yield _compare(row, code, said, f"{harness.title} {contract.version}")


def _works(prefix: Sequence[str], env: Mapping[str, str]) -> bool:
    try:
        return subprocess.run([*prefix, "true"], env=env, capture_output=True).returncode == 0
    except OSError:
        return False


def _furnish(root: Path, scratch: ScratchHome) -> tuple[str, dict[str, str]]:
    """Make a HOME and a working folder. Returns that folder and the variables to run with."""
    home, cwd = root / "home", root / "work"
    mark_as_sandbox(root)
    home.mkdir()
    cwd.mkdir()
    scratch.furnish(home, cwd)
    return str(cwd), {"HOME": str(home), "TMPDIR": str(root), **scratch.env}


def _arrange(harness: Harness, row: ContractRow, cwd: str, env: Mapping[str, str]) -> list[str]:
    """Bring about what the row is given, and return its arguments."""
    values = {"new": str(uuid.uuid4()), "cwd": cwd, "prompt": "A probe"}
    if "session" in row.given:
        author = harness.authoring.Author(harness.home(env), cwd).turn("An earlier turn")
        values["id"] = author.id
        if "emptied" in row.given:
            author.path.write_bytes(b"")
    return row.argv(values)


def in_a_terminal(
    argv: list[str], cwd: str, env: Mapping[str, str], size: Size = _SIZE
) -> tuple[int | None, str]:
    """The exit code, or None if it had to be ended, and its last screen."""
    loop, deadline = Loop(), time.monotonic() + _PATIENCE
    program = Program(loop, argv, env, cwd, size)
    try:
        while (code := program.process.poll()) is None and time.monotonic() < deadline:
            loop.turn(0.02)
        program.drain()
    finally:
        _end(program.process)
    return code, program.emulator.last_screen().text


def _without_a_terminal(
    argv: list[str], cwd: str, env: Mapping[str, str]
) -> tuple[int | None, str]:
    output = Path(cwd).with_name("output")
    with output.open("wb") as file:
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        code = process.wait(_PATIENCE)
    except subprocess.TimeoutExpired:
        code = None
    finally:
        _end(process)
    return code, output.read_text(errors="replace")


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):  # It has ended; macOS says the latter.
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _compare(row: ContractRow, code: int | None, said: str, measured_on: str) -> Check:
    if code == row.exit_code and row.says in said:
        return Check("probe", True, f"{row.case}: exits {code}")
    did = f"is still running after {_PATIENCE} s" if code is None else f"exits {code}"
    detail = f'{row.case}: {did}, saying "{one_line(said.strip()[-200:])}"'
    expected = f'{measured_on} exits {row.exit_code} with "{row.says}".'
    if code == row.exit_code:
        return Check("probe", True, detail, expected, warning=True)
    return Check("probe", False, detail, f"{expected} Install that version to be sure of launches.")
