"""The places that alerts go to, through apprise, and how each is told that an incident is over."""

from hashlib import sha256
from typing import Any
from urllib.parse import quote

import requests
from apprise import Apprise

from fleetui import log
from fleetui.model.errors import UsageError

_LONGEST_KEY = 255
OPSGENIE_APIS = {
    "opsgenie": "https://api.opsgenie.com/v2/alerts",
    "opsgenie eu": "https://api.eu.opsgenie.com/v2/alerts",
    "jira": "https://api.atlassian.com/jsm/ops/integration/v2/alerts",
}


class Destination:
    """Any of apprise's URLs. The end of an incident is one more message to it."""

    keeps_incidents = False
    """It holds an incident open until that is closed under the same key."""

    def __init__(self, url: str) -> None:
        self.scheme = _scheme(url)
        self.takes_keys = "{key}" in url
        self._url = url

    def open(self, key: str, title: str, body: str) -> bool:
        return bool(Apprise(self.url_for(key)).notify(body, title, "failure", body_format="text"))

    def close(self, key: str, title: str, body: str) -> bool:
        return bool(Apprise(self.url_for(key)).notify(body, title, "success", body_format="text"))

    def url_for(self, key: str) -> str:
        if self.keeps_incidents and len(key) > _LONGEST_KEY:
            key = sha256(key.encode(errors="backslashreplace")).hexdigest()
        return self._url.replace("{key}", quote(key, safe=""))


class PagerDuty(Destination):
    """Left to itself, apprise would trigger a second incident for the end of the first."""

    keeps_incidents = True

    def __init__(self, url: str) -> None:
        super().__init__(_with_options(url, dedup="{key}", action="map", overflow="truncate"))


class Opsgenie(Destination):
    """Opsgenie, and Jira Service Management, which has its API.

    apprise closes only what the same process opened, and otherwise reports success with nothing
    sent. An incident outlasts a process, so it is closed here, by its alias.
    """

    keeps_incidents = True

    def __init__(self, url: str) -> None:
        super().__init__(_with_options(url, alias="{key}", action="new"))

    def close(self, key: str, title: str, body: str) -> bool:
        plugin: Any = Apprise.instantiate(self.url_for(key))
        api = OPSGENIE_APIS.get(f"{self.scheme} {plugin.region_name}") or OPSGENIE_APIS[self.scheme]
        try:
            answer = requests.post(
                f"{api}/{quote(plugin.alias, safe='')}/close",
                params={"identifierType": "alias"},
                json={"source": "fleetui", "note": body},
                headers={"Authorization": f"GenieKey {plugin.apikey}"},
                verify=plugin.verify_certificate,
                timeout=plugin.request_timeout,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            log.failure(f"closing an alert in {self.scheme}", type(error).__name__)
            return False
        return answer.status_code in (200, 202)


_BY_SCHEME: dict[str, type[Destination]] = {
    "pagerduty": PagerDuty,
    "opsgenie": Opsgenie,
    "jira": Opsgenie,
}


def destination(url: str, position: int) -> Destination:
    """`position` names a bad URL, which may hold a secret."""
    place = _BY_SCHEME.get(_scheme(url), Destination)(url)
    if (plugin := Apprise.instantiate(place.url_for("key"))) is None:
        raise UsageError(f"`alerts`: number {position} is not a URL that apprise knows")
    if isinstance(place, PagerDuty) and "dedup" not in plugin.template_args:
        raise UsageError("this apprise cannot resolve in PagerDuty: run `pip install -U apprise`")
    return place


def _scheme(url: str) -> str:
    return url.partition(":")[0].strip().lower()


def _with_options(url: str, **options: str) -> str:
    """These replace the URL's own, except one in which the user has already placed `{key}`."""
    base, _, query = url.partition("?")
    given = dict(pair.partition("=")[::2] for pair in query.split("&") if pair)
    given |= {name: value for name, value in options.items() if "{key}" not in given.get(name, "")}
    return f"{base}?{'&'.join(map('='.join, given.items()))}"
