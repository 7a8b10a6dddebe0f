"""The tables and the methods paragraph of an `rsa` step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from voxlex.job import Facts, Output
from voxlex.problems import note, some
from voxlex_jobs.rsa.brain import Design, Survey
from voxlex_jobs.rsa.effects import Effects
from voxlex_jobs.rsa.permutation import PermutationTest, Tested
from voxlex_jobs.rsa.similarity import NAMES, Floats, covariates_of, present_mean
from voxlex_jobs.rsa.subjects import Resampled, interval, sign_flip_test
from voxlex_jobs.stats.corrections import holm

if TYPE_CHECKING:
    from voxlex_jobs.rsa.job import Rsa

_PAIR_SHUFFLE = "pair shuffle (too many false positives)"


def rsa_output(
    job: "Rsa",
    facts: Facts,
    design: Design,
    test: PermutationTest,
    tested: Tested,
    own: Survey,
    ceilings: Sequence[Floats],
    effects: Effects,
    draws: Sequence[Resampled],
) -> Output:
    """The last task. `ceilings` and `draws` come from each group of subjects, or are empty."""
    names, subjects, regions = design.names, facts["subjects"], facts["regions"]
    resampled = Resampled.total(draws) if draws else None
    band = np.full((2, len(regions)), np.nan)
    if ceilings:
        band = np.where(design.subjects > 1, present_mean(np.concatenate(ceilings)), np.nan)
    region = np.repeat(np.array(regions, dtype=object), len(names))
    model = np.tile(np.array(names, dtype=object), len(regions))
    cells, differences = slice(len(model)), slice(len(model), None)

    values = effects.of(own.each)
    spread = interval(values, resampled=resampled, stimuli=len(design.stimuli))
    flips: dict[str, Any] = {"permutations": job.permutations, "seed": job.seed}
    p_cells, p_cells_fwe = sign_flip_test(values[:, cells], **flips)
    p_apart, p_apart_fwe = sign_flip_test(values[:, differences], two_sided=True, **flips)
    # The ceilings bound a plain correlation, and say nothing about a partial one.
    plain = [not covariates_of(n, test.partial) for n in range(len(names))]
    low, high = np.where(plain, band[:, :, None], np.nan).reshape(2, -1)

    def bounds(rows: slice, most: int) -> dict[str, Floats]:
        below, above = np.clip([spread.low[rows], spread.high[rows]], -most, most)
        return {"se": spread.se[rows], "ci_low": below, "ci_high": above}

    main: dict[str, Any] = {
        "region": region,
        "model": model,
        "n_stimuli": np.full(len(model), len(design.stimuli)),
        "n_subjects": np.repeat(design.subjects, len(names)),
        **{name: getattr(tested, name).ravel() for name in ("rho", "p", "p_fwe")},
        "rho_subjects": spread.mean[cells],
        "p_subjects": p_cells,
        "ceiling_low": low,
        "ceiling_high": high,
    }
    if job.shuffle == "pairs":
        main["test"] = [_PAIR_SHUFFLE] * len(model)
    intervals = {name: main[name] for name in ("region", "model", "rho_subjects")}
    intervals |= {**bounds(cells, 1), "p_subjects": p_cells, "p_subjects_fwe": p_cells_fwe}
    tables = {"rsa": main, "rsa_intervals": intervals}
    if len(effects.first):
        tables["rsa_differences"] = {
            "region": region[effects.first],
            "model": model[effects.first],
            "other_region": region[effects.second],
            "other_model": model[effects.second],
            "n_subjects": (~np.isnan(values[:, differences])).sum(axis=0),
            "difference": spread.mean[differences],
            **bounds(differences, 2),
            "p_subjects": p_apart,
            "p_subjects_fwe": p_apart_fwe,
        }
        if resampled is not None:
            p = spread.p[differences]
            tables["rsa_differences"] |= {"p_bootstrap": p, "p_bootstrap_fwe": holm(p)}
    if len(widened := np.flatnonzero(tested.widened)):
        tables["rsa_noise"] = {
            "region": region[widened],
            "model": model[widened],
            **{
                n: getattr(tested, n).flat[widened]
                for n in ("inflation", "p", "p_unadjusted", "p_fwe", "p_fwe_unadjusted")
            },
        }
        note(
            "shared noise",
            "Noise that stimuli share within runs, as in a blocked design, lines up with model "
            f"{some(map(repr, dict.fromkeys(model[widened])))}. p and p_fwe allow for it; the "
            "table rsa_noise has those of the plain permutation test.",
        )

    used = ~np.isnan(design.models).any(axis=0) & ~np.isnan(design.mean).all(axis=0)
    return Output(
        arrays={"correlation": (("subject", "region", "model"), own.each)},
        coords={
            "subject": subjects,
            "region": regions,
            "model": names,
            "stimulus": design.stimuli,
        },
        attrs={"method": job.method, "shuffle": job.shuffle, "partial": job.partial},
        metrics={
            "stimuli": len(design.stimuli),
            "pairs": int(used.sum()),
            "orders": len(test.orders),
            "exact": test.orders.exhaustive,
        },
        tables=tables,
        methods=_methods(job, design, test, tested, several=len(subjects) > 1),
    )


def _methods(
    job: "Rsa", design: Design, test: PermutationTest, tested: Tested, *, several: bool
) -> str:
    orders = test.orders
    count = f"all {len(orders):,}" if orders.exhaustive else f"{job.permutations:,} random"
    text = (
        f"The {'mean RDM over subjects' if several else 'RDM'} was compared with each model on "
        f"{len(design.stimuli):,} stimuli by {NAMES[job.method]} (Kriegeskorte et al., 2008)"
    )
    if job.partial:
        text += f", with {', '.join(job.partial)} partialled out of the other models"
    if job.shuffle == "pairs":
        text += (
            f". One-sided p-values come from {count} shuffles of the pairs, a test that ignores "
            "their dependence and gives too many false positives"
        )
    else:
        text += f". One-sided p-values come from {count} permutations of the stimuli"
    text += " within blocks" * (job.blocks is not None)
    text += ", applied to the covariates' residuals" * bool(job.partial)
    text += ", with family-wise error controlled by the maximum over regions and models."
    if tested.widened.any():
        text += (
            " Where noise shared within runs lined up with a model, the null distribution was "
            "widened by the resulting excess of variance."
        )
    if several:
        text += (
            " Subjects' own correlations and their differences were tested by flipping signs, "
            "and noise ceilings follow Nili et al. (2014)."
        )
    if job.bootstraps:
        over = "subjects and stimuli" if several else "stimuli"
        text += f" 95% intervals come from a bootstrap of {over}, with {job.bootstraps:,} draws."
    elif several:
        text += " 95% intervals are t intervals over subjects."
    return text
