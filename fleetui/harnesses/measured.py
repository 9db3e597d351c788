"""Each harness's `contract.toml` as plain data, for callers that cannot wait for pydantic."""

import os
import tomllib
from functools import cache
from typing import Any

from fleetui.harnesses import HARNESSES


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
