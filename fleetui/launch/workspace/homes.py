"""The changes that a launch can make to harness homes: record an answer, or make a new home."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from fleetui.files import private_folder, taking_turns, write_atomically
from fleetui.harnesses.harness import Harness
from fleetui.harnesses.launching import LOGIN_HOME, Site
from fleetui.observe.homes import OWN_HOMES
from fleetui.state.context import Context


def record_trust(harness: Harness, site: Site, folder: str) -> None:
    edit_trust_file(harness, site, lambda text: harness.launching.with_trust(text, folder))


def edit_trust_file(harness: Harness, site: Site, edit: Callable[[str], str]) -> None:
    """A file that is a link, as into someone's dotfiles, stays one, and it keeps its mode."""
    path = Path(harness.launching.trust_file(site)).resolve()
    with taking_turns(site.home):
        before, mode = (path.read_bytes(), path.stat().st_mode) if path.exists() else (b"", 0o600)
        write_atomically(str(path), [edit(before.decode()).encode(errors="backslashreplace")])
        path.chmod(mode)


def isolated_home(context: Context, harness: Harness, name: str) -> str:
    return os.path.realpath(context.path(OWN_HOMES["isolated"], harness.name, name))


def make_isolated(harness: Harness, source: Site, home: str) -> None:
    """Files are copied, and folders such as `skills` linked. It is never seen half made."""
    unfinished = tempfile.mkdtemp(prefix=".", dir=private_folder(os.path.dirname(home)))
    try:
        for name, path in harness.launching.belongings(source).items():
            if os.path.isdir(path):
                os.symlink(path, os.path.join(unfinished, name))
            elif os.path.isfile(path):
                write_atomically(os.path.join(unfinished, name), [Path(path).read_bytes()])
        share_login(harness, source.login_home, unfinished)
        os.rename(unfinished, home)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def share_login(harness: Harness, source: str, home: str) -> None:
    """A login is never copied: renewing a browser login in one copy revokes it in the other."""
    name = harness.launching.LOGIN_FILE
    original, own = Path(source, name), Path(home, name)
    own.unlink(missing_ok=True)
    if harness.launching.LINKS_LOGIN and original.exists():
        own.symlink_to(original)
    Path(home, LOGIN_HOME).symlink_to(source)


def has_a_copied_login(harness: Harness, source: str, site: Site) -> bool:
    """fleetui 0.1.0 copied the login into each isolated home."""
    paths = [os.path.join(home, harness.launching.LOGIN_FILE) for home in (source, site.home)]
    is_unshared = source != site.home == site.login_home
    return (
        is_unshared and all(map(os.path.isfile, paths)) and filecmp.cmp(paths[0], paths[1], False)
    )
