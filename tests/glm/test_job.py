from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_data import AFFINE, EVENTS, SHAPE, VOLUMES, notes, refusal, signal
from voxlex import work
from voxlex_jobs.glm import figures, graph
from voxlex_jobs.glm.job import Glm


def betas(workspace):
    return workspace.open("betas").squeeze().load()


def test_haxby_betas_are_nilearns(shared, run):
    workspace = run(shared / "studies/haxby.toml")
    expected = pd.read_table(shared / "studies/expected/haxby_voxels.tsv")
    found = betas(workspace).response.mean("run")
    np.testing.assert_array_equal(np.transpose([found.i, found.j, found.k]), expected[[*"ijk"]])
    ours, theirs = found.values.ravel(), expected[found.stimulus.values].to_numpy().T.ravel()
    assert np.corrcoef(ours, theirs)[0, 1] > 0.9999
    assert ours.std() == pytest.approx(theirs.std(), rel=0.01)


def test_the_output_is_pinned_to_the_version(dataset, run):
    dataset.run()
    found = betas(run(dataset.fit(contrasts={"c": "face - cat"}))).isel(voxel=7)
    pinned = [*found.response.values, *found.error.values, found.ar1, found.t]
    assert Glm.version == 2
    expected = [2.333124, -0.788438, 1.129237, 0.373949, 0.340209, 0.381202, 0.006021, -8.451108]
    np.testing.assert_allclose(pinned, expected, atol=1e-4)


def test_a_run_in_several_tasks_gives_the_same_bits(dataset, run, monkeypatch, tmp_path):
    values = np.tile(signal(), (4, 5, 8, 1))
    values += np.random.default_rng(0).normal(size=values.shape)
    dataset.run(values=values, mask=np.ones(values.shape[:3], bool))
    whole = betas(run(dataset.fit(contrasts={"c": "face"})))
    monkeypatch.setattr(graph, "TASK_VALUES", 1)
    split = betas(run(dataset.fit(contrasts={"d": "face"})))
    for name in ("response", "error", "ar1", "t"):
        np.testing.assert_array_equal(whole[name], split[name])


def test_bold_and_errors_leave_the_page_cache_and_betas_stay(dataset, run, monkeypatch):
    dataset.run()
    evicted = []
    monkeypatch.setattr(work, "evict", evicted.extend)
    monkeypatch.setattr(work, "LEAST_BYTES", 0)
    run(dataset.fit())
    assert [(Path(p).parent.name, Path(p).exists()) for p in evicted] == [
        ("bold", True),
        ("error", True),
    ]


def test_a_stimulus_that_a_run_cannot_estimate_is_nan_there_and_reported(dataset, run):
    others = [(30.0, 1.0, name) for name in ("twin", "twain")] + [(500.0, 1.0, "late")]
    dataset.run(events=[*EVENTS, *others, (117.5, 1.0, "barely")])
    dataset.run("sub-01_task-t_run-2", events=[*EVENTS[:2], (60.0, 1.0, "twin")])
    workspace = run(dataset.fit())
    missing = betas(workspace).response.isnull().mean("voxel").to_pandas()
    assert set(missing.columns[missing.loc["1"] == 1]) == {"twin", "twain", "late", "barely"}
    assert set(missing.columns[missing.loc["2"] == 0]) == {"face", "house", "twin"}
    assert set(missing.to_numpy().ravel()) == {0, 1}
    assert "aliased with other regressors, and are NaN: twain, twin" in notes(workspace, "betas")
    assert "outside the run" in notes(workspace, "betas")
    problems = workspace.check({"steps": dataset.fit(hrf="glover")}).problems
    assert any("run 2 lack" in p.message and "cat" in p.message for p in problems)


def test_nuisance_conditions_are_modelled_and_ignored_ones_are_not(dataset, run):
    dataset.run()
    full = betas(run(dataset.fit()))
    dataset.run(events=[*EVENTS, (np.nan, np.nan, "missed"), (0.0, 50.0, "rest 1")])
    found = betas(
        run(dataset.fit(nuisance_conditions="Cat", ignore_conditions=["missed", "rest*"]))
    )
    np.testing.assert_allclose(found.response, full.response.drop_sel(stimulus="cat"), atol=1e-6)


COLUMNS = ("onset", "duration", "trial_type", "modulation")


@pytest.mark.filterwarnings("ignore:Duplicated events")
def test_modulation_gives_nilearns_design(dataset, run):
    from nilearn.glm.first_level import make_first_level_design_matrix

    heights = [2, -1.5, 0.25, 0, 1, 3, -2, 0.5, 1, 1, 0.5]
    rows = [(*event, height) for event, height in zip([*EVENTS, EVENTS[0]], heights, strict=True)]
    dataset.events(dataset.run(), [*rows, (1, 1, "rest", np.nan)], COLUMNS)
    workspace = run(dataset.fit(ignore_conditions="rest"))
    theirs = make_first_level_design_matrix(
        2.0 * np.arange(VOLUMES),
        pd.DataFrame(rows, columns=COLUMNS),
        "spm",
        high_pass=1 / 128,
        oversampling=500,
    )
    ours = betas(workspace).design.sel(regressor=["cat", "face", "house"])
    np.testing.assert_allclose(ours, theirs[["cat", "face", "house"]], atol=4e-3)
    assert "scaled by the column 'modulation'" in notes(workspace, "betas")
    assert "scaled by its modulation" in workspace.results("betas").one().manifest["methods"]


def test_responses_are_per_unit_of_modulation_however_small(dataset, run):
    stem = dataset.run()
    plain = betas(run(dataset.fit())).response
    dataset.events(stem, [*((*event, -1e-3) for event in EVENTS), (9, 1, "flat", 0)], COLUMNS)
    workspace = run(dataset.fit())
    found = betas(workspace).response
    np.testing.assert_allclose(found.drop_sel(stimulus="flat") / -1e3, plain, atol=1e-4)
    assert found.sel(stimulus="flat").isnull().all()
    assert "modulation of 0, and are NaN: flat" in notes(workspace, "betas")


@pytest.mark.parametrize("contrasts", ["face - cat", ["face - cat"]])
def test_a_bare_contrast_is_its_own_name(dataset, run, contrasts):
    dataset.run()
    found = run(dataset.fit(contrasts=contrasts)).open("betas")
    assert found.contrast.values.tolist() == ["face - cat"]


def test_labels_stay_as_typed(dataset, run):
    labels = ["01", "1", "None", "null", "NA", "nan", "constant"]
    dataset.run(events=[(3 + 13 * n, 2, label) for n, label in enumerate(labels)])
    found = betas(run(dataset.fit())).response
    assert sorted(found.stimulus.values) == sorted(labels) and found.notnull().all()


def test_runs_that_spell_a_stimulus_differently_are_joined(dataset, run):
    dataset.run()
    dataset.run("sub-01_task-t_run-2", events=[(*event[:2], event[2].title()) for event in EVENTS])
    found = betas(run(dataset.fit())).response
    assert found.sizes["stimulus"] == 3
    np.testing.assert_array_equal(found.sel(run="1"), found.sel(run="2"))


@pytest.mark.parametrize("noise", ["ols", "ar1"])
def test_constant_and_non_finite_voxels_are_nan_and_spoil_no_other(dataset, run, noise):
    values = signal()
    values[0, 0, 0], values[0, 0, 1], values[0, 0, 2, 5], values[0, 1, 0, 0] = (
        0,
        777.7,
        np.nan,
        np.inf,
    )
    dataset.run(values=values)
    found = betas(run(dataset.fit(noise=noise)))
    for name in ("response", "error", "ar1"):
        assert found[name][..., :4].isnull().all() and np.isfinite(found[name][..., 4:]).all()
    assert found.usable.sum() == 56


def test_centred_data_are_not_divided_by_their_mean(dataset, run):
    values = signal()
    dataset.run(values=values)
    raw = betas(run(dataset.fit(scaling="none")))
    dataset.run(values=values - values.mean(axis=-1, keepdims=True))
    workspace = run(dataset.fit())
    np.testing.assert_allclose(betas(workspace).response, raw.response, atol=1e-3)
    assert "already centred" in notes(workspace, "betas")


def test_scaled_integers_give_the_betas_of_their_values(dataset, run):
    stem, image = dataset.run(), nib.Nifti1Image(signal(), AFFINE, dtype=np.int16)
    nib.save(image, path := dataset.path(f"{stem}_bold.nii.gz"))
    scaled = betas(run(dataset.fit()))
    assert nib.load(path).dataobj.inter > 900
    dataset.run(values=nib.load(path).get_fdata())
    plain = betas(run(dataset.fit()))
    np.testing.assert_allclose(scaled.response, plain.response, atol=1e-4)
    np.testing.assert_allclose(scaled.error, plain.error, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_reordering_tables_and_flipping_images_change_nothing(dataset, run, seed):
    rng = np.random.default_rng(seed + 10)
    mask, columns = rng.random(SHAPE) < 0.8, dict(zip("abc", rng.normal(size=(3, VOLUMES))))  # noqa: B905
    dataset.confounds(dataset.run(mask=mask), columns)
    before = betas(run(dataset.fit(confounds=[*"abc"])))

    stem = "sub-01_task-t_run-1"
    flipped = nib.Nifti1Image(signal(), AFFINE).slicer[(slice(None),) * seed + (np.s_[::-1],)]
    dataset.image(f"{stem}_bold.nii.gz", np.asarray(flipped.dataobj), affine=flipped.affine)
    rows = [EVENTS[n][::-1] for n in rng.permutation(len(EVENTS))]
    dataset.events(stem, rows, ("trial_type", "duration", "onset"))
    dataset.confounds(stem, dict(reversed(columns.items())))
    after = betas(run(dataset.fit(confounds=[*"cab"])))

    index = [after.i.values, after.j.values, after.k.values]
    index[seed] = SHAPE[seed] - 1 - index[seed]
    order = np.argsort(np.ravel_multi_index(index, SHAPE))
    for name in ("response", "error", "ar1"):
        np.testing.assert_allclose(after[name][..., order], before[name], atol=1e-5)


@pytest.mark.parametrize(
    ("events", "parameters", "message"),
    [
        ([(n, 1, f"s{n}") for n in range(110)], {}, "no degrees of freedom"),
        ([(n / 40, 1, f"s{n}") for n in range(3001)], {}, "The limits are"),
        ([], {}, "no events of any stimulus"),
        (EVENTS, {"high_pass_seconds": 0.008}, "not hertz"),
    ],
)
def test_models_that_cannot_be_fitted_are_refused(dataset, run, events, parameters, message):
    dataset.run(events=events)
    assert message in refusal(run, dataset.fit(**parameters))


def test_figures_draw_any_label(dataset, run, tmp_path):
    stem = dataset.run(events=[*EVENTS, (50, 1, "$\\bad{ <b>")])
    dataset.confounds(stem, {"framewise_displacement": np.eye(VOLUMES)[20], "x": 0})
    workspace = run(dataset.fit(contrasts={"faces": "face - house"}, confounds="scrub"))
    results = workspace.results("betas")
    assert len([*figures.figures(results), *figures.subject_figures(results)]) == 4
    for step in ("bold", "betas"):
        workspace.plot(step).savefig(tmp_path / "figure.png", dpi=30)
