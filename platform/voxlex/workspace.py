"""The Python interface: run studies, and read what they gave."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from voxlex.problems import InputError, suggest
from voxlex.registry import find_kind
from voxlex.results import Result, Results, describe
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.layout import is_workspace
from voxlex_catalog.manifest import Label
from voxlex_catalog.runs import RunLog, run_names
from voxlex_catalog.storage import open_storage

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from distributed import Client

    from voxlex.checking import Check
    from voxlex.study import StudyLike
    from voxlex.summary import Summary
    from voxlex_catalog.index import Index

Wanted = Label | Sequence[Label]


class Workspace:
    """A folder or `s3://` prefix that holds results and the records of the runs that made them.

    `location` defaults to `VOXLEX_WORKSPACE`, or else `workspace`. `catalog`, or
    `VOXLEX_CATALOG`, names a lab's PostgreSQL database to use in place of SQLite.

    A `step` is a bare name, meaning the latest run that has it, or `RUN:STEP`. Labels choose
    among its results: `subject="01"`, `subject=["01", "02"]`, or a swept `voxels=100`.
    """

    def __init__(
        self, location: str | os.PathLike[str] | None = None, *, catalog: str | None = None
    ) -> None:
        self.storage = open_storage(location or os.environ.get("VOXLEX_WORKSPACE") or "workspace")
        self._catalog = catalog or os.environ.get("VOXLEX_CATALOG")
        is_workspace(self.storage)

    def __repr__(self) -> str:
        return f"Workspace({self.storage.url!r})"

    def index(self) -> "Index":
        """The SQL index, brought up to date."""
        from voxlex_catalog.index import Index

        return Index(self.storage, self._catalog)

    def run(
        self,
        study: "StudyLike",
        *,
        client: "Client | None" = None,
        cluster: str | None = None,
        threads: int | None = None,
        overrides: Iterable[str] = (),
        name: str | None = None,
        progress: bool = True,
    ) -> "Summary":
        """Compute what is missing of a study: a TOML file, or a dict of the same form.

        Work goes to `client`, to `cluster` (an address or a cluster file), or else to `threads`
        of this process. Bad input raises `InputError` before anything is written. If units
        fail, the others finish first, and then `RunError` is raised.
        """
        from voxlex.runner import Connect, run_study
        from voxlex.study import load_study
        from voxlex.summary import RunError

        def own() -> "AbstractContextManager[Client]":
            from voxlex.clusters.connect import connect

            return connect(cluster, threads)

        if name:
            self._require_free(name)
        connect: Connect = (lambda: nullcontext(client)) if client else own
        summary = run_study(load_study(study, overrides), self.storage, connect, progress=progress)
        if name:
            self.name(name, run=summary.run_id)
        self.index()
        if summary.state != "finished":
            raise RunError(summary)
        return summary

    def check(self, study: "StudyLike", *, overrides: Iterable[str] = ()) -> "Check":
        """A study's problems, and what a run would compute, why, and at what cost."""
        from voxlex.checking import check_plan
        from voxlex.planner import Plan
        from voxlex.study import load_study

        plan = Plan(load_study(study, overrides), self.storage)
        return check_plan(plan, self.index() if is_workspace(self.storage) else None)

    def name(self, name: str, *, run: str = "latest") -> str:
        """Name a run, which `gc` then keeps, and give its id. An empty name removes the name."""
        from voxlex_catalog.lookup import find_run

        run_id: str = find_run(self.index(), run)["run_id"]
        if name:
            self._require_free(name, run_id)
        RunLog(self.storage, run_id).set_name(name)
        return run_id

    def _require_free(self, name: str, run_id: str = "") -> None:
        if name in ("latest", "previous") or ":" in name:
            raise InputError("A run's name has no colon, and is not `latest` or `previous`.")
        for other, taken in run_names(self.storage).items():
            if taken == name and other != run_id:
                raise InputError(
                    f"Run {other} is called {name!r}. Choose another name, or free this one "
                    f"with `voxlex name '' --run {other}`."
                )

    def results(self, step: str, **labels: Wanted) -> Results:
        """A step's stored results. If some of its units have none, it warns."""
        from voxlex_catalog.lookup import find_step, step_record, step_units

        index = self.index()
        ref = find_step(index, step)
        kind, units = step_record(index, ref)["kind"], step_units(index, ref)
        every = [Result(self.storage, u["key"], kind, u["labels"], u["sweep"]) for u in units]
        wanted = Results(every, ref.step).where(**labels)
        stored = self.storage.published({result.key for result in wanted})
        if lacking := [result for result in wanted if result.key not in stored]:
            example = describe(lacking[0].labels)
            message = (
                f"Step {ref.step!r} has no result for {len(lacking):,} of its {len(wanted):,} "
                f"units{example and f', such as {example}'}. `voxlex status` says why, and "
                "running the study again computes them."
            )
            if not stored:
                raise WorkspaceError(message)
            warnings.warn(message, stacklevel=3)
        return Results((result for result in wanted if result.key in stored), ref.step)

    def open(self, step: str, **labels: Wanted) -> "xr.Dataset":
        """A step's arrays, lazily. Swept parameters are the first dimensions."""
        from voxlex.sweeps import open_all

        results = self.results(step, **labels)
        return open_all(find_kind(results.kind), results)

    def tables(self, step: str, **labels: Wanted) -> dict[str, "pd.DataFrame"]:
        """All of a step's tables, the main one first. Swept parameters are the first columns."""
        from voxlex.sweeps import tables_of_all

        results = self.results(step, **labels)
        return tables_of_all(find_kind(results.kind), results)

    def table(self, step: str, name: str | None = None, **labels: Wanted) -> "pd.DataFrame":
        """A step's main table, or another of its `tables`."""
        tables = self.tables(step, **labels)
        if not tables:
            raise InputError(f"Step {step!r} has no table. Open it, or export it as NetCDF.")
        if name is not None and name not in tables:
            raise InputError(f"Step {step!r} has no table {name!r}. {suggest(name, tables)}")
        return tables[name or next(iter(tables))]

    def metrics(self, step: str) -> "pd.DataFrame":
        """One row for each unit, and one column for each figure that was recorded."""
        import pandas as pd

        from voxlex_catalog.lookup import find_step, step_metrics

        index = self.index()
        return pd.DataFrame(step_metrics(index, find_step(index, step)))

    def query(self, sql: str) -> "pd.DataFrame":
        """Read-only SQL over the catalog. docs/catalog.md lists the tables and views."""
        import pandas as pd

        columns, rows = self.index().query(sql)
        return pd.DataFrame(rows, columns=columns)
