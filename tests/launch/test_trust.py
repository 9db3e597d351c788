"""fleetui expects a question about trust exactly where the real CLI asks one."""

import json
import tomllib

import pytest

from fleetui import launch
from fleetui.harnesses import HARNESSES
from fleetui.launch.workspace.homes import record_trust
from fleetui.launch.workspace.sites import site_for
from fleetui.observe.paths import describe_folder
from tests.support.waiting import until

FOLDER = '/srv/my "shop".v2/상점'


def plain_folder(lab):
    (folder := lab.root / "work/plain/inner").mkdir(parents=True)
    return folder


def inside_a_trusted_plain_folder(lab):
    lab.trust((folder := plain_folder(lab)).parent)
    return instructed(folder)


def plain_folder_with_what_a_sandbox_left(lab):
    for name in (".git", ".codex"):
        (lab.root / "work/plain" / name).mkdir(parents=True)
    return lab.root / "work/plain"


def plain_repository(lab):
    return lab.repo(trusted=False)


def instructed(folder):
    (folder / "CLAUDE.md").write_text("Be brief.")
    return folder


def repository_in_a_trusted_folder(lab):
    lab.trust(lab.root / "work")
    return instructed(lab.repo(trusted=False))


def worktree_trusted_alone(lab):
    lab.trust(folder := lab.worktree(lab.repo(trusted=False), "t-1"))
    return instructed(folder)


def subfolder_of_a_trusted_checkouts_worktree(lab):
    (folder := instructed(lab.worktree(lab.repo(), "t-1")) / "src").mkdir()
    return folder


@pytest.mark.parametrize(
    "arrange",
    [
        plain_folder,
        inside_a_trusted_plain_folder,
        plain_folder_with_what_a_sandbox_left,
        plain_repository,
        repository_in_a_trusted_folder,
        worktree_trusted_alone,
        subfolder_of_a_trusted_checkouts_worktree,
    ],
)
def test_the_check_agrees_with_the_cli(lab, harness, arrange):
    folder = arrange(lab)
    plan = launch.plan(launch.Request(action="new", harness=harness, cwd=str(folder)))
    agent = lab.terminal(harness, folder, "--", "first turn")
    until(lambda: lab.requests() or "trust " in agent.text.lower())
    assert [check.name for check in plan.failures] == ([] if lab.requests() else ["trust"])


@pytest.mark.parametrize(
    ("harness", "before"),
    [
        ("codex", '# Mine.\nmodel = "x"  # Fast.\n\n[projects."/a"]\ntrust_level = "trusted"\n'),
        ("codex", 'projects = { "/a" = { trust_level = "trusted" } }\n'),
        ("codex", '[projects."/a"]\ntrust_level = "trusted"\n[tui]\nx = 1\n[projects."/b"]\n'),
        ("grok", '[folders."/a"]\r\ntrusted = false # No.\r\n'),
        ("claude", '{\n  "z": "\\ud83d 상점",\n  "projects": {\n    "/a": {}\n  }\n}'),
    ],
)
def test_recording_trust_keeps_the_rest_of_the_file(context, home, harness, before):
    (dotfile := home / "dotfile").write_bytes(before.encode())
    dotfile.chmod(0o640)
    site = site_for(context, HARNESSES[harness], describe_folder("/"))
    link = home / HARNESSES[harness].launching.trust_file(site)
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(dotfile)
    record_trust(HARNESSES[harness], site, FOLDER)

    after, parse = (
        dotfile.read_bytes().decode(),
        json.loads if harness == "claude" else tomllib.loads,
    )
    document = parse(after)
    assert (document.get("projects") or document["folders"]).pop(FOLDER)
    assert document == parse(before)
    assert all(line.strip(" },") in after for line in before.split("\n"))
    assert link.is_symlink() and dotfile.stat().st_mode & 0o777 == 0o640
