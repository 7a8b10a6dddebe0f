"""The Python interface: run studies, and read what they gave."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxlex import sweeps
from voxlex.problems import InputError
from voxlex.results import Results, Wanted, describe, missing_as_nan
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.layout import is_workspace
from voxlex_catalog.runs import RunLog, run_names
from voxlex_catalog.storage import open_storage

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from distributed import Client
    from matplotlib.figure import Figure

    from voxlex.checking import Check
    from voxlex.handle import Run
    from voxlex.questions.diff import Difference
    from voxlex.questions.reproduce import Reproduction
    from voxlex.study import StudyLike
    from voxlex.summary import Summary
    from voxlex.upkeep.garbage import Garbage
    from voxlex.upkeep.verify import Verified
    from voxlex_catalog.index import Index
    from voxlex_catalog.lookup import By

Place = str | os.PathLike[str]


class Workspace:
    """A folder or `s3://` prefix that holds results and the records of the runs that made them.

    `location` defaults to `VOXLEX_WORKSPACE`, or else `workspace`. `catalog`, or
    `VOXLEX_CATALOG`, names a lab's PostgreSQL database to use in place of SQLite.

    A `step` is a bare name, meaning the latest run that has it, or `RUN:STEP`. Labels choose
    among its results: `subject="01"`, `subject=["01", "02"]`, or a swept `voxels=100`.
    """

    def __init__(self, location: Place | None = None, *, catalog: str | None = None) -> None:
        self.storage = open_storage(location or os.environ.get("VOXLEX_WORKSPACE") or "workspace")
        self._catalog = catalog or os.environ.get("VOXLEX_CATALOG")
        try:
            is_workspace(self.storage)
        except NotADirectoryError:
            raise WorkspaceError(
                f"{self.storage.url} cannot be a workspace: it is a file, or lies under one. "
                "Name a folder."
            ) from None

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
        cluster: Place | None = None,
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
        from voxlex.questions.overview import count_warnings
        from voxlex.runner import Connect, run_study
        from voxlex.study import load_study
        from voxlex.summary import RunError

        def own() -> "AbstractContextManager[Client]":
            from voxlex.clusters.connect import connect

            return connect(_address(cluster), threads)

        if name:
            self._require_free(name)
        connect: Connect = (lambda: nullcontext(client)) if client else own
        summary = run_study(load_study(study, overrides), self.storage, connect, progress=progress)
        if name:
            self.name(name, run=summary.run_id)
        if summary.state != "finished":
            raise RunError(summary)
        return replace(summary, warnings=count_warnings(self.index(), summary.run_id))

    def submit(
        self,
        study: "StudyLike",
        *,
        client: "Client | None" = None,
        cluster: Place | None = None,
        overrides: Iterable[str] = (),
        name: str | None = None,
    ) -> "Run":
        """Check a study and hand it to `client`, or to `cluster`: an address or a cluster file.

        The work goes on after this process has gone. The handle has `status`, `wait` and `cancel`.
        """
        from voxlex.study import load_study
        from voxlex.submit import submit_study

        if name:
            self._require_free(name)
        if not (target := client or _address(cluster)):
            raise InputError("`submit` needs a `client` or a `cluster`.")
        run = submit_study(load_study(study, overrides), self.storage, target)
        if name:
            run.log.set_name(name)
        return run

    def handle(self, run: str = "latest") -> "Run":
        """The handle of a run, by its name or id, wherever it was started."""
        from voxlex.handle import Run
        from voxlex_catalog.lookup import find_run

        return Run(RunLog(self.storage, find_run(self.index(), run)["run_id"]))

    def verify(self, *, repair: bool = True) -> "Verified":
        """Check every result's checksums, set damage aside, and rebuild the catalog."""
        from voxlex.upkeep.verify import verify

        return verify(self.storage, self._catalog, repair=repair)

    def gc(self, *, delete: bool = False) -> "Garbage":
        """What no kept run needs. It is deleted only if `delete` is set."""
        from voxlex.upkeep.garbage import collect

        return collect(self.storage, delete=delete)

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
        if name in ("latest", "previous") or ":" in name or not name.isprintable():
            raise InputError("A run's name is text with no colon, and not `latest` or `previous`.")
        for other, taken in run_names(self.storage).items():
            if taken == name and other != run_id:
                raise InputError(
                    f"Run {other} is called {name!r}. Choose another name, or free this one "
                    f"with `voxlex name '' --run {other}`."
                )

    def results(self, step: str, **labels: Wanted) -> Results:
        """A step's stored results, with their manifests. If some units have none, it warns."""
        return self._find(step, labels)[0]

    def _find(self, step: str, labels: dict[str, Wanted]) -> tuple[Results, str]:
        """A step's results, and the id of the run that they were found in."""
        from voxlex.questions.overview import stored_results
        from voxlex_catalog.lookup import find_step

        index = self.index()
        ref = find_step(index, step)
        results, lacking = stored_results(index, ref, labels)
        if lacking:
            example = describe(lacking[0].labels)
            message = (
                f"Step {ref.step!r} has no result for {len(lacking):,} of its "
                f"{len(results) + len(lacking):,} units{example and f', such as {example}'}. "
                "`voxlex status` says why, and running the study again computes them."
            )
            if not results:
                raise WorkspaceError(message)
            warnings.warn(message, stacklevel=4)
        return results, ref.run_id

    def open(self, step: str, **labels: Wanted) -> "xr.Dataset":
        """A step's arrays, lazily. Swept parameters are the first dimensions."""
        return sweeps.open_all(self.results(step, **labels))

    def tables(self, step: str, **labels: Wanted) -> dict[str, "pd.DataFrame"]:
        """All of a step's tables, the main one first. Swept parameters are the first columns."""
        return sweeps.all_tables(self.results(step, **labels))

    def table(self, step: str, name: str | None = None, **labels: Wanted) -> "pd.DataFrame":
        """A step's main table, or another of its `tables`."""
        return sweeps.choose_table(self.results(step, **labels), name)

    def plot(self, step: str, figure: int = 1, **labels: Wanted) -> "Figure":
        """A step's main figure, or a later one."""
        from voxlex.figures import for_notebook

        return for_notebook(sweeps.choose_figure(self.results(step, **labels), figure))

    def metrics(self, step: str) -> "pd.DataFrame":
        """One row for each unit, and one column for each figure that was recorded."""
        from voxlex_catalog.lookup import find_step, step_metrics

        index = self.index()
        return missing_as_nan(_frame(step_metrics(index, find_step(index, step))))

    def query(self, sql: str) -> "pd.DataFrame":
        """Read-only SQL over the catalog. docs/catalog.md lists the tables and views."""
        columns, rows = self.index().query(sql)
        return _frame(rows, columns)

    def ls(self, run: str | None = None) -> "pd.DataFrame":
        """Each step in the latest run that has it, or one run's steps."""
        from voxlex.questions.overview import workspace_overview

        return _frame(workspace_overview(self.index(), run))

    def runs(self) -> "pd.DataFrame":
        """The runs, the latest first."""
        from voxlex_catalog.lookup import list_runs

        return _frame(list_runs(self.index()))

    def usage(self, run: str = "latest", *, by: "By" = "step") -> "pd.DataFrame":
        """The seconds, peak memory and bytes that a run's results took."""
        from voxlex_catalog.lookup import find_run, usage

        index = self.index()
        return _frame(usage(index, find_run(index, run)["run_id"], by))

    def lineage(self, step: str, /, **labels: Wanted) -> dict[str, Any]:
        """Every unit and input file behind a step, with checksums, parameters and versions."""
        from voxlex_catalog.lineage import lineage, packages

        results, run_id = self._find(step, labels)
        units = lineage(self.storage, run_id, (result.key for result in results))
        files = {file["path"]: file for unit in units for file in unit["files"].values()}
        about = {"step": results.step, "run_id": run_id, "packages": packages(units)}
        return about | {"files": list(files.values()), "units": units}

    def depends(self, file: Place) -> "pd.DataFrame":
        """The results that depend on a file or folder, given by its path, name or SHA-256."""
        from voxlex_catalog.lineage import dependents

        return _frame(dependents(self.index(), os.fspath(file)))

    def diff(self, old: str = "previous", new: str = "latest") -> "list[Difference]":
        """Why two runs or two steps differ, and how far the numbers moved."""
        from voxlex.questions.diff import diff

        return diff(self.index(), old, new)

    def reproduce(self, step: str, /, **labels: Wanted) -> "list[Reproduction]":
        """Compute a step again in this process, from its manifests alone, and compare."""
        from voxlex.clusters.local import local_client
        from voxlex.questions.reproduce import reproduce

        results, run_id = self._find(step, labels)
        with local_client() as client:
            return reproduce(results, run_id, client)

    def export(
        self,
        step: str,
        file: Place,
        /,
        *,
        table: str | None = None,
        figure: int = 1,
        force: bool = False,
        where: Mapping[str, Wanted] | None = None,
        **labels: Wanted,
    ) -> list[Path]:
        """Write a step in the format that the extension names, and give the files written.

        `where` holds labels that have an option's name, such as a swept `table`.
        """
        from voxlex.sharing.export import export

        results, run_id = self._find(step, {**(where or {}), **labels})
        return export(results, run_id, Path(file), table=table, figure=figure, force=force)

    def report(
        self,
        file: Place,
        *,
        run: str = "latest",
        subjects: Sequence[str] = (),
        force: bool = False,
    ) -> Path:
        """Write one run as a self-contained HTML file. An earlier report there is replaced."""
        from voxlex.sharing.report import write_report

        return write_report(self.index(), run, Path(file), subjects=subjects, force=force)

    def _repr_html_(self) -> str:
        steps = self.ls().to_html(index=False) if is_workspace(self.storage) else "Nothing yet."
        return f"<p><code>{escape(repr(self))}</code></p>{steps}"


def _address(cluster: Place | None) -> str | None:
    if not isinstance(cluster, str | os.PathLike | None):
        raise InputError("`cluster` is an address or a cluster file. A Dask client is `client=`.")
    return None if cluster is None else os.fspath(cluster)


def _frame(rows: Sequence[Any], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=None if columns is None else list(columns))
