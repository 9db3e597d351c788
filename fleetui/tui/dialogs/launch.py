"""A launch's plan: each check, the exact command, and a key for whatever a person can settle."""

import asyncio
import shlex
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace
from textual import on, work
from textual.content import Content
from textual.suggester import SuggestFromList
from textual.widget import Widget
from textual.widgets import Input, Static, TextArea

from fleetui.actions.operators import Operator
from fleetui.model.errors import FAILURES, explain
from fleetui.model.plan import Check, Option, Plan, Request
from fleetui.model.settings import NO_PROFILE
from fleetui.tui.dialogs.dialog import CANCEL, Choice, Dialog, Field
from fleetui.tui.dialogs.lines_field import LinesField, LinesInput
from fleetui.tui.styling import ACCENT, ERROR, KEY, MUTED, SUCCESS, WARNING, styled
from fleetui.tui.widgets import LabelledLines

_REMEDIES: dict[Option, dict[Choice, dict[str, Any]]] = {
    "trust": {Choice("t", "Trust the folder"): {"trust": True}},
    "side": {
        Choice("l", "Use the local copy"): {"side": "local"},
        Choice("s", "Use the store's"): {"side": "store"},
    },
    "take_over": {Choice("T", "Take it over"): {"take_over": True}},
    "no_lease": {Choice("N", "Go without a lease"): {"no_lease": True}},
}
_SWITCHES = {"worktree": ("w", "New worktree"), "isolate": ("i", "Own home")}
_SWITCHES_OF = {"new": ("worktree", "isolate"), "fork": ("worktree",)}
_TICKET_HINTS = {
    False: "optional; a name for the work, which runs in that folder",
    True: "the new worktree is named after it",
}
_COPY = Choice("c", "Copy command")
_FORK = Choice("f", "Fork it instead")
_TYPING_PAUSE = 0.1


class LaunchDialog(Dialog[Request]):
    """Its result is the request as the person has amended it. Its checks have passed."""

    def __init__(self, title: str, request: Request, operator: Operator) -> None:
        super().__init__(title)
        self.request = request
        self.plan: Plan | None = None
        self._operator = operator
        self._go_once_checked = False
        self._changes: dict[Choice, dict[str, Any]] = {}
        self._report = LabelledLines()
        self._command = Static(styled(("Checking…", MUTED)), id="command")
        self._profile = Field("Profile")
        self._fields: dict[str, Field | LinesField] = {
            "cwd": Field("Folder", "where to run in place of its own folder", request.cwd or ""),
            "home": Field("Home", "the harness home to run in"),
            "ticket": Field("Ticket", _TICKET_HINTS[False]),
            "branch": Field("Branch", "optional; the ticket's name. A remote's is tracked"),
            "base": Field("Base", "optional; the repository's default branch"),
            "profile": self._profile,
            "prompt": LinesField(
                "Prompt", "optional; shift+tab to type one, ctrl+j for a new line"
            ),
        }
        self._fields["cwd"].display = request.action in ("new", "continue")
        self._fields["home"].display = self._profile.display = False
        self._show_worktree_fields()

    def _show_worktree_fields(self) -> None:
        has_worktree, ticket = self.request.worktree, self._fields["ticket"]
        ticket.display = has_worktree or self.request.action == "new"
        ticket.input.placeholder = _TICKET_HINTS[has_worktree]
        self._fields["branch"].display = self._fields["base"].display = has_worktree

    def _typed(self) -> dict[str, Any]:
        """A field that has been hidden again asks for nothing."""
        return {name: field.text if field.display else None for name, field in self._fields.items()}

    @property
    def _go(self) -> Choice:
        action = self.request.action
        return Choice("y", "Start" if action == "new" else action.capitalize())

    @property
    def _is_typing(self) -> bool:
        return isinstance(self.focused, Input | TextArea)

    def body(self) -> Sequence[Widget]:
        return [self._report, self._command]

    def fields(self) -> Sequence[Widget]:
        return list(self._fields.values())

    def on_mount(self) -> None:
        self.offer([CANCEL], CANCEL)
        self._amend({})

    @on(Input.Changed)
    @on(TextArea.Changed)
    def _take_typing(self) -> None:
        typed = self._typed()
        if replace(self.request, **typed) != self.request:
            self._amend(typed)

    @on(Input.Submitted)
    @on(LinesInput.Submitted)
    def _submit(self) -> None:
        self._take_typing()  # Enter can arrive ahead of the news of the last key.
        self._go_once_checked = self.plan is None
        self.chosen(self._go)

    def chosen(self, choice: Choice) -> None:
        if choice in self._changes:
            self.request = replace(self.request, **self._changes[choice])
            self._show_worktree_fields()
            if self._changes[choice].get("worktree") and not self.request.ticket:
                self.set_focus(self._fields["ticket"].input)
            self._amend(self._typed())
        elif choice == _FORK:
            if self.plan:
                self.request = self.plan.as_fork(self.request)
                self._amend({})
        elif self.plan and choice == _COPY:
            self.app.copy_to_clipboard(command_line(self.plan))
            self.notify("The command is on the clipboard.")
        elif self.plan and self.plan.ok:
            self.answer(self.request)

    def _amend(self, changes: dict[str, Any]) -> None:
        self.request, self.plan = replace(self.request, **changes), None
        self._go_once_checked = False
        self._check()

    @work(exclusive=True)
    async def _check(self) -> None:
        if self._is_typing:
            await asyncio.sleep(_TYPING_PAUSE)
        try:
            plan = await asyncio.to_thread(self._operator.plan, self.request)
        except FAILURES as error:
            failed = Check("request", False, explain(error))
            plan = Plan(ok=False, action=self.request.action, checks=[failed])
        self._report.update(describe(plan))
        refusal = styled(("Refused. Nothing has been started.", f"bold {ERROR}"))
        self._command.update(
            styled(("$ ", MUTED), (command_line(plan), ACCENT)) if plan.ok else refusal
        )
        for check in plan.failures:
            if check.option in self._fields:
                self._fields[check.option].display = True
        self._offer_profiles(plan)
        self._offer_for(plan)
        self.plan = plan
        if self._go_once_checked:
            self.chosen(self._go)

    def _offer_profiles(self, plan: Plan) -> None:
        if plan.profiles and not self.request.profile:
            names = [*plan.profiles, NO_PROFILE]
            usual = plan.profile or NO_PROFILE
            others = ", ".join(name for name in names if name != usual)
            self._profile.display = True
            self._profile.input.placeholder = f"{usual}; or type one of {others}"
            self._profile.input.suggester = SuggestFromList(names)

    def _offer_for(self, plan: Plan) -> None:
        self._changes = {}
        for option in filter(None, (check.option for check in plan.failures)):
            self._changes |= _REMEDIES.get(option, {})
        for name in _SWITCHES_OF.get(self.request.action, ()):
            (key, label), is_on = _SWITCHES[name], getattr(self.request, name)
            self._changes[Choice(key, f"{'☑' if is_on else '☐'} {label}")] = {name: not is_on}
        others = [*self._changes, _FORK] if plan.reason_to_fork else list(self._changes)
        choices = [self._go, *others, _COPY] if plan.ok else others
        # A restart or a switch stops a run, and a take-over may cut one off.
        is_harmless = (
            self.request.action not in ("restart", "switch") and not self.request.take_over
        )
        focus = self._go if plan.ok and is_harmless else CANCEL
        self.offer([*choices, CANCEL], None if self._is_typing else focus)


def command_line(plan: Plan) -> str:
    return f"cd {shlex.quote(plan.cwd or '.')} && {shlex.join(plan.argv)}"


def describe(plan: Plan) -> list[tuple[Content, Content]]:
    """Failures first, then warnings, so that a short screen shows what matters."""
    lines = []
    for check in sorted(plan.checks, key=lambda check: (check.ok, not check.warning)):
        sign, tone = (
            ("✗", ERROR) if not check.ok else ("△", WARNING) if check.warning else ("✓", SUCCESS)
        )
        text = styled((check.detail, MUTED if tone == SUCCESS else tone))
        if check.fix and tone != SUCCESS:
            text += styled(("\nFix: ", "bold"), check.fix)
            if not check.ok and check.option in _REMEDIES:
                keys = " or ".join(choice.key for choice in _REMEDIES[check.option])
                text += styled(" Here, press ", (keys, KEY), ".")
            elif check.offers_fork:
                text += styled(" To fork here, press ", (_FORK.key, KEY), ".")
        lines.append((styled((sign, tone), f" {check.name}"), text))
    for at, step in enumerate(plan.steps):
        lines.append((styled(("→", ACCENT), " then" if at else " first"), styled(step)))
    return lines
