"""Keys by name, as a terminal sends them."""

import re

from fleetui.model.errors import UsageError

_NAMED = {"enter": "\r", "escape": "\x1b", "tab": "\t", "shift+tab": "\x1b[Z", "space": " "}
_NAMED |= {"backspace": "\x7f", "delete": "\x1b[3~", "pageup": "\x1b[5~", "pagedown": "\x1b[6~"}
_ARROWS = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_CONTROL = re.compile(r"ctrl\+([a-z\\\]^_])")
_CTRL, _CAPS_LOCK, _NUM_LOCK = 4, 64, 128


def is_key(name: str) -> bool:
    word = name.lower()
    return len(name) == 1 or word in _NAMED or word in _ARROWS or bool(_CONTROL.fullmatch(word))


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
    control = _CONTROL.fullmatch(name.lower())
    if not control or control[1] in "ijm":
        fix = 'write it like detach_key = "ctrl+]", with a letter (not i, j or m) or \\ ] ^ _'
        raise UsageError(f"`detach_key` cannot be {name!r}; {fix}")
    return control_pattern(control[1])


def control_pattern(character: str) -> re.Pattern[bytes]:
    """Finds Ctrl and this key in each form it takes once an agent has asked for richer reports."""
    code = ord(character)
    held = "|".join(str(1 + _CTRL + a + b) for a in (0, _CAPS_LOCK) for b in (0, _NUM_LOCK))
    kitty, xterm = rf"{code}(?::\d*)*;(?:{held})(?::1)?u", rf"27;{1 + _CTRL};{code}~"
    reports = rf"|\x1b\[(?:{kitty}|{xterm})".encode()
    return re.compile(re.escape(_control_code(character)) + reports)


def _control_code(character: str) -> bytes:
    return bytes([ord(character) & 0x1F])


def as_paste(text: bytes) -> bytes:
    return b"\x1b[200~%b\x1b[201~" % text
