"""Telling an argument that holds a login, whichever harness or MCP server it is for."""

import re

_NAME = (
    r"(api_?key|(?<!env)[_-]key|token|secret|passw(or)?d|credentials?|cookie|[_-]pat"
    r"|auth(orization)?|custom_headers)"
)
_LITERAL = r"""(?!(bearer\s+)?\$\{?[a-z_]|(true|false|null)\b)[^\s"',{\[]"""
"""The start of a value that is not a variable's name, a switch or a table."""
_LOGIN = re.compile(
    rf"""
      {_NAME} (["']?\s*= | ["']\s*:) \s*["']? {_LITERAL}  # In TOML, JSON or a URL's query
    | (^|["']) --[\w-]* {_NAME} ["']?[\s,]+["']? (?!-) {_LITERAL}  # After a flag
    | authorization: \s* (bearer|basic|token) \s+ {_LITERAL}
    | x-[\w-]* {_NAME} : \s* {_LITERAL}
    | \bbearer \s+ [\w.~+/-]{{16}}
    | \bhttp_headers ["']?\s* [.=]
    | :// [^\s/:@"']* : {_LITERAL} [^\s/@"']* @
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NAMES_OF_VARIABLES = re.compile(r"""env_http_headers (\s*=\s*\{[^}]*\} | \.[^,}]*)""", re.VERBOSE)


def holds_a_login(text: str) -> bool:
    return _LOGIN.search(_NAMES_OF_VARIABLES.sub("", text)) is not None
