"""read.context"""

import numpy as np

from voxlex.job import Facts, Job, Output, Unit
from voxlex.parameters import File
from voxlex_jobs.concepts.context import context_facts
from voxlex_jobs.concepts.formats import read_context
from voxlex_jobs.selection.rule import ALL


class ReadContext(Job):
    """A formal context: which objects have which attributes."""

    version = 1
    gives = "context"

    file: File
    """Burmeister's `.cxt`; FIMI's `.dat`; a cross table with objects in rows and X, 1 or true in
    its cells; or a table with the columns `object`, `attribute` and perhaps `present`."""

    def check(self, unit: Unit) -> Facts:
        context = read_context(self.file)
        return context_facts(context.objects, len(context.attributes), [ALL])

    def compute(self, unit: Unit) -> Output:
        context = read_context(self.file)
        objects, attributes = context.present.shape
        return Output(
            arrays={
                "present": (("region", "object", "attribute"), context.present[None]),
                "chosen": (("region",), [attributes]),
            },
            coords={
                "region": [ALL],
                "object": np.array(context.objects, object),
                "attribute": np.array(context.attributes, object),
            },
            metrics={
                "objects": objects,
                "attributes": attributes,
                "crosses": np.count_nonzero(context.present),
            },
        )
