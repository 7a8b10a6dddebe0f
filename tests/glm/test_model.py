"""The plain functions, against independent implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, linalg, stats

from voxlex_jobs.glm.autocorrelation import GRID, _local_mean, expected_lag1
from voxlex_jobs.glm.design import Design, design_matrix
from voxlex_jobs.glm.fit import fit_glm
from voxlex_jobs.glm.hrf import regressors
from voxlex_jobs.simulation import scans


def endres_design(seed=0, **options):
    rng = np.random.default_rng(seed)
    trials = scans.schedule(rng, ["any"] * 72)
    motion = dict(zip("uvwxyz", scans.head_motion(rng, 209).T, strict=True))
    names, durations = trials.conditions.astype(str), np.full(len(trials.onsets), 1.3)
    return design_matrix(
        trials.onsets, durations, names, volumes=209, tr=3.08, confounds=motion, **options
    )


@pytest.mark.parametrize("duration", [0, 0.01, 1.7, 45])
@pytest.mark.parametrize("onset", [-6.2, 0, 3.33])
def test_a_regressor_is_the_integral_of_spms_response(onset, duration):
    def response(t):
        return (stats.gamma.pdf(t, 6) - stats.gamma.pdf(t, 16) / 6) * (t <= 32)

    def integral(low, high):
        return integrate.fixed_quad(response, *np.clip([low, high], 0, 32), n=60)[0]

    lags = np.arange(0, 90, 4.5) - onset
    expected = [integral(t - duration, t) if duration else response(t) for t in lags]
    found = regressors(lags + onset, [onset], [duration], [0], count=1)[:, 0]
    np.testing.assert_allclose(found, np.array(expected) / integral(0, 32), atol=1e-10)


@pytest.mark.parametrize("hrf", ["spm", "glover"])
def test_the_design_is_nilearns(hrf):
    import pandas as pd
    from nilearn.glm.first_level import make_first_level_design_matrix

    events = {"onset": [3.1, 40, 77.7, 130], "duration": [2, 10, 5, 20], "trial_type": [*"abab"]}
    theirs = make_first_level_design_matrix(
        0.7 + 2 * np.arange(100), pd.DataFrame(events), hrf, high_pass=1 / 128, oversampling=500
    )
    ours = design_matrix(*events.values(), volumes=100, tr=2, start_time=0.7, hrf=hrf)
    np.testing.assert_allclose(ours.matrix, theirs, atol=4e-3)


@given(
    st.lists(st.tuples(st.floats(-40, 90), st.sampled_from([0, 0.5, 7])), min_size=1, max_size=9)
)
def test_a_regressor_is_the_sum_of_its_single_events(events):
    times = 1.5 * np.arange(40)
    singles = sum(regressors(times, [onset], [length], [0], count=1) for onset, length in events)
    together = regressors(times, *zip(*events, strict=True), [0] * len(events), count=1)
    np.testing.assert_allclose(together, singles, atol=1e-12)


@pytest.mark.parametrize("noise", ["ols", "ar1"])
@pytest.mark.parametrize("censor", [[], [0, 1, 2, 50, 51, 208]])
def test_betas_and_errors_are_statsmodels_gls(noise, censor):
    from statsmodels.regression.linear_model import GLS

    rng = np.random.default_rng(1)
    design = endres_design(censored=np.isin(np.arange(209), censor))
    noises = [scans.ar1_noise(rng, 209, 20, ar1=ar1) for ar1 in (-0.5, 0.2, 0.85)]
    bold = 900 + 10 * np.hstack(noises) + design.matrix[:, :73] @ rng.normal(0, 30, (73, 60))
    bold[censor] = np.nan
    fit, kept = fit_glm(bold, design, noise=noise), design.kept
    for voxel in (0, 20, 40):
        covariance = linalg.toeplitz(float(fit.ar1[voxel]) ** np.arange(209))[np.ix_(kept, kept)]
        percent = 100 * bold[kept, voxel] / bold[kept, voxel].mean()
        theirs = GLS(percent, design.matrix[kept], covariance).fit()
        np.testing.assert_allclose(fit.estimate[:, voxel], theirs.params[:73], atol=2e-4)
        np.testing.assert_allclose(fit.error[:, voxel], theirs.bse[:73], rtol=5e-4)
        assert design.dof == theirs.df_resid


def test_the_expected_lag_one_correlation_is_the_ratio_of_traces():
    basis = endres_design(censored=np.arange(209) % 40 == 0).basis
    residual = np.eye(209) - basis @ basis.T
    lagged = residual @ np.eye(209, k=1) @ residual
    covariances = [linalg.toeplitz(rho ** np.arange(209)) for rho in GRID[::19]]
    expected = [np.sum(lagged * v) / np.sum(residual * v) for v in covariances]
    np.testing.assert_allclose(expected_lag1(basis)[::19], expected, atol=1e-9)


@pytest.mark.parametrize("ar1", [0, 0.3, 0.6])
def test_ar1_is_recovered_and_t_holds_its_level_on_72_stimuli(ar1):
    design = endres_design()
    fit = fit_glm(100 + scans.ar1_noise(np.random.default_rng(2), 209, 8000, ar1=ar1), design)
    assert fit.ar1.mean() == pytest.approx(ar1, abs=0.012)
    assert fit.ar1.std() < 0.04
    rejected = np.abs(fit.estimate / fit.error) > stats.t.isf(0.025, design.dof)
    assert rejected.mean() == pytest.approx(0.05, abs=0.003)


def test_ar1_follows_regions():
    rng = np.random.default_rng(3)
    bold = 100 + np.hstack([scans.ar1_noise(rng, 209, 1000, ar1=ar1) for ar1 in (0.1, 0.5)])
    positions = np.indices((20, 10, 10)).reshape(3, -1)
    ar1 = fit_glm(bold, endres_design(), positions=positions).ar1
    assert [ar1[:800].mean(), ar1[-800:].mean()] == pytest.approx([0.1, 0.5], abs=0.03)


@given(st.integers(0, 1000), st.tuples(*[st.integers(1, 7)] * 3))
def test_the_local_mean_is_brute_force(seed, shape):
    rng = np.random.default_rng(seed)
    positions = 3 + np.indices(shape).reshape(3, -1)[:, :: 1 + seed % 3]
    values = rng.normal(size=positions.shape[1])
    near = np.abs(positions[:, :, None] - positions[:, None]).max(axis=0) <= 2
    np.testing.assert_allclose(
        _local_mean(values, positions), near @ values / near.sum(1), atol=1e-5
    )


@pytest.mark.parametrize(("dtype", "order"), [("u2", "C"), (">i4", "C"), ("f4", "F")])
def test_the_type_and_layout_of_the_data_change_nothing(dtype, order):
    bold = np.rint(900 + 9 * scans.ar1_noise(np.random.default_rng(4), 209, 500))
    plain, other = (fit_glm(x, endres_design()) for x in (bold, bold.astype(dtype, order=order)))
    for one, two in zip(plain, other, strict=True):
        np.testing.assert_array_equal(one, two)


def test_every_tile_and_block_is_least_squares_and_bad_voxels_touch_no_other():
    design = endres_design()
    bold = 100 + scans.ar1_noise(np.random.default_rng(4), 209, 5500)
    expected = np.linalg.lstsq(design.matrix, bold - 100)[0][:73]
    bold[7, [0, 415]], bold[0, 4991], bold[:, 5499] = np.nan, np.inf, 3
    expected[:, [0, 415, 4991, 5499]] = np.nan
    fit = fit_glm(bold, design, noise="ols", scaling="none")
    np.testing.assert_allclose(fit.estimate, expected, atol=1e-3)
    np.testing.assert_array_equal(np.isnan(fit_glm(bold, design).error), np.isnan(expected))
    with pytest.raises(ValueError, match="209 volumes"):
        fit_glm(bold.T, design)


def test_threads_change_nothing():
    bold = 100 + scans.ar1_noise(np.random.default_rng(4), 209, 5000)
    for one, two in zip(*(fit_glm(bold, endres_design(), threads=n) for n in (1, 2)), strict=True):
        np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("noise", ["ols", "ar1"])
def test_data_without_noise_give_their_betas(noise):
    design = endres_design()
    betas = np.random.default_rng(5).normal(size=(73, 30))
    fit = fit_glm(500 + design.matrix[:, :73] @ betas, design, noise=noise, scaling="none")
    np.testing.assert_allclose(fit.estimate, betas, atol=1e-4)
    assert (fit.error < 0.01).all()


def test_the_sum_of_aliased_conditions_is_estimable_and_their_difference_is_not():
    x = np.random.default_rng(6).normal(size=(30, 2))
    design = Design.of(x[:, [0, 0, 1]], conditions=3)
    weights = np.array([[1.0, 1, 0], [1, -1, 0], [1, 0, 0], [0, 0, 1]])
    fit = fit_glm(x @ [[2.0], [3.0]], design, noise="ols", scaling="none", weights=weights)
    np.testing.assert_allclose(fit.estimate[:, 0], [2, np.nan, np.nan, 3], atol=1e-5)
    assert design.dof == 27
