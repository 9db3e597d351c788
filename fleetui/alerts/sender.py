"""Wording alerts, and delivering them."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fleetui.alerts.incidents import CRASHES
from fleetui.model.errors import UsageError
from fleetui.model.text import count
from fleetui.model.update import Alert

if TYPE_CHECKING:
    from fleetui.alerts.destinations import Destination

_LINES = 20
_UNDELIVERED_KEPT = 50


class Notification(NamedTuple):
    """One message to a person, about one alert or several."""

    title: str
    body: str
    keys: Sequence[str]
    """The incidents that it opens or closes at a pager. A URL with `{key}` gets it for each."""
    clears: bool
    closes_nothing: bool = False
    """Some of a storm has cleared, and the incident that it opened goes on."""


def compose(alerts: Sequence[Alert], keys: Sequence[str], *, clears: bool) -> Notification:
    """One message for however many alerts."""
    kinds = Counter(alert.kind for alert in alerts)
    what = ", ".join(f"{number} {kind}" for kind, number in kinds.most_common())
    if len(alerts) == 1:
        what = _headline(alerts[0])
    # The rarest kinds come first, so that a storm of one kind hides no other.
    listed = sorted(alerts, key=lambda alert: kinds[alert.kind])[:_LINES]
    lines = [_line(alert, clears=clears) for alert in listed]
    if unlisted := len(alerts) - len(listed):
        lines.append(f"and {count(unlisted, 'other')}")
    title = f"fleetui: cleared: {what}" if clears else f"fleetui: {what}"
    return Notification(title, "\n".join(lines), keys or [alerts[0].key], clears, not keys)


def _headline(alert: Alert) -> str:
    """Its kind and where the trouble is, which need not be the host that noticed it."""
    if alert.store:
        return f"{alert.kind} in the {alert.store} store"
    host = alert.session_host if alert.ref else alert.host
    return f"{alert.kind} on {host}" if host else alert.kind


def _line(alert: Alert, *, clears: bool) -> str:
    said = f"{alert.summary} [{alert.key}]"
    if clears:
        return f"{'Recovered or acknowledged' if alert.key == CRASHES else 'No longer'}: {said}"
    return f"{said} Next: {alert.next_command}" if alert.next_command else said


class AlertSender:
    """Delivers to every URL in `alerts`. One that fails gets its messages later, and it alone."""

    def __init__(self, urls: Sequence[str]) -> None:
        try:
            from fleetui.alerts.destinations import destination
        except ModuleNotFoundError as error:
            raise UsageError("`alerts` needs apprise: run `pip install apprise`") from error
        self._undelivered = {
            destination(url, position): deque[Notification](maxlen=_UNDELIVERED_KEPT)
            for position, url in enumerate(dict.fromkeys(urls), 1)
        }

    @property
    def failing(self) -> list[str]:
        """The schemes of the destinations that are behind. The rest of a URL is its secret."""
        return [place.scheme for place, queue in self._undelivered.items() if queue]

    def has_takers(self, message: Notification) -> bool:
        return bool(self._takers(message))

    def deliver(self, message: Notification) -> bool:
        """False if nobody got it, in which case it is not kept."""
        takers = self._takers(message)
        for place, queue in takers.items():
            queue.append(message if place.takes_keys else message._replace(keys=message.keys[:1]))
        self.retry()
        if not all(takers.values()):
            return True
        for queue in takers.values():
            queue.pop()
        return False

    def retry(self) -> None:
        for place, queue in self._undelivered.items():
            while queue and _send(place, queue[0]):
                sent = queue.popleft()
                if rest := sent.keys[1:]:
                    queue.appendleft(sent._replace(keys=rest))

    def _takers(self, message: Notification) -> dict["Destination", deque[Notification]]:
        return {
            place: queue
            for place, queue in self._undelivered.items()
            if not (message.closes_nothing and place.keeps_incidents)
        }


def _send(place: "Destination", message: Notification) -> bool:
    send = place.close if message.clears else place.open
    return send(message.keys[0], message.title, message.body)
