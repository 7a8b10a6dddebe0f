"""Blocks of work on this machine's cores, for the functions that run without Dask."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psutil

Block = TypeVar("Block")
Result = TypeVar("Result")


def threaded(
    function: Callable[[Block], Result], blocks: Sequence[Block], *, threads: int | None
) -> Iterator[Result]:
    """`function` of each block, in order. `threads` defaults to the cores this process may use."""
    if threads is None:
        process = psutil.Process()
        pinned = hasattr(process, "cpu_affinity")
        threads = len(process.cpu_affinity()) if pinned else psutil.cpu_count()
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, blocks)
