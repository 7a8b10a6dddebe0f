import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import zscore

from voxlex.problems import InputError
from voxlex_jobs.rdm import crossnobis
from voxlex_jobs.rdm.distances import rdm
from voxlex_jobs.rdm.folds import combine
from voxlex_jobs.rdm.metrics import crossnobis_distances
from voxlex_jobs.rdm.noise import shared_noise
from voxlex_jobs.rdm.whitening import whitened_products
from voxlex_jobs.selection.rule import Rule, Stage
from voxlex_jobs.selection.scores import stability

PLAIN = ["correlation", "cosine", "euclidean"]


def responses(seed=0, runs=4, stimuli=9, voxels=20):
    """Signal, and noise that voxels share and that differs in size between them."""
    rng = np.random.default_rng(seed)
    mixing = np.diag(rng.uniform(0.5, 2, voxels)) + rng.normal(size=(voxels, voxels)) * 0.2 + 0.3
    noise = rng.normal(size=(runs, stimuli, voxels)) @ mixing
    return 3 + rng.normal(size=(stimuli, voxels)) + noise


def stable(count):
    return Rule((Stage("stability", {"all": count}),))


def upper(matrix):
    return matrix[np.triu_indices(len(matrix), 1)]


@pytest.mark.parametrize("metric", PLAIN)
@pytest.mark.parametrize("standardize", ["voxel", "none"])
def test_the_average_matches_scipy(metric, standardize):
    response = responses()
    response[1, 2] = np.nan
    mean = np.nanmean(response, axis=0)
    expected = squareform(pdist(zscore(mean) if standardize == "voxel" else mean, metric))
    actual = rdm(response, metric=metric, runs="average", standardize=standardize)
    np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("metric", PLAIN)
@pytest.mark.parametrize("standardize", ["voxel", "none"])
@pytest.mark.parametrize("missing", [False, True])
def test_cross_matches_its_definition(metric, standardize, missing):
    response = responses()
    if missing:
        response[1, 2] = response[3, 5] = response[0, 5] = np.nan
    scaled = zscore(response, axis=1, nan_policy="omit") if standardize == "voxel" else response
    folds = []
    for run in range(4):
        kept = np.argsort(-stability(np.delete(response, run, axis=0)))[:8]
        train = np.nanmean(np.delete(scaled, run, axis=0), axis=0)
        folds.append(cdist(train[:, kept], scaled[run][:, kept], metric))
    expected = np.nanmean(folds + [fold.T for fold in folds], axis=0)
    actual = rdm(response, metric=metric, standardize=standardize, rule=stable(8))
    np.testing.assert_allclose(upper(actual), upper(expected), atol=1e-10)
    assert (actual == actual.T).all() and not actual.diagonal().any()


def dataset(response):
    from rsatoolbox.data import Dataset

    run, stimulus = np.nonzero(~np.isnan(response[:, :, 0]))
    return Dataset(response[run, stimulus], obs_descriptors={"run": run, "stimulus": stimulus})


def rsatoolbox_crossnobis(response, noise=None):
    from rsatoolbox.rdm import calc_rdm_crossnobis

    return calc_rdm_crossnobis(dataset(response), "stimulus", noise, "run").dissimilarities[0]


def test_crossnobis_without_noise_normalisation_matches_rsatoolbox():
    actual = rdm(responses(), metric="crossnobis", noise="none")
    np.testing.assert_allclose(upper(actual), rsatoolbox_crossnobis(responses()), atol=1e-10)


@pytest.mark.parametrize(
    ("noise", "method"), [("shrinkage", "shrinkage_diag"), ("diagonal", "diag")]
)
@pytest.mark.parametrize("kept", [10, 45])
def test_crossnobis_matches_rsatoolbox_fold_by_fold(noise, method, kept):
    from rsatoolbox.data import prec_from_unbalanced

    response, folds = responses(voxels=60), []
    for run in range(4):
        train = np.delete(response, run, axis=0)
        columns = np.argsort(-stability(train))[:kept]
        precision = prec_from_unbalanced(dataset(train[:, :, columns]), "stimulus", method=method)
        sides = np.stack([train.mean(axis=0), response[run]])[:, :, columns]
        folds.append(rsatoolbox_crossnobis(sides, precision))
    actual = rdm(response, metric="crossnobis", noise=noise, rule=stable(kept))
    np.testing.assert_allclose(upper(actual), np.mean(folds, axis=0), atol=1e-9)


@pytest.mark.parametrize("runs", [2, 4])
def test_both_crossnobis_paths_scale_noise_alike_with_missing_stimuli(runs):
    response = responses(runs=runs, voxels=1)
    response[0, 1] = response[1, 4] = np.nan
    diagonal = rdm(response, metric="crossnobis", noise="diagonal")
    np.testing.assert_allclose(rdm(response, metric="crossnobis"), diagonal, atol=1e-10)
    assert np.isnan(diagonal[1, 4]) == (runs == 2)


@pytest.mark.parametrize("shape", [(3, 9, 18), (4, 2, 1), (12, 20, 110)])
@pytest.mark.parametrize("outlier", [0, 10, 1e4])
def test_folds_by_subtraction_equal_folds_computed_apart(shape, outlier):
    response = responses(0, *shape) + 1000
    response[0] += outlier
    response[:, :, 1:2] = response[1, :, 1:2]  # A voxel without noise.
    runs = range(len(response))
    expected = [crossnobis.fold_distances(crossnobis.split(response, run)) for run in runs]
    actual = crossnobis.crossnobis(response, [np.arange(shape[2])] * len(runs))
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-9)


def test_crossnobis_streams_and_batches():
    response = responses(voxels=60)
    blocks = np.split(response, [7, 40], axis=2)
    streamed = [
        crossnobis.streamed_products(crossnobis.split(block, run) for block in blocks)
        for run in range(4)
    ]
    found = combine(crossnobis_distances(np.stack(streamed), 60))
    np.testing.assert_allclose(found, rdm(response, metric="crossnobis"))

    sets = np.array([range(15), [*range(10, 21), *[-1] * 4]])
    folds = [crossnobis.subset_products(crossnobis.split(response, run), sets) for run in range(4)]
    for products, own in zip(np.stack(folds, axis=1), (sets[0], sets[1, :11]), strict=True):
        found = combine(crossnobis_distances(products, len(own)))
        np.testing.assert_allclose(found, rdm(response[:, :, own], metric="crossnobis"))


@given(st.integers(1, 40), st.integers(1, 26))
def test_whitened_products_equal_a_solve(size, stimuli):
    rng = np.random.default_rng([size, stimuli])
    z = rng.normal(size=(30, 1)) + rng.normal(size=(30, size))
    gram, (left, right) = z.T @ z, rng.normal(size=(2, size, stimuli))
    moments = [[np.sum(gram.diagonal() ** 2)], [np.sum((z * z).sum(1) ** 2) - np.sum(z**4)]]
    (found,), (share,) = whitened_products(
        gram, left, right, np.arange(size)[None], moments, n=30, freedom=29
    )
    system = share * np.eye(size) + (1 - share) * gram / 29
    np.testing.assert_allclose(found, left.T @ np.linalg.solve(system, right), atol=1e-10)


@pytest.mark.parametrize("runs", [2, 4])
def test_crossnobis_of_noise_is_zero_on_average(runs):
    rng = np.random.default_rng(0)
    rule = stable(20) if runs > 2 else None
    means = [
        upper(rdm(rng.normal(size=(runs, 10, 100)), metric="crossnobis", rule=rule)).mean()
        for _ in range(100)
    ]
    assert abs(np.mean(means)) < 3 * np.std(means) / 10


def test_noise_shared_within_blocks_is_no_structure_across_runs():
    rng = np.random.default_rng(0)
    category = np.arange(24) // 4
    apart = upper(category[:, None] != category)

    def likeness(selected_once, **options):
        noise = rng.normal(size=(6, 6, 600))[:, category] + rng.normal(size=(6, 24, 600))
        if selected_once:
            noise = noise[:, :, np.argsort(-stability(noise))[:50]]
        return np.corrcoef(upper(rdm(noise, **options)), apart)[0, 1]

    assert np.mean([likeness(False, runs="average") for _ in range(5)]) > 0.8
    assert np.mean([likeness(True) for _ in range(5)]) > 0.6
    assert abs(np.mean([likeness(False, rule=stable(50)) for _ in range(60)])) < 0.1


def test_shared_noise_is_measured_apart_from_signal():
    rng = np.random.default_rng(0)
    block, meaning = np.arange(12) // 3, np.arange(12) % 3
    noise = rng.normal(size=(5, 4, 2000))[:, block] + rng.normal(size=(5, 12, 2000))
    found = shared_noise(noise + rng.normal(size=(3, 2000))[meaning], standardize="none")
    expected = upper(block[:, None] == block) / 2
    np.testing.assert_allclose(upper(found), expected - expected.mean(), atol=0.1)


@given(st.integers(0, 99), st.sampled_from([*PLAIN, "crossnobis"]))
def test_order_and_unusable_voxels_change_nothing(seed, metric):
    response = responses(seed)
    runs, stimuli, voxels = map(np.random.default_rng(seed).permutation, response.shape)
    junk = np.full((4, 9, 4), [0, 7, np.nan, 1.0])
    junk[0, 0, 3] = np.inf
    shuffled = np.concatenate([junk, response[np.ix_(runs, stimuli, voxels)]], axis=2)
    expected = rdm(response, metric=metric, rule=stable(9))[np.ix_(stimuli, stimuli)]
    np.testing.assert_allclose(rdm(shuffled, metric=metric, rule=stable(9)), expected, atol=1e-9)


def test_stimuli_that_share_their_only_run_have_no_distance_across_runs():
    response = responses(runs=2)
    response[0, :4] = response[1, 4:] = np.nan
    matrix = rdm(response)
    assert np.isnan(upper(matrix[:4, :4])).all() and np.isfinite(matrix[:4, 4:]).all()


def test_one_run_defaults_to_its_own_patterns():
    response = responses(runs=1)
    np.testing.assert_array_equal(rdm(response), rdm(response, runs="average"))


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        (1, {"runs": "cross"}, "has one run"),
        (1, {"metric": "crossnobis"}, "has one run"),
        (3, {"metric": "crossnobis", "runs": "average"}, "cannot have"),
        (2, {"rule": stable(5)}, 'three runs.*runs = "average"'),
    ],
)
def test_refusals_name_the_remedy(runs, options, message):
    with pytest.raises(InputError, match=message):
        rdm(responses(runs=runs), **options)


def test_crossnobis_of_no_voxels_is_nan_without_a_warning():
    with warnings.catch_warnings(action="error"):
        distances = crossnobis.crossnobis(np.empty((3, 4, 0)), [np.arange(0)] * 3)
    assert np.isnan(distances).all()
