"""Every row of every contract, measured again on the real CLI."""

import shutil
import uuid
from pathlib import Path

import pytest
from pydantic import ValidationError

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.contract import ContractRow, load_contract
from tests.support.lab import CLIS, TOOL_FILE
from tests.support.lab.programs import edit_toml
from tests.support.offline import require_no_network
from tests.support.waiting import until

EARLIER, PROMPT = "the earlier turn", "-now TOOL"
UNTRUSTED = {"untrusted", "parent trusted", "no repository", "worktree trusted"}
LAUNCHED = [name for name, harness in HARNESSES.items() if harness.can_launch]
ROWS = [
    pytest.param(name, row, id=f"{name}: {row.case}")
    for name in LAUNCHED
    for row in load_contract(name).rows
]


def files_of(lab, session, pattern):
    return [path for path in lab.home.rglob(pattern) if session in str(path)]


def sessions_saying(lab, harness, text):
    """The transcripts that hold this text, by id."""
    layout, home = HARNESSES[harness].layout, lab.home / HARNESSES[harness].layout.HOME_FOLDER
    paths = (path for folder in layout.FOLDERS for path in (home / folder).rglob("*.jsonl"))
    places = {path: layout.place(path.relative_to(home).parts) for path in paths}
    return {
        place.id: path
        for path, place in places.items()
        if place and place.id and not place.part and text in path.read_text()
    }


def arrange_folder(lab, given):
    cwd = repo = lab.repo(trusted=given.isdisjoint(UNTRUSTED))
    if "parent trusted" in given:
        lab.trust(repo.parent)
    if "no repository" in given:
        shutil.rmtree(repo / ".git")
    if given & {"worktree", "worktree trusted"}:
        cwd = lab.worktree(repo, "ticket-1")
    if "worktree trusted" in given:
        lab.trust(cwd)
    if "instructions" in given:
        (cwd / "AGENTS.md").write_text("Keep it short.\n")
    return cwd


def arrange_session(lab, harness, cwd, given):
    """Returns its id and its transcript."""
    if "headless" in given:
        session = lab.turn(harness, cwd, EARLIER)
    else:
        writer = lab.terminal(harness, cwd, "--", EARLIER)
        (session,) = until(lambda: sessions_saying(lab, harness, f"echo: {EARLIER}"))
        if "running" not in given:
            writer.process.terminate()
            writer.wait_for_exit()
            lab.end_processes()  # Codex's daemon would keep it open for another minute.
    path = sessions_saying(lab, harness, EARLIER)[session]
    if "emptied" in given:
        for lines in files_of(lab, session, "*.jsonl"):
            lines.write_text("")
    if "torn" in given:
        for document in files_of(lab, session, "*.json"):
            document.write_text("{")
    if "copied" in given:
        shutil.copytree(path.parent, path.parent.with_name("another-project"))
    if "archived" in given:
        lab.run(harness, cwd, "archive", session).check_returncode()
    if "orphaned" in given:
        session = lab.turn(harness, cwd, "a fork", resume=session, fork=True)
        path.unlink()
    if "deleted" in given:
        shutil.rmtree(cwd)
    return session, path


def arrange_home(lab, harness, given):
    if "logged out" in given:
        lab.log_out(harness)
    if "new key" in given:
        lab.env["ANTHROPIC_API_KEY"] += "-new"
    if "provider gone" in given:
        with edit_toml(lab.home / ".codex/config.toml") as settings:
            settings["model_providers"] = {"renamed": settings["model_providers"]["lab"]}
            settings["model_provider"] = "renamed"
    if "not set up" in given:
        shutil.rmtree(lab.home)
        lab.home.mkdir()


@pytest.mark.parametrize(("harness", "row"), ROWS)
def test_the_cli_does_what_its_contract_says(lab, harness, row):
    if row.online:
        require_no_network()
    cwd, session, path = arrange_folder(lab, row.given), None, None
    if "session" in row.given:
        session, path = arrange_session(lab, harness, cwd, row.given)
    arrange_home(lab, harness, row.given)
    caller = lab.repo("other") if "elsewhere" in row.given else cwd
    new = str(uuid.uuid4())
    argv = row.argv({"id": session, "path": path, "new": new, "cwd": cwd, "prompt": PROMPT})
    if row.terminal:
        terminal = lab.terminal(harness, caller, *argv)
    else:
        done = lab.run(harness, caller, *argv)

    if row.outcome == "exits":
        code = terminal.wait_for_exit() if row.terminal else done.returncode
        assert code == row.exit_code
        assert row.says in (terminal.text if row.terminal else done.stdout + done.stderr)
    elif row.outcome == "blocks":
        terminal.wait_for(row.says)
        assert terminal.process.poll() is None
    if row.says:
        assert not [request for request in lab.requests() if PROMPT in request.prompts]
        return

    (opened,) = until(lambda: sessions_saying(lab, harness, f"echo: {PROMPT}"))
    history = [] if row.outcome == "starts blank" else [EARLIER]
    assert lab.shown(PROMPT).prompts == [*history, PROMPT]
    if any(new in argument for argument in argv):
        assert opened == new
    elif row.outcome != "starts blank":
        assert (opened == session) == (row.outcome == "resumes")
    folder = caller if row.runs_in == "caller" else cwd
    if session:
        touched = list(lab.root.glob(f"work/**/{TOOL_FILE}"))
        assert touched == ([folder / TOOL_FILE] if folder.exists() else [])
    else:  # A folder that is not trusted may get a read-only sandbox.
        assert lab.shown(PROMPT).cwd == str(folder)


def test_the_contract_is_stamped_with_the_version_under_test(lab, harness):
    version = load_contract(harness).version
    assert version in lab.run(harness, lab.home, "--version").stdout
    assert version in (Path(__file__).parents[2] / "docs/contracts.md").read_text()


def test_the_lab_has_every_harness_that_can_be_launched():
    assert CLIS.keys() == set(LAUNCHED)


@pytest.mark.parametrize(
    "fields",
    [
        {"outcome": "exits", "says": "no"},
        {"outcome": "blocks"},
        {"outcome": "resumes", "exit_code": 0},
        {"outcome": "resumes", "given": ["a full moon"]},
        {"outcome": "resumes", "termnial": False},
    ],
)
def test_a_row_that_cannot_be_measured_is_rejected(fields):
    with pytest.raises(ValidationError):
        ContractRow(case="case", arguments=[], spawner="nothing", **fields)
