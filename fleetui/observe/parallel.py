"""Sharing a long first read among the processor's cores."""

import os
import threading
from collections.abc import Iterator

import msgspec

from fleetui.observe import scan
from fleetui.observe.source import Read

_WORTH_A_PROCESS = 16 << 20
_BATCH_BYTES = 4 << 20
_FILE_OVERHEAD = 32 << 10
_MOST_PROCESSES = 8


def read_all(files: list[scan.Found]) -> Iterator[list[Read]]:
    """Read files from their start, in batches that come roughly in the order given."""
    batches: list[list[scan.Found]] = []
    total = filled = 0
    for found in files:
        if not batches or filled >= _BATCH_BYTES:
            batches.append([])
            filled = 0
        batches[-1].append(found)
        filled += found.version[1] + _FILE_OVERHEAD
        total += found.version[1] + _FILE_OVERHEAD
    processes = min(os.cpu_count() or 1, _MOST_PROCESSES, total // _WORTH_A_PROCESS)
    # Forking is safe only while this is the only thread.
    if processes < 2 or threading.active_count() > 1:
        yield from ([scan.read(found) for found in batch] for batch in batches)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    decode = msgspec.msgpack.Decoder(list[Read]).decode
    with ProcessPoolExecutor(processes, get_context("fork")) as pool:
        yield from map(decode, pool.map(_read_batch, batches))


def _read_batch(batch: list[scan.Found]) -> bytes:
    return msgspec.msgpack.encode([scan.read(found) for found in batch])
