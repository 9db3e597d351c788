"""A launch's program, arguments and variables: from its request, its profile and its last run."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping

from fleetui.harnesses import arguments
from fleetui.harnesses.arguments import Argument, left_by, parse, without_bypass
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import Flags
from fleetui.launch.resolution.found import FoundSession
from fleetui.launch.resolution.resolving import ResolvedRequest
from fleetui.model.plan import Check
from fleetui.model.settings import NO_PROFILE, Profile, Settings
from fleetui.state.context import Context
from fleetui.state.runs import LaunchRecord, LaunchRecords

_REFERENCE = re.compile(r"\$\{(\w+)\}|^\$([A-Z_][A-Z0-9_]*)$")
_SERVICE_FLAGS = Flags(refused={}, switches=frozenset())


class Invocation:
    """The arguments of the request amend those that the session keeps, and those the profile's."""

    def __init__(self, resolved: ResolvedRequest, harness: Harness, *, by_service: bool) -> None:
        request, settings = resolved.request, resolved.context.settings
        self._harness, self._settings, self._env = harness, settings, resolved.context.env
        self.flags = flags = _SERVICE_FLAGS if by_service else harness.launching.FLAGS
        last = last_launch(resolved.context, resolved.history)
        if resolved.replaces:
            last = LaunchRecords(resolved.context.database).of(resolved.replaces)
        # A service's arguments mean nothing to the CLI, nor the CLI's to a service.
        self.last = last if last and last.by_service in (None, by_service) else None
        last = self.last or LaunchRecord()

        self.is_chosen = request.profile is not None
        """The profile was named for this launch, and not inherited."""
        name = request.profile or last.profile
        self.profile_name = None if name == NO_PROFILE else name
        self.profile = settings.profiles.get(self.profile_name or "", Profile())
        self.kept_program = None if self.is_chosen or self.profile.command else last.program

        self.given = parse(request.extra, flags)
        command, of_profile = _command(self.profile), parse(self.profile.args, flags)
        kept = [] if request.reset_args else left_by(self.given, parse(last.extra, flags), flags)
        kept = [argument for argument in kept if argument.flag not in flags.once]
        if self.is_chosen:
            kept = left_by(of_profile, kept, flags)
        is_a_restart = request.action == "restart" or resolved.replaces
        self.is_restrained = self.last is not None and (
            not is_a_restart or last.may_have_been_confined
        )
        """No inherited argument may bypass permissions."""
        self.is_profile_restrained = not self.is_chosen and (
            self.is_restrained or last.is_profile_restrained
        )

        in_command = parse(command, flags)
        inherited = [*in_command, *of_profile, *kept]
        if self.is_restrained:
            kept = without_bypass(kept, flags)
        if self.is_profile_restrained:
            in_command, of_profile = (
                without_bypass(own, flags) for own in (in_command, of_profile)
            )
        remaining = [*in_command, *of_profile, *kept]
        self.dropped = left_by(
            self.given, (arg for arg in inherited if arg not in remaining), flags
        )
        self.command = arguments.words_of(in_command)
        self.kept = kept
        self._of_profile = of_profile

    @property
    def inherited(self) -> list[Argument]:
        """What the request has not replaced of the profile's and the session's arguments."""
        return [*left_by([*self.kept, *self.given], self._of_profile, self.flags), *self.kept]

    @property
    def extra(self) -> tuple[str, ...]:
        return arguments.words_of([*self.inherited, *self.given])

    def restrain(self, words: list[str]) -> None:
        """Add arguments that undo a bypass which the harness would find for itself."""
        self.kept += left_by(self.given, parse(words, self.flags), self.flags)

    @property
    def variables(self) -> dict[str, str]:
        """The profile's, with `${NAME}` and `~` filled in. An empty one is to be unset."""
        return {
            name: _REFERENCE.sub(lambda found: self._env.get(found[1] or found[2], ""), value)
            for name, value in self.profile.variables.items()
        }

    @property
    def home(self) -> str | None:
        """The home that the profile names, as for a second account."""
        return self._harness.home_of(self.profile)

    def checks(self) -> Iterator[Check]:
        if self.profile_name:
            yield self._check_profile(self.profile_name)
        if self.extra:
            yield self._check_arguments()
        if self.dropped and self.is_restrained:
            shown = shlex.join(arguments.words_of(self.dropped))
            detail = f"It was launched with {shown}, which only a restart inherits."
            if self.last and self.last.may_have_been_confined:
                detail = f"{shown} is left out: it may have had a sandbox, and will now have none."
            yield Check(
                "permissions", True, detail, "To keep that, give it again after `--`.", True
            )

    def _check_profile(self, name: str) -> Check:
        def refuse(detail: str, fix: str) -> Check:
            return Check("profile", False, detail, fix, option="profile")

        fitting = ", ".join([*profiles_for(self._settings, self._harness.name), NO_PROFILE])
        choose = f"Correct the `profiles` setting, or choose with --profile from: {fitting}."
        if name not in self._settings.profiles:
            whose = "" if self.is_chosen else ", with which it was launched"
            return refuse(f"There is no profile {name!r}{whose}.", choose)
        if self.profile.harness not in (None, self._harness.name):
            return refuse(f"The profile {name} is for {self.profile.harness}.", choose)
        if missing := ", ".join(_missing(self.profile, self._env)):
            detail = f"The profile {name} needs {missing}, which this environment lacks."
            return refuse(detail, f"Set {missing}.")
        again = "" if self.is_chosen else ", as it did"
        return Check("profile", True, f"It will use the profile {name}{again}.")

    def _check_arguments(self) -> Check:
        """A failure names flags and never their values, since it becomes an event."""
        if self.flags is not _SERVICE_FLAGS:
            for own, fix in (
                (self.given, "Leave that out after `--`."),
                (self._of_profile, f"Take that out of the profile {self.profile_name}."),
            ):
                if said := " ".join(arguments.objections(own, self.flags)):
                    return Check("arguments", False, said, fix)
        if lost := [str(kept.flag) for kept in self.kept if arguments.WITHHELD in kept.value]:
            detail = f"It was launched with a login in {', '.join(lost)}, and none is remembered."
            fix = "Give that again after `--`, put it in a profile, or use --reset-args."
            return Check("arguments", False, detail, fix)
        if unsure := [str(it.flag) for it in self.kept if arguments.MAYBE_A_PROMPT in it.value]:
            detail = f"What followed {', '.join(unsure)} may have been its prompt, so is not kept."
            fix = "Give that flag again after `--`, with its value if any, or use --reset-args."
            return Check("arguments", False, detail, fix)
        if self.kept:
            shown = shlex.join(arguments.words_of(self.kept))
            return Check("arguments", True, f"It keeps its arguments: {shown}")
        return Check("arguments", True, "The extra arguments select no session.")


def last_launch(context: Context, found: FoundSession | None) -> LaunchRecord | None:
    if found is None:
        return None
    record, run = LaunchRecords(context.database).of(found.ref), found.run
    return record or (LaunchRecord(extra=run.extra) if run and run.opened else None)


def profiles_for(settings: Settings, harness: str | None) -> list[str]:
    return [name for name, its in settings.profiles.items() if its.harness in (None, harness)]


def _command(profile: Profile) -> list[str]:
    return [os.path.expanduser(word) for word in profile.command_words]


def _missing(profile: Profile, env: Mapping[str, str]) -> list[str]:
    references = (
        found for text in profile.variables.values() for found in _REFERENCE.finditer(text)
    )
    return sorted({name for found in references if not env.get(name := found[1] or found[2])})
