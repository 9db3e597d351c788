"""A TypeScript service that has installed clients/typescript from its packed tarball."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.servers import NotInstalled

_ROOT = Path(__file__).parents[3]
CLIENT = _ROOT / "clients/typescript"
_MODULES = _ROOT / ".tools/typescript/node_modules"
_STRICT = ("--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node")


def build_service(folder):
    """Returns the service's folder, with `pod.js` checked against the real SDK's types."""
    if not (_MODULES / "@anthropic-ai/claude-agent-sdk").exists():
        raise NotInstalled("sudo apt-get install npm, and run scripts/test")
    package, service = folder / "package", folder / "service"
    shutil.copytree(CLIENT, package, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (package / "node_modules").symlink_to(_MODULES)
    run(package, "npm", "pack", "--offline")
    service.mkdir()
    (service / "package.json").write_text('{"type": "module"}')
    run(service, "npm", "install", "--offline", "--no-audit", *package.glob("*.tgz"))
    for name in ("@anthropic-ai", "@types", "redis"):
        (service / "node_modules" / name).symlink_to(_MODULES / name)
    shutil.copy(Path(__file__).with_name("pod.ts"), service)
    compile_strictly(service, "pod.ts")
    return service


def compile_strictly(service, name):
    run(service, _MODULES / ".bin/tsc", *_STRICT, name)


def run(folder, *command):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder.parent), "TMPDIR": str(folder.parent)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
