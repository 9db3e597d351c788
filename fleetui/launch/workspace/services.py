"""Commands that start a session in place of its harness's CLI."""

import re

from fleetui.model.settings import Service, Settings
from fleetui.observe.paths import matches


def service_for(settings: Settings, harness: str, cwd: str) -> Service | None:
    fitting = (one for one in settings.services if one.harness in (None, harness))
    return next((one for one in fitting if matches(cwd, one.cwd)), None)


def fill(service: Service, **values: str) -> list[str]:
    """Each value stays within its argument, and is not itself searched for placeholders."""
    pattern = re.compile(rf"\{{({'|'.join(values)})\}}")
    return [pattern.sub(lambda found: values[found[1]], word) for word in service.command]
