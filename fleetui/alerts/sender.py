"""Wording alerts, and delivering them through apprise."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from fleetui.model.errors import UsageError
from fleetui.model.text import count
from fleetui.model.update import Alert

_LINES = 20
_UNDELIVERED_KEPT = 50


class Notification(NamedTuple):
    """One message to a person, about one alert or several."""

    title: str
    body: str
    keys: Sequence[str]
    """The incidents that it opens or closes at a pager. A URL with `{key}` gets it for each."""
    clears: bool


def compose(alerts: Sequence[Alert], keys: Sequence[str], *, clears: bool) -> Notification:
    """One message for however many alerts."""
    kinds = Counter(alert.kind for alert in alerts)
    what = ", ".join(f"{number} {kind}" for kind, number in kinds.most_common())
    if len(alerts) == 1:
        what = " on ".join(filter(None, (alerts[0].kind, alerts[0].host)))
    # The rarest kinds come first, so that a storm of one kind hides no other.
    listed = sorted(alerts, key=lambda alert: kinds[alert.kind])[:_LINES]
    title, lead = (f"cleared: {what}", "No longer: ") if clears else (what, "")
    lines = [f"{lead}{alert.summary} [{alert.key}]" for alert in listed]
    if unlisted := len(alerts) - len(listed):
        lines.append(f"and {count(unlisted, 'other')}")
    return Notification(f"fleetui: {title}", "\n".join(lines), keys, clears)


class AlertSender:
    """Delivers to every URL in `alerts`. One that fails gets its messages later, and it alone."""

    def __init__(self, urls: Sequence[str]) -> None:
        try:
            from apprise import Apprise
        except ModuleNotFoundError as error:
            raise UsageError("`alerts` needs apprise: run `pip install apprise`") from error
        self._apprise = Apprise
        for position, url in enumerate(urls, 1):
            if not Apprise().add(url.replace("{key}", "key")):
                raise UsageError(f"`alerts`: number {position} is not a URL that apprise knows")
        self._undelivered = {url: deque[Notification](maxlen=_UNDELIVERED_KEPT) for url in urls}

    @property
    def failing(self) -> list[str]:
        """The schemes of the destinations that are behind. The rest of a URL is its secret."""
        return [url.partition(":")[0] for url, queue in self._undelivered.items() if queue]

    def deliver(self, message: Notification) -> bool:
        """False if nobody got it, in which case it is not kept."""
        for url, queue in self._undelivered.items():
            queue.append(message if "{key}" in url else message._replace(keys=message.keys[:1]))
        self.retry()
        if not all(self._undelivered.values()):
            return True
        for queue in self._undelivered.values():
            queue.pop()
        return False

    def retry(self) -> None:
        for url, queue in self._undelivered.items():
            while queue and self._send(url, queue[0]):
                sent = queue.popleft()
                if rest := sent.keys[1:]:
                    queue.appendleft(sent._replace(keys=rest))

    def _send(self, url: str, message: Notification) -> bool:
        sender = self._apprise(url.replace("{key}", quote(message.keys[0], safe="")))
        kind = "success" if message.clears else "failure"
        return bool(sender.notify(message.body, message.title, kind, body_format="text"))
