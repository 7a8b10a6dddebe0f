"""Quality control: each subject's figures, and which of them stand out."""

from dataclasses import dataclass, field
from statistics import fmean, median

from voxlex.registry import find_kind
from voxlex.results import Results

#: Iglewicz and Hoaglin's limit for the modified z-score.
OUTLIER_Z = 3.5
#: Where subjects are very alike, a difference can be unusual and still too small to matter.
SMALLEST_SHARE = 0.1
#: Among fewer subjects than this, nobody can be called unusual.
FEWEST = 5


@dataclass
class Subject:
    label: str
    #: Each quality metric's mean over the subject's units, by (step, metric).
    values: dict[tuple[str, str], float] = field(default_factory=dict)
    flags: set[tuple[str, str]] = field(default_factory=set)
    figures: list[tuple[str, str]] = field(default_factory=list)


def assess(steps: list[Results]) -> list[Subject]:
    """Every subject for whom some step recorded a quality metric; the flagged ones first."""
    subjects: dict[str, Subject] = {}
    for results in steps:
        names = find_kind(results.kind).quality
        for part in results.variants()[0].by("subject"):
            label = str(part.labels.get("subject", ""))
            for name in names if label else ():
                if values := [r.metrics[name] for r in part if r.metrics.get(name) is not None]:
                    subject = subjects.setdefault(label, Subject(label))
                    subject.values[results.step, name] = fmean(values)
    for column in {column for subject in subjects.values() for column in subject.values}:
        having = [subject for subject in subjects.values() if column in subject.values]
        for subject, odd in zip(having, outliers([s.values[column] for s in having]), strict=True):
            subject.flags |= {column} if odd else set()
    return sorted(subjects.values(), key=lambda subject: not subject.flags)


def outliers(values: list[float]) -> list[bool]:
    centre = median(values)
    distances = [abs(value - centre) for value in values]
    # Where most subjects tie, the median distance is 0, and the mean distance serves.
    spread = median(distances) * 1.4826 or fmean(distances) * 1.2533
    limit = max(OUTLIER_Z * spread, SMALLEST_SHARE * abs(centre))
    return [len(values) >= FEWEST and distance > limit for distance in distances]
