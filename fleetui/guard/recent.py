"""Memory for each session that a service has served lately, and that does not grow for ever."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")
_KEPT = 20_000


class Recent(OrderedDict[K, V]):
    """A dict that forgets what was set longest ago."""

    def __setitem__(self, key: K, value: V) -> None:
        self.pop(key, None)
        super().__setitem__(key, value)
        if len(self) > _KEPT:
            self.popitem(last=False)
