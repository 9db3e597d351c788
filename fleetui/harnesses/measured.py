"""Each harness's `contract.toml` as plain data, for callers that cannot wait for pydantic."""

import os
import tomllib
from functools import cache
from typing import Any

from fleetui.harnesses import HARNESSES

ID_AT_START = "an id at its start"
"""In `since`. Without it, a new session cannot be seen until it has had a prompt."""


@cache
def read_contract(harness: str) -> dict[str, Any]:
    """Raises `Refused` for a harness that has none."""
    try:
        with open(os.path.join(os.path.dirname(__file__), harness, "contract.toml"), "rb") as file:
            return tomllib.load(file)
    except FileNotFoundError:
        raise HARNESSES[harness].refusal("start them without a contract.toml") from None


def measured_version(harness: str) -> str:
    return str(read_contract(harness)["version"])


def is_before(version: str, other: str) -> bool:
    return [*map(int, version.split("."))] < [*map(int, other.split("."))]


def lacking(harness: str, version: str) -> dict[str, str]:
    """What this release does not have yet, each with the first release that does."""
    since = read_contract(harness).get("since", {})
    return {name: first for name, first in since.items() if is_before(version, first)}
