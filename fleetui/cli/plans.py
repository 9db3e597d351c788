"""Printing a launch for a person."""

import shlex

from fleetui.cli.output import say, warn
from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.plan import Check, Plan

_SCREEN_LINES = 15
_INDENT = " " * 20


def exit_code(plan: Plan) -> int:
    return 0 if plan.ok else Refused.exit_code if plan.failures else FleetuiError.exit_code


def print_plan(plan: Plan, *, in_full: bool) -> None:
    """In full, all that would be done. Otherwise what came of it, and what a person should know."""
    if in_full:
        for check in plan.checks:
            say(_check(check))
        for step in plan.steps if plan.ok else ():
            say(f"first: {step}")
        if plan.argv:
            say(f"{'would run' if plan.ok else 'refused'}: {shlex.join(plan.argv)}")
        return
    if plan.failures:
        warn(f"fleetui: {plan.action} was refused, and started nothing")
    for check in plan.checks:
        if check.warning or not check.ok:
            warn(_check(check))
    if plan.error:
        shown = [line for line in (plan.screen or "").splitlines() if line.strip()]
        warn("\n  | ".join([f"fleetui: {plan.error}", *shown[-_SCREEN_LINES:]]))
    elif plan.ok:
        branch = f", on {plan.branch} from {plan.base}" if plan.base else ""
        say(f"{plan.harness} {plan.id or plan.run} is running in {plan.cwd}{branch}")
        if plan.id is None:
            say(f"It has no session until its first prompt: `fleetui attach {plan.run}`")


def _check(check: Check) -> str:
    mark = "FAILED" if not check.ok else "note" if check.warning else "ok"
    fix = f"\n{_INDENT}{check.fix}" if check.fix else ""
    return f"{f'{mark:<8}{check.name} ':<{len(_INDENT)}}{check.detail}{fix}"
