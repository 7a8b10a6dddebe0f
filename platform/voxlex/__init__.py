"""How work runs: study files, jobs, planning, clusters and the result store.

`Workspace` runs studies and reads their results. The other names are for writing a job.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voxlex.job import Job as Job
    from voxlex.job import Output as Output
    from voxlex.job import Unit as Unit
    from voxlex.kind import Kind as Kind
    from voxlex.parameters import File as File
    from voxlex.parameters import Takes as Takes
    from voxlex.problems import InputError as InputError
    from voxlex.results import Results as Results
    from voxlex.summary import RunError as RunError
    from voxlex.workspace import Workspace as Workspace

# Loaded on first use, so that a catalog command imports neither pydantic nor NumPy.
_HOMES = {
    "File": "parameters",
    "InputError": "problems",
    "Job": "job",
    "Kind": "kind",
    "Output": "job",
    "Results": "results",
    "RunError": "summary",
    "Takes": "parameters",
    "Unit": "job",
    "Workspace": "workspace",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("voxlex")
    if name not in _HOMES:
        raise AttributeError(f"module 'voxlex' has no attribute {name!r}")
    return getattr(import_module(f"voxlex.{_HOMES[name]}"), name)
