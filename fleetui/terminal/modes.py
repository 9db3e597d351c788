"""The modes that a program has set in its terminal, to repeat or undo them in another."""

import re
from collections.abc import Callable

from fleetui.terminal.sequences import parameters

APPLICATION_ARROWS, WRAP, CURSOR, BRACKETED_PASTE = 1, 7, 25, 2004
ALTERNATE_SCREENS = frozenset({47, 1047, 1049})
_MOUSE = (9, 1000, 1002, 1003, 1005, 1015, 1006, 1016)
_BLINK, _FOCUS, _WHEEL_ARROWS = 12, 1004, 1007
_SYNCHRONISED, _THEME_REPORTS, _SIZE_REPORTS = 2026, 2031, 2048
_DEFAULTS = dict.fromkeys((WRAP, CURSOR, _WHEEL_ARROWS), True) | dict.fromkeys(
    (APPLICATION_ARROWS, BRACKETED_PASTE, _BLINK, _FOCUS, _THEME_REPORTS, _SIZE_REPORTS, *_MOUSE),
    False,
)
_KEYBOARD_DEPTH = 8
_TITLE_LIMIT = 256

_MODE_OR_QUESTION = re.compile(
    r"\x1b(?:\[(?P<csi>[<-?][0-9;]{0,64}+(?:\$p|[a-z])|[0-9]{0,2}+(?:[cnt]| q))"
    r"|\](?P<osc>[0-9]{1,3}+(?:;[^\x07\x18\x1a\x1b]*+)?)(?:\x07|\x1b\\)|(?P<escape>[=>c]))"
)
"""The few sequences that set a mode or ask a question. Finding them costs no rendering."""


class Modes:
    """The modes, keyboard flags and title that some output has set."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.title = ""
        self.alternate = False
        self._switched: dict[int, bool] = {}
        self._settings: dict[str, tuple[str, str]] = {}
        """By name: the sequence that made a setting, and the one that undoes it."""
        self._keyboards: dict[bool, list[int]] = {False: [], True: []}
        """The kitty protocol's stack of flags, of which each screen has its own."""

    def is_on(self, mode: int) -> bool | None:
        """None for a mode that is not followed."""
        if mode in ALTERNATE_SCREENS:
            return self.alternate
        return self._switched.get(mode, _DEFAULTS.get(mode))

    def follow(self, text: str, then: Callable[[re.Match[str]], None] | None = None) -> None:
        """Follow some output, and pass each mode change or question in it to `then`."""
        for found in _MODE_OR_QUESTION.finditer(text):
            if csi := found["csi"]:
                self._take_csi(csi, found[0])
            elif osc := found["osc"]:
                self._take_osc(osc, found[0])
            elif found["escape"] == "c":
                self._reset()
            else:
                self._settings["keypad"] = found[0], "\x1b>"
            if then:
                then(found)

    def _take_csi(self, body: str, sequence: str) -> None:
        kind, numbers = body[0] + body[-1], parameters(body[1:-1])
        keyboard = self._keyboards[self.alternate]
        if kind in ("?h", "?l"):
            for mode in numbers:
                if mode in ALTERNATE_SCREENS:
                    self.alternate = kind == "?h"
                elif mode in _DEFAULTS:
                    # The order is kept, since of several mouse modes the last one counts.
                    self._switched.pop(mode, None)
                    self._switched[mode] = kind == "?h"
        elif kind == ">u":
            keyboard[:] = [*keyboard, numbers[0]][-_KEYBOARD_DEPTH:]
        elif kind == "<u":
            del keyboard[-(numbers[0] or 1) :]
        elif kind == "=u":
            flags, how, now = numbers[0], [*numbers, 1][1], [0, *keyboard][-1]
            keyboard[-1:] = [{2: now | flags, 3: now & ~flags}.get(how, flags)]
        elif kind == ">m" and numbers[0] == 4:
            self._settings["other keys"] = sequence, "\x1b[>4m"
        elif body.endswith(" q"):
            self._settings["cursor shape"] = sequence, "\x1b[0 q"

    def _take_osc(self, body: str, sequence: str) -> None:
        code, _, value = body.partition(";")
        if code in ("0", "2"):
            self.title = value[:_TITLE_LIMIT]
        elif code in ("10", "11", "12") and value != "?":
            self._settings[code] = sequence, f"\x1b]1{code}\x07"
        elif code in ("110", "111", "112"):
            self._settings.pop(code[1:], None)

    def replay(self) -> str:
        """Brings a fresh terminal to this state."""
        main, alternate = (
            "".join(f"\x1b[>{n}u" for n in flags) for flags in self._keyboards.values()
        )
        return "".join(
            (
                main,
                "\x1b[?1049h" + alternate if self.alternate else "",
                *(_switch(mode, on) for mode, on in self._switched.items()),
                *(made for made, _ in self._settings.values()),
                f"\x1b]2;{self.title}\x07" if self.title else "",
            )
        )

    def undo(self) -> str:
        """Brings a terminal in this state back to how a shell expects it."""
        main, alternate = ("\x1b[<u" * len(flags) for flags in self._keyboards.values())
        return "".join(
            (
                _switch(_SYNCHRONISED, False),
                *(_switch(mode, _DEFAULTS[mode]) for mode in self._switched),
                *(undo for _, undo in self._settings.values()),
                alternate + "\x1b[?1049l" if self.alternate else "",
                main,
            )
        )


def _switch(mode: int, on: bool) -> str:
    return f"\x1b[?{mode}{'h' if on else 'l'}"
