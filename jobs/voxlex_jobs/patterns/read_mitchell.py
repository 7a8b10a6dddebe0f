"""read.mitchell: the MATLAB files of Mitchell et al. (2008), Science 320:1191.

The layout follows CMU's README and public readers of the files. No original was at hand.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import Files
from voxlex.problems import InputError, note, some
from voxlex_jobs.citations import MITCHELL
from voxlex_jobs.inputs.entities import entities, run_number, stem
from voxlex_jobs.inputs.files import damaged, expansion_limit, open_bytes
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.inputs.labels import natural_sorted
from voxlex_jobs.patterns.kind import pattern_facts, patterns_output

#: x = 81.25 − 3.125i, y = −115.625 + 3.125j, z = −54 + 6k for the files' 1-based indices.
GRID = Grid(
    (51, 61, 23),
    np.array([[-3.125, 0, 0, 78.125], [0, 3.125, 0, -112.5], [0, 0, 6, -48], [0, 0, 0, 1]]),
    "MNI",
)
MAX_MAT_BYTES = 2**31


class ReadMitchell(Job):
    """Mitchell et al.'s (2008) 60 nouns, from their original MATLAB files, in MNI space.

    Each of the six presentations of the nouns is a run.
    """

    version = 1
    gives = "patterns"
    citations = (MITCHELL,)

    files: Files
    """One file per subject, named like `data-science-P1.mat`."""

    def plan(self) -> Iterator[Unit | InputError]:
        files: dict[str, list[Path]] = {}
        for path in self.files:
            participant = re.search(r"P[0-9]+$", stem(path), re.IGNORECASE)
            subject = participant[0].upper() if participant else entities(path).get("sub")
            files.setdefault(subject or stem(path), []).append(path)
        for subject in natural_sorted(files):
            if len(files[subject]) == 1:
                yield self.unit({"subject": subject}, files=files[subject])
            else:
                yield InputError(
                    f"{some(files[subject])} are all subject {subject}. Narrow `files` to one.",
                    topic="file name",
                    labels={"subject": subject},
                )

    def check(self, unit: Unit) -> Facts:
        trials = read_trials(self.files[0])
        voxels = len(trials.voxels)
        return pattern_facts(stimuli=trials.stimuli, runs=trials.runs, grid=GRID, voxels=voxels)

    def cost(self, unit: Unit) -> Cost:
        cells = len(unit.facts["stimuli"]) * len(unit.facts["runs"]) * unit.facts["voxels"]
        return Cost(1e-7 * cells, 20 * cells, 4 * cells, 30)

    def compute(self, unit: Unit) -> Output:
        trials = read_trials(self.files[0])
        categories = [trials.categories[stimulus] for stimulus in trials.stimuli]
        return patterns_output(
            read_responses(self.files[0], trials),
            stimuli=trials.stimuli,
            voxels=np.sort(trials.voxels),
            grid=GRID,
            runs=trials.runs,
            tables={"categories": {"stimulus": trials.stimuli, "category": categories}},
            methods="Responses to nouns were those published by Mitchell et al. (2008).",
        )


@dataclass(frozen=True)
class Trials:
    """Each trial's word and epoch, each word's category, and each column's voxel in `GRID`."""

    words: list[str]
    epochs: list[str]
    categories: dict[str, str]
    voxels: NDArray[np.intp]

    @property
    def stimuli(self) -> list[str]:
        return natural_sorted(set(self.words))

    @property
    def runs(self) -> list[str]:
        return natural_sorted(set(self.epochs))


def read_trials(path: Path) -> Trials:
    """`info` and `meta`. Trials are known by `word`, since `word_number` restarts by category."""
    found = _load(path, "meta", "info")
    try:
        meta, info = found["meta"].ravel()[0], found["info"].ravel()
        shape = tuple(int(meta[name].item()) for name in ("dimx", "dimy", "dimz"))
        indices = np.asarray(meta["colToCoord"], dtype=np.intp) - 1
        words = [str(trial["word"].item()).strip() for trial in info]
        epochs = [run_number(str(int(trial["epoch"].item()))) for trial in info]
        categories = [str(trial["cond"].item()).strip() for trial in info]
    except (KeyError, IndexError, ValueError, TypeError, OverflowError) as error:
        raise _unlike(path, f"`meta` or `info` is not as documented ({error})") from None
    if shape != GRID.shape:
        raise _unlike(path, f"its grid is {shape}, and only {GRID.shape} has a known position")
    if indices.shape[1:] != (3,) or ((indices < 0) | (indices >= shape)).any():
        raise _unlike(path, "`colToCoord` is not three 1-based indices per voxel")
    voxels = np.asarray(np.ravel_multi_index(tuple(indices.T), shape))
    if len(np.unique(voxels)) < len(voxels):
        raise _unlike(path, "`colToCoord` lists a voxel twice")
    if not words or len(set(zip(words, epochs, strict=True))) < len(words):
        raise _unlike(path, "`info` is empty, or lists a word twice in one epoch")
    if len(set(words)) * len(set(epochs)) > 4 * len(words):
        raise _unlike(path, "most words are absent from most epochs")
    return Trials(words, epochs, dict(zip(words, categories, strict=True)), voxels)


def read_responses(path: Path, trials: Trials) -> NDArray[np.float32]:
    """(run, stimulus, voxel) in the order of `trials.runs`, `trials.stimuli` and sorted voxels."""
    rows = _load(path, "data").get("data", np.empty(0)).ravel()
    size, runs, stimuli = len(trials.voxels), trials.runs, trials.stimuli
    shaped = (np.size(row) == size and np.asarray(row).dtype.kind in "iuf" for row in rows)
    if len(rows) != len(trials.words) or not all(shaped):
        raise _unlike(path, f"`data` is not {len(trials.words)} cells of {size:,} numbers")
    response = np.full((len(runs), len(stimuli), size), np.nan, dtype=np.float32)
    order = np.argsort(trials.voxels)
    for row, word, epoch in zip(rows, trials.words, trials.epochs, strict=True):
        response[runs.index(epoch), stimuli.index(word)] = row.ravel()[order]
    if absent := len(runs) * len(stimuli) - len(rows):
        note("missing stimuli", f"{path}: {absent} presentations are absent, and are NaN.")
    return response


def _load(path: Path, *names: str) -> dict[str, Any]:
    from scipy.io import loadmat

    _require_bounded(path, responses="data" in names)
    with open_bytes(path) as stream:
        try:
            return dict(loadmat(stream, variable_names=names))
        except Exception as error:  # SciPy raises a dozen kinds, MemoryError among them.
            raise damaged(path, error) from None


def _require_bounded(path: Path, *, responses: bool) -> None:
    """Walk a MAT 5 file's variables, so that SciPy meets none that is cut short or endless.

    `data` is nearly all of the file, and is inflated only if the `responses` are to be loaded.
    """
    with open_bytes(path) as stream:
        header, room = stream.read(128), expansion_limit(path, MAX_MAT_BYTES)
        order = {b"\0\1IM": "<", b"\1\0MI": ">"}.get(header[124:])
        if order is None:
            raise damaged(
                path, "it is not a MAT file of version 5 to 7, as MATLAB's save -v7 writes"
            )
        while len(tag := stream.read(8)) == 8:
            kind, left = struct.unpack(f"{order}II", tag)
            inflater = isal_zlib.decompressobj() if kind == 15 else None
            first = True
            while left:
                if not (block := stream.read(min(left, 2**14))):
                    raise damaged(path, "it ends inside a variable")
                left -= len(block)
                content = inflater.decompress(block) if inflater else block
                room -= len(content)
                # The name of a variable of two dimensions follows its flags and its shape.
                named = first and content[28:32] in (b"\10\0\0\0", b"\0\0\0\10")
                if named and content[44:48] == b"data" and not responses:
                    inflater = None
                first = False
                if room < 0:
                    raise InputError(
                        f"{path} expands to far more than the 100 MB of one of Mitchell's files. "
                        "Check that it is the right file.",
                        topic="limit",
                    )


def _unlike(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is not laid out like Mitchell's data-science-P*.mat: {cause}. "
        "Download it again, or read other data with read.betas or read.patterns.",
        topic="file format",
    )
