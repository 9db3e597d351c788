"""Keys by name, as a terminal sends them."""

import re

from fleetui.model.errors import UsageError

_NAMED = {"enter": "\r", "escape": "\x1b", "tab": "\t", "shift+tab": "\x1b[Z", "space": " "}
_NAMED |= {"backspace": "\x7f"}
_ARROWS = {"up": "A", "down": "B", "right": "C", "left": "D"}
_CONTROL = re.compile(r"ctrl\+([a-z\\\]^_])")
_CTRL, _CAPS_LOCK, _NUM_LOCK = 4, 64, 128


def key_bytes(name: str, application_arrows: bool) -> bytes:
    """A named key, `ctrl+` and a letter, or one character."""
    word = name.lower()
    if word in _ARROWS:
        return f"\x1b{'O' if application_arrows else '['}{_ARROWS[word]}".encode()
    if control := _CONTROL.fullmatch(word):
        return _control_code(control[1])
    if len(name) == 1 or word in _NAMED:
        return _NAMED.get(word, name).encode()
    names = ", ".join([*_NAMED, *_ARROWS])
    raise UsageError(
        f"there is no key {name!r}; use one character, ctrl+c or the like, or: {names}"
    )


def detach_pattern(name: str) -> re.Pattern[bytes]:
    """Finds the key in each form it takes once an agent has asked for richer key reports."""
    control = _CONTROL.fullmatch(name.lower())
    if not control or control[1] in "ijm":
        fix = 'write it like detach_key = "ctrl+]", with a letter (not i, j or m) or \\ ] ^ _'
        raise UsageError(f"`detach_key` cannot be {name!r}; {fix}")
    code = ord(control[1])
    held = "|".join(str(1 + _CTRL + a + b) for a in (0, _CAPS_LOCK) for b in (0, _NUM_LOCK))
    kitty, xterm = rf"{code}(?::\d*)*;(?:{held})(?::1)?u", rf"27;{1 + _CTRL};{code}~"
    reports = rf"|\x1b\[(?:{kitty}|{xterm})".encode()
    return re.compile(re.escape(_control_code(control[1])) + reports)


def _control_code(character: str) -> bytes:
    return bytes([ord(character) & 0x1F])
