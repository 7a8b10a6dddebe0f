import numpy as np
import pytest

from voxlex_jobs.encoding.pairs import leave_two_out
from voxlex_jobs.encoding.ridge import scaled
from voxlex_jobs.encoding.whitening import whiten, whiten_mean, whitener
from voxlex_jobs.patterns.arrays import run_mean

CATEGORY = np.arange(12) // 3


def excess(response):
    """How much more the mean patterns correlate within categories than between them."""
    mean = run_mean(response)
    first, second = np.triu_indices(12, 1)
    r = np.corrcoef(mean - mean.mean(axis=0))[first, second]
    same = CATEGORY[first] == CATEGORY[second]
    return r[same].mean() - r[~same].mean()


@pytest.mark.parametrize("shared", [0.2, 1])
@pytest.mark.parametrize("layout", ["complete", "gap", "two categories a run"])
def test_whitened_noise_does_not_follow_the_blocks(shared, layout):
    rng = np.random.default_rng(0)
    blocks = CATEGORY // 2 if layout == "two categories a run" else CATEGORY
    noise = rng.normal(size=(4, 12, 10_000)) + shared * rng.normal(size=(4, 4, 10_000))[:, blocks]
    if layout == "gap":
        noise[1, 4] = np.nan
    elif layout == "two categories a run":
        noise[:2, :6] = noise[2:, 6:] = np.nan
    white = whiten(noise, whitener(noise))
    assert excess(noise) > 0.02 and abs(excess(white)) < 0.01
    np.testing.assert_array_equal(np.isnan(white), np.isnan(noise))


def test_signal_survives_with_as_few_voxels_as_stimuli():
    rng = np.random.default_rng(0)
    x = scaled(rng.normal(size=(40, 8)))
    response = x @ rng.normal(size=(8, 40)) * 0.6 + rng.normal(size=(2, 40, 40))
    assert leave_two_out(x, run_mean(whiten(response, whitener(response)))) > 0.9


def test_runs_without_noise_or_repeats_are_left_as_they_are():
    twins = np.stack([np.random.default_rng(0).normal(size=(12, 30))] * 2)
    np.testing.assert_allclose(whiten(twins, whitener(twins)), twins, atol=1e-12)
    twins[0, :6] = twins[1, 6:] = np.nan
    np.testing.assert_allclose(whiten(twins, whitener(twins)), twins, atol=1e-12)


def test_the_mean_can_be_whitened_without_the_runs():
    response = np.random.default_rng(0).normal(size=(3, 12, 50)) + 5
    response[1, 4] = response[:, 7] = np.nan
    matrix = whitener(response)
    expected = run_mean(whiten(response, matrix))
    np.testing.assert_allclose(whiten_mean(run_mean(response), matrix), expected, atol=1e-12)
