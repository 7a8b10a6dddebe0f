"""The `voxlex` program. A command's module is imported only when that command is run."""

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pkgutil import resolve_name

from cyclopts import App, CycloptsError, Group, Parameter

from voxlex.interpreter import GC_THRESHOLD
from voxlex.problems import InputError
from voxlex.registry import installed
from voxlex_catalog.errors import WorkspaceError

_COMMANDS = {
    "Running": {
        "studies": "check run jobs schema",
        "cluster": "submit status cancel",
    },
    "Asking": {
        "browse": "ls show query usage name",
        "provenance": "lineage depends diff reproduce",
    },
    "Sharing": {"sharing": "export report"},
    "Upkeep": {"upkeep": "verify gc"},
}


def build_app(wanted: str = "") -> App:
    """With one command if that is all that is wanted, and otherwise with all, for help."""
    app = App(
        name="voxlex",
        help="From preprocessed fMRI to statistics about meaning in the brain.",
        version=_version,
        default_parameter=Parameter(negative=()),
        help_format="markdown",
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    homes = {
        name: (title, f"voxlex.cli.{module}:{name}")
        for title, modules in _COMMANDS.items()
        for module, names in modules.items()
        for name in names.split()
    }
    if wanted not in homes:
        added = {name: ("Starting", entry.value) for name, entry in installed("commands").items()}
        homes = added | homes
    groups = {title: Group.create_ordered(title) for title in ("Starting", *_COMMANDS)}
    for name, (title, home) in homes.items():
        if name == wanted or wanted not in homes:
            app.command(resolve_name(home), name=name, group=groups[title])
    app.register_install_completion_command()
    return app


def _version() -> str:
    import voxlex

    return str(voxlex.__version__)


def invoke(words: Sequence[str]) -> int:
    """Run one command, and give its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"Warning: {message}")
            status = build_app(*words[:1])(words, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError:
        return 2
    except BrokenPipeError:
        # `voxlex ls | head`: Python would complain again while flushing on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, WorkspaceError) as error:
        _complain(f"Error: {error}")
        return 1
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else error
        _complain(f"Error: {cause}")
        return 1
    except KeyboardInterrupt:
        _complain("Interrupted. Finished results are kept, and running again goes on from them.")
        return 130
    return status if isinstance(status, int) else 0


def _complain(text: str) -> None:
    from voxlex.cli.output import printable

    print(printable(text), file=sys.stderr)


def main() -> None:
    # Dask owns the cores, so BLAS need not start a thread on each of them.
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    gc.set_threshold(GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that is not UTF-8 has no arrows, and may lack a label's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    # As after Ctrl-C, the run is recorded as stopped and its jobs leave the queue.
    for ending in (signal.SIGTERM, signal.SIGHUP) if sys.argv[1:2] == ["run"] else ():
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    status = invoke(sys.argv[1:])
    if status == 130:
        # A kernel cannot be interrupted, and Python would wait for its thread.
        os._exit(status)
    gc.freeze()
    sys.exit(status)
