"""`doctor`: whether this machine is fit to watch and to launch."""

from argparse import ArgumentParser, Namespace

from msgspec.structs import asdict

from fleetui.actions.doctor import examine
from fleetui.cli.output import print_json, say, show_progress
from fleetui.cli.parser import add_examples, add_json
from fleetui.engine.view import snapshot
from fleetui.model.plan import Check
from fleetui.model.text import count
from fleetui.sessions.refresh import ALARMS
from fleetui.state.context import Context


def doctor(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--probe",
        action="store_true",
        help="also try watching, locks and a PTY, and run each CLI offline in a scratch home",
    )
    add_json(parser)
    add_examples(parser, "doctor", "doctor --probe", "doctor --store redis://cache:6379 --json")
    parser.set_defaults(run=_run)


def _run(context: Context, arguments: Namespace) -> int:
    seen = snapshot(context, show_progress, scope=ALARMS)
    findings: list[tuple[str, Check]] = []
    for about, check in examine(context, seen, probing=arguments.probe):
        if not arguments.json:
            if not findings or findings[-1][0] != about:
                say(about)
            _print(check)
        findings.append((about, check))
    problems = sum(not check.ok for _, check in findings)
    if arguments.json:
        checks = [{"about": about, **asdict(check)} for about, check in findings]
        print_json({"ok": not problems, "checks": checks})
    else:
        notes = sum(check.warning for _, check in findings)
        say(f"\n{count(problems, 'problem')}, {count(notes, 'note')}")
    return 1 if problems else 0


def _print(check: Check) -> None:
    mark = "FAIL" if not check.ok else "note" if check.warning else "ok"
    say(f"  {mark:<6}{check.name:<12}{check.detail}")
    if check.fix:
        say(f"{'':<20}{check.fix}")
