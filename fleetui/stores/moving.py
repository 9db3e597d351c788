"""Moving a stored session to another project key, or to another place in its server."""

from fleetui.stores.backend import PAGE_BYTES, Backend, Key, StoreError
from fleetui.stores.batches import batches
from fleetui.stores.entries import decode, uuid_of
from fleetui.stores.store import changed


def move_session(origin: Backend, session: Key, destination: Backend, project: str) -> None:
    """The original goes only once the copy has been read back. After a failure, call it again."""
    stamps = origin.stamps([session])
    # The transcript goes last, so that it is never there without the files that it needs.
    for key in sorted(stamps, key=lambda key: not key.subpath):
        _copy(origin.read(key).entries, destination, key._replace(project=project))
    if origin.stamps([session]) != stamps:
        raise changed(session)
    origin.delete(session)


def _copy(lines: list[bytes], destination: Backend, key: Key) -> None:
    there = destination.read(key)
    if there.entries:  # Earlier bookkeeping, written again, could name an old leaf.
        lines = _from_the_first_lacking(lines, there.entries)
    if lines:
        destination.append_batches(key, batches(lines, PAGE_BYTES), there.version)
        if _from_the_first_lacking(lines, destination.read(key).entries):
            raise StoreError("the store accepted entries that it does not give back")


def _from_the_first_lacking(lines: list[bytes], held: list[bytes]) -> list[bytes]:
    uuids = {None, *(uuid_of(decode(line)) for line in held)}
    lacking = (at for at, line in enumerate(lines) if uuid_of(decode(line)) not in uuids)
    return lines[next(lacking, len(lines)) :]
