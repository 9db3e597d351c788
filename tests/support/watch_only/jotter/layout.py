"""`jottings/<id>.jsonl`."""

import os
from collections.abc import Sequence

from fleetui.harnesses.layout import Place

HOME_VARIABLE = "JOTTER_HOME"
HOME_FOLDER = ".jotter"
TEMPORARY_HOMES: tuple[str, ...] = ("jotter-*",)
FOLDERS: tuple[str, ...] = ("jottings",)
REGISTRIES: tuple[str, ...] = ()
_PROJECT = "fleetui.jotter"
STORE_PROJECT: str | None = _PROJECT
SPARE_TRANSCRIPT: str | None = None


def is_home(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, "jottings"))


def descends(names: Sequence[str]) -> bool:
    return len(names) == 1


def place(names: Sequence[str]) -> Place | None:
    is_session = len(names) == 2 and names[0] in FOLDERS and names[1].endswith(".jsonl")
    return Place(_PROJECT, names[1].removesuffix(".jsonl")) if is_session else None


def owner(path: str) -> str | None:
    return None


def stored_kind(part: str) -> str | None:
    return None


def retention(home: str) -> float | None:
    return None
