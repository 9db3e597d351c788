"""Estimating cost where a harness gives none. Rates are kept in the index: the library is slow
to import."""

import os
import re
import time
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fleetui.harnesses.reading import SIZE_STEPS, UNKNOWN_SIZE, Tariff
from fleetui.model.session import Tokens
from fleetui.observe.indexing.index import Index

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Rates = tuple[float, float, float, float, float | None]
"""Dollars for one token: input, output, cache read, cache write, and a write that lasts an hour."""
Schedule = list[tuple[str, dict[int, Rates]]]
"""From each day on, the earliest first, the rates for each size of request that has known ones."""

_PROVIDERS = {r"(?:^|[./])anthropic\.": "aws", r"@\d{8}": "google", r"/": "openrouter"}
"""A cloud's price for a model may differ from its maker's. The form of the id says whose it is."""
_FIRST_DAY = "2000-01-01"


class Prices:
    """List prices for each model, looked up once."""

    def __init__(self, index: Index) -> None:
        spec = find_spec("genai_prices")
        installed_at = os.stat(spec.origin).st_mtime_ns if spec and spec.origin else 0
        self._memo = f"schedules-{installed_at}"
        self.edition = installed_at
        self.put_off_until = 0.0
        """Until this time, a price that would need the library is not known."""
        self._index = index
        self._schedules = index.memo(self._memo, dict[tuple[str, str], Schedule]) or {}

    def prepare(self) -> None:
        """Import the library now if it will be needed, while other processes are reading."""
        if not self._schedules:
            import_module("genai_prices")

    def estimate(self, usage: dict[Tariff, Tokens], default_model: str | None) -> float | None:
        """The cost at the list prices of the day; None if any of them is not known."""
        cost = 0.0
        for (model, day, size, variant, hour_cache), used in usage.items():
            rates = None
            for since, by_size in self._schedule(model or default_model or "", variant):
                if since <= day or not day:
                    rates = by_size.get(size)
            if rates is None or (cache_write := rates[4 if hour_cache else 3]) is None:
                return None
            cost += used.input * rates[0] + used.output * rates[1]
            cost += used.cache_read * rates[2] + used.cache_write * cache_write
        return round(cost, 6)

    def _schedule(self, model: str, variant: str) -> Schedule:
        if (model, variant) not in self._schedules:
            if time.time() < self.put_off_until:
                return []
            self._schedules[model, variant] = _look_up(model, variant) if model else []
            self._index.remember(self._memo, self._schedules)
        return self._schedules[model, variant]


def _look_up(name: str, variant: str) -> Schedule:
    from genai_prices import Usage, calc_price

    provider = next((id for form, id in _PROVIDERS.items() if re.search(form, name)), None)
    context = dict(pair.partition("=")[::2] for pair in variant.split(",") if pair)
    try:
        model = calc_price(Usage(), name, provider_id=provider).model
        days = _days_of_change(model, context)
        return [(day, _rates_on(day, name, provider, context)) for day in days]
    except (LookupError, ValueError):
        return []


def _days_of_change(model: "ModelInfo", context: dict[str, str]) -> list[str]:
    """The days from which it has had each of its prices."""
    from genai_prices.types import StartDateConstraint

    def day(constraint: object) -> str:
        if constraint is None:
            return _FIRST_DAY
        if not isinstance(constraint, StartDateConstraint):
            raise LookupError("its price goes by the time of day")
        return constraint.start_date.isoformat()

    prices = model.prices if isinstance(model.prices, list) else []
    days = {_FIRST_DAY, *(day(price.constraint) for price in prices)}
    if not context:
        return sorted(days)
    # For a variant that it has no price for, the library would give the standard one.
    variants = (variant for variant in model.price_variants or () if variant.when == context)
    offered = {day(variant.constraint) for variant in variants}
    return sorted(since for since in days | offered if offered and since >= min(offered))


def _rates_on(
    day: str, name: str, provider: str | None, context: dict[str, str]
) -> dict[int, Rates]:
    from datetime import datetime

    from genai_prices import Usage, calc_price
    from genai_prices.types import TieredPrices

    when = datetime.fromisoformat(f"{day}T12:00Z")
    listed = calc_price(
        Usage(), name, provider_id=provider, genai_request_timestamp=when, price_context=context
    ).model_price

    def rate(kind: str, size: int) -> float | None:
        price = getattr(listed, f"{kind}_mtok", None)
        if isinstance(price, TieredPrices):
            price = [price.base, *(tier.price for tier in price.tiers if tier.start <= size)][-1]
        return None if price is None else float(price) / 1e6

    def rates(size: int) -> Rates:
        fresh, read, written = (rate(kind, size) for kind in ("input", "cache_read", "cache_write"))
        fresh = fresh or 0  # A model with no price for its cache charges that as input.
        read, written = (fresh if price is None else price for price in (read, written))
        return fresh, rate("output", size) or 0, read, written, rate("cache_write_1h", size)

    tiers = listed.input_mtok.tiers if isinstance(listed.input_mtok, TieredPrices) else []
    if not all(tier.start in SIZE_STEPS or tier.start + 1 in SIZE_STEPS for tier in tiers):
        return {}  # The readers do not record which side of that size a request was on.
    return {size: rates(size) for size in (0, *SIZE_STEPS, *(() if tiers else [UNKNOWN_SIZE]))}
