"""`voxlex simulate`."""

from pathlib import Path
from typing import Literal


def simulate(
    directory: Path,
    *,
    subjects: int = 4,
    runs: int = 4,
    stimuli: int = 24,
    attributes: int = 4,
    shape: tuple[int, int, int] = (24, 24, 16),
    tr: float = 3.08,
    dtype: Literal["int16", "float32"] = "int16",
    signal: float = 2.0,
    ar1: float = 0.3,
    shared_noise: float = 0.1,
    blocked: bool = False,
    seed: int = 0,
) -> None:
    """Write a simulated BIDS study with planted structure, and a study file that analyses it.

    Meaning is planted in the temporal lobe, binary attributes in its inferior part, and unrelated
    visual features in the occipital lobe. The design of Endres et al. (2012) is
    `--subjects 1 --runs 48 --stimuli 72 --shape 64 64 38 --blocked`.

    Parameters
    ----------
    directory
        A new or empty folder.
    subjects
        How many subjects.
    runs
        Runs for each subject. A run shows each stimulus twice.
    stimuli
        How many stimuli. This sets the length of a run.
    attributes
        How many binary attributes the stimuli have.
    shape
        Voxels along each axis. The head keeps its size, so fewer voxels are larger ones.
    tr
        Seconds between volumes.
    dtype
        How images are stored: scaled 16-bit integers, or floats.
    signal
        The spread of true responses over stimuli, in percent. Noise has an SD of 1 percent, and
        0 gives a null study.
    ar1
        The noise's correlation from one volume to the next.
    shared_noise
        The fraction of the noise's variance that voxels share.
    blocked
        Show a category's stimuli one after another, not in random order.
    seed
        The same seed gives the same files.
    """
    from voxlex_jobs.simulation.study import Simulation

    study = Simulation(
        subjects=subjects,
        runs=runs,
        stimuli=stimuli,
        attributes=attributes,
        shape=shape,
        tr=tr,
        dtype=dtype,
        signal=signal,
        ar1=ar1,
        shared_noise=shared_noise,
        blocked=blocked,
        seed=seed,
    ).write(Path(directory))
    print(f"Wrote the simulated study {study}. Analyse it with `voxlex run`.")
