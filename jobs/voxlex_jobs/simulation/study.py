"""Writing a simulated study: BIDS data, atlas, models, the planted truth and a study file."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError
from voxlex_jobs.glm.confounds import MOTION, framewise_displacement
from voxlex_jobs.simulation import scans, stimuli
from voxlex_jobs.simulation.anatomy import SPACE, Anatomy, anatomy
from voxlex_jobs.simulation.stimuli import Stimuli

TASK = "objects"
TARGET = "target"
DERIVATIVES = "bids/derivatives/simulated"
LIMITS = {
    "subjects": (1, 100_000),
    "runs": (1, 1000),
    "stimuli": (4, 1000),
    "attributes": (1, 32),
    "tr": (0.1, 10),
    "signal": (0, 20),
    "ar1": (-0.9, 0.9),
    "shared_noise": (0, 1),
    "seed": (0, 2**63),
}
MAX_RUN_VALUES = 2**30


@dataclass(frozen=True)
class Simulation:
    """A simulated study. `voxlex simulate --help` describes the settings.

    Every random number derives from the seed and the subject and run that it belongs to, so a
    larger study begins with the files of a smaller one.
    """

    subjects: int = 4
    runs: int = 4
    stimuli: int = 24
    attributes: int = 4
    shape: tuple[int, int, int] = (24, 24, 16)
    tr: float = 3.08
    dtype: Literal["int16", "float32"] = "int16"
    signal: float = 2.0
    ar1: float = 0.3
    shared_noise: float = 0.1
    blocked: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in LIMITS.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} is {getattr(self, name)}. Choose {low} to {high:,}.")
        if min(self.shape) < 4:
            raise InputError(f"shape is {self.shape}. Give each axis 4 voxels or more.")
        if math.prod(self.shape) * self.volumes > MAX_RUN_VALUES:
            raise InputError(
                f"A run of shape {self.shape} and {self.volumes} volumes has more than "
                f"{MAX_RUN_VALUES:,} values. Choose a smaller shape, fewer stimuli or a longer tr."
            )

    @property
    def volumes(self) -> int:
        return math.ceil(scans.run_seconds(self.stimuli) / self.tr)

    def truth(self) -> Stimuli:
        """The stimuli, with their planted attributes and features."""
        return stimuli.stimuli(self.rng(0), count=self.stimuli, attributes=self.attributes)

    def responses(self, subject: int) -> NDArray[np.float32]:
        """(stimulus, voxel): the true responses of subject 1, 2, ... in percent signal change."""
        brain = anatomy(self.shape)
        return scans.responses(self.rng(subject), self.truth(), brain, signal=self.signal)

    def rng(self, subject: int, run: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, subject, run])

    def write(self, directory: Path) -> Path:
        """Write everything into a new or empty folder, and return the study file."""
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise InputError(f"{directory} is not an empty folder. Name a new one, or empty it.")
        writer = _Writer(self, directory, anatomy(self.shape), self.truth())
        writer.description()
        writer.models()
        writer.planted()
        writer.scans()
        template = files(__package__).joinpath("study.toml").read_text(encoding="utf-8")
        study = template.format(
            runs="cross" if self.runs >= 3 else "average",
            selection="stability" if self.runs >= 2 else "activity",
            voxels=int(np.clip(np.count_nonzero(writer.brain.mask) // 30, 4, 100)),
        )
        return _text(directory / "study.toml", study)


@dataclass(frozen=True)
class _Writer:
    study: Simulation
    directory: Path
    brain: Anatomy
    truth: Stimuli

    def description(self) -> None:
        about = {"Name": "Simulated by voxlex", "BIDSVersion": "1.10.0"}
        derived = {"DatasetType": "derivative", "GeneratedBy": [{"Name": "voxlex simulate"}]}
        timing = {"TaskName": TASK, "RepetitionTime": self.study.tr}
        _json(self.directory / "bids/dataset_description.json", about)
        _json(self.directory / f"bids/task-{TASK}_bold.json", timing)
        _json(self.directory / DERIVATIVES / "dataset_description.json", about | derived)
        ages = self.study.rng(0, 1).integers(19, 45, self.study.subjects)
        _table(
            self.directory / "bids/participants.tsv",
            ["participant_id", "age", "group"],
            ([f"sub-{n + 1:02}", age, "ab"[n % 2]] for n, age in enumerate(ages)),
        )
        _write(self.directory / "atlas/atlas.nii.gz", _nifti(self.brain.atlas, self.brain.affine))
        labels = enumerate(self.brain.names, 1)
        _table(self.directory / "atlas/labels.tsv", ["index", "name"], labels)

    def models(self) -> None:
        truth, folder, rng = self.truth, self.directory / "models", self.study.rng(0, 2)
        names = np.array(truth.names)
        _table(
            self.directory / "stimuli.tsv",
            ["stimulus", "category", "label_word"],
            zip(names, truth.categories, truth.categories, strict=True),
        )
        _matrix(folder / "semantic.tsv", truth.names, "s", truth.semantic.round(4))
        _matrix(folder / "visual.tsv", truth.names, "v", truth.visual.round(4))
        first, second = (names[index].tolist() for index in np.triu_indices(len(names), 1))
        _table(
            folder / "similarity.tsv",
            ["rater", "first", "second", "rating"],
            (
                (f"r{rater}", *row)
                for rater, ratings in enumerate(stimuli.similarity_ratings(rng, truth), 1)
                for row in zip(first, second, ratings.tolist(), strict=True)
            ),
        )
        _table(
            folder / "familiarity.tsv",
            ["rater", "stimulus", "rating"],
            (
                (f"r{rater}", *row)
                for rater, ratings in enumerate(stimuli.familiarity_ratings(rng, truth), 1)
                for row in zip(names, ratings, strict=True)
            ),
        )
        _text(folder / "corpus.txt", "\n".join(stimuli.corpus(rng, truth)) + "\n")

    def planted(self) -> None:
        folder = self.directory / "truth"
        _json(folder / "settings.json", asdict(self.study))
        _matrix(folder / "context.tsv", self.truth.names, "a", self.truth.attributes.astype(int))
        parcels = zip(self.brain.names, self.brain.planted, strict=True)
        _table(folder / "regions.tsv", ["name", "planted"], parcels)

    def scans(self) -> None:
        study, brain = self.study, self.brain
        mask = _nifti(brain.mask.astype(np.uint8), brain.affine)
        # Threads help only where NumPy and gzip, which release the GIL, take most of the time.
        large = brain.atlas.size * study.volumes > 100_000
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            for subject in range(1, study.subjects + 1):
                rng = study.rng(subject)
                planted = scans.responses(rng, self.truth, brain, signal=study.signal)
                baseline = brain.baseline * (0.95 + 0.1 * rng.random(planted.shape[1:], np.float32))
                runs = [(subject, run + 1, planted, baseline, mask) for run in range(study.runs)]
                list((pool.map if large else map)(lambda run: self.run(*run), runs))

    def run(
        self,
        subject: int,
        run: int,
        planted: NDArray[np.float32],
        baseline: NDArray[np.float32],
        mask: bytes,
    ) -> None:
        study, rng = self.study, self.study.rng(subject, run)
        stem = f"sub-{subject:02}/func/sub-{subject:02}_task-{TASK}_run-{run:02}"
        derived = self.directory / DERIVATIVES

        trials = scans.schedule(rng, self.truth.categories, blocked=study.blocked)
        names = [*self.truth.names, TARGET]
        events = zip(trials.onsets.tolist(), trials.conditions, strict=True)
        _table(
            self.directory / f"bids/{stem}_events.tsv",
            ["onset", "duration", "trial_type"],
            ((onset, scans.DURATION, names[condition]) for onset, condition in events),
        )
        motion = scans.head_motion(rng, study.volumes).round(7)
        moved = ["n/a", *framewise_displacement(motion)[1:].round(5).tolist()]
        _table(
            derived / f"{stem}_desc-confounds_timeseries.tsv",
            [*MOTION, "framewise_displacement"],
            zip(*motion.T.tolist(), moved, strict=True),
        )

        design = trials.regressors(np.arange(study.volumes, dtype=np.float64) * study.tr)
        signal = scans.bold(
            rng, design, planted, motion, ar1=study.ar1, shared_noise=study.shared_noise
        )
        signal *= baseline / 100
        # Preprocessed images are seldom skull-stripped: outside the brain lies faint noise.
        volumes = rng.random((study.volumes, *study.shape[::-1]), np.float32)
        volumes *= 20
        i, j, k = np.nonzero(self.brain.mask)
        volumes[:, k, j, i] = signal
        slope = 1.0
        if study.dtype == "int16":
            slope = float(np.float32(volumes.max() / 32000))
            volumes /= slope
            np.rint(volumes, out=volumes)
        image = volumes.astype(study.dtype, copy=False).T
        _write(
            derived / f"{stem}_space-{SPACE}_desc-preproc_bold.nii.gz",
            _nifti(image, self.brain.affine, tr=study.tr, slope=slope),
        )
        _write(derived / f"{stem}_space-{SPACE}_desc-brain_mask.nii.gz", mask)


def _nifti(
    image: NDArray[Any], affine: NDArray[np.float64], *, tr: float = 1.0, slope: float = 1.0
) -> bytes:
    """A gzipped NIfTI-1 file in MNI space, whose stored values are `image` itself."""
    from isal import igzip
    from nibabel.nifti1 import Nifti1Header

    header = Nifti1Header()
    header.set_data_dtype(image.dtype)
    header.set_data_shape(image.shape)
    header.set_zooms((*np.diag(affine)[:3], tr)[: image.ndim])
    header.set_xyzt_units("mm", "sec")
    header.set_sform(affine, code="mni")
    header.set_slope_inter(slope, 0)
    header.set_data_offset(352)
    content = header.binaryblock + bytes(4) + image.tobytes(order="F")
    return bytes(igzip.compress(content, compresslevel=1, mtime=0))


def _write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def _text(path: Path, text: str) -> Path:
    return _write(path, text.encode())


def _json(path: Path, content: object) -> None:
    _text(path, json.dumps(content, indent=2) + "\n")


def _table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    _text(path, "".join("\t".join(map(str, row)) + "\n" for row in (header, *rows)))


def _matrix(path: Path, names: list[str], prefix: str, values: NDArray[Any]) -> None:
    header = ["stimulus", *(f"{prefix}{n + 1}" for n in range(values.shape[1]))]
    _table(path, header, ([name, *row] for name, row in zip(names, values.tolist(), strict=True)))
