"""The AR(1) coefficient of the noise, from the residuals of an ordinary least-squares fit.

Residuals are far less correlated than the noise when regressors are many: with 89 columns and
209 volumes a true 0.30 shows as about −0.15. The correction follows Worsley et al. (2002), with
the whole AR(1) covariance in place of its first lag.
"""

import numpy as np
from numpy.typing import NDArray

#: The coefficients at which functions of ρ are tabulated. Estimates are clipped to this range.
GRID = np.linspace(-0.95, 0.95, 191)
#: A voxel's neighbourhood reaches this many voxels each way.
REACH = 2


def neighbour_sum(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """S·values, where S = D + Dᵀ and D is the shift by one row."""
    summed = np.zeros_like(values)
    summed[1:] = values[:-1]
    summed[:-1] += values[1:]
    return summed


def expected_lag1(basis: NDArray[np.float64]) -> NDArray[np.float64]:
    """tr(RDR·V) / tr(R·V) at each ρ of `GRID`: the lag-one correlation that residuals will show.

    R = I − QQᵀ for the orthonormal `basis` Q (time, rank), and V(ρ) has entries ρ^|i − j|. A trace
    tr(ABᵀ·V) is a polynomial in ρ whose coefficients are the cross-correlations of the columns of
    A and B, so no (time, time) matrix is formed.
    """
    volumes = len(basis)
    shifted = neighbour_sum(basis)
    # RSR = S − Q·Pᵀ − P·Qᵀ, with P = SQ − Q(QᵀSQ)/2.
    partner = shifted - basis @ (basis.T @ shifted) / 2
    size = 1 << (2 * volumes).bit_length()
    q, p = np.fft.rfft(np.stack([basis.T, partner.T]), size)
    spectra = np.stack([(q * q.conj()).real.sum(axis=0), (q * p.conj()).real.sum(axis=0)])
    variance, covariance = -np.fft.irfft(spectra, size)[:, :volumes]
    variance[0] += volumes
    covariance[1] += (volumes - 1) / 2
    lags = np.arange(min(volumes, 512))  # 0.95⁵¹² is 4e-12
    powers = np.where(lags == 0, 1, 2) * np.vander(GRID, len(lags), increasing=True)
    return np.asarray((powers @ covariance[lags]) / (powers @ variance[lags]))


def pooled_ar1(
    lag1: NDArray[np.float32],
    basis: NDArray[np.float64],
    *,
    positions: NDArray[np.intp] | None = None,
) -> NDArray[np.float32]:
    """(voxel,): ρ for a whole run, from each voxel's residual lag-one correlation.

    One voxel's estimate is noisy (SD 0.13 in the design above). It is shrunk towards the mean of
    the 5 × 5 × 5 voxels around it, or of all voxels where `positions` (3, voxel) is not given, and
    keeps the share of its deviation that sampling error does not explain. Then the bias is
    removed by inverting `expected_lag1`. NaN takes no part, and stays NaN.
    """
    valid = np.isfinite(lag1)
    rho = np.full(len(lag1), np.nan, np.float32)
    if not valid.any():
        return rho
    raw = lag1[valid].astype(np.float64)
    if positions is not None and not valid.all():
        positions = positions[:, valid]
    local = raw.mean() if positions is None else _local_mean(raw, positions)
    dof = basis.shape[0] - basis.shape[1]
    sampling = (1 - raw.mean() ** 2) / dof
    spread = np.mean((raw - local) ** 2)
    own = 1 - sampling / spread if spread > sampling else 0.0
    # With few degrees of freedom the curve can flatten at its ends; interpolation needs it rising.
    curve = np.maximum.accumulate(expected_lag1(basis))
    inverted = np.interp(local + own * (raw - local), curve, GRID)
    # The curve is a ratio of means. The mean of the ratio falls short of it by about 2ρ/dof.
    rho[valid] = np.clip(inverted * (1 + 2 / dof), GRID[0], GRID[-1])
    return rho


def _local_mean(values: NDArray[np.float64], positions: NDArray[np.intp]) -> NDArray[np.float64]:
    # The margin keeps the rows of the flattened box apart, so that sums are over flat slices.
    inside = positions - positions.min(axis=1, keepdims=True)
    _, rows, columns = shape = inside.max(axis=1) + 1 + REACH
    strides = np.array([rows * columns, columns, 1])
    flat = strides @ inside
    box = np.zeros((2, shape.prod()), np.float32)
    box[0, flat], box[1, flat] = values, 1
    for stride in strides:
        summed = box.copy()
        for step in range(stride, (REACH + 1) * stride, stride):
            summed[:, step:] += box[:, :-step]
            summed[:, :-step] += box[:, step:]
        box = summed
    return np.asarray(box[0, flat] / box[1, flat], np.float64)
