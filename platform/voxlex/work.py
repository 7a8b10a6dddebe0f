"""One unit on its way to the store: its Dask graph, and the task that publishes it."""

import pickle
import platform
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from voxlex.blas import one_blas_thread
from voxlex.eviction import LEAST_BYTES, evict
from voxlex.fingerprints import FileState, sha256, unreadable
from voxlex.job import Output, Unit
from voxlex.plain import column, plain
from voxlex.problems import UnreadableError, collect_notes
from voxlex.registry import installed
from voxlex.store import Array, Store, written
from voxlex.tasks import Call, Done, Pending, Tasks, Ticket, perform
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.manifest import FORMAT, RESERVED_NAMES, Manifest, Recipe, sealed
from voxlex_catalog.runs import now
from voxlex_catalog.storage import Disk, Storage, manifest_path, result_folder

#: Versions of these are recorded, where the worker had loaded them.
_LIBRARIES = "numpy scipy numba llvmlite nibabel gensim sklearn PIL numcodecs distributed"


@dataclass
class Work:
    """All that is needed to compute a unit, with no reference to the rest of its plan."""

    storage: Storage
    unit: Unit
    recipe: Recipe
    #: The input files as they were when the key was made.
    files: dict[Path, FileState]
    notes: list[tuple[str, str]]
    attempt: str = ""

    def pack(self) -> bytes:
        """Pickling cuts a unit's inputs loose from the plan, and takes little memory."""
        return pickle.dumps(self)

    @classmethod
    def unpack(cls, packed: bytes, attempt: str) -> "Work":
        """One attempt at the unit. Each has its own draft, so that two can never mix."""
        work: Work = pickle.loads(packed)
        work.attempt = attempt
        folder = f"{work.storage.draft(work.key, attempt)}/{attempt}.zarr"
        work.unit.draft = Store(work.storage, folder)
        return work

    def __dask_tokenize__(self) -> str:
        """Dask would otherwise pickle all of it several times, only to name a graph."""
        return self.key + self.attempt

    @property
    def key(self) -> str:
        return self.recipe["key"]

    def calls(self) -> list[Call]:
        """The job's tasks. The last waits for all the others, and gives the output."""
        tasks = Tasks()
        with one_blas_thread(), collect_notes() as notes:
            output = self.unit.job.graph(self.unit, tasks)
        self.notes = [*self.notes, *notes]
        # The last task publishes. Where it also makes the output, no array has to travel.
        if not (isinstance(output, Pending) and output.number == len(tasks.calls) - 1):
            tasks.add(_same, output)
        awaited = {number for call in tasks.calls for number in call.needs}
        tasks.calls[-1].needs += [n for n in range(len(tasks.calls) - 1) if n not in awaited]
        return tasks.calls

    def graph(self, ticket: Ticket, prefix: str) -> tuple[dict[Any, Any], Any]:
        """The unit's Dask graph, and the key of its last task."""
        from dask.task_spec import Task, TaskRef

        def name(number: int) -> tuple[str, str, int]:
            return prefix, self.key + self.attempt, number

        graph, calls = {}, self.calls()
        for number, call in enumerate(calls):
            function, whose = (_finish, self) if call is calls[-1] else (perform, self.key)
            earlier = [TaskRef(name(need)) for need in dict.fromkeys(call.needs)]
            graph[name(number)] = Task(
                name(number), function, ticket, whose, number, call, *earlier
            )
        return graph, name(len(calls) - 1)

    def run(self, ticket: Ticket, calls: list[Call]) -> float:
        """What `graph` would do, one call after another in this thread."""
        done: list[Done] = []
        for number, call in enumerate(calls[:-1]):
            done.append(perform(ticket, self.key, number, call, *(done[n] for n in call.needs)))
        return _finish(ticket, self, len(done), calls[-1], *(done[n] for n in calls[-1].needs))

    def discard(self) -> None:
        self.storage.discard(self.key, self.attempt)

    def require_unchanged_files(self) -> None:
        digests = {source["path"]: source["sha256"] for source in self.recipe["files"].values()}
        for path, state in self.files.items():
            try:
                found = FileState.of(path.stat())
                if found == state:
                    continue
                # It may be another host's view of the file, or a change that put its time back.
                if found.looks_like(state) and sha256(path) == digests[str(path)]:
                    continue
            except OSError as error:
                raise unreadable(path, error) from None
            raise UnreadableError(f"{path} changed during the run. Run the study again.")


def _same(output: Output) -> Output:
    return output


def _finish(ticket: Ticket, work: Work, number: int, call: Call, *earlier: Done) -> float:
    """Perform the last call and publish. Gives the seconds that the unit took, or else 0."""
    # Another run may have got here first, or this task before its worker was lost.
    if work.storage.exists(manifest_path(work.key)):
        work.discard()
        return 0
    done = perform(ticket, work.key, number, call, *earlier)
    start, published = time.perf_counter(), False
    try:
        manifest = _seal(work, done)
        work.require_unchanged_files()
        ticket.require_wanted()
        published = work.storage.publish(work.key, work.attempt, sealed(manifest))
    finally:
        if not published:
            work.discard()
    _evict(work, done.value.spent)
    return manifest["seconds"] + time.perf_counter() - start


def _evict(work: Work, arrays: Sequence[Array]) -> None:
    size = sum(prod(array.shape) * array.dtype.itemsize for array in arrays)
    if isinstance(work.storage, Disk) and size >= LEAST_BYTES:
        draft, result = work.storage.draft(work.key, work.attempt), result_folder(work.key)
        evict(
            [
                f"{work.storage.url}/{array.store.folder.replace(draft, result)}/{path}"
                for array in arrays
                for path in array.chunk_paths()
            ]
        )


def _arrays(store: Store, output: Output) -> dict[str, Array]:
    """Write whatever the job has not streamed itself."""
    arrays = {}
    for name, given in {**output.coords, **output.arrays}.items():
        if isinstance(given, Array):
            arrays[name] = given
            continue
        labels_only = name in output.coords and not _has_dims(given)
        dims, values, *attrs = ((name,), given) if labels_only else given
        dims, values = (dims,) if isinstance(dims, str) else dims, np.asarray(values)
        arrays[name] = Array.new(store, name, dims, values.shape, values.dtype, None, *attrs)
        arrays[name][()] = values
    return arrays


def _has_dims(given: Any) -> bool:
    """Tells `("voxel", values)` from a tuple of labels."""
    return isinstance(given, tuple) and len(given) in (2, 3) and np.ndim(given[1]) > 0


def _seal(work: Work, done: Done) -> Manifest:
    output, store = done.value, work.unit.draft
    assert isinstance(output, Output) and store, "a job must give an Output"
    usage = [done.usage[number] for number in sorted(done.usage)]
    files = {path: file for used in usage for path, file in used.written.items()}
    written.set(files)
    arrays = _arrays(store, output)
    _require_whole(arrays, files)
    infos = {}
    for name, array in arrays.items():
        attrs = plain(array.attrs)
        # This is how xarray learns which arrays are coordinates.
        others = (arrays[n] for n in output.coords if (n,) != arrays[n].dims)
        along = [other.name for other in others if set(other.dims) <= set(array.dims)]
        marks = {"coordinates": " ".join(along)} if along and name in output.arrays else {}
        infos[name] = array.seal(attrs | marks)
        infos[name]["attrs"] = attrs
    store.describe("", "group", attributes=plain(output.attrs))
    _require_present(store, files)
    return Manifest(
        format=FORMAT,
        **work.recipe,
        store=f"{work.attempt}.zarr",
        arrays=infos,
        coords=list(output.coords),
        attrs=plain(output.attrs),
        checksums={path: checksum for path, (checksum, _) in sorted(files.items())},
        tables={_view_name(name): _table(table) for name, table in output.tables.items()},
        metrics=plain(output.metrics),
        warnings=list(dict.fromkeys([*work.notes, *(n for used in usage for n in used.notes)])),
        methods=output.methods,
        citations=list(work.unit.job.citations),
        packages=_packages(work.recipe["job"]),
        cpu=_cpu(),
        created=now(),
        seconds=sum(used.seconds for used in usage),
        memory=max(used.memory for used in usage),
        bytes=sum(size for _, size in files.values()),
    )


def _require_whole(arrays: Mapping[str, Array], files: Mapping[str, object]) -> None:
    sizes: dict[str, int] = {}
    for name, array in arrays.items():
        if unwritten := [path for path in array.chunk_paths() if path not in files]:
            raise ValueError(f"no task wrote the chunk {unwritten[0]}")
        for dim, size in zip(array.dims, array.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise ValueError(f"{name} has {size} along {dim}, and another array {sizes[dim]}")


def _require_present(store: Store, files: Mapping[str, tuple[str, int]]) -> None:
    """What earlier tasks wrote may have been cleared away since, or gone to another disk."""
    sizes = dict(store.storage.walk(store.folder))
    for path, (_, size) in files.items():
        if sizes.get(f"{store.folder}/{path}") != size:
            raise WorkspaceError(
                f"{store.storage.url}/{store.folder}/{path} was lost before its result was "
                "complete. Run the study again."
            )


def _view_name(name: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9_]*", name) or name in RESERVED_NAMES:
        raise ValueError(f"{name!r} cannot be the name of a table's SQL view")
    return name


def _table(table: Mapping[str, Any]) -> dict[str, Any]:
    columns = {str(title): column(values) for title, values in table.items()}
    if len({len(c["values"]) for c in columns.values()}) != 1:
        raise ValueError(f"the columns {list(columns)} are not of one length")
    return columns


def _packages(job: str) -> dict[str, str]:
    modules = {name: sys.modules.get(name) for name in _LIBRARIES.split()}
    loaded = {n: m.__version__ for n, m in modules.items() if m and hasattr(m, "__version__")}
    return {"python": platform.python_version(), **_distributions(job), **loaded}


@cache
def _distributions(job: str) -> dict[str, str]:
    dist = installed("jobs")[job].dist
    return {"voxlex": version("voxlex")} | ({dist.name: dist.version} if dist else {})


@cache
def _cpu() -> str:
    """Results agree bit for bit on one type of CPU, so the type is recorded."""
    from llvmlite.binding import get_host_cpu_name

    return f"{platform.machine()} {get_host_cpu_name()}"
