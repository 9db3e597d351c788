"""Each harness's `contract.toml` as plain data, for callers that cannot wait for pydantic."""

import os
import tomllib
from functools import cache
from typing import Any


@cache
def read_contract(harness: str) -> dict[str, Any]:
    with open(os.path.join(os.path.dirname(__file__), harness, "contract.toml"), "rb") as file:
        return tomllib.load(file)


def measured_version(harness: str) -> str:
    return str(read_contract(harness)["version"])
