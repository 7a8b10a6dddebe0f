import os
import platform
import subprocess
import sys

import numba
import numpy as np
import pytest
from scipy.special import expit

from voxlex_jobs.embeddings.simd import SLOT, TILE, errors, prefetch, update
from voxlex_jobs.embeddings.training import padded_zeros


@numba.njit
def step(inputs, a, b, outputs, targets, labels, count, steps):
    prefetch(outputs, targets[0])
    errors(inputs, a, b, outputs, targets, labels, 2, count, 0.05, 0.02, steps, 1)
    update(inputs, a, b, outputs, targets, 2, count, steps, 1)


def check_tiles():
    rng = np.random.default_rng(0)
    for dimensions in (1, 50, 208):
        for count in range(1, TILE + 1):
            inputs, outputs = padded_zeros(3, dimensions), padded_zeros(6, dimensions)
            for matrix in (inputs, outputs):
                matrix[:, :dimensions] = rng.normal(size=(len(matrix), dimensions)) / 2
            # So few rows that some are named twice.
            (a, b), targets = rng.integers(3, size=2), rng.integers(6, size=20, dtype=np.uint32)
            labels, steps = rng.integers(2, size=40, dtype=np.uint8), padded_zeros(2, SLOT)
            rows = targets[2 : 2 + count]
            x, y = inputs[[a, b]].astype(float), outputs[rows].astype(float)
            g = (labels[2 : 2 + count, None] - expit(y @ x.T)) * [0.05, 0.02]
            new_inputs, new_outputs = inputs.astype(float), outputs.astype(float)
            np.add.at(new_outputs, rows, g @ x)
            # A repeated target has already moved when its second turn comes.
            moved = outputs.astype(float)
            for row, pull in zip(rows, g, strict=True):
                np.add.at(new_inputs, [a, b], pull[:, None] * moved[row])
                moved[row] += pull @ x

            step(inputs, a, b, outputs, targets, labels, count, steps)
            np.testing.assert_allclose(steps[1, : 2 * count], g.ravel(), atol=4e-6)
            np.testing.assert_allclose(inputs, new_inputs, atol=3e-5)
            np.testing.assert_allclose(outputs, new_outputs, atol=3e-5)


def test_a_tile_of_any_size_agrees_with_numpy():
    check_tiles()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")])
def test_narrower_registers_agree_too(cpu, features):
    from llvmlite.binding import get_host_cpu_features

    if not all(get_host_cpu_features().get(name[1:]) for name in features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    settings = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, __file__], env=settings, check=True)


def test_the_logistic_is_close_everywhere_and_stays_a_probability():
    targets, labels, steps = np.zeros(4, np.uint32), np.zeros(40, np.uint8), padded_zeros(2, SLOT)
    scores, found = np.r_[-1e30, np.linspace(-15, 15, 601), 1e30], []
    for score in scores:
        inputs, outputs = padded_zeros(1, 1), padded_zeros(1, 1)
        inputs[0, 0], outputs[0, 0] = score, 1
        step(inputs, 0, 0, outputs, targets, labels, 1, steps)
        found.append(-steps[1, 0] / 0.05)
    np.testing.assert_allclose(found, expit(scores), atol=6e-5)
    assert min(found) >= 0
    assert max(found) <= 1


if __name__ == "__main__":
    check_tiles()
