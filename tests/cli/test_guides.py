"""The two guides work as typed, on real CLIs and the real SDK."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.repositories import git
from tests.support.servers import PASSWORD, RedisServer

DOCS = Path(__file__).parents[2] / "docs"


def follow(guide, folder, **swaps):
    """Run its commands in one shell, and return all that they print."""
    blocks = re.findall(r"(<!-- not run -->\s*)?```sh\n(.*?)```", guide, re.S)
    script = "".join(block for is_left_out, block in blocks if not is_left_out)
    script = re.sub(r"(?m)^(.*?) +# exits 1$", r"\1 && exit 9 || test $? = 1", script)
    for typed, here in swaps.items():
        script = script.replace(typed, here)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-exc", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("harness", ["claude"])
def test_a_service_loses_a_turn_and_gets_it_back(lab, harness, home):
    guide = (DOCS / "guide-service.md").read_text()
    (folder := home / "service").mkdir()
    (folder / "agent.py").write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    with RedisServer() as server:
        said = follow(
            guide, folder, **{"localhost:6379": f"default:{PASSWORD}@127.0.0.1:{server.port}"}
        )
    for promised in ("synced", "refuses writes", "dropped", "Next: ", "1 outage. 1 session hit"):
        assert promised in said
    assert re.search(r"1 turn dropped, 1 healed.*@testhost", said, re.S)
    assert lab.shown("What is my order").prompts == [
        *("My order number is 41", "Sorry, it is 42", "What is my order number?")
    ]


def test_a_ticket_goes_from_new_to_finish(lab, harness):
    repo = lab.repo()
    said = follow(
        (DOCS / "guide-worktrees.md").read_text(), repo, **{"new claude": f"new {harness}"}
    )
    assert "echo: Describe this repository" in said and "say that in one line" in said
    assert lab.shown("anything left").prompts == [
        *("Describe this repository", "Now say that in one line", "Is there anything left to do?")
    ]
    assert "T-1" in git(repo, "branch") and "T-1" not in git(repo, "worktree", "list")
