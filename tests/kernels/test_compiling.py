"""Kernels compile once for an installation. Each test installs a module and starts processes."""

import os
import subprocess
import sys

import pytest

MODULE = """
from numba.core import event
from voxlex_jobs.kernel import kernel

@kernel()
def add(a, b):
    return a + b

@kernel()
def thrice(x):
    return add(add(x, x), x)

with event.install_recorder("numba:run_pass") as passes:
    assert thrice(5) == 15
print("compiled" if passes.buffer else "loaded")
"""
COMPILED, LOADED = "compiled\n", "loaded\n"


@pytest.fixture
def start(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    settings = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    settings |= {"XDG_CACHE_HOME": str(tmp_path / "home/cache"), "HOME": str(tmp_path / "home")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return lambda: subprocess.Popen([sys.executable, tmp_path / "mine.py"], env=settings, **pipes)


def test_one_of_several_workers_compiles_and_says_so_again_after_an_upgrade(start, tmp_path):
    (first, told), *others = sorted(worker.communicate() for worker in [start() for _ in range(3)])
    assert [first, *(output for output, _ in others)] == [COMPILED, LOADED, LOADED]
    assert told.count("compiling kernels") == 1
    (tmp_path / "mine.py").write_text(MODULE + "# upgraded\n")
    assert start().communicate() == (COMPILED, told)


def test_a_read_only_installation_keeps_its_kernels_in_the_users_cache(start, tmp_path):
    (tmp_path / "__pycache__").touch()  # File modes would not stop root.
    assert start().communicate()[0] == COMPILED
    assert list((tmp_path / "home").rglob("*.nbi"))
    assert start().communicate() == (LOADED, "")


def test_with_nowhere_to_keep_kernels_the_error_names_the_remedy(start, tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    last = start().communicate()[1].splitlines()[-1]
    assert "InputError" in last and "Set NUMBA_CACHE_DIR" in last


def test_a_kernel_is_compiled_again_when_its_callee_changes_in_another_file(start, tmp_path):
    head = "from voxlex_jobs.kernel import kernel\n"
    (package := tmp_path / "lab").mkdir()
    caller = "from lab import callee\n@kernel()\ndef outer():\n    return callee.inner()\n"
    (package / "caller.py").write_text(head + caller)
    (tmp_path / "mine.py").write_text("from lab.caller import outer\nprint(outer())")
    for answer in (1, 22):
        (package / "callee.py").write_text(f"{head}@kernel()\ndef inner():\n    return {answer}\n")
        assert start().communicate()[0] == f"{answer}\n"
