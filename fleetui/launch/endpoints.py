"""Whether a session would go on at the endpoint that it was launched with."""

from collections.abc import Collection, Iterator, Mapping

from fleetui.harnesses.endpoints import endpoint_of
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import Site
from fleetui.launch.invocation import Invocation
from fleetui.model.plan import Check


def check_endpoint(harness: Harness, site: Site, invocation: Invocation) -> Iterator[Check]:
    """A failure's detail becomes an event, so the addresses are only in its fix."""
    in_force, supplied = harness.launching.endpoint(site), invocation.variables
    from_settings = {name for name, value in in_force.items() if value != site.env.get(name)}
    if overruled := sorted(from_settings & supplied.keys()):
        detail = f"{harness.title}'s settings overrule the profile's {', '.join(overruled)}."
        yield Check("endpoint", False, detail, "Take it out of those settings, or of the profile.")
        return
    if invocation.last is None or (before := invocation.last.endpoint) is None:
        return
    now = endpoint_of(harness, site)
    differing = {name for name in {*before, *now} if before.get(name) != now.get(name)}
    if unmeant := differing - supplied.keys() - from_settings:
        detail = f"Its last run had another {', '.join(sorted(unmeant))}, and no profile sets it."
        fix = f"{_changes(unmeant, before, now)} Set it as it was, or choose with --profile."
        yield Check("endpoint", False, detail, fix, option="profile")
    elif differing:
        yield Check("endpoint", True, _changes(differing, before, now), warning=True)


def _changes(names: Collection[str], before: Mapping[str, str], now: Mapping[str, str]) -> str:
    return " ".join(
        f"{name} was {before.get(name, 'unset')}, and is now {now.get(name, 'unset')}."
        for name in sorted(names)
    )
