"""Dask owns the cores."""

import scipy.linalg  # noqa: F401
import toys
from threadpoolctl import ThreadpoolController


def test_tasks_have_one_blas_thread_and_the_user_gets_theirs_back(run, toy, monkeypatch):
    blas, seen, parse = ThreadpoolController().select(user_api="blas"), set(), toys.parse

    def threads():
        return {library["num_threads"] for library in blas.info()}

    monkeypatch.setattr(toys, "parse", lambda file: seen.update(threads()) or parse(file))
    with blas.limit(limits=2):
        assert threads() == {2}
        run(toy)
        assert (seen, threads()) == ({1}, {2})
