"""lattice"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import Folder
from voxlex.problems import InputError, note, some
from voxlex.tasks import Tasks
from voxlex_jobs.citations import ENDRES
from voxlex_jobs.concepts.context import ContextInput, chosen_counts, read_cells
from voxlex_jobs.concepts.limits import MAX_CONCEPTS
from voxlex_jobs.inputs.labels import match_labels

if TYPE_CHECKING:
    from voxlex_jobs.concepts.covers import Covers
    from voxlex_jobs.concepts.enumeration import Search
    from voxlex_jobs.concepts.lattice import ConceptLattice

GANTER = (
    "Ganter, B., & Wille, R. (1999). Formal Concept Analysis: Mathematical Foundations. Springer."
)

#: The tasks that share a search, or the writing. Covers take longer, and get twice as many.
PARTS = 4
#: With no more objects or attributes than this, each stage is one task.
SMALL_SIDE = 14
#: In pixels.
THUMBNAIL = 96


class Lattice(Job):
    """The concept lattice of a context, for each subject and region.

    It holds each concept's intent, support and stability, the cover relation, and the concepts
    that introduce each object and attribute. Concepts are numbered in lectic order from the top.
    """

    version = 1
    gives = "lattice"
    citations = (GANTER, ENDRES)

    context: ContextInput
    """From `read.context`, or from one of the `attributes` jobs."""
    min_support: int = Field(0, ge=0)
    """Keep only concepts with at least this many objects: the iceberg lattice."""
    covers: bool = True
    """Find which concepts lie directly below which. In a large lattice that takes most of the
    time, and without it such a lattice has no stability."""
    implications: bool = False
    """Also give the canonical basis of implications between attributes."""
    attributes: int | None = Field(None, ge=1)
    """Use the context that was fitted with this many attributes, and not the chosen one."""
    max_concepts: int = Field(MAX_CONCEPTS, ge=1, le=500_000_000)
    """The search stops with an error once it has found more concepts than this."""
    labels: Literal["reduced", "full"] = "reduced"
    """Whether the diagram shows each object and attribute once, or at every concept that has it."""
    images: Folder | None = None
    """A folder with a picture, or a subfolder of them, named after each object. The diagram shows
    them in place of names."""
    diagram_concepts: int = Field(40, ge=1, le=300)
    """The diagram of a larger lattice shows this many concepts, the most stable."""

    def plan(self) -> Iterator[Unit]:
        pictures = {}
        if self.images:
            from voxlex_jobs.images.pictures import find_pictures

            pictures = {name: paths[0] for name, paths in find_pictures(self.images).items()}
        for own in self.context.each():
            yield self.unit(own.labels, context=own, reads=pictures)

    def check(self, unit: Unit) -> Facts:
        facts = self.context.one().facts
        if self.attributes and self.attributes not in (
            fitted := facts["counts"] or [facts["attributes"]]
        ):
            raise InputError(
                f"attributes is {self.attributes}, but step {self.context.step!r} has contexts "
                f"with {some(fitted, 20)}. Choose one of those, or leave it out.",
                topic="unknown count",
            )
        if self.min_support > facts["objects"]:
            raise InputError(
                f"min_support is {self.min_support:,}, and the context has only "
                f"{facts['objects']:,} objects, so no concept would be left. Lower it.",
                topic="lattice size",
            )
        if self.images and facts["stimuli"]:
            lacking = np.array(facts["stimuli"])[
                match_labels(facts["stimuli"], list(unit.files)) < 0
            ]
            if len(lacking) == facts["objects"]:
                raise InputError(
                    f"No picture in {self.images} is named after an object: it has "
                    f"{some(unit.files)}, and the objects are {some(lacking)}. Rename them.",
                    topic="no pictures",
                )
            if len(lacking):
                note("no pictures", f"{self.images} has no picture of {some(lacking)}.")
        return {"regions": facts["regions"]}

    def cost(self, unit: Unit) -> Cost:
        facts = self.context.one().facts
        # The size is not known before the search. Real contexts give some 50 concepts an object.
        concepts = min(2 ** min(facts["attributes"], 30), 50 * facts["objects"], self.max_concepts)
        concepts *= len(facts["regions"])
        return Cost(
            0.05 + concepts * (5e-6 if self.covers else 3e-7), 200 * concepts, 40 * concepts
        )

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        from voxlex_jobs.concepts import storage
        from voxlex_jobs.concepts.covers import Tagged
        from voxlex_jobs.concepts.enumeration import Search
        from voxlex_jobs.concepts.lattice import ConceptLattice

        context = self.context.one()
        counts = [self.attributes or chosen for chosen in chosen_counts(context)]
        parts = 1 if min(context.sizes["object"], max(counts)) <= SMALL_SIDE else PARTS
        lattices, covers = [], []
        for region in range(len(counts)):
            search = tasks.add(self._prepare, region)
            found = [tasks.add(Search.part, search, index, parts) for index in range(parts)]
            lattices.append(tasks.add(ConceptLattice.of, search, found))
            if self.covers:
                tagged, blocks = (
                    tasks.add(ConceptLattice.tagged, lattices[-1]),
                    2 * parts if parts > 1 else 1,
                )
                covers.append([tasks.add(Tagged.covers, tagged, n, blocks) for n in range(blocks)])
        for index in range(parts):
            tasks.add(storage.write_concepts, unit, lattices, index, parts)
        return tasks.add(self._finish, unit, lattices, covers)

    def _prepare(self, region: int) -> "Search":
        from voxlex_jobs.concepts.bitsets import pack
        from voxlex_jobs.concepts.enumeration import Search

        cells = read_cells(self.context.one(), region, self.attributes)
        options = {"min_support": self.min_support, "limit": self.max_concepts}
        return Search.prepare(pack(cells), cells.shape[1], **options)

    def _finish(
        self, unit: Unit, lattices: Sequence["ConceptLattice"], covers: Sequence[Sequence["Covers"]]
    ) -> Output:
        from voxlex_jobs.concepts.storage import lattice_output

        context = self.context.one()
        output = lattice_output(unit, context, lattices, covers, implications=self.implications)
        arrays = dict(output.arrays)
        if self.images:
            arrays |= _thumbnails(context.read("object").tolist(), unit.files)
        rare = f" with at least {self.min_support:,} objects" * bool(self.min_support)
        return replace(
            output,
            arrays=arrays,
            attrs={"min_support": self.min_support},
            methods=f"All formal concepts{rare} (Ganter and Wille, 1999) were enumerated, and "
            "numbered in the lectic order of their intents.",
        )


def _thumbnails(objects: Sequence[str], files: Mapping[str, Path]) -> dict[str, Any]:
    """Each object's picture in grey, centred on a white square."""
    from voxlex_jobs.images.pictures import read_grey

    paths, places = list(files.values()), match_labels(objects, list(files))
    squares = np.full((np.count_nonzero(places >= 0), THUMBNAIL, THUMBNAIL), 255, np.uint8)
    for square, place in zip(squares, places[places >= 0], strict=True):
        grey = read_grey(paths[place], longest=THUMBNAIL)
        top, left = ((THUMBNAIL - side) // 2 for side in grey.shape)
        square[top : top + grey.shape[0], left : left + grey.shape[1]] = grey
    return {
        "pictured": (("object",), places >= 0),
        "thumbnail": (("picture", "y", "x"), squares),
    }
