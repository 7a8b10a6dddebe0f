"""The verdict on a held-out pair, from 2 × 2 blocks of a few matrices: see `pairs.py`."""

import numpy as np

from voxlex_jobs.kernel import REORDER, kernel
from voxlex_jobs.patterns.arrays import Columns, Floats


@kernel(fastmath=REORDER)
def fill_products(
    k: Floats,
    ku: Floats,
    mku: Floats,
    once: Floats,
    twice: Floats,
    cells: Columns,
    mk: Floats,
    mkm: Floats,
    mmkm: Floats,
) -> None:
    """Fill some `cells` of MK, MKM and MMKM, each at the cost of the features' rank.

    K is centred, so M acts on it as I − `once`·Uᵀ, and MM as I − `twice`·Uᵀ. `ku` is KU, and `mku`
    is MKU. What depends on M has the penalty as its first axis.
    """
    for p in range(len(mk)):
        for cell in range(len(cells)):
            a, b = cells[cell, 0], cells[cell, 1]
            left = right = both = squared = 0.0
            for r in range(ku.shape[1]):
                left += once[p, a, r] * ku[b, r]
                right += ku[a, r] * once[p, b, r]
                both += mku[p, a, r] * once[p, b, r]
                squared += twice[p, a, r] * mku[p, b, r]
            mk[p, a, b] = k[a, b] - left
            mkm[p, a, b] = k[a, b] - left - both
            mmkm[p, a, b] = k[a, b] - right - squared


@kernel()
def judge(
    products: tuple[Floats, ...],
    k: Floats,
    traces: Floats,
    energies: Floats,
    pairs: Columns,
    n: int,
    success: Floats,
    penalty: Columns,
) -> None:
    """Fill `success` and `penalty`, (order, pair), for a study of `n` stimuli.

    `products` are M, MM, MK, MKM and MMKM, each (order, penalty, row, column).
    `traces` (penalty,) is tr M, and `energies` (order, penalty) is tr MKM.
    """
    m, mm, mk, mkm, mmkm = products
    for o in range(len(m)):
        for f in range(len(pairs)):
            a, b = pairs[f, 0], pairs[f, 1]

            # The training stimuli's penalty. With it come B = [[x, y], [y, z]], and the inner
            # products E = B·MKM·B of the held-out residuals.
            least, best = np.inf, 0
            x = y = z = eaa = ebb = 0.0
            for p in range(m.shape[1]):
                inverse = 1 / (m[o, p, a, a] * m[o, p, b, b] - m[o, p, a, b] ** 2)
                u, v, w = m[o, p, b, b] * inverse, -m[o, p, a, b] * inverse, m[o, p, a, a] * inverse
                qaa, qab, qbb = mkm[o, p, a, a], mkm[o, p, a, b], mkm[o, p, b, b]
                faa = u * u * qaa + 2 * u * v * qab + v * v * qbb
                fab = u * v * qaa + (u * w + v * v) * qab + v * w * qbb
                fbb = v * v * qaa + 2 * v * w * qab + w * w * qbb
                naa, nab, nbb = mm[o, p, a, a], mm[o, p, a, b], mm[o, p, b, b]
                mixed = u * mmkm[o, p, a, a] + w * mmkm[o, p, b, b]
                mixed += v * (mmkm[o, p, a, b] + mmkm[o, p, b, a])
                squares = energies[o, p] - 2 * mixed + faa * naa + 2 * fab * nab + fbb * nbb
                error = squares / (traces[p] - u * naa - 2 * v * nab - w * nbb) ** 2
                if error < least:
                    least, best, x, y, z, eaa, ebb = error, p, u, v, w, faa, fbb
            penalty[o, f] = best

            # The responses sum to 0, so less the training mean they are t_a = y_a + c(y_a + y_b).
            c = 1 / (n - 2)
            ka, kb = k[a, a] + k[a, b], k[a, b] + k[b, b]
            taa = k[a, a] + 2 * c * ka + c * c * (ka + kb)
            tbb = k[b, b] + 2 * c * kb + c * c * (ka + kb)
            tab = k[a, b] + c * (ka + kb) + c * c * (ka + kb)
            # Residual a against responses a and b, then residual b; then the same against t.
            raa = x * mk[o, best, a, a] + y * mk[o, best, b, a]
            rab = x * mk[o, best, a, b] + y * mk[o, best, b, b]
            rba = y * mk[o, best, a, a] + z * mk[o, best, b, a]
            rbb = y * mk[o, best, a, b] + z * mk[o, best, b, b]
            raa, rab = raa + c * (raa + rab), rab + c * (raa + rab)
            rba, rbb = rba + c * (rba + rbb), rbb + c * (rba + rbb)

            # A prediction is t less its residual. One of no length favours neither pattern.
            ta, tb = np.sqrt(taa), np.sqrt(tbb)
            paa, pbb = taa - 2 * raa + eaa, tbb - 2 * rbb + ebb
            margin = 0.0
            if paa > 1e-12 * taa:
                margin += ((taa - raa) / ta - (tab - rab) / tb) / np.sqrt(paa)
            if pbb > 1e-12 * tbb:
                margin += ((tbb - rbb) / tb - (tab - rba) / ta) / np.sqrt(pbb)
            success[o, f] = 1.0 if margin > 1e-7 else 0.0 if margin < -1e-7 else 0.5
