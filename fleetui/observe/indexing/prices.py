"""Estimating cost where a harness gives none. Rates are kept in the index: the library is slow
to import."""

import os
from importlib import import_module
from importlib.util import find_spec

from fleetui.model.session import Tokens
from fleetui.observe.indexing.index import Index

Rates = tuple[float, float, float, float]
"""Dollars for one token: input, output, cache read, cache write."""


class Prices:
    """List prices for each model, looked up once."""

    def __init__(self, index: Index) -> None:
        spec = find_spec("genai_prices")
        installed_at = os.stat(spec.origin).st_mtime_ns if spec and spec.origin else 0
        self._memo = f"rates-{installed_at}"
        self._index = index
        self._rates = index.memo(self._memo, dict[str, Rates | None]) or {}

    def prepare(self) -> None:
        """Import the library now if it will be needed, while other processes are reading."""
        if not self._rates:
            import_module("genai_prices")

    def estimate(self, usage: dict[str, Tokens], default_model: str | None) -> float | None:
        """The cost at list prices; None if any model's price is not known."""
        cost = 0.0
        for model, used in usage.items():
            rates = self._rates_of(model or default_model or "")
            if rates is None:
                return None
            cost += used.input * rates[0] + used.output * rates[1]
            cost += used.cache_read * rates[2] + used.cache_write * rates[3]
        return round(cost, 6)

    def _rates_of(self, model: str) -> Rates | None:
        if model not in self._rates:
            self._rates[model] = _look_up(model) if model else None
            self._index.remember(self._memo, self._rates)
        return self._rates[model]


def _look_up(model: str) -> Rates | None:
    from genai_prices import Usage, calc_price

    def price(**tokens: int) -> float:
        return float(calc_price(Usage(**tokens), model).total_price)

    try:
        return (
            price(input_tokens=1),
            price(output_tokens=1),
            price(input_tokens=1, cache_read_tokens=1),
            price(input_tokens=1, cache_write_tokens=1),
        )
    except (LookupError, ValueError):
        return None
