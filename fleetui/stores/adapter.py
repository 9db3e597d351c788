"""A user's own SDK adapter, from `python:module:factory` or `node:PATH`, on a loop of its own.

An adapter has no versions. A main transcript's is the `mtime` that `list_sessions` gives, once
that is too old for another write to share; any other stream's is a digest, for which it is loaded.
"""

import asyncio
import inspect
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from hashlib import blake2b
from importlib.util import find_spec
from pkgutil import resolve_name
from threading import Lock, Thread
from traceback import extract_tb
from typing import Any, TypeVar
from urllib.parse import unquote

from fleetui.harnesses.layout import SUBAGENTS
from fleetui.model.errors import quotation
from fleetui.stores import refusals
from fleetui.stores.amendments import amending, as_amended, is_amendment, to_repeat
from fleetui.stores.backend import (
    ABSENT,
    PAGE_BYTES,
    Feed,
    Key,
    ListingPage,
    Stamp,
    StoreError,
    StreamPage,
    Unsupported,
)
from fleetui.stores.batches import Replacement, batches
from fleetui.stores.entries import SdkEntry, decode, encode
from fleetui.stores.feeds import ListingFeed, pack, unpack
from fleetui.stores.keys import key_to_sdk
from fleetui.stores.methods import COSTS, missing_methods
from fleetui.stores.places import PlaceMemory
from fleetui.stores.store import READERS, TIMEOUT, WRITTEN, Store, changed
from fleetui.worker import Worker

T = TypeVar("T")

_PATIENCE = 2 * TIMEOUT
_SETTLED_AFTER = 2.0
_BY_TIME = "at "
_SESSIONS_A_PAGE = 200
_REPEATS = 3
_FOLLOWED_FOR = 600.0
"""For this long after a session's last write, the feed also looks at its subagents."""
_OURS = os.path.dirname(__file__)
_NO_PROJECT = "fleetui.no-such-project"
_ONLY_APPENDS = "an SDK adapter can only append, and has no way to rewrite a session in one step"


def from_url(url: str, memory: PlaceMemory | None) -> "AdapterStore":
    identity, projects = split_projects(url)
    name = identity.removeprefix("python:")
    package = name.partition(":")[0].partition(".")[0]
    if name.count(":") != 1 or not package:
        raise ValueError("use python:module:factory, as in python:myapp.sessions:make_store")
    if package not in sys.modules and not find_spec(package):
        raise ValueError(
            f"there is no module {package}; install it where fleetui is installed, or name its "
            "folder in PYTHONPATH"
        )

    async def make() -> Any:
        factory = await _imported(name)
        is_store = hasattr(factory, "load") and not isinstance(factory, type)
        made = factory if is_store else factory()
        return await made if inspect.isawaitable(made) else made

    return AdapterStore("python", identity, make, projects, is_watcher=memory is not None)


def split_projects(url: str) -> tuple[str, list[str]]:
    """The URL without its `?projects=`, and those."""
    name, _, query = url.partition("?")
    option, _, value = query.partition("=")
    projects = [project.strip() for project in unquote(value).split(",") if project.strip()]
    if query and (option != "projects" or "&" in value or not projects):
        raise ValueError("its one option is ?projects=KEY,KEY")
    if paths := [project for project in projects if project.startswith(("/", "~"))]:
        raise ValueError(
            f"{paths[0]} is a folder; give its project key, as -srv-shop for /srv/shop"
        )
    return name, projects


async def _imported(name: str) -> Any:
    """On a thread of its own, since a module may connect, hang or run a loop as it is imported."""
    found: Future[Any] = Future()
    found.set_running_or_notify_cancel()

    def resolve() -> None:
        try:
            found.set_result(resolve_name(name))
        except BaseException as error:
            found.set_exception(AdapterFailure.of(error))

    Worker.once("importing the adapter", resolve)
    return await asyncio.wrap_future(found)


class AdapterFailure(Exception):
    """What a user's code raised, in either language. Its message could quote anything."""

    def __init__(self, kind: str, message: str, place: str) -> None:
        where = f" at {place}" if place else ""
        super().__init__(f"{kind}{where}{quotation(message)}")

    @classmethod
    def of(cls, error: BaseException) -> "AdapterFailure":
        if isinstance(error, AdapterFailure):
            return error
        frames = [
            frame
            for frame in extract_tb(error.__traceback__)
            if not frame.filename.startswith(_OURS)
        ]
        place = f"{os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
        return cls(type(error).__name__, str(error), place)


class AdapterStore(Store):
    """A user's SDK adapter, behind the blocking calls of a `Store`."""

    enumerable = False
    pace = 100.0
    batch_bytes = sys.maxsize
    takes_a_time = False

    def __init__(
        self,
        label: str,
        identity: str,
        make: Callable[[], Any],
        projects: Sequence[str],
        *,
        is_watcher: bool,
    ) -> None:
        """`projects` are listed besides those that a caller knows of."""
        super().__init__(label, identity)
        self.projects = projects
        self._make = make
        self._ignores_projects: bool | None = None if is_watcher else False
        """Whether it lists the same sessions under any key. None until it has listed some."""
        self.adapter: Any = None
        self._making = Lock()
        self._listed: dict[Key, float | None] = {}
        """The times from the last listing. Each is used by one read, to save listing again."""
        self._sent = 0

    @property
    def sent(self) -> int:
        return self._sent

    def prepare(self) -> None:
        """Call the factory. One that fails is called again next time."""
        with self._making:
            if self.adapter is None:
                made = self._run("opening the adapter", self._make)
                if not (hasattr(made, "append") and hasattr(made, "load")):
                    raise StoreError(f"{self.identity} must give an object with append and load")
                self.adapter, self.missing = made, missing_methods(made)

    def why_not_replace(self, *, only_inserts: bool) -> str | None:
        return _ONLY_APPENDS

    def _rewrite(self, key: Key, lines: Replacement, version: str) -> str:
        raise Unsupported(_ONLY_APPENDS)

    @refusals.writing()
    def amend(self, key: Key, entries: Iterable[bytes], version: str) -> None:
        rows = self._rows(key)
        mtime = None if key.subpath else self._list([key.project]).get(key)
        if version not in (_page(rows).version, _page(rows, _by_time(mtime)).version):
            raise changed(key)
        self._listed.pop(key, None)
        self._append_as_they_are(key, amending(rows, _entries(entries)))
        # A service that writes meanwhile makes it necessary again. No SDK reads other streams.
        for _ in range(_REPEATS if key.subpath.startswith(SUBAGENTS) else 0):
            if not (again := to_repeat(self._rows(key))):
                break
            self._append_as_they_are(key, again)

    def _append_as_they_are(self, key: Key, entries: Iterable[SdkEntry]) -> None:
        """Repeats included, and in batches, since each call has the same time limit."""
        for number, lines in enumerate(batches(map(encode, entries), PAGE_BYTES)):
            if number:
                self._require_present(key)
            self._call("append", key_to_sdk(key), [*map(decode, lines)])

    def append_batches(self, key: Key, batches: Iterable[Iterable[bytes]], version: str) -> None:
        """Only the first is checked against the version, since that loads the whole stream."""
        for number, batch in enumerate(batches):
            if number:
                self._require_present(key)
            self.append(key, batch, None if number else version, dated=True)

    def _require_present(self, key: Key) -> None:
        """A listing costs less than a load, but an adapter may have none, or one that lags."""
        if key.subpath:
            is_listed = key.subpath in self.subpaths(key._replace(subpath=""))
        else:
            is_listed = key in self._list([key.project])
        if not (is_listed or self._rows(key)):
            raise changed(key)

    def _is_also_at(self, key: Key, version: str) -> bool:
        """A main transcript's digest still holds once its time has become its version."""
        is_a_digest = version != ABSENT and not version.startswith(_BY_TIME)
        return is_a_digest and not key.subpath and self._load(key).version == version

    def follow(self, position: str = "", projects: Collection[str] = ()) -> Feed:
        def recent(cursor: str, since: float) -> ListingPage:
            return self._list_page(cursor, projects, since - _FOLLOWED_FOR)

        return ListingFeed(self, position, recent, pause=0.06)

    def written_since(self, since: float, projects: Collection[str] = ()) -> Iterator[list[Key]]:
        times: dict[Key, float] = {}
        for project in {*projects, *self.projects}:
            times |= {key: at for key, at in self._list([project]).items() if at and at >= since}
            yield []
        yield sorted(times, key=times.__getitem__, reverse=True)

    def list_page(self, cursor: str = "", projects: Collection[str] = ()) -> ListingPage:
        return self._list_page(cursor, projects, 0)

    def _list_page(self, cursor: str, projects: Collection[str], since: float) -> ListingPage:
        start = unpack(cursor, Key) or Key("", "")
        names = sorted(name for name in {*projects, *self.projects} if name >= start.project)
        listed = self._list(names[:1])
        keys = sorted(key for key, at in listed.items() if key > start and (at or 0) >= since)
        del keys[_SESSIONS_A_PAGE:]
        stamps = self._stamps(listed, [*keys, *self._subkeys(keys)])
        if len(keys) == _SESSIONS_A_PAGE:
            return ListingPage(stamps, pack(keys[-1]))
        return ListingPage(stamps, pack(Key(names[1], "")) if names[1:] else None)

    def size(self, projects: Collection[str] = ()) -> int:
        return len(self._list({*projects, *self.projects}))

    def _projects_that_may_hold(self, session: str) -> Iterable[str]:
        return self.projects

    def stamps(self, sessions: Collection[Key]) -> dict[Key, Stamp]:
        listed = self._list({key.project for key in sessions})
        sessions = [key for key in sessions if self._can_hold(key)]
        owners = {key._replace(subpath="") for key in sessions}
        mains = [key for key in owners if key in listed or "list_sessions" in self.missing]
        parts = {*sessions} - owners if "list_subkeys" in self.missing else self._subkeys(owners)
        return self._stamps(listed, [*mains, *parts])

    def sessions(self, project: str) -> dict[Key, Stamp]:
        listed = self._list([project])
        self._listed = dict(listed)
        never_matched = f"listed {time.monotonic_ns()}"
        return {
            key: Stamp(_by_time(mtime) or never_matched, mtime) for key, mtime in listed.items()
        }

    def subpaths(self, key: Key) -> list[str]:
        return self._ask("list_subkeys", key_to_sdk(key), lambda paths: [*map(str, paths)])

    def _saved_summaries(self, project: str, stamps: Mapping[Key, Stamp]) -> dict[Key, bytes]:
        def current(summaries: Any) -> dict[Key, bytes]:
            return {
                key: encode(saved["data"])
                for saved in summaries
                if (stamp := stamps.get(key := Key(project, saved["session_id"])))
                and float(saved["mtime"]) / 1000 >= (stamp.modified or 0)
            }

        return self._ask("list_session_summaries", project, current)

    def read_page(self, key: Key, after: str = ABSENT, limit: int = PAGE_BYTES) -> StreamPage:
        mtime = None
        if not key.subpath:
            mtime = self._listed.pop(key, None) or self._list([key.project]).get(key)
        return self._load(key, _by_time(mtime)) if self._can_hold(key) else StreamPage([], ABSENT)

    @refusals.writing()
    def _write(
        self, key: Key, lines: list[bytes], version: str, summary: bytes, at: int | None
    ) -> str:
        self._listed.pop(key, None)
        if not self._can_hold(key):
            raise Unsupported(f"the adapter holds only the project {self.projects[0]}")
        if version == ABSENT and self._load(key).entries:
            raise changed(key)
        if entries := _entries(lines):
            self._call("append", key_to_sdk(key), entries)
        return WRITTEN

    def supersede(self, key: Key, entry: bytes, version: str) -> str:
        """Append, delete, and append again: if the store refuses the entry, nothing is deleted."""
        version = self.append(key, [entry], version)
        if "delete" in self.missing:
            return version
        self.delete(key)
        return self.append(key, [entry], ABSENT)

    @refusals.writing()
    def delete(self, key: Key) -> None:
        self.prepare()
        if "delete" in self.missing:
            raise Unsupported(f"the adapter has no delete method, so {COSTS['delete']}")
        if self._can_hold(key):
            self._call("delete", key_to_sdk(key))

    def close(self) -> None:
        """The SDK gives an adapter no way to be closed."""

    def _list(self, projects: Collection[str]) -> dict[Key, float | None]:
        self.prepare()
        listed = {
            Key(project, session): mtime
            for project in projects
            if self._can_hold(Key(project, ""))
            for session, mtime in self._ask("list_sessions", project, _times).items()
        }
        if listed and self._ignores_projects is None:
            ignores = bool(self._ask("list_sessions", _NO_PROJECT, _times))
            if ignores and len(self.projects) != 1:
                raise StoreError(
                    "the adapter lists the same sessions under any project key; add "
                    "?projects=KEY to its URL, with the one key that its service uses"
                )
            self._ignores_projects = ignores
        return {key: mtime for key, mtime in listed.items() if self._can_hold(key)}

    def _can_hold(self, key: Key) -> bool:
        return not self._ignores_projects or key.project == self.projects[0]

    def _subkeys(self, sessions: Collection[Key]) -> list[Key]:
        with ThreadPoolExecutor(READERS) as pool:
            found = zip(sessions, pool.map(self.subpaths, sessions), strict=True)
            return [
                key._replace(subpath=subpath) for key, subpaths in found for subpath in subpaths
            ]

    def _stamps(self, listed: Mapping[Key, float | None], keys: list[Key]) -> dict[Key, Stamp]:
        versions = {key: _by_time(listed.get(key)) for key in keys}
        unknown = [key for key, version in versions.items() if not version]
        with ThreadPoolExecutor(READERS) as pool:
            digests = pool.map(lambda key: self._load(key).version, unknown)
            versions.update(zip(unknown, digests, strict=True))
        self._listed = dict(listed)
        return {key: Stamp(at, listed.get(key)) for key, at in versions.items() if at}

    def _load(self, key: Key, version: str = "") -> StreamPage:
        return self._ask("load", key_to_sdk(key), lambda rows: _page(_as_rows(rows), version))

    def _rows(self, key: Key) -> Sequence[Any]:
        """As the service's own adapter gives them."""
        return self._ask("load", key_to_sdk(key), _as_rows)

    def _ask(self, method: str, argument: object, read: Callable[[Any], T]) -> T:
        """`read` takes the answer apart. A method that the adapter lacks answers nothing."""
        self.prepare()
        answer = () if method in self.missing else self._call(method, argument)
        try:
            return read(answer)
        except (TypeError, ValueError, KeyError, AttributeError, OverflowError) as error:
            cause = AdapterFailure.of(error)
            raise StoreError(f"the answer of {method} was not understood: {cause}") from None

    def _call(self, method: str, *arguments: object) -> Any:
        self.prepare()
        self._sent += 1
        return self._run(method, getattr(self.adapter, method), *arguments)

    def _run(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        async def call() -> tuple[Any, BaseException | None]:
            try:
                result = function(*arguments)
                return await result if inspect.isawaitable(result) else result, None
            except BaseException as error:  # Even its SystemExit must not end the loop.
                return None, error

        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            result, error = future.result(_PATIENCE)
        except TimeoutError:
            future.cancel()
            raise StoreError(f"{name} timed out after {_PATIENCE:g} seconds") from None
        if error:
            raise StoreError(f"{name} failed: {AdapterFailure.of(error)}") from error
        return result

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        Thread(target=loop.run_forever, name="adapter", daemon=True).start()
        return loop


def _times(sessions: Any) -> dict[str, float]:
    return {str(listed["session_id"]): float(listed["mtime"]) / 1000 for listed in sessions}


def _as_rows(answer: Any) -> Sequence[Any]:
    if answer is not None and not isinstance(answer, list | tuple):
        raise TypeError("it is neither a list of entries nor null")
    return answer or ()


def _page(rows: Sequence[Any], version: str = "") -> StreamPage:
    if not (lines := [*map(encode, as_amended(rows))]):
        return StreamPage([], ABSENT)
    return StreamPage(lines, version or blake2b(b"\n".join(lines), digest_size=12).hexdigest())


def _entries(lines: Iterable[bytes]) -> list[SdkEntry]:
    """Without any amendment that a resume has copied to a home: it may be out of date."""
    return [entry for entry in map(decode, lines) if entry is not None and not is_amendment(entry)]


def _by_time(mtime: float | None) -> str:
    is_settled = mtime and abs(time.time() - mtime) > _SETTLED_AFTER
    return f"{_BY_TIME}{mtime}" if is_settled else ABSENT
