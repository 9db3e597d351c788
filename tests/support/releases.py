"""Releases of the CLIs from npm, in `.tools/releases`.

`python -m tests.support.releases WHICH...` installs them, and prints `HARNESS=VERSION` for each.
WHICH is `oldest`, `pinned`, `newest` or `HARNESS=VERSION`.
"""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from fleetui.files import taking_turns
from fleetui.harnesses.measured import measured_version, read_contract

FOLDER = Path(__file__).parents[2] / ".tools/releases"
_UNPACK = """
const fs = require("fs"), [packed, program] = process.argv.slice(1);
fs.writeFileSync(program, require("zlib").brotliDecompressSync(fs.readFileSync(packed)));
"""


class Package(NamedTuple):
    name: str
    program: str
    """A glob under `node_modules`."""


PACKAGES = {
    "claude": Package("@anthropic-ai/claude-code", "@anthropic-ai/claude-code-*/claude"),
    "codex": Package("@openai/codex", "@openai/codex-*/vendor/*/*/codex"),
    "grok": Package("@xai-official/grok", "@xai-official/grok-*/bin/grok.br"),
}


def program(harness, version):
    """None if it is not installed."""
    link = FOLDER / f"{harness}-{version}" / harness
    return link.resolve() if link.exists() else None


def install(harness, version):
    """The packages' install scripts write to the user's home, so none is run."""
    if program(harness, version):
        return
    folder, package = FOLDER / f"{harness}-{version}", PACKAGES[harness]
    print(f"Installing {harness} {version} into {folder}.", file=sys.stderr)
    _npm("install", "--ignore-scripts", "--prefix", folder, f"{package.name}@{version}")
    found = min(folder.glob(f"node_modules/{package.program}"))  # glibc's sorts before musl's.
    if found.suffix == ".br":
        packed, found = found, found.with_suffix("")
        subprocess.run(["node", "-e", _UNPACK, packed, found], check=True)
    found.chmod(0o755)
    (folder / harness).symlink_to(found.relative_to(folder))


def chosen(which):
    """The harnesses and versions that a word on the command line stands for."""
    if "=" in which:
        return [tuple(which.split("="))]
    if which == "newest":
        return [(name, _npm("view", its.name, "version")) for name, its in PACKAGES.items()]
    key = {"oldest": "oldest", "pinned": "version"}[which]
    return [(name, read_contract(name)[key]) for name in PACKAGES]


def _npm(*arguments):
    return subprocess.check_output(["npm", "--loglevel=error", *arguments], text=True).strip()


if __name__ == "__main__":
    for release in dict.fromkeys(release for word in sys.argv[1:] for release in chosen(word)):
        harness, version = release
        if harness == "grok" or version != measured_version(harness):  # pip has the other two.
            with taking_turns(str(FOLDER)):
                install(harness, version)
        print("=".join(release))
