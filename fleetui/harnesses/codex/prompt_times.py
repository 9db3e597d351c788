"""When a person last prompted a session, found from the end of its rollout."""

import os
import re
from functools import lru_cache

from fleetui.harnesses.confinement import confined_open
from fleetui.harnesses.reading import seconds

_PROMPT = re.compile(
    rb'\n\{"timestamp":"([^"]+)"[^\n]{0,800}?"type":"(?:UserMessage|user_message)"'
)
_BLOCK, _OVERLAP = 1 << 18, 1 << 10
_FURTHEST_BACK = 64 << 20


def last_prompt_at(path: str) -> float:
    """0 if it has had none, or none within reach."""
    status = os.stat(path)
    return _last_prompt_at(path, status.st_size, status.st_mtime_ns)


@lru_cache(256)
def _last_prompt_at(path: str, size: int, changed: int) -> float:
    with open(path, "rb", opener=confined_open) as rollout:
        for end in range(size, max(size - _FURTHEST_BACK, 0), -_BLOCK):
            rollout.seek(max(end - _BLOCK, 0))
            if stamps := _PROMPT.findall(rollout.read(_BLOCK + _OVERLAP)):
                return seconds(stamps[-1].decode(errors="replace")) or 0
    return 0
