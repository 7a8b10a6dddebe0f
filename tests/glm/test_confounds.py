import shutil

import numpy as np
import pytest

from bids_data import VOLUMES, notes, refusal, signal
from voxlex.problems import collect_notes
from voxlex_jobs.glm.confounds import MOTION, Confounds, scrub
from voxlex_jobs.glm.design import cosines

TABLES = ["test_desc-confounds_regressors", "test-v21_desc-confounds_timeseries"]
NOISE = np.random.default_rng(10).normal(size=(8, VOLUMES))


@pytest.fixture(params=TABLES)
def real(request, shared, tmp_path):
    """A real fMRIPrep table as we read it, and nilearn's loader for it."""
    from nilearn.interfaces.fmriprep import load_confounds

    table, sidecar = (
        shutil.copy(
            shared / "data/bids_samples/fmriprep_confounds" / f"{request.param}.{extension}",
            tmp_path / f"sub-01_task-t_desc-confounds_timeseries.{extension}",
        )
        for extension in ("tsv", "json")
    )
    image = tmp_path / "sub-01_task-t_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz"
    image.touch()
    ours = Confounds(table, volumes=30, sidecar=sidecar)
    return ours, lambda *names, **options: load_confounds(
        str(image), names, demean=False, **options
    )


@pytest.mark.parametrize(
    ("ours", "names", "options"),
    [
        ("motion", ["motion"], {"motion": "basic"}),
        ("motion24", ["motion"], {"motion": "full"}),
        ("wm_csf", ["wm_csf"], {}),
        ("compcor", ["compcor", "high_pass"], {"compcor": "anat_combined"}),
        ("compcor_separate", ["compcor", "high_pass"], {"compcor": "anat_separated"}),
        ("compcor_temporal", ["compcor", "high_pass"], {"compcor": "temporal"}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_strategies_agree_with_nilearn(real, ours, names, options):
    table, load = real
    theirs, sample = load(*names, n_compcor=5, **options)
    columns = table.select([ours])
    assert set(columns) == set(theirs)
    for name, values in columns.items():
        np.testing.assert_allclose(values, theirs[name])
    np.testing.assert_array_equal(np.flatnonzero(~table.non_steady()), sample)


@pytest.mark.parametrize(("mm", "segment"), [(0.12, 0), (0.15, 5), (0.2, 3), (0.5, 5), (5, 2)])
@pytest.mark.filterwarnings("ignore")
def test_scrubbing_agrees_with_nilearn(real, mm, segment):
    table, load = real
    _, sample = load("scrub", "motion", fd_threshold=mm, std_dvars_threshold=1.5, scrub=segment)
    censored = scrub(table.outliers(mm=mm, std_dvars=1.5), segment=segment) | table.non_steady()
    np.testing.assert_array_equal(np.flatnonzero(~censored), sample)


# Some cells of the other table were edited after fMRIPrep wrote it.
@pytest.mark.parametrize("real", TABLES[1:], indirect=True)
def test_what_six_parameters_give_is_what_fmriprep_lists(real, dataset):
    table, _ = real
    with collect_notes():
        full = table.select(["motion24"])
        six = Confounds(dataset.confounds("sub-01", {n: full[n] for n in MOTION}), volumes=30)
        derived = six.select(["motion24"])
    for name, values in full.items():
        np.testing.assert_allclose(derived[name], values, rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(six.displacement(), table.displacement(), rtol=1e-4)


def test_a_missing_first_row_is_filled_and_recorded(dataset, run):
    stem = dataset.run()
    unused = np.where(NOISE[1] > 0, np.nan, 1)
    dataset.confounds(stem, {"x_derivative1": np.r_[np.nan, NOISE[0, 1:]], "unused": unused})
    workspace = run(dataset.fit(confounds=["x_*"]))
    column = workspace.open("betas").design.sel(regressor="x_derivative1").squeeze()
    np.testing.assert_allclose(column, np.r_[NOISE[0, 1], NOISE[0, 1:]], rtol=1e-6)
    assert "first row" in notes(workspace, "betas")


@pytest.mark.parametrize(
    ("columns", "wanted", "message"),
    [
        ({"x": np.where(np.arange(VOLUMES) == 7, np.nan, NOISE[0])}, "x", "line 9, column 'x'"),
        ({"x": NOISE[0, 1:]}, "x", "has 59 rows, but its run has 60 volumes"),
        ({"trans_x": NOISE[0]}, "tran_x", "Did you mean 'trans_x'"),
        ({"trans_x": NOISE[0]}, "motion_*", "no column that matches"),
        ({"trans_x": NOISE[0]}, "motion", "no column 'rot_x'"),
        ({"a_comp_cor_00": NOISE[0]}, "compcor", "no JSON sidecar"),
        ({"x": NOISE[0]}, "scrub", "no column 'framewise_displacement'"),
        (None, "motion", "has no _desc-confounds_timeseries.tsv"),
    ],
)
def test_bad_confounds_are_refused(dataset, run, columns, wanted, message):
    stem = dataset.run()
    if columns:
        dataset.confounds(stem, columns | {"other": 1})
    assert message in refusal(run, dataset.fit(confounds=[wanted]))


@pytest.mark.parametrize("noise", ["ols", "ar1"])
def test_redundant_confounds_change_no_beta_and_cost_no_freedom(dataset, run, noise):
    redundant = {"copy": 1e4 + NOISE[0], "zero": 0, "level": 0.1, "slow": cosines(VOLUMES, 1)[:, 0]}
    # fMRIPrep's cosines start after the volumes that it skips, so they are not quite ours.
    redundant["cosine00"] = np.r_[0, 0, cosines(VOLUMES - 2, 1)[:, 0]]
    columns = {"x": NOISE[0]} | {name: np.round(v, 7) for name, v in redundant.items()}
    dataset.confounds(dataset.run(), columns)
    lean = run(dataset.fit(confounds=["x"], noise=noise)).open("betas").load()
    workspace = run(dataset.fit(confounds=["*", "motion_outlier*"], noise=noise))
    np.testing.assert_allclose(workspace.open("betas").response, lean.response, atol=1e-4)
    assert workspace.metrics("betas").dof.item() == VOLUMES - 3 - 1 - 1 - 1


def test_censored_volumes_leave_the_fit_and_shift_no_onset(dataset, run):
    values, moved = signal(), np.where(np.arange(VOLUMES) == 30, 2.0, 0.1)
    values[..., [0, 1, 30]] *= 3
    flags = {f"non_steady_state_outlier0{n}": np.eye(VOLUMES)[n] for n in range(2)}
    dataset.confounds(dataset.run(values=values), flags | {"framewise_displacement": moved})
    workspace = run(dataset.fit(noise="ols", confounds="scrub"))
    betas = workspace.open("betas").squeeze()
    kept = ~np.isin(np.arange(VOLUMES), [0, 1, 30])
    y = values.reshape(-1, VOLUMES).T[kept].astype(float)
    expected = np.linalg.lstsq(betas.design.values[kept], 100 * y / y.mean(axis=0))[0]
    rows = betas.indexes["regressor"].get_indexer(betas.stimulus.values)
    np.testing.assert_allclose(betas.response, expected[rows], atol=1e-4)
    clean = run(dataset.fit(noise="ols")).open("betas").squeeze()
    np.testing.assert_array_equal(betas.design, clean.design)
    assert np.flatnonzero(clean.censored).tolist() == [0, 1]
    assert workspace.metrics("betas").max_fd_mm.item() == 2


def test_scrubbing_everything_is_refused(dataset, run):
    dataset.confounds(dataset.run(), {"framewise_displacement": np.ones(VOLUMES), "x": 1})
    assert "no degrees of freedom" in refusal(run, dataset.fit(scrub_mm=0.5))
