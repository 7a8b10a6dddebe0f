"""read.atlas"""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from voxlex.job import Facts, Job, Output, Unit
from voxlex.parameters import File
from voxlex_jobs.inputs.entities import entities
from voxlex_jobs.inputs.nifti import other_half
from voxlex_jobs.regions.atlas import Atlas, read_atlas
from voxlex_jobs.regions.kind import region_facts, regions_output

Patterns = Annotated[list[str | int], Field(min_length=1)] | str | int


class ReadAtlas(Job):
    """Regions from a label image on any grid. Later steps match it in world coordinates."""

    version = 2
    gives = "regions"

    image: File
    """A 3D image whose values are labels, with 0 for none."""
    labels: File | None = None
    """A table with the columns `index` (the value in the image) and `name`."""
    space: str = "MNI"
    """The image's space; by default the `space-` in its name, or else MNI. A template is refused
    over data in a native or unknown space."""
    regions: (
        Literal["lobes", "endres"] | Annotated[dict[str, Patterns], Field(min_length=1)] | None
    ) = None
    """`"lobes"` (frontal, parietal, temporal, occipital, other) or `"endres"` (IT, V1) of AAL, or
    your own: `{ ventral = ["Fusiform", "Temporal_Inf_*", 39] }`. A pattern is a glob of names or
    a label's value; a name without `_L` or `_R` takes both. By default each label is a region."""

    def plan(self) -> Iterator[Unit]:
        named = None if "space" in self.model_fields_set else entities(self.image).get("space")
        yield self.unit(reads=other_half(self.image, role="image"), space=named or self.space)

    def check(self, unit: Unit) -> Facts:
        return region_facts(self._read())

    def compute(self, unit: Unit) -> Output:
        atlas = self._read()
        methods = (
            f"{len(atlas.regions)} regions were taken from an atlas in {self.space} space, matched "
            "to the data in world coordinates by nearest neighbour."
        )
        return regions_output(atlas, methods=methods)

    def _read(self) -> Atlas:
        return read_atlas(self.image, self.labels, space=self.space, regions=self.regions)
