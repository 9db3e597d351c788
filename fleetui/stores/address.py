"""Taking apart the URL of a server. No message here repeats any of it: it may hold a password."""

from urllib.parse import parse_qsl, unquote, urlsplit

_LOOPBACK = ("127.0.0.1", "::1", "[::1]")


def take_options(url: str, *names: str) -> tuple[str, dict[str, str]]:
    """The URL without fleetui's own query options, which a driver would refuse, and those."""
    server, _, query = url.partition("?")
    pairs = query.split("&") if query else []
    ours = [pair for pair in pairs if unquote(pair.partition("=")[0]) in names]
    theirs = "&".join(pair for pair in pairs if pair not in ours)
    _check(url)
    options = dict(parse_qsl("&".join(ours).replace("+", "%2B"), keep_blank_values=True))
    return f"{server}?{theirs}" if theirs else server, options


def _check(url: str) -> None:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    if not parts or not url.startswith(f"{parts.scheme}://"):
        raise ValueError("it is not a URL such as scheme://user:password@host:port/name")
    if ":" in parts.netloc and "@" in url and "@" not in parts.netloc:
        raise ValueError("percent-encode the password (/ is %2F, ? is %3F, # is %23, @ is %40)")


def host_name(host: str) -> str:
    """One spelling for a host, so that two URLs for one store have one identity."""
    return "localhost" if host in _LOOPBACK else host if host.startswith("/") else host.lower()
