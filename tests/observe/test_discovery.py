"""Homes that only their agents point to, and the agents that are not looked into."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from fleetui.harnesses import HARNESSES
from fleetui.observe.live.processes import ProcessTable, find_process
from fleetui.observe.sandboxes import mark_as_sandbox
from tests.support.lab.terminal import Terminal
from tests.support.looking import row, rows
from tests.support.sidecar_pod import Pod, kill
from tests.support.waiting import until

pytestmark = pytest.mark.slow

OTHER = 54_321
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}


def named_like(harness, folder):
    """The command of a process that passes for the harness, and says when it has started."""
    script = Path(folder, harness)
    script.write_text("print(flush=True); input()")
    return [sys.executable, script]


@pytest.fixture
def agent(home):
    """`agent(harness, **variables)` starts one in the test's sandbox."""
    with ExitStack() as stack:

        def start(harness="claude", *arguments, **variables):
            env = os.environ | {name: str(value) for name, value in variables.items()}
            command = [*named_like(harness, home), *arguments]
            process = stack.enter_context(subprocess.Popen(command, cwd=home, env=env, **PIPES))
            process.stdout.readline()
            return process

        yield start


def test_a_home_is_found_from_its_agent_and_known_until_it_goes(agent, write, each_harness, home):
    author = write(each_harness, harness_home=home / "runs/1").turn("a")
    assert rows() == {}
    variable = HARNESSES[each_harness].layout.HOME_VARIABLE
    process = agent(each_harness, "--resume", author.id, **{variable: "runs/1"})
    assert (row(author).pid, row(author).temporary) == (process.pid, True)
    process.communicate()
    assert row(author).state == "stopped"
    author.home.rename(home / "moved")
    assert rows() == {}


def test_a_config_folder_that_has_lasted_is_not_thrown_away(agent, write, home, monkeypatch):
    monkeypatch.setattr("fleetui.observe.discovery._PROVEN_AFTER", -60)
    lasting = write("claude", harness_home=home / ".claude-work").turn("a")
    scratch = write("claude", harness_home=Path(os.environ["TMPDIR"], "config")).turn("a")
    for author in (lasting, scratch):
        agent(CLAUDE_CONFIG_DIR=author.home)
    assert (row(lasting).temporary, row(scratch).temporary) == (False, True)


def test_of_an_environment_only_the_homes_variables_are_kept(agent, home):
    process = find_process(agent(CLAUDE_CONFIG_DIR=home / "own", ANTHROPIC_API_KEY="SECRET").pid)
    assert (process.home, process.tmux_pane) == (str(home / "own"), None)
    assert process.variables.keys() == {"HOME", "TMPDIR", "CLAUDE_CONFIG_DIR"}
    assert "SECRET" not in repr(vars(process))


def test_a_wrapper_that_turns_into_an_agent_late_is_found(home, monkeypatch):
    monkeypatch.setattr("fleetui.observe.live.processes._MAY_STILL_EXEC", -60)
    command = ["sh", "-c", 'echo; read go; exec "$@"', "sh", *named_like("claude", home)]
    with subprocess.Popen(command, **PIPES) as process:
        process.stdout.readline()
        (table := ProcessTable()).refresh()
        os.write(process.stdin.fileno(), b"go\n")
        process.stdout.readline()
        table.review_programs()
        table.refresh()
        assert process.pid in [agent.pid for agent in table.agents]


def test_a_sandbox_finds_no_agent_with_another_home(agent, write, home):
    write("claude", harness_home=home.parent / "other/.claude").turn("a")
    agent(HOME=home.parent / "other")
    assert rows() == {}


@pytest.fixture
def pod():
    with Pod(None) as pod:
        yield pod


def agent_in(pod, write, name, uid=0, names=None, disk=None):
    """An agent with a HOME of this name. Returns the author of its session."""
    user_home = pod.root / name
    author = write("claude", harness_home=user_home / ".claude", cwd=user_home).turn(name)
    subprocess.run(["chown", "-R", f"{uid}:{uid}", user_home], check=True)
    if disk:
        subprocess.run(["cp", "-a", user_home, f"{user_home}.image"], check=True)
    env = {"HOME": str(user_home), "PATH": os.environ["PATH"], **(names or {})}
    command = named_like("claude", pod.root)
    author.process = pod.start(*command, env=env, uid=uid, disk=disk and user_home, **PIPES)
    author.process.stdout.readline()
    return author


def test_the_agents_of_a_sandbox_are_not_found_from_outside(pod, write):
    real, _ = agent_in(pod, write, "real"), agent_in(pod, write, "demo")
    mark_as_sandbox(pod.root / "demo")
    assert pod.rows().keys() == {real.id}


def test_another_users_agents_are_a_blind_spot_and_no_alarm_until_they_are_named(pod, write):
    own = write("claude", harness_home=pod.root / "node/.claude")
    theirs = agent_in(pod, write, "theirs", OTHER)
    own.turn("written while their agent runs")
    said = f"Agents of uid {OTHER} are not watched: `users` does not name them."
    check = pod.run("check")
    assert check.returncode == 0 and f"note: {said}" in check.stdout
    assert said in " ".join(pod.run("doctor").stdout.split())
    assert {id: row["state"] for id, row in pod.rows().items()} == {own.id: "stopped"}

    assert pod.rows(users=OTHER).keys() == {own.id, theirs.id}
    named = pod.run("check", "--json", users=f'[{OTHER}, "no-such-user"]')
    [notice] = json.loads(named.stdout)["health"]["notices"]
    assert "no-such-user" in notice
    assert pod.rows().keys() == {own.id}


def test_the_screen_names_a_blind_spot(pod, write):
    agent_in(pod, write, "theirs", OTHER)
    command = [*pod.enter, sys.executable, "-m", "fleetui"]
    with closing(Terminal(command, pod.root, pod.env | {"TERM": "xterm-256color"})) as screen:
        screen.wait_for(f"Agents of uid {OTHER} are not watched")


def test_an_agent_cannot_lead_to_a_home_that_is_not_its_users(pod, write):
    private = write("claude", harness_home=pod.root / "private").turn("SECRET")
    agent_in(pod, write, "theirs", OTHER, {"CLAUDE_CONFIG_DIR": str(private.home)})
    until(lambda: "homes that cannot be read" in pod.run("check", users=OTHER).stdout)
    assert pod.rows(users=OTHER) == {}


def test_a_named_user_who_cannot_be_read_is_a_blind_spot(write):
    with Pod(None, uid=OTHER + 1, users=OTHER) as pod:
        agent_in(pod, write, "theirs", OTHER)
        said = f"Agents of uid {OTHER} have homes that cannot be read"
        until(lambda: said in pod.run("check").stdout)


def test_a_containers_links_are_followed_as_the_container_would(pod, write):
    (pod.root / "inside").mkdir()
    (pod.root / "inside/link").symlink_to(pod.root / "inside/.claude")
    names = {"CLAUDE_CONFIG_DIR": str(pod.root / "inside/link")}
    author = agent_in(pod, write, "inside", names=names, disk=True)
    author.path.unlink()  # The container has its own.
    assert pod.rows()[author.id]["temporary"]
    kill(author.process)
    assert pod.rows() == {}
