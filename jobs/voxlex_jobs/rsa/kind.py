"""The rsa kind."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from voxlex.kind import Kind
from voxlex.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RsaKind(Kind):
    """A table with one row per region and model, and `correlation(subject, region, model)`.

    `rsa_intervals` holds the intervals of `rho_subjects`, and `rsa_differences` the tests
    between two models or two regions. `rsa_noise` lists any p that allows for shared noise.
    """

    headline = True
    brief: ClassVar = {
        "rsa": ("region", "model", "rho", "p", "p_fwe", "rho_subjects", "p_subjects", "test")
    }

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.rsa.figure import bars

        yield bars(results)


RSA = RsaKind()
