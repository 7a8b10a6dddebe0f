"""What a lab would write without voxlex: nilearn, NumPy and scikit-bio, one process per core.

    python benchmarks/study_script.py simulated FOLDER NOISE [OVERSAMPLING]
    python benchmarks/study_script.py haxby FOLDER ols

It prints {"REGION MODEL": [rho, p]}. It stores nothing, and checks nothing of its input.
"""

import json
import sys
from fnmatch import fnmatch
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from nilearn.glm.first_level import make_first_level_design_matrix, mean_scaling, run_glm
from scipy.spatial.distance import pdist, squareform
from skbio.stats.distance import mantel

from harness import CORES

LOBES = {
    "frontal": "Frontal_* Precentral* Rolandic_Oper* Supp_Motor_Area* Olfactory* Rectus*",
    "parietal": "Postcentral* Paracentral_Lobule* Parietal_* SupraMarginal* Angular* Precuneus*",
    "temporal": "Heschl* Temporal_*",
    "occipital": "Calcarine* Cuneus* Lingual* Occipital_* Fusiform*",
}
VOXELS = 100


def betas(image, events, confounds, mask, stimuli, tr, noise, oversampling=50):
    """`run_glm` on the masked array, which is quicker than `FirstLevelModel` and its contrasts."""
    bold = np.asarray(nib.load(image).dataobj, dtype=np.float32)[mask].T
    design = make_first_level_design_matrix(
        np.arange(len(bold)) * tr,
        pd.read_table(events)[["onset", "duration", "trial_type"]],
        hrf_model="spm",
        high_pass=1 / 128,
        add_regs=pd.read_table(confounds).iloc[:, :6],
        oversampling=oversampling,
    )
    labels, fits = run_glm(mean_scaling(bold)[0], design.to_numpy(), noise_model=noise)
    rows = design.columns.get_indexer(stimuli)
    found = np.empty((len(stimuli), bold.shape[1]), np.float32)
    for label, fit in fits.items():
        found[:, labels == label] = fit.theta[rows]
    return found


def zscore(values, axis):
    centred = values - values.mean(axis, keepdims=True)
    return centred / centred.std(axis, keepdims=True)


def most_stable(standard):
    """Stability rises with the length of the sum of the runs' standardised responses."""
    return np.argsort(-np.square(standard.sum(0)).sum(0))[:VOXELS]


def cross_rdm(patterns):
    standard, folds = zscore(patterns, 1), []
    for run in range(len(patterns)):
        others = np.delete(standard, run, 0)
        kept = most_stable(others)
        r = zscore(others[:, :, kept].mean(0), 1) @ zscore(standard[run][:, kept], 1).T / len(kept)
        folds.append(1 - (r + r.T) / 2)
    return squareform(np.mean(folds, 0), checks=False)


def run_files(raw, derived):
    patterns = "*_bold.nii.gz", "*_events.tsv", "*_timeseries.tsv"
    folders = derived, raw, derived

    def run_number(path):
        return int(path.name.split("_run-")[1].split("_")[0])

    lists = (sorted(f.glob(p), key=run_number) for f, p in zip(folders, patterns, strict=True))
    return list(zip(*lists, strict=True))


def subject_rdms(folder, subject, stimuli, *fit):
    derived = folder / "bids/derivatives/simulated" / subject / "func"
    mask = np.asarray(nib.load(next(derived.glob("*_mask.nii.gz"))).dataobj) > 0
    runs = run_files(folder / "bids" / subject / "func", derived)
    patterns = np.array([betas(*run, mask, stimuli, 3.08, *fit) for run in runs])
    atlas = np.asarray(nib.load(folder / "atlas/atlas.nii.gz").dataobj)[mask]
    names = pd.read_table(folder / "atlas/labels.tsv", index_col=0).name
    rdms = {}
    for lobe, globs in LOBES.items():
        values = [n for n, name in names.items() if any(fnmatch(name, g) for g in globs.split())]
        rdms[lobe] = cross_rdm(patterns[:, :, np.isin(atlas, values)])
    return rdms


def test(brain, model):
    options = {"method": "spearman", "permutations": 10_000, "alternative": "greater", "seed": 0}
    return [float(value) for value in mantel(squareform(brain), squareform(model), **options)[:2]]


def category_model(table):
    return pdist(pd.get_dummies(table.category).to_numpy(float), "cosine")


def simulated(folder, noise, oversampling=50):
    table = pd.read_table(folder / "stimuli.tsv", index_col=0)
    stimuli = list(table.index)
    models = {"category": category_model(table)}
    for name in ("semantic", "visual"):
        features = pd.read_table(folder / f"models/{name}.tsv", index_col=0)
        models[name] = pdist(features.loc[stimuli], "cosine")
    subjects = sorted(path.name for path in (folder / "bids").glob("sub-*"))
    with Parallel(CORES) as parallel:
        fit = noise, int(oversampling)
        rdms = parallel(delayed(subject_rdms)(folder, s, stimuli, *fit) for s in subjects)
        brain = {lobe: np.mean([one[lobe] for one in rdms], 0) for lobe in LOBES}
        cells = [(lobe, name) for lobe in LOBES for name in models]
        results = parallel(delayed(test)(brain[lobe], models[name]) for lobe, name in cells)
    return dict(zip(map(" ".join, cells), results, strict=True))


def haxby(folder, noise):
    """In one process: starting more would take longer than this much work."""
    table = pd.read_table(folder / "stimuli.tsv", index_col=0)
    derived = folder / "derivatives/slice/sub-1/func"
    mask = np.asarray(nib.load(next(derived.glob("*_mask.nii.gz"))).dataobj) > 0
    runs = run_files(folder / "sub-1/func", derived)
    patterns = np.array([betas(*run, mask, list(table.index), 2.5, noise) for run in runs])
    mean = zscore(patterns[:, :, most_stable(zscore(patterns, 1))].mean(0), 0)
    return {"all category": test(pdist(mean, "correlation"), category_model(table))}


if __name__ == "__main__":
    analysis = {"simulated": simulated, "haxby": haxby}[sys.argv[1]]
    print(json.dumps(analysis(Path(sys.argv[2]), *sys.argv[3:])))
