"""What happens in a schedule. A seed decides all of it."""

from dataclasses import dataclass
from random import Random

PODS = 3
_STEPS = {"turn": 8, "two turns": 2, "compact": 2, "rewind": 3, "race": 3, "kill": 2}
_ORDINARY = ("turn", "two turns", "compact", "rewind", "kill")
_FAULTS = {None: 5, "drop": 2, "delay": 2, "repeat": 1}


@dataclass(frozen=True)
class Step:
    kind: str
    pod: int
    work: str
    """A word for the stand-in model: a tool call, a subagent, or nothing."""
    fault: str | None
    """What happens to the request's batches. `delay` and `repeat` land `lag` steps later."""
    lag: int
    choice: float
    """Picks the turn that a rewind goes back to, or which of two turns has the fault."""


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    flush: str
    is_ordinary: bool
    """Nothing goes wrong in it, so nothing may be raised."""


def plan(seed):
    random = Random(seed)
    is_ordinary = random.random() < 0.2
    kinds = {kind: _STEPS[kind] for kind in _ORDINARY} if is_ordinary else _STEPS

    def pick(weights):
        return random.choices(list(weights), list(weights.values()))[0]

    def step(kind, may_fail):
        work = random.choice(["", "", "TOOL", "TOOL", "SUBAGENT"])
        fault = pick(_FAULTS) if may_fail and kind != "kill" else None
        return Step(
            kind, random.randrange(PODS), work, fault, random.randint(0, 2), random.random()
        )

    rest = (step(pick(kinds), not is_ordinary) for _ in range(random.randint(3, 6)))
    return Plan((step("turn", False), *rest), pick({"batched": 3, "eager": 1}), is_ordinary)
