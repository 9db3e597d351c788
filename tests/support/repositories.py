"""Real git repositories."""

import subprocess


def git(folder, *words):
    who = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    command = ["git", *who, "-C", folder, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def repository(parent):
    """It has one commit, which ignores `.env`."""
    git(parent, "init", "-b", "main", "shop")
    (parent / "shop/.gitignore").write_text(".env\n")
    git(parent / "shop", "add", ".")
    git(parent / "shop", "commit", "-m", "Begin")
    return parent / "shop"
