"""Choosing confounds from a run's table, by name or by strategy, and the volumes to censor."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import Faults, InputError, note, some, suggest
from voxlex_jobs.bids.timing import read_sidecar
from voxlex_jobs.inputs.labels import fold, natural_sorted
from voxlex_jobs.inputs.tables import read_table

Column = NDArray[np.float64]

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
HEAD_RADIUS_MM = 50.0
_EXPANSIONS = ("", "_derivative1", "_power2", "_derivative1_power2")

#: Strategies that stand for fixed columns.
FIXED = {
    "motion": MOTION,
    "motion24": tuple(name + expansion for name in MOTION for expansion in _EXPANSIONS),
    "wm_csf": ("white_matter", "csf"),
}
#: CompCor strategies, with the sidecar's `Mask` of each set of components that they take.
COMPCOR: dict[str, tuple[str | None, ...]] = {
    "compcor": ("combined",),
    "compcor_separate": ("WM", "CSF"),
    "compcor_temporal": (None,),
}
SCRUB = "scrub"
STRATEGIES = (*FIXED, *COMPCOR, SCRUB)
#: fMRIPrep writes these columns only for runs that need them, so their globs may match nothing.
_OCCASIONAL = ("motion_outlier00", "non_steady_state_outlier00", "cosine00", "aroma_motion_01")


def framewise_displacement(motion: NDArray[np.float64]) -> Column:
    """Power et al.'s (2012) displacement in millimetres: Σ|Δshift| + 50 · Σ|Δturn|.

    `motion` is (time, 6): shifts in millimetres, then turns in radians. The first value is NaN.
    """
    steps = np.abs(np.diff(motion, axis=0, prepend=np.nan))
    return np.asarray(steps @ np.repeat([1.0, HEAD_RADIUS_MM], 3))


def scrub(outliers: NDArray[np.bool_], *, segment: int = 5) -> NDArray[np.bool_]:
    """(time,): the `outliers`, and the stretches shorter than `segment` that they leave."""
    if not outliers.any():
        return outliers
    stretch = np.cumsum(outliers)
    lengths = np.bincount(stretch, ~outliers)
    return np.asarray(outliers | (lengths[stretch] < segment))


def is_cosine(name: str) -> bool:
    """Whether a confound is one of fMRIPrep's high-pass columns."""
    return re.fullmatch(r"cosine_?\d+", fold(name)) is not None


class Confounds:
    """A run's confounds table and its sidecar. Only the columns that are asked for are read."""

    def __init__(self, path: Path, *, volumes: int | None, sidecar: Path | None = None) -> None:
        self.table = read_table(path, expect=(*MOTION, "framewise_displacement"))
        self.path, self._sidecar = path, sidecar
        rows = len(self.table)
        if rows < 2 or volumes not in (rows, None):
            count = f"{volumes:,}" if volumes else "more"
            raise InputError(
                f"{path} has {rows:,} rows, but its run has {count} volumes. Give one row for each "
                "volume; if volumes were cut from the image, cut the same rows.",
                topic="confounds of another length",
            )

    def select(self, wanted: Sequence[str], *, components: int = 5) -> dict[str, Column]:
        """Columns by name, for each of `wanted`: a column, a strategy or a glob.

        A value missing from the first row, where differences have none, is filled from the second.
        """
        faults, found = Faults(), dict[str, Column]()
        for entry in wanted:
            found |= faults.attempt(self._columns, entry, components) or {}
        faults.raise_any()
        columns = {name: found[name] for name in natural_sorted(found)}
        if late := [name for name, values in columns.items() if np.isnan(values[0])]:
            note(
                "confounds filled",
                f"{self.path}: n/a in the first row was filled from the second in {some(late, 3)}.",
            )
        return {name: np.r_[v[1] if name in late else v[0], v[1:]] for name, v in columns.items()}

    def non_steady(self) -> NDArray[np.bool_]:
        """(time,): the volumes that were flagged as taken before the signal had settled."""
        flags = [self._column(name) > 0 for name in self._glob("non_steady_state*")]
        return np.asarray(np.any([np.zeros(len(self.table), bool), *flags], axis=0))

    def displacement(self) -> Column | None:
        """(time,): framewise displacement in mm, as listed or from motion; None with neither."""
        if name := self.table.find("framewise_displacement"):
            return self.table.numbers(name)
        if all(map(self.table.find, MOTION)):
            motion = [self.table.numbers(self.table.require(name)) for name in MOTION]
            return framewise_displacement(np.column_stack(motion))
        return None

    def outliers(self, *, mm: float, std_dvars: float | None = None) -> NDArray[np.bool_]:
        """(time,): the volumes whose displacement, or standardised DVARS, is above its limit."""
        moved = None if self.table.find("framewise_displacement") else self.displacement()
        if moved is None:
            moved = self._column("framewise_displacement")
        above = moved > mm
        return above if std_dvars is None else above | (self._column("std_dvars") > std_dvars)

    def _columns(self, entry: str, components: int) -> dict[str, Column]:
        return {name: self._column(name) for name in sorted(self._expand(entry, components))}

    def _expand(self, entry: str, components: int) -> Sequence[str]:
        if name := self.table.find(entry) if not re.search(r"[*?\[]", entry) else None:
            return [name]
        if entry in FIXED:
            return [self.table.find(name) or name for name in FIXED[entry]]
        if entry in COMPCOR:
            # Components were found in filtered data, so they are valid only beside that filter.
            cosines = filter(is_cosine, self.table.columns)
            return [*cosines, *(n for m in COMPCOR[entry] for n in self._compcor(m)[:components])]
        if names := self._glob(entry):
            return names
        specific = len(entry.rstrip("*")) >= len("cosine") and entry.rstrip("*_") != "motion"
        if entry == SCRUB or (specific and any(fnmatchcase(n, entry) for n in _OCCASIONAL)):
            return []
        raise InputError(
            f"{self.path} has no column that matches the confound {entry!r}. "
            f"{suggest(entry, [*self.table.columns[:1000], *STRATEGIES])}",
            topic="missing confound",
        )

    def _glob(self, pattern: str) -> list[str]:
        names, pattern = self.table.columns, fold(pattern).replace(" ", "_")
        return [name for name in names if fnmatchcase(fold(name).replace(" ", "_"), pattern)]

    def _compcor(self, mask: str | None) -> list[str]:
        """The components from one mask, or the temporal ones, the largest first."""
        if mask is None:
            names = self._glob("t_comp_cor_*")
        elif self._sidecar is None:
            raise InputError(
                f"{self.path} has no JSON sidecar to say which mask each CompCor component comes "
                'from. Restore it, or name the columns, as in "a_comp_cor_0[0-4]".',
                topic="no confounds sidecar",
            )
        else:
            about: Mapping[str, Any] = read_sidecar(self._sidecar)
            masks = {fold(k): v.get("Mask") for k, v in about.items() if isinstance(v, dict)}
            names = [n for n in self._glob("[awc]_comp_cor_*") if masks.get(fold(n)) == mask]
        if not names:
            raise InputError(
                f"{self.path} has no CompCor components of the kind {mask or 'temporal'!r}. "
                f"Choose another strategy from: {some(COMPCOR)}.",
                topic="no CompCor components",
            )
        return natural_sorted(names)

    def _column(self, name: str) -> Column:
        """A column in which only the first value may be NaN. Absent expansions are computed."""
        if not self.table.find(name):
            if name.endswith("_power2"):
                return self._column(name.removesuffix("_power2")) ** 2
            if name.endswith("_derivative1"):
                return np.diff(self._column(name.removesuffix("_derivative1")), prepend=np.nan)
        values = self.table.numbers(self.table.require(name))
        bad = ~np.isfinite(values)
        bad[0] = np.isinf(values[0])
        for row in np.flatnonzero(bad)[:1]:
            raise InputError(
                f"{self.table.place(row, name)}: the value is missing (n/a) or infinite, and only "
                "the first row's can be filled. Give a number, or leave this confound out.",
                topic="n/a in a confound",
            )
        return values
