"""Draws a report's figures on several cores. They take most of its time."""

import os
import threading
from base64 import b64encode
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

from matplotlib import style
from matplotlib.figure import Figure

from voxlex.clusters.helpers import Helpers, delegate
from voxlex.figures import drawn, picture
from voxlex.registry import find_kind
from voxlex.results import Results

#: A helper takes a second to start, and a step's figures about half of one.
STEPS_PER_HELPER, MOST_HELPERS = 5, 7

_drawing = threading.Lock()


@dataclass(frozen=True)
class Drawing:
    #: (caption, data URL)
    pictures: list[tuple[str, str]]
    html: str = ""


@dataclass(frozen=True)
class Studio:
    _pool: Executor

    def step(self, results: Results) -> Future[Drawing]:
        return self._pool.submit(delegate, _step, results)

    def subject(self, steps: list[Results]) -> Future[Drawing]:
        return self._pool.submit(delegate, _subject, steps)


@contextmanager
def studio(steps: int) -> Iterator[Studio]:
    count = min(steps // STEPS_PER_HELPER, MOST_HELPERS, (os.cpu_count() or 1) - 1)
    pool = ThreadPoolExecutor(count + 1)
    try:
        with closing(Helpers()) as helpers:
            helpers.grow(count)
            yield Studio(pool)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _easel() -> Iterator[None]:
    """matplotlib's style is the whole process's, and a helper would not have a notebook's."""
    with _drawing, style.context("default"):
        yield


def _step(results: Results) -> Drawing:
    kind = find_kind(results.kind)
    with _easel():
        html = kind.html(results)
        return Drawing([] if html else _pictures(kind.figures(results), 150), html)


def _subject(steps: list[Results]) -> Drawing:
    with _easel():
        figures = (pair for own in steps for pair in find_kind(own.kind).subject_figures(own))
        return Drawing(_pictures(figures, 100))


def _pictures(figures: Iterable[tuple[str, Figure]], dpi: int) -> list[tuple[str, str]]:
    return [
        (caption, "data:image/png;base64," + b64encode(picture(figure, dpi)).decode())
        for caption, figure in drawn(figures)
    ]
