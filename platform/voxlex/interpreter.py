"""Python's own settings, as they suit a run."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

#: A thread that returns from a kernel or a file would wait 5 ms for one that runs Python.
SWITCH_SECONDS = 3e-4
#: Imports, plans and tables make many objects and no garbage. By default Python would search them
#: after every 700, and now and then all of a notebook's objects too.
GC_THRESHOLD = 100_000


@contextmanager
def tuned() -> Iterator[None]:
    """The settings are the whole process's, so of several threads' runs the first restores them."""
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.set_threshold(GC_THRESHOLD)
    try:
        yield
    finally:
        if interval > 2 * SWITCH_SECONDS:
            sys.setswitchinterval(interval)
        if thresholds[0] != GC_THRESHOLD:
            gc.set_threshold(*thresholds)
