"""When a run's volumes were acquired, from its JSON sidecars."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from voxlex.problems import InputError, note, some
from voxlex_jobs.inputs.entities import entities
from voxlex_jobs.inputs.files import read_text

if TYPE_CHECKING:
    from voxlex_jobs.inputs.nifti import Image

#: A TR outside these seconds is taken for a mistake of units.
TR_RANGE = (0.01, 60.0)
_TIMING = ("RepetitionTime", "StartTime", "SliceTimingCorrected", "SliceTiming", "DelayTime")
_SECONDS = {16: 1e-3, 24: 1e-6}  # NIfTI's codes for milliseconds and microseconds


class Timing(NamedTuple):
    """Volume i lies at `start_time` + i·`tr` seconds. `start_from` says how that was settled."""

    tr: float
    start_time: float
    start_from: str


def read_sidecar(path: Path) -> dict[str, Any]:
    """A JSON file's fields."""
    text = read_text(path)
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Fix it.", topic="sidecar") from None
    if not isinstance(fields, dict):
        raise InputError(
            f"{path} holds {text[:30]!r}, where named fields in braces are needed. Fix it.",
            topic="sidecar",
        )
    return fields


def read_timing(
    image: Path,
    sidecars: Sequence[Path],
    *,
    in_header: float | None = None,
    tr: float | None = None,
    start_time: float | None = None,
) -> Timing:
    """A run's timing from `sidecars`, of which later ones override, unless it is given.

    `in_header` is the TR in the image's header, which is only compared and reported.
    """
    fields = _inherited(sidecars, given={"RepetitionTime": tr, "StartTime": start_time})
    if tr is None:
        tr = _seconds(fields, "RepetitionTime", *TR_RANGE)
    if tr is None:
        looked = f"its sidecars ({some(sidecars)})" if sidecars else "any sidecar"
        uneven = "Uneven VolumeTiming cannot be modelled. " * ("VolumeTiming" in fields)
        header = (
            f"Its header says {in_header:g} s, but headers are often wrong. " if in_header else ""
        )
        raise InputError(
            f"{image} has no RepetitionTime in {looked}. {uneven}{header}Add RepetitionTime to a "
            "_bold.json file, or set `tr`.",
            topic="repetition time",
        )
    if in_header is not None and not math.isclose(in_header, tr, rel_tol=1e-3):
        note(
            "repetition time",
            f"{image}: the header's TR is {in_header:g} s. It was overruled by {tr:g} s.",
        )

    if start_time is not None:
        return Timing(tr, start_time, "parameter")
    if (start_time := _seconds(fields, "StartTime", -1000, 1000)) is not None:
        return Timing(tr, start_time, "StartTime")
    corrected, path = fields.get("SliceTimingCorrected", (None, None))
    if corrected not in (True, False, None):
        raise InputError(
            f"{path}: SliceTimingCorrected is {corrected!r}. Write true or false, without quotes.",
            topic="sidecar",
        )
    if not corrected:
        if corrected is None and "SliceTiming" in fields and "_desc-preproc" in image.name:
            note(
                "start time",
                f"{image}: no sidecar says whether slice timing was corrected, so the first "
                "volume was placed at 0 s. If it was, set `start_time` to the reference slice's.",
            )
        return Timing(tr, 0.0, "not slice-time corrected")
    middle = _acquisition(fields, tr) / 2
    note(
        "start time",
        f"{image} is slice-time corrected but has no StartTime. Volumes were placed at the "
        f"middle of their acquisition, {middle:g} s. Set `start_time` if that is wrong.",
    )
    return Timing(tr, middle, "middle of the acquisition")


def _inherited(
    sidecars: Sequence[Path], *, given: Mapping[str, Any]
) -> dict[str, tuple[Any, Path]]:
    """Each field with the file that has the last word on it.

    BIDS allows one sidecar in each folder. Where there are more, one whose name narrows another's
    overrides it. Otherwise they must agree on the timing, unless that is `given`.
    """
    fields: dict[str, tuple[Any, Path]] = {}
    clashes: dict[str, str] = {}
    for path in sidecars:
        for name, value in read_sidecar(path).items():
            before, other = fields.get(name, (value, path))
            fields[name] = value, path
            if other.parent != path.parent:
                clashes.pop(name, None)
            elif other != path and before != value and name in _TIMING and given.get(name) is None:
                clash = f"{other} and {path.name} disagree on {name}: {before!r:.40}, {value!r:.40}"
                if entities(other).items() < entities(path).items():
                    note("sidecars disagree", f"{clash}. The second is more specific, and wins.")
                else:
                    clashes[name] = clash
    for clash in clashes.values():
        raise InputError(f"{clash}. Both apply to one run. Remove one.", topic="sidecars disagree")
    return fields


def _acquisition(fields: Mapping[str, tuple[Any, Path]], tr: float) -> float:
    """The seconds that a volume takes. BIDS gives a sparse scan's by DelayTime or SliceTiming."""
    if (delay := _seconds(fields, "DelayTime", 0, tr)) is not None:
        return tr - delay
    slices, path = fields.get("SliceTiming", (None, Path()))
    if not isinstance(slices, list):
        return tr
    # Multiband slices share their times.
    times = {_seconds({"SliceTiming": (time, path)}, "SliceTiming", 0, tr) or 0 for time in slices}
    if len(times) < 2:
        return tr
    end = max(times) + (max(times) - min(times)) / (len(times) - 1)
    return end if end < 0.98 * tr else tr  # The times are rounded.


def header_tr(image: "Image") -> float:
    """The TR that an image's header claims, in seconds."""
    header = image.header
    unit = int(header["xyzt_units"]) & 56 if "xyzt_units" in header else 0
    return float(header["pixdim"][4]) * _SECONDS.get(unit, 1.0)


def _seconds(
    fields: Mapping[str, tuple[Any, Path]], name: str, low: float, high: float
) -> float | None:
    value, path = fields.get(name, (None, None))
    if value is None:
        return None
    if type(value) not in (int, float):
        cause = "Write it as a number of seconds, without quotes."
    elif not low <= value <= high:
        cause = "That looks like milliseconds. " * (value > high)
        cause += f"Give it in seconds, from {low:g} to {high:g}."
    else:
        return float(value)
    raise InputError(f"{path}: {name} is {value!r}. {cause}", topic="sidecar")
