"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

#: Lets LLVM vectorise sums while NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "nsz", "arcp"}


def kernel(**options: Any) -> Callable[[F], F]:
    """`numba.njit`, cached on disk and free of the GIL, so that Dask's threads run it side by side.

    Division follows NumPy: by zero it gives infinity or NaN, and raises nothing.
    """
    compile_ = numba.njit(nogil=True, cache=True, error_model="numpy", **options)
    return cast("Callable[[F], F]", compile_)
