"""The one way that kernels are compiled."""

import fcntl
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

from voxlex.tasks import progress

F = TypeVar("F", bound=Callable[..., Any])

#: Lets LLVM vectorise sums while NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "nsz", "arcp"}


def kernel(**options: Any) -> Callable[[F], F]:
    """`numba.njit`, cached on disk and free of the GIL, so that Dask's threads run it side by side.

    Division follows NumPy: by zero it gives infinity or NaN, and raises nothing.
    """

    def decorate(function: F) -> F:
        dispatcher = numba.njit(nogil=True, cache=True, error_model="numpy", **options)(function)
        if not numba.config.DISABLE_JIT:
            _compile_once(dispatcher, f"{function.__module__}.{function.__name__}")
        return cast("F", dispatcher)

    return decorate


def _compile_once(dispatcher: Any, name: str) -> None:
    """Of many workers that start together, one compiles a kernel and the others load its work."""
    load_or_compile = dispatcher.compile
    lock = Path(dispatcher.stats.cache_path, f"{name}.lock")

    def compile_(signature: Any) -> Any:
        # numba's lock comes first, or two threads could each hold what the other waits for.
        with global_compiler_lock, ExitStack() as stack:
            if not lock.exists():
                progress("compiling kernels, once for this installation")
            # On a file system without locks, the only loss is that several workers compile.
            with suppress(OSError):
                fcntl.flock(stack.enter_context(lock.open("a")), fcntl.LOCK_EX)
            return load_or_compile(signature)

    dispatcher.compile = compile_
