"""How often each test of `rsa` rejects at 5% when there is nothing to find. All data are simulated.

python benchmarks/calibration.py [DATA_SETS] [WORD...]

A word picks the scenarios whose name holds it. Exits with 1 if a default rejects too often.
"""

import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
from scipy.stats import binom
from threadpoolctl import threadpool_limits

from harness import CORES, Table
from voxlex_jobs.glm.design import design_matrix
from voxlex_jobs.glm.fit import fit_glm
from voxlex_jobs.rdm import distances
from voxlex_jobs.rdm.noise import of_sample
from voxlex_jobs.rdm.options import RdmOptions
from voxlex_jobs.rsa.bootstrap import bootstrap
from voxlex_jobs.rsa.effects import choose_effects
from voxlex_jobs.rsa.models import feature_distances
from voxlex_jobs.rsa.permutation import PermutationTest
from voxlex_jobs.rsa.similarity import compare, to_pairs
from voxlex_jobs.rsa.subjects import Resampled, interval, sign_flip_test
from voxlex_jobs.selection.rule import Rule, Stage

ALPHA, PERMUTATIONS = 0.05, 199
STIMULI, SUBJECTS, FEATURES = 40, 9, 30
CATEGORY = np.repeat(np.arange(8), 5)
CATEGORY_MODEL = to_pairs(feature_distances(np.eye(8)[CATEGORY]))


def features(rng, *, unequal):
    """Independent features, or ones on whose shared component the stimuli load unequally."""
    return rng.normal(size=(STIMULI, FEATURES)) + unequal * rng.uniform(0, 1.5, (STIMULI, 1))


def rdms(*sets):
    return np.array([to_pairs(feature_distances(values)) for values in sets])


def people(rng, geometry, count=SUBJECTS):
    return rdms(*(geometry + rng.normal(size=geometry.shape) for _ in range(count)))


def tested(rng, brain, models, **options):
    brain, models, seed = np.atleast_2d(brain), np.atleast_2d(models), int(rng.integers(2**62))
    test = PermutationTest(brain, models, permutations=PERMUTATIONS, seed=seed, **options)
    return test.conclude([test.tally(0, 1)])


def both_shuffles(rng, brain, models, column="p", **options):
    """Our smallest p in the table, and the paper's: a pair shuffle with no correction."""
    ours = getattr(tested(rng, brain, models, **options), column).min()
    return ours, tested(rng, brain, models, shuffle="pairs", **options).p.min()


def unrelated(rng, *, unequal):
    """The subjects share a geometry that has nothing to do with the models."""
    draw = partial(features, rng, unequal=unequal)
    brain = np.array([people(rng, draw(), 3).mean(axis=0) for _ in range(2)])
    models = rdms(draw(), draw(), draw())
    gapped = np.where(rng.random(models.shape[1]) < 0.3, np.nan, models[0])
    return {
        "`p`": both_shuffles(rng, brain[0], models[0]),
        "`p`, Pearson": both_shuffles(rng, brain[0], models[0], method="pearson"),
        "`p`, rho-a": both_shuffles(rng, brain[0], models[1].round(1), method="rho-a"),
        "`p`, 30% of pairs missing": both_shuffles(rng, brain[0], gapped),
        "`p_fwe`, 2 regions × 3 models": both_shuffles(rng, brain, models, "p_fwe"),
    }


def confounded(rng):
    """Brain and model are related only through a third model, or through categories."""
    visual, own, other = rdms(*(features(rng, unequal=True) for _ in range(3)))
    brain, models = own + 0.5 * visual, [other + 0.5 * visual, visual]
    coarse = np.eye(8)[CATEGORY] @ rng.normal(size=(8, FEATURES))
    grouped = rdms(*(coarse + features(rng, unequal=True) for _ in range(2)))
    plain = partial(tested, rng, shuffle="pairs")
    return {
        "`p`, with `partial`": (
            tested(rng, brain, models, partial=[1]).p[0, 0],
            plain(brain, models).p[0, 0],
        ),
        "`p`, with `blocks`": (
            tested(rng, *grouped, blocks=CATEGORY).p[0, 0],
            plain(*grouped).p[0, 0],
        ),
    }


def subjects(rng):
    """Each subject has a geometry of their own, so the true mean correlation is zero."""
    draw = partial(features, rng, unequal=True)
    brain = rdms(*(draw() for _ in range(2 * SUBJECTS))).reshape(SUBJECTS, 2, -1)
    values = choose_effects("ab", "xyz", None).of(compare(brain, rdms(draw(), draw(), draw())))
    p, p_fwe = sign_flip_test(values[:, :6])
    apart, apart_fwe = sign_flip_test(values[:, 6:], two_sided=True)
    return {
        "`p_subjects`": (p[0], None),
        "`p_subjects_fwe`": (p_fwe.min(), None),
        "The interval excludes zero": (interval(values).p[0], None),
        "Difference of two models": (apart[0], None),
        "Difference of two regions": (apart[-1], None),
        "Differences, corrected over 9": (apart_fwe.min(), None),
    }


def new_stimuli(rng, *, unequal):
    """Over stimuli, one model is unrelated to the brain and two others are equally good."""
    draw = partial(features, rng, unequal=unequal)
    geometry = draw()
    models = rdms(draw(), *(draw() + 0.7 * geometry for _ in range(2)))
    rho = bootstrap(people(rng, geometry, 6), models, draws=319, seed=int(rng.integers(2**62)))
    values = np.stack([rho[..., 0], rho[..., 1] - rho[..., 2]], axis=-1)
    p = interval(values[0], resampled=Resampled.of(values[1:]), stimuli=STIMULI).p
    return {"The interval excludes zero": (p[0], None), "`p_bootstrap`": (p[1], None)}


@cache
def blocked_design(number, seconds):
    """A run that shows the categories in random order, and each one's stimuli in a row."""
    rng = np.random.default_rng(number)
    blocks = [rng.permutation(np.flatnonzero(c == CATEGORY)) for c in rng.permutation(8)]
    onsets = 10 + seconds * np.arange(STIMULI) + 10 * CATEGORY
    names = [f"{stimulus:02}" for stimulus in np.concatenate(blocks)]
    return design_matrix(onsets, [2] * STIMULI, names, volumes=int(onsets[-1]) // 2 + 12, tr=2)


def through_glm(rng, *, seconds, runs=4, voxels=100):
    """The betas of AR(1) noise."""
    from scipy.signal import lfilter

    designs = [blocked_design(int(rng.integers(200)), seconds) for _ in range(runs)]
    noise = lfilter([1], [1, -0.4], rng.normal(size=(runs, len(designs[0].matrix), voxels)), axis=1)
    return np.stack([fit_glm(100 + y, x).estimate for y, x in zip(noise, designs, strict=True)])


def pure_noise(rng, *, runs, voxels, block=0.0):
    """Independent noise, and noise that a category's stimuli share within each run."""
    shared = block * rng.standard_normal((runs, 8, voxels), np.float32)
    return rng.standard_normal((runs, STIMULI, voxels), np.float32) + shared[:, CATEGORY]


def one_subject(data, rule, metric):
    """The default RDM and its shared noise, and the RDM of the averaged runs."""
    method = RdmOptions(metric=metric).settled(len(data))
    (columns,) = rule.apply(data, distances.holdout(method, len(data))).values()
    squares = [
        distances.selected_rdm(data, columns, method),
        of_sample(data, dict(enumerate(columns)), method),
        distances.rdm(data, runs="average", rule=rule),
    ]
    return to_pairs(np.array(squares))


def noise_only(make, keep, metric, count, rng):
    """From responses to p, for the category model."""
    rule = Rule((Stage("stability", {"all": keep}),) if keep else ())
    own = np.array([one_subject(make(rng), rule, metric) for _ in range(count)])
    brain, noise, averaged = own.mean(axis=0)
    ours = tested(rng, brain, CATEGORY_MODEL, noise=noise[None])
    paper = tested(rng, averaged, CATEGORY_MODEL, shuffle="pairs")
    name = "`p`" + ", crossnobis" * (metric == "crossnobis")
    found = {name: (ours.p[0, 0], paper.p[0, 0], ours.p_unadjusted[0, 0])}
    if count > 1:
        found["`p_subjects`"] = sign_flip_test(compare(own[:, 0], [CATEGORY_MODEL]))[0][0], None
    return found


def noise(make, keep=None, metric="correlation", count=1, **options):
    return partial(noise_only, partial(make, **options), keep, metric, count)


SCENARIOS = {
    "Independent features": partial(unrelated, unequal=False),
    "Unequal loadings": partial(unrelated, unequal=True),
    "Related only through a covariate": confounded,
    "Subjects with unrelated geometries": subjects,
    "Bootstrap, independent features": partial(new_stimuli, unequal=False),
    "Bootstrap, unequal loadings": partial(new_stimuli, unequal=True),
    "Blocked design through `glm`, a stimulus every 3 s": noise(through_glm, seconds=3),
    "Blocked design through `glm`, a stimulus every 6 s": noise(through_glm, seconds=6),
    "Strong block noise": noise(pure_noise, runs=4, voxels=100, block=1),
    "Block noise": noise(pure_noise, metric="crossnobis", runs=4, voxels=100, block=0.5),
    "50 of 1,000 noise voxels selected": noise(pure_noise, 50, runs=6, voxels=1000),
    "The same, with block noise": noise(pure_noise, 50, runs=6, voxels=1000, block=0.5),
    "Nine subjects with block noise, 30 of 100 voxels selected": noise(
        pure_noise, 30, count=SUBJECTS, runs=3, voxels=100, block=0.5
    ),
}


def simulate(name, number):
    return SCENARIOS[name](np.random.default_rng([list(SCENARIOS).index(name), number]))


def main(count="1000", *words):
    count, failed = int(count), False
    low, high = binom.ppf([0.001, 0.999], count, ALPHA) / count
    print(
        f"{count:,} data sets a row. A true 5% gives {low:.1%} to {high:.1%}, 998 times in 1,000."
    )
    table = Table("Null data", "Test", "voxlex", "Ruan et al.", "`p_unadjusted`")
    with ProcessPoolExecutor(CORES, initializer=threadpool_limits, initargs=(1,)) as pool:
        for name in SCENARIOS:
            if words and not any(word in name for word in words):
                continue
            found = defaultdict(list)
            for result in pool.map(partial(simulate, name), range(count), chunksize=25):
                for test, p in result.items():
                    found[test].append([np.nan if x is None else x for x in (*p, None)[:3]])
            for row, (test, p) in enumerate(found.items()):
                rates = np.mean(np.array(p) <= ALPHA, axis=0)
                cells = [
                    "" if np.isnan(x) else f"{r:.1%}" for x, r in zip(p[0], rates, strict=True)
                ]
                cells[0] += " **too high**" * bool(rates[0] > high)
                failed |= bool(rates[0] > high)
                table.row("" if row else name, test, *cells)
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
