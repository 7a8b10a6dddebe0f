import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from voxlex_jobs.maps.geometry import sphere_steps
from voxlex_jobs.rdm.distances import rdm
from voxlex_jobs.rdm.options import RdmOptions
from voxlex_jobs.rsa.similarity import compare, to_pairs
from voxlex_jobs.searchlight.blocks import split
from voxlex_jobs.searchlight.search import searchlight

# Anisotropic, flipped and sheared.
AFFINE = np.array([[-2, 0.3, 0, 9], [0, 3, 0.5, -4], [0.2, 0, 4, 1], [0, 0, 0, 1]])


def study(runs=3, stimuli=9, shape=(6, 5, 4), models=2, seed=0):
    rng = np.random.default_rng(seed)
    ijk = np.argwhere(rng.random(shape) < 0.75)
    response = 5 + rng.normal(size=(runs, stimuli, len(ijk))) + rng.normal(size=(stimuli, len(ijk)))
    predictions = np.array([pdist(rng.normal(size=(stimuli, 2))) for _ in range(models)])
    return response.astype(np.float32), ijk, predictions.round(1)


def each_sphere(function, ijk, radius, models):
    points = ijk @ AFFINE[:3, :3].T
    spheres = squareform(pdist(points)) <= radius
    values = [function(near) if near.sum() >= 10 else [np.nan] * models for near in spheres]
    assert np.isfinite(values).any()
    return np.transpose(values)


@pytest.mark.parametrize("metric", ["correlation", "cosine", "euclidean"])
@pytest.mark.parametrize("stimuli", [5, 24, 61])
def test_equals_scipy_sphere_by_sphere(metric, stimuli):
    response, ijk, models = study(stimuli=stimuli)
    patterns = stats.zscore(response.mean(axis=0, dtype=float))

    def direct(near):
        return [stats.spearmanr(pdist(patterns[:, near], metric), m).statistic for m in models]

    expected = each_sphere(direct, ijk, 5, 2)
    assert np.isnan(expected).any()
    found = searchlight(response, ijk, AFFINE, models, radius_mm=5, metric=metric, runs="average")
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("metric", ["correlation", "euclidean"])
@pytest.mark.parametrize("runs", ["cross", "average"])
@pytest.mark.parametrize("structure", ["none", "level", "clustered"])
def test_single_precision_stays_accurate_where_digits_cancel(metric, runs, structure):
    response, ijk, models = study(stimuli=48, shape=(5, 4, 3))
    rng = np.random.default_rng(1)
    if structure == "level":
        response += 300 * rng.normal(size=(48, 1))
    elif structure == "clustered":
        response += 3000 * rng.normal(size=(3, len(ijk))).repeat(16, axis=0)
    options = {"metric": metric, "runs": runs}

    def direct(near):
        return compare(to_pairs(rdm(response[..., near], **options)), models)

    found = searchlight(response, ijk, AFFINE, models, radius_mm=6, **options)
    np.testing.assert_allclose(found, each_sphere(direct, ijk, 6, 2), atol=2e-5)


@pytest.mark.parametrize(
    "options",
    [
        *({"metric": m, "runs": r} for m in ("correlation", "cosine", "euclidean")
          for r in ("cross", "average")),
        *({"metric": "crossnobis", "noise": noise} for noise in ("shrinkage", "diagonal", "none")),
        {"standardize": "none"},
        {"metric": "crossnobis", "standardize": "voxel"},
    ],
    ids=lambda options: "-".join(options.values()),
)  # fmt: skip
@pytest.mark.parametrize("gaps", [False, True])
def test_equals_rdm_and_rsa_sphere_by_sphere(options, gaps):
    response, ijk, models = study(shape=(5, 4, 3))
    if gaps:
        response[0, 1] = response[1:, 2:4] = response[:, 8] = models[1, 5] = np.nan

    def direct(near):
        return compare(to_pairs(rdm(response[..., near], **options)), models)

    found = searchlight(response, ijk, AFFINE, models, radius_mm=6, **options)
    np.testing.assert_allclose(found, each_sphere(direct, ijk, 6, 2), atol=1e-6)


def test_shrinkage_in_spheres_with_far_more_voxels_than_residuals():
    response, ijk, models = study(shape=(6, 5, 4))
    assert len(sphere_steps(AFFINE, 13, ijk)) > 256

    def direct(near):
        return compare(to_pairs(rdm(response[..., near], metric="crossnobis")), models)

    found = searchlight(response, ijk, AFFINE, models, radius_mm=13, metric="crossnobis")
    np.testing.assert_allclose(found, each_sphere(direct, ijk, 13, 2), atol=1e-6)


def test_equals_rsatoolbox():
    from rsatoolbox.rdm import RDMs, compare
    from rsatoolbox.util.searchlight import get_searchlight_RDMs, get_volume_searchlight

    mask = np.ones((5, 5, 4), bool)
    rng = np.random.default_rng(0)
    data, model = rng.normal(size=(12, mask.size)), rng.random((1, 66))
    centres, spheres = get_volume_searchlight(mask, radius=2.1)
    rdms = get_searchlight_RDMs(data, centres, spheres, np.arange(12))
    for method in ("spearman", "rho-a", "pearson"):
        found = searchlight(
            data[None], np.argwhere(mask), np.eye(4), model.round(1), radius_mm=2.1,
            standardize="none", method=method,
        )  # fmt: skip
        expected = compare(RDMs(model.round(1)), rdms, method.replace("pearson", "corr"))
        np.testing.assert_allclose(found[:, centres], expected, atol=1e-6)


def test_partial_correlation_equals_that_of_residual_ranks():
    response, ijk, models = study(runs=1, models=3)
    patterns = stats.zscore(response[0].astype(float))

    def direct(near):
        ranks = stats.rankdata([pdist(patterns[:, near], "correlation"), *models], axis=1)
        for model, removed in enumerate([[2, 3], [3], [2]], 1):
            basis = np.column_stack([np.ones(36), ranks[removed].T])
            rest = ranks[[0, model]] - ranks[[0, model]] @ basis @ np.linalg.pinv(basis)
            yield np.corrcoef(rest)[0, 1]

    found = searchlight(response, ijk, AFFINE, models, radius_mm=6, partial=[1, 2])
    expected = each_sphere(lambda near: list(direct(near)), ijk, 6, 3)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("runs", ["cross", "average"])
def test_a_pattern_that_is_flat_in_some_spheres_drops_only_its_pairs(runs):
    response, ijk, models = study()
    response[:, 2, ijk[:, 0] < 4] = 0
    options = {"runs": runs, "standardize": "none"}

    def direct(near):
        return compare(to_pairs(rdm(response[..., near], **options)), models)

    found = searchlight(response, ijk, AFFINE, models, radius_mm=5, **options)
    np.testing.assert_allclose(found, each_sphere(direct, ijk, 5, 2), atol=1e-6)


def test_unusable_voxels_are_in_no_sphere():
    response, ijk, models = study()
    response[..., 20], response[1, 3, 21], response[0, :, 22] = 0, np.inf, np.nan
    good = ~np.isin(np.arange(len(ijk)), [20, 21, 22])
    found = searchlight(response, ijk, AFFINE, models)
    assert np.isnan(found[:, ~good]).all()
    clean = searchlight(response[..., good], ijk[good], AFFINE, models)
    np.testing.assert_array_equal(found[:, good], clean)


def test_the_boundary_is_included_despite_a_headers_rounding():
    affine = np.diag([2.4, 2.4, 2.4, 1]).astype(np.float32)
    assert len(sphere_steps(affine, 4.8, [[0, 0, 0], [9, 9, 9]])) == 33


def test_blocks_and_threads_change_no_bit(monkeypatch):
    response, ijk, models = study(shape=(12, 10, 8))
    whole = searchlight(response, ijk, AFFINE, models, threads=1)
    monkeypatch.setattr("voxlex_jobs.searchlight.blocks.sphere_seconds", lambda *_, **__: 1)
    assert len(split(ijk, sphere_steps(AFFINE, 8, ijk), RdmOptions().settled(3), 3, 9)) > 8
    np.testing.assert_array_equal(searchlight(response, ijk, AFFINE, models, threads=3), whole)


@given(st.permutations(range(3)), st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3))
def test_storing_axes_runs_and_stimuli_another_way_changes_nothing(axes, flips):
    response, ijk, models = study()
    affine = AFFINE.copy()
    affine[:3, :3] = AFFINE[:3, axes] * flips
    order = np.random.default_rng(axes).permutation(9)
    shuffled = [squareform(squareform(model)[np.ix_(order, order)]) for model in models]
    found = searchlight(response[axes][:, order], ijk[:, axes] * flips, affine, shuffled)
    np.testing.assert_allclose(found, searchlight(response, ijk, AFFINE, models), atol=1e-6)


def test_the_spheres_rdms_are_never_all_in_memory():
    response, ijk, models = study(runs=1, stimuli=100, shape=(20, 20, 20))
    searchlight(response[..., :20], ijk[:20], AFFINE, models)
    tracemalloc.start()
    searchlight(response, ijk, AFFINE, models, radius_mm=5, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * models.shape[1] * len(ijk) / 8
