"""The documented layout: a service's home and TMPDIR on a volume, and a node outside."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.container import UNSHARE, Container
from tests.support.waiting import until


@pytest.fixture
def container(lab):
    container = Container(lab)
    yield container
    container.kill()


@pytest.fixture
def outside(fleet_at, container, postgres_url, proxy):
    link, volume = proxy(postgres_url), container.volume
    host = fleet_at(link.url, store=link.url, auto_repair=False).host(
        "outside",
        homes=f"{volume}/home/.claude:{volume}/tmp/claude-resume-*",
        path_map=f'{{ "{container.inside}" = "{volume}" }}',
    )
    host.link = link
    return host


@pytest.mark.parametrize("harness", ["claude"])
@pytest.mark.parametrize("tmpdir", ["kept", "wiped"])
def test_every_turn_of_a_run_that_is_killed_in_an_outage_is_recovered(
    lab, container, outside, postgres_url, harness, tmpdir
):
    container.start(outside.link.url)
    session = container.turn("turn one")
    container.finish()
    shutil.rmtree(container.volume / "home/.claude/projects")
    node = outside.watch(is_node=True)
    container.start(outside.link.url, resume=session)
    container.turn("turn two")
    row = outside.row(session, state="idle", temporary=True, rescued=True)
    assert row.cwd == str(container.volume / "work") and row.pid

    outside.link.cut()
    container.turn("turn three")
    container.turn("turn four")
    until(lambda: "turn four" in outside.run("log", session).stdout)
    container.kill()
    until(lambda: node.rows[session].state == "stopped")
    if tmpdir == "wiped":
        for folder in container.volume.glob("tmp/claude-resume-*"):
            shutil.rmtree(folder)
    outside.link.heal()

    outside.row(session, mirror="dropped")
    done = outside.run("mirror", "repair", session, "--yes")
    assert done.returncode == 0, done.stdout + done.stderr
    until(lambda: node.rows[session].mirror in ("synced", "sole"))
    container.start(postgres_url, resume=session)
    container.turn("turn five")
    numbers = ["one", "two", "three", "four", "five"]
    assert re.findall(r"turn (\w+)", " ".join(lab.shown("turn five").prompts)) == numbers


@pytest.mark.parametrize("harness", ["claude"])
def test_a_process_that_cannot_be_seen_is_unknown(container, outside, harness):
    container.start(outside.link.url)
    session = container.turn("turn one")
    assert outside.row(session, state="idle").pid
    command = [*UNSHARE, sys.executable, "-m", "fleetui", "show", session, "--json"]
    sidecar = json.loads(subprocess.check_output(command, env=outside.env))
    assert (sidecar["state"], sidecar["pid"]) == ("unknown", None)
