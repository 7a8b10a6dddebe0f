"""The job protocol. docs/extending.md walks through an example.

    class Norms(Job):
        '''The length of each stimulus's features.'''

        version = 1
        gives = "features"

        features: Annotated[Results, Takes("features")]
        '''What to measure.'''

        def compute(self, unit: Unit) -> Output:
            features = self.features.one()
            norms = np.linalg.norm(features.read("features"), axis=1, keepdims=True)
            return Output(
                arrays={"features": (("stimulus", "feature"), norms)},
                coords={"stimulus": features.read("stimulus"), "feature": ["norm"]},
            )

`plan` and `check` run where the study is started, before anything is computed. `graph` runs
where the run is driven, once the unit's inputs exist. `compute` and tasks run on workers.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict

from voxlex.problems import InputError
from voxlex_catalog.manifest import Label

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from voxlex.store import Array, Store
    from voxlex.tasks import Tasks

Facts = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Output:
    """What a unit stores."""

    #: As for xarray, `(dims, values)` or `(dims, values, attrs)`; or an array from `Unit.array`.
    arrays: Mapping[str, Any] = field(default_factory=dict)
    #: A dimension's labels, or `(dims, values)` for a coordinate along other dimensions.
    coords: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: Single numbers or words that the catalog records: `{"concepts": 532}`.
    metrics: Mapping[str, Any] = field(default_factory=dict)
    #: Small tables (thousands of rows at most), as columns. Each name becomes an SQL view, so
    #: it is lower case and no SQL keyword. The first is the step's main table.
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: For the report's methods paragraph: what was really done, worded alike for all subjects.
    methods: str = ""
    #: Large arrays, of this unit or of its inputs, that later steps seldom read. Once the unit is
    #: published they leave the page cache.
    spent: Sequence["Array"] = ()


class Cost(NamedTuple):
    """A rough forecast for one unit: seconds on one core, bytes for one task, and its store."""

    seconds: float = 0.02
    memory: float = 0
    disk: float = 2e4
    files: int = 10


@dataclass
class Unit:
    """One piece of a step, with its own key and result. Made by `Job.unit`."""

    job: "Job"
    #: Whose piece it is, such as subject and run. Labels become dimensions and table columns.
    labels: dict[str, Label]
    #: Files that it reads beyond its `File` parameters, by role. Roles and contents are in the key.
    files: dict[str, Path]
    #: Anything else that planning found and the result depends on, as JSON. It is in the key.
    details: dict[str, Any]
    #: What `check` returned, for `cost`, `graph` and `compute`.
    facts: Facts = field(default_factory=dict)
    draft: "Store | None" = None

    def array(
        self,
        name: str,
        dims: Sequence[str],
        shape: Sequence[int],
        dtype: "DTypeLike",
        *,
        chunks: Sequence[int] | None = None,
        attrs: Mapping[str, Any] | None = None,
        compress: bool = True,
    ) -> "Array":
        """An array that tasks fill chunk by chunk, `array[:, block] = values`.

        Hand it back in `Output.arrays` under the same name. `Workspace.open` applies the attrs
        `scale_factor` and `add_offset`.
        """
        import numpy as np

        from voxlex.store import Array

        assert self.draft is not None, "a unit can store arrays only while it is computed"
        array = Array.new(self.draft, name, dims, shape, np.dtype(dtype), chunks, attrs)
        return replace(array, compress=compress)


class Job(BaseModel):
    """Typed parameters and what to do with them. Docstrings become the job reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    #: Raise it whenever the same parameters and inputs would give another result.
    version: ClassVar[int]
    #: The name of the result's kind.
    gives: ClassVar[str]
    #: References for what `Output.methods` cites.
    citations: ClassVar[Sequence[str]] = ()

    def plan(self) -> Iterable["Unit | InputError"]:
        """Split the step into units; by default it is one.

        This runs on every run, so it lists folders and opens next to nothing. A problem that is
        yielded, rather than raised, lets the other units still be checked. For the same reason,
        leave a subject's `facts` to `check`: asking for those of a broken unit ends the plan.
        """
        yield self.unit()

    def unit(
        self,
        labels: Mapping[str, Label] | None = None,
        /,
        *,
        reads: Mapping[str, Path] | None = None,
        details: Mapping[str, Any] | None = None,
        **narrowed: Any,
    ) -> Unit:
        """A unit that runs a copy of this job with some parameters narrowed to its own share.

        `self.unit({"subject": name}, patterns=that_subjects)`. The key holds the narrowed
        parameters, so whatever is narrowed away (other subjects, other values of a list) can
        change without this unit being computed again. `reads` become `Unit.files`.
        """
        job = self.model_copy(update=narrowed)
        return Unit(job, dict(labels or {}), dict(reads or {}), dict(details or {}))

    def check(self, unit: Unit) -> Facts:
        """Refuse bad input from headers, tables and the inputs' `facts`, before work begins.

        Raise `InputError`, or an `ExceptionGroup` of them. Notes go to the manifest. Return, as
        JSON, what later steps' checks need. Only units that have no result yet are checked.
        """
        return {}

    def check_together(self, facts: Iterable[Facts]) -> None:
        """Refuse what shows only across the whole step's facts, such as a name that no run has."""

    def cost(self, unit: Unit) -> Cost:
        """For `voxlex check`, from `unit.facts` and the inputs' facts."""
        return Cost()

    def graph(self, unit: Unit, tasks: "Tasks") -> Output:
        """Split the unit into tasks. Read the inputs' sizes and labels here, not their data."""
        return tasks.add(self.compute, unit)

    def compute(self, unit: Unit) -> Output:
        """The whole unit as one task, for a job that does not override `graph`."""
        raise NotImplementedError
