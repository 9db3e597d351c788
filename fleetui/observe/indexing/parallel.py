"""Sharing a long first read among the processor's cores."""

import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import GenericAlias
from typing import TypeVar

import msgspec

T = TypeVar("T")
R = TypeVar("R")

_WORTH_A_PROCESS = 16 << 20
_BATCH_BYTES = 6 << 20
_FILE_OVERHEAD = 32 << 10
_MOST_PROCESSES = 8


def read_all(
    items: list[T], size: Callable[[T], int], read: Callable[[T], R], result_type: type[R]
) -> Iterator[list[R]]:
    """Read each item of so many bytes. The results come in batches, in the order given."""
    batches: list[list[T]] = []
    total = filled = 0
    for item in items:
        if not batches or filled >= _BATCH_BYTES:
            batches.append([])
            filled = 0
        batches[-1].append(item)
        filled += (weight := size(item) + _FILE_OVERHEAD)
        total += weight
    processes = min(os.cpu_count() or 1, _MOST_PROCESSES, total // _WORTH_A_PROCESS)
    # Forking is safe only while this is the only thread.
    if processes < 2 or threading.active_count() > 1:
        yield from (list(map(read, batch)) for batch in batches)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    decode = msgspec.msgpack.Decoder(GenericAlias(list, result_type)).decode
    with ProcessPoolExecutor(processes, get_context("fork")) as pool:
        yield from map(decode, pool.map(partial(_read_batch, read), batches))


def _read_batch(read: Callable[[T], object], batch: list[T]) -> bytes:
    return msgspec.msgpack.encode(list(map(read, batch)))
