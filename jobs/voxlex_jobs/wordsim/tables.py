"""The rows of `wordsim`'s two tables, from every model's cosines for one set of ratings."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.patterns.arrays import Floats
from voxlex_jobs.wordsim.scores import (
    Pairs,
    held_out,
    influence,
    interval,
    spearman_rows,
    standard_error,
)

Row = dict[str, Any]
NAN = float("nan")


class Rated(NamedTuple):
    """The rated pairs that every model covers."""

    name: str
    pairs: Pairs
    ratings: Floats
    #: Whether neither word of the pair is constrained in any model.
    free: NDArray[np.bool_]
    #: How many pairs were rated, covered or not.
    total: int


class _Score(NamedTuple):
    seeds: Floats  # rho for each seed
    influence: Floats  # of each pair on their mean


def region_rows(
    region: str, curve: dict[float, Floats], rated: Rated, *, splits: int, seed: int
) -> tuple[list[Row], Row]:
    """A row for each β, and the headline. `curve` maps rising β to cosines (seed, pair)."""
    scores = {
        beta: _Score(
            spearman_rows(cosines, rated.ratings),
            np.mean([influence(own, rated.ratings) for own in cosines], axis=0),
        )
        for beta, cosines in curve.items()
    }
    rows = list(_curve_rows(region, curve, scores, rated))
    return rows, _headline(rows, curve, scores, rated, splits, seed)


def _curve_rows(
    region: str, curve: dict[float, Floats], scores: dict[float, _Score], rated: Rated
) -> Iterator[Row]:
    for beta, score in scores.items():
        rho, gain, reach = float(score.seeds.mean()), NAN, NAN
        low, high = interval(rho, standard_error(score.influence, rated.pairs))
        if plain := scores.get(0.0):
            gain = rho - float(plain.seeds.mean())
            reach = 1.96 * standard_error(score.influence - plain.influence, rated.pairs)
        free = spearman_rows(curve[beta][:, rated.free], rated.ratings[rated.free])
        yield {
            "region": region,
            "beta": beta,
            "ratings": rated.name,
            "n_pairs": len(rated.pairs),
            "rho": rho,
            "low": low,
            "high": high,
            "coverage": len(rated.pairs) / rated.total,
            "n_seeds": len(score.seeds),
            "sd_seeds": float(score.seeds.std(ddof=1)) if len(score.seeds) > 1 else NAN,
            "gain": gain,
            "gain_low": gain - reach,
            "gain_high": gain + reach,
            "n_unconstrained": int(rated.free.sum()),
            "rho_unconstrained": float(free.mean()),
        }


def _headline(
    rows: list[Row],
    curve: dict[float, Floats],
    scores: dict[float, _Score],
    rated: Rated,
    splits: int,
    seed: int,
) -> Row:
    tuned = rows[int(np.argmax(np.nan_to_num([row["rho"] for row in rows], nan=-2)))]
    # With one β nothing is chosen, and every word is held out.
    rho, plain, gain, reach = tuned["rho"], NAN, NAN, NAN
    if len(curve) > 1:
        seeds = min(map(len, curve.values()))
        models = np.stack([cosines[:seeds] for cosines in curve.values()])
        found = held_out(models, rated.ratings, rated.pairs, splits=splits, seed=seed)
        rho = found.rho
        if 0.0 in curve:
            mixed = found.chosen @ np.stack([score.influence for score in scores.values()])
            plain = float(found.each[0])
            gain = rho - plain
            reach = 1.96 * standard_error(mixed - scores[0.0].influence, rated.pairs)
    elif 0.0 in curve:
        plain = rho
    return {
        "region": tuned["region"],
        "ratings": rated.name,
        "rho_held_out": rho,
        "rho_skipgram": plain,
        "gain": gain,
        "gain_low": gain - reach,
        "gain_high": gain + reach,
        "beta_tuned": tuned["beta"],
        "rho_tuned": tuned["rho"],
    }
