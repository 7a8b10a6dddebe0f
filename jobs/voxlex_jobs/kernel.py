"""The one way that kernels are compiled."""

import fcntl
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from xxhash import xxh3_64_hexdigest

from voxlex.problems import InputError
from voxlex.tasks import in_task, progress

F = TypeVar("F", bound=Callable[..., Any])

#: Lets LLVM vectorise sums while NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "nsz", "arcp"}

COMPILING = "compiling kernels, once for this installation"


def kernel(**options: Any) -> Callable[[F], F]:
    """`numba.njit`, cached on disk and free of the GIL, so that Dask's threads run it side by side.

    Division follows NumPy: by zero it gives infinity or NaN, and raises nothing.
    """
    jit = numba.njit(nogil=True, cache=True, error_model="numpy", **options)

    def decorate(function: F) -> F:
        try:
            dispatcher = jit(function)
        except RuntimeError as error:
            raise InputError(
                "Compiled kernels can be kept neither in voxlex's own folder nor in your cache "
                "folder. Set NUMBA_CACHE_DIR to a folder that you can write to.",
                topic="kernel cache",
            ) from error
        if not numba.config.DISABLE_JIT:
            # numba watches a kernel's own file, but not those of its callees and constants.
            index = dispatcher._cache._cache_file
            index._source_stamp = index._source_stamp, _imported(function.__module__)
            _compile_once(dispatcher, f"{function.__module__}.{function.__name__}")
        return cast("F", dispatcher)

    return decorate


@cache
def _imported(module: str) -> frozenset[str]:
    """A checksum of a module's source, and of all that it imports from its package or from ours."""
    if not (file := getattr(sys.modules.get(module), "__file__", None)):
        return frozenset()
    source, own = Path(file).read_bytes(), (module.partition(".")[0], "voxlex_jobs")
    found = {xxh3_64_hexdigest(source)}
    for home, names in re.findall(r"^from ([\w.]+) import (.*)", source.decode(), re.MULTILINE):
        if home.partition(".")[0] in own:
            found.update(_imported(home), *(_imported(f"{home}.{n}") for n in names.split(", ")))
    return frozenset(found)


def _compile_once(dispatcher: Any, name: str) -> None:
    """Of many workers that start together, one compiles a kernel and the others load its work."""
    load_or_compile, only_load = dispatcher.compile, _OnlyLoad(dispatcher)
    lock = Path(dispatcher.stats.cache_path, f"{name}.lock")

    def compile_(signature: Any) -> Any:
        # numba's lock comes first, or two threads could each hold what the other waits for.
        with global_compiler_lock, ExitStack() as stack:
            with suppress(_NotCachedError), event.install_listener("numba:compile", only_load):
                return load_or_compile(signature)
            if in_task():
                progress(COMPILING)
            else:
                _tell_terminal()
            # On a file system without locks, the only loss is that several workers compile.
            with suppress(OSError):
                fcntl.flock(stack.enter_context(lock.open("a")), fcntl.LOCK_EX)
            return load_or_compile(signature)

    dispatcher.compile = compile_


class _NotCachedError(Exception):
    pass


class _OnlyLoad(event.Listener):  # type: ignore[misc]
    """Stops numba as it begins to compile a kernel, which it does if the cache lacks it."""

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is self.dispatcher:
            raise _NotCachedError

    def on_end(self, ended: Any) -> None:
        pass


@cache
def _tell_terminal() -> None:
    print(f"voxlex is {COMPILING}.", file=sys.stderr, flush=True)
