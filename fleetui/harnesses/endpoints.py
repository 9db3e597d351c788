"""The variables that choose an agent's endpoint, without whatever in them may be a login."""

import hashlib
import re

from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import Site

_URL = re.compile(r"(\w+://)(?:.*@)?([^/?#]*)([^?#]*)")


def endpoint_of(harness: Harness, site: Site) -> dict[str, str]:
    """In a form that is safe to keep and to show."""
    return {name: _shown(value) for name, value in harness.launching.endpoint(site).items()}


def _shown(value: str) -> str:
    """A URL may have a key in its user, its query or its path, so only its host is spelled out."""
    if not (url := _URL.match(value)):
        return value.rpartition("@")[2]
    path = url[3].strip("/")
    digest = f"/…{hashlib.sha256(path.encode(errors='replace')).hexdigest()[:8]}" if path else ""
    return f"{url[1]}{url[2]}{digest}".lower()
