"""The `rdm` job, and how it splits a subject into tasks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from voxlex.job import Cost, Output, Unit
from voxlex.parameters import File
from voxlex.problems import InputError, note
from voxlex.results import Results
from voxlex.store import blocks as slices
from voxlex.tasks import Tasks
from voxlex_jobs.patterns.arrays import Columns, Floats
from voxlex_jobs.patterns.load import BLOCK_BYTES, Patterns
from voxlex_jobs.rdm import distances, noise
from voxlex_jobs.rdm.folds import combine, discriminability, hollow
from voxlex_jobs.rdm.kind import rdm_facts, rdms_output
from voxlex_jobs.rdm.metrics import Products, crossnobis_distances
from voxlex_jobs.rdm.options import Method, RdmOptions
from voxlex_jobs.selection.access import Subject, SubjectJob, open_subject, subject_facts
from voxlex_jobs.selection.rule import Chosen, union

#: The most entries in a subject's matrices over all regions and folds: 4 GB of them.
MAX_ENTRIES = 500_000_000
#: The side of the largest system that crossnobis solves: the fewer of voxels and observations.
MAX_SYSTEM = 10_000
#: A subject's voxels are shared among at most this many tasks.
MAX_TASKS = 16


class Rdm(RdmOptions, SubjectJob):
    """The distance between the patterns of every two stimuli, for each subject and region.

    By default each run is compared with the mean of the others. Given a selection, its voxels are
    chosen again on those other runs, so that the held-out run has no say in them.
    """

    version = 1
    gives = "rdms"
    citations = (
        "Walther, A., et al. (2016). Reliability of dissimilarity measures for multi-voxel "
        "pattern analysis. NeuroImage, 137, 188–200.",
    )

    categories: File | None = None
    """A table with the columns `stimulus` and `category`, to order and colour the figures.
    Patterns from `read.mitchell` bring their own."""

    def check(self, unit: Unit) -> dict[str, Any]:
        facts = subject_facts(self.patterns)
        runs, stimuli = len(facts.runs), len(facts.stimuli)
        method = self.settled(runs, least_runs=facts.least_runs, whose=facts.whose)
        if stimuli < 2:
            raise InputError(
                f"{facts.whose} has fewer than two stimuli, so there is no pair to compare. "
                "Check which column names the stimuli.",
                topic="too few stimuli",
            )
        folds = len(distances.holdout(method, runs))
        if len(facts.regions) * folds * stimuli**2 > MAX_ENTRIES:
            raise InputError(
                f"{facts.whose} needs {len(facts.regions) * folds:,} matrices of {stimuli:,} "
                f"stimuli (regions × folds), which is past the limit of {MAX_ENTRIES:,} entries. "
                "Use fewer stimuli, or fewer regions in each step.",
                topic="too large",
            )
        system = min((runs - 1) * stimuli, max(facts.regions.values()))
        if method.noise == "shrinkage" and system > MAX_SYSTEM:
            raise InputError(
                f"{facts.whose} has over {MAX_SYSTEM:,} voxels and as many responses in a fold, "
                'too many for a noise covariance. Select voxels first, or set noise = "diagonal".',
                topic="too large",
            )
        known = rdm_facts(stimuli=facts.stimuli, regions=list(facts.regions))
        return {
            **known,
            "noise": method.runs == "cross",
            "categories": self._categories(facts.stimuli),
        }

    def cost(self, unit: Unit) -> Cost:
        facts = subject_facts(self.patterns)
        runs, stimuli = len(facts.runs), len(facts.stimuli)
        size, kept = 4 * runs * stimuli * facts.voxels, sum(facts.regions.values())
        matrices = 8 * len(facts.regions) * stimuli**2
        seconds = size / 5e8 + runs * stimuli * kept * (stimuli / 2e10 + 2e-8)
        if self.metric == "crossnobis" and self.noise == "shrinkage":
            seconds += runs**2 * stimuli * kept * min(runs * stimuli, kept) / 4e10
        return Cost(0.05 + seconds, 10 * min(size, BLOCK_BYTES) + 3 * runs * matrices, matrices)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        facts, categories = subject_facts(self.patterns), unit.facts["categories"]
        method = self.settled(len(facts.runs), least_runs=facts.least_runs)
        column = 4 * len(facts.runs) * len(facts.stimuli)
        if _fits(column * max(facts.regions.values())) and column * facts.voxels <= 2 * BLOCK_BYTES:
            return tasks.add(_at_once, self.patterns, method, categories)
        subject = open_subject(self.patterns)
        chosen = subject.add_choose(tasks, distances.holdout(method, len(facts.runs)))
        add = _add_shrinkage if method.noise == "shrinkage" else _add_products
        matrices = add(tasks, subject, chosen, method)
        shared = (
            tasks.add(_noise, subject.patterns, chosen, method) if method.runs == "cross" else []
        )
        return tasks.add(_output, subject, method, matrices, shared, categories)

    def _categories(self, stimuli: Sequence[str]) -> dict[str, str]:
        if self.categories is None:
            return {}
        from voxlex_jobs.patterns.categories import read_categories

        return read_categories(self.categories, stimuli)


def _fits(size: int) -> bool:
    """Whether a region of this many bytes can be held whole, with all its folds' selections."""
    return size <= BLOCK_BYTES // 4


def _at_once(results: Results, method: Method, categories: dict[str, str]) -> Output:
    """A subject who fits in memory is read once. A larger one is read again for each stage."""
    subject = open_subject(results)
    response = subject.patterns.read()
    folds = distances.holdout(method, len(response))
    chosen = subject.rule.apply(response, folds, screen=False).values()
    matrices = [distances.selected_rdm(response, own, method) for own in chosen]
    samples = map(noise.sample, chosen if method.runs == "cross" else [])
    shared = [noise.of_sample(response, sample, method) for sample in samples]
    return _output(subject, method, matrices, shared, categories)


def _add_products(tasks: Tasks, subject: Subject, chosen: Chosen, method: Method) -> list[Floats]:
    """Each task sums inner products over its share of the voxels, and the last adds them up."""
    patterns = subject.patterns
    blocks = patterns.blocks()
    folds = len(distances.holdout(method, len(patterns.runs)))
    each = 8 * len(subject.regions) * folds * len(patterns.stimuli) ** 2
    count = max(1, min(len(blocks), MAX_TASKS, BLOCK_BYTES // each))
    shares = []
    for group in np.array_split(np.arange(len(blocks)), count):
        columns = np.concatenate([blocks[n] for n in group])
        shares.append(tasks.add(_products, patterns.take(columns), int(columns[0]), chosen, method))
    return tasks.add(_finish, shares, method)


def _products(share: Patterns, first: int, chosen: Chosen, method: Method) -> list[list[Products]]:
    """Each region's and fold's products over a range of columns that starts at `first`."""
    needed = union(*(columns for folds in chosen.values() for columns in folds)) - first
    needed = needed[(needed >= 0) & (needed < share.n_voxels)]
    totals: list[list[Products]] = [[] for _ in chosen]
    # The float64 copies of a few hundred voxels stay in the cache; a block's would not.
    width = max(2**20 // share.present.size, len(share.stimuli))
    for block in share.blocks(needed):
        response = share.read(block)
        for strip in slices(len(block), width):
            sides = distances.sides(response[:, :, strip], method)
            for total, folds in zip(totals, chosen.values(), strict=True):
                kept = [_within(columns, block[strip] + first) for columns in folds]
                total[:] = distances.add_up([total, distances.fold_products(*sides, kept)])
    return totals


def _finish(shares: Sequence[list[list[Products]]], method: Method) -> list[Floats]:
    return [distances.finish(region, method) for region in zip(*shares, strict=True)]


def _add_shrinkage(tasks: Tasks, subject: Subject, chosen: Chosen, method: Method) -> list[Floats]:
    """A task for each region, or for each of its folds where it is too large to hold whole."""
    patterns, matrices = subject.patterns, []
    for region, columns in subject.selected().items():
        if _fits(4 * patterns.present.size * len(columns)):
            matrices.append(tasks.add(_small_region, patterns, chosen, region, method))
        else:
            runs = range(len(patterns.runs))
            folds = [tasks.add(_large_fold, patterns, chosen, region, r, method) for r in runs]
            matrices.append(tasks.add(_combine, folds))
    return matrices


def _small_region(patterns: Patterns, chosen: Chosen, region: str, method: Method) -> Floats:
    needed = union(*chosen[region])
    folds = [_within(columns, needed) for columns in chosen[region]]
    return distances.selected_rdm(patterns.read(needed), folds, method)


def _large_fold(
    patterns: Patterns, chosen: Chosen, region: str, run: int, method: Method
) -> Floats:
    from voxlex_jobs.rdm import crossnobis

    def split(columns: Columns) -> crossnobis.Fold:
        return crossnobis.split(distances.standardized(patterns.read(columns), method), run)

    columns = chosen[region][run]
    if len(columns) <= patterns.present.size:
        return crossnobis.fold_distances(split(columns))
    products = crossnobis.streamed_products(map(split, patterns.blocks(columns)))
    return crossnobis_distances(products, len(columns))


def _combine(folds: Sequence[Floats]) -> Floats:
    return combine(np.stack(folds))


def _noise(patterns: Patterns, chosen: Chosen, method: Method) -> list[Floats]:
    """Each region's `noise.shared_noise`. Regions are read together while they fit in a block."""
    samples = [noise.sample(folds) for folds in chosen.values()]
    needs = [union(*sample.values()) for sample in samples]
    together = max(1, BLOCK_BYTES // (4 * patterns.present.size * max(1, *map(len, needs))))
    result = []
    for group in slices(len(needs), together):
        read = union(*needs[group])
        response = patterns.read(read)
        for sample in samples[group]:
            folds = {fold: _within(columns, read) for fold, columns in sample.items()}
            result.append(noise.of_sample(response, folds, method))
    return result


def _within(columns: Columns, block: Columns) -> Columns:
    """The positions in `block` of the columns in its range. Both rise, and it holds all those."""
    if not len(block):
        return block
    low, high = np.searchsorted(columns, [block[0], block[-1] + 1])
    return np.searchsorted(block, columns[low:high])


def _output(
    subject: Subject,
    method: Method,
    matrices: Sequence[Floats],
    shared: Sequence[Floats],
    categories: dict[str, str],
) -> Output:
    patterns = subject.patterns
    if subject.selection is None:
        patterns.note_losses()
    distance = np.stack(matrices)
    missing = np.triu(np.isnan(distance), 1).sum(axis=(1, 2))
    pairs = len(patterns.stimuli) * (len(patterns.stimuli) - 1) // 2
    causes = (
        "too few voxels, or stimuli that were not measured in the runs that the metric compares"
    )
    if (missing == pairs).all():
        raise InputError(
            f"{patterns.whose} has no distance that can be estimated. The cause is {causes}. "
            "Keep more voxels, and check that stimuli are spelled alike in every run.",
            topic="no distances",
        )
    for region, count in zip(subject.regions, missing, strict=True):
        if count:
            note(
                "missing distances",
                f"{count:,} of {pairs:,} pairs in {region!r} are NaN: {causes}.",
            )
    again = method.runs == "cross" and subject.selection is not None
    metrics: dict[str, float] = {"runs": len(patterns.runs)}
    if method.runs == "cross":
        metrics["discriminability"] = discriminability(distance)
    return rdms_output(
        hollow(distance),
        stimuli=patterns.stimuli,
        regions=subject.regions,
        noise=np.stack(shared) if shared else None,
        categories=categories or patterns.categories,
        attrs=method._asdict(),
        metrics=metrics,
        methods=method.describe() + " Voxels were selected again without the held-out run." * again,
    )
