"""Commands that start a session in place of its harness's CLI."""

import re

from fleetui.model.settings import Service, Settings
from fleetui.observe.paths import matches


def service_for(settings: Settings, harness: str, cwd: str) -> Service | None:
    fitting = (service for service in settings.services if service.harness in (None, harness))
    return next((service for service in fitting if matches(cwd, service.cwd)), None)


def fill(service: Service, **values: str) -> list[str]:
    """Each value stays within its argument, and is not itself searched for placeholders."""
    pattern = re.compile(rf"\{{({'|'.join(values)})\}}")
    return [pattern.sub(lambda found: values[found[1]], word) for word in service.command]
