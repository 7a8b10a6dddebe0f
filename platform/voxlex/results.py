"""Results as jobs, kinds and users see them: one unit's `Result`, and a step's `Results`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxlex.problems import InputError, some
from voxlex_catalog.manifest import Label, Manifest, read_manifest
from voxlex_catalog.storage import Storage, result_folder

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from numpy.typing import NDArray

    from voxlex.store import Array

#: A label's value, or several, by which results are chosen.
Wanted = Label | Sequence[Label]


class Result:
    """One unit's result.

    While a study is planned and checked the result may not exist yet. Only `labels`, `kind`,
    `job`, `parameters`, `details`, `files`, `facts` and `input` can be used then.
    """

    def __init__(
        self,
        storage: Storage,
        key: str,
        kind: str,
        labels: Mapping[str, Label],
        sweep: Mapping[str, Label] | None = None,
    ) -> None:
        self.storage, self._key, self.kind, self.labels = storage, key, kind, dict(labels)
        #: The swept parameters' values in the run that it was found through. Jobs see none.
        self.sweep = dict(sweep or {})

    def label(self, name: str) -> Label | None:
        return self.sweep.get(name, self.labels.get(name))

    @classmethod
    def load(cls, storage: Storage, key: str) -> "Result":
        manifest = read_manifest(storage, key)
        result = Result(storage, key, manifest["kind"], manifest["labels"])
        result.manifest = manifest
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.storage, self.key, self.kind, self.labels, self.sweep)

    def __repr__(self) -> str:
        return f"<{self.kind} {describe(self.labels)}>"

    @property
    def key(self) -> str:
        return self._key

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.storage, self.key)

    @property
    def job(self) -> str:
        return self.manifest["job"]

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self.manifest["parameters"]

    @property
    def details(self) -> Mapping[str, Any]:
        return self.manifest["details"]

    @property
    def files(self) -> Mapping[str, Path]:
        """Input files by role. They may move once the result exists, so a later job that reads
        one in `compute` takes it into its own unit's `files` while planning."""
        return {role: Path(file["path"]) for role, file in self.manifest["files"].items()}

    @property
    def facts(self) -> Mapping[str, Any]:
        """What the job's `check` learnt from headers and tables."""
        return self.manifest["facts"]

    def input(self, role: str) -> "Results":
        """What this result was computed from, by parameter: `"patterns"`, `"models.glove"`."""
        return Results(Result.load(self.storage, key) for key in self.manifest["inputs"][role])

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.manifest["attrs"]

    @property
    def metrics(self) -> Mapping[str, Any]:
        return self.manifest["metrics"]

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each dimension."""
        arrays = self.manifest["arrays"].values()
        return {d: n for a in arrays for d, n in zip(a["dims"], a["shape"], strict=True)}

    @property
    def folder(self) -> str:
        """The Zarr store's path inside the workspace."""
        return f"{result_folder(self.key)}/{self.manifest['store']}"

    def __contains__(self, name: str) -> bool:
        return name in self.manifest["arrays"]

    def array(self, name: str) -> "Array":
        from voxlex.store import Array, Store

        store = Store(self.storage, self.folder, self.manifest["checksums"])
        return Array.stored(store, name, self.manifest["arrays"][name])

    def read(self, name: str, **slices: slice) -> "NDArray[Any]":
        """An array or coordinate as it is stored, whole or sliced: `read("bold", voxel=block)`.

        Text comes as an object array of `str`.
        """
        array = self.array(name)
        if unknown := slices.keys() - set(array.dims):
            raise KeyError(f"{name} has the dimensions {array.dims}, not {some(unknown)}")
        return array[tuple(slices.get(dim, slice(None)) for dim in array.dims)]


class Results:
    """The results of one step, or some of them, in the order in which they were planned."""

    def __init__(self, results: Iterable[Result], step: str = "") -> None:
        self._results = list(results)
        #: The step's name, for messages only: it is in no key, so it must be in no result.
        self.step = step

    def __iter__(self) -> Iterator[Result]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __getitem__(self, position: int) -> Result:
        return self._results[position]

    def __repr__(self) -> str:
        return f"<{len(self)} results of step {self.step!r}>"

    def _repr_html_(self) -> str:
        import pandas as pd

        units = pd.DataFrame([{**r.sweep, **r.labels, **r.metrics} for r in self._results[:20]])
        return f"<p>{escape(repr(self))}</p>{units.to_html(index=False)}"

    @property
    def kind(self) -> str:
        return self[0].kind

    @property
    def labels(self) -> dict[str, Label]:
        """The labels that all of these results share."""
        first = self[0].labels.items()
        return {k: v for k, v in first if all(result.labels.get(k) == v for result in self)}

    def by(self, *names: str) -> list["Results"]:
        """Split into groups that agree on the named labels: `patterns.by("subject")`."""
        groups: dict[tuple[Label | None, ...], list[Result]] = {}
        for result in self:
            groups.setdefault(tuple(map(result.label, names)), []).append(result)
        return [Results(group, self.step) for group in groups.values()]

    def variants(self) -> list["Results"]:
        """Split by the settings of a sweep."""
        return self.by(*self[0].sweep)

    def each(self) -> list["Results"]:
        """Split into single results."""
        return [Results([result], self.step) for result in self]

    def values(self, name: str) -> list[Label]:
        """The distinct values of one label."""
        return [v for v in dict.fromkeys(result.label(name) for result in self) if v is not None]

    def where(self, /, **labels: Wanted) -> "Results":
        """Those with the given labels. A value may be a list."""
        kept = self
        for name, wanted in labels.items():
            texts = {
                _spelling(v) for v in (wanted if isinstance(wanted, list | tuple) else [wanted])
            }
            choices = kept.values(name)
            known = {text: value for value in choices for text in (str(value), _spelling(value))}
            if unknown := texts - known.keys():
                unsplit = f"It is not split by {name}. `query` chooses among a table's rows."
                raise InputError(
                    f"Step {self.step!r} has no result with {name} {some(sorted(unknown))}. "
                    + (f"It has: {some(choices)}." if choices else unsplit)
                )
            chosen = {known[text] for text in texts}
            kept = Results((result for result in kept if result.label(name) in chosen), self.step)
        return kept

    def one(self) -> Result:
        if len(self) != 1:
            raise InputError(
                f"Step {self.step!r} has {len(self)} results where one is needed: "
                f"{some(describe(result.labels) for result in self)}. Choose one by its labels."
            )
        return self[0]

    def dataset(self, drop: Sequence[str] = ()) -> "xr.Dataset":
        """A lazy dataset in which labels are leading dimensions. See `voxlex.stack`."""
        from voxlex.stack import stack_arrays

        return stack_arrays(self, drop)

    def rows(self) -> dict[str, list[dict[str, Any]]]:
        """The rows of each table that the job stored, led by their units' labels."""
        rows: dict[str, list[dict[str, Any]]] = {}
        for result in self:
            for name, table in result.manifest["tables"].items():
                labels = {k: v for k, v in (result.sweep | result.labels).items() if k not in table}
                cells = zip(*(column["values"] for column in table.values()), strict=True)
                rows.setdefault(name, []).extend(
                    labels | dict(zip(table, row, strict=True)) for row in cells
                )
        return rows

    def tables(self) -> dict[str, "pd.DataFrame"]:
        """`rows` as data frames."""
        import pandas as pd

        frames = {}
        for name, rows in self.rows().items():
            stored = next(t[name] for result in self if name in (t := result.manifest["tables"]))
            frame = pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(stored))
            frames[name] = missing_as_nan(frame)
        return frames


def missing_as_nan(frame: "pd.DataFrame") -> "pd.DataFrame":
    """JSON and SQL have no NaN, so a column of nothing else comes back without a type."""
    return frame.astype({title: float for title in frame if frame[title].isna().all()})


def describe(labels: Mapping[str, Label]) -> str:
    """`subject 01, run 2`"""
    return ", ".join(f"{name} {value}" for name, value in labels.items())


def _spelling(label: object) -> str:
    """Labels typed on a command line are text, and `1` must find the number 1.0."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)
