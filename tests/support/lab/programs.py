"""Finding the real CLIs, and editing their settings."""

import contextlib
import importlib.util
import tomllib
from pathlib import Path

import tomlkit


def bundled(package, path):
    """A program that ships inside an installed Python package."""
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent / path if spec else None


@contextlib.contextmanager
def edit_toml(path):
    settings = tomllib.loads(path.read_text()) if path.exists() else {}
    yield settings
    path.write_text(tomlkit.dumps(settings))
