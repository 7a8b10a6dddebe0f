"""Blocks of work on this machine's cores, for the functions that run without Dask."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Block = TypeVar("Block")
Result = TypeVar("Result")


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threaded(
    function: Callable[[Block], Result], blocks: Sequence[Block], *, threads: int | None
) -> Iterator[Result]:
    """`function` of each block, in order. `threads` defaults to all `cores`."""
    with ThreadPoolExecutor(cores() if threads is None else threads) as pool:
        yield from pool.map(function, blocks)
