import inspect
from dataclasses import asdict

import nibabel as nib
import numpy as np
import pytest

from voxlex.problems import InputError
from voxlex_jobs.simulation.anatomy import anatomy
from voxlex_jobs.simulation.command import simulate
from voxlex_jobs.simulation.study import Simulation

TINY = {"subjects": 1, "runs": 1, "stimuli": 6, "shape": (8, 8, 6)}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_the_study_finds_what_was_planted(run, tmp_path):
    study = Simulation(subjects=2, runs=3, shape=(16, 16, 10))
    workspace = run(study.write(tmp_path / "study"))
    table = workspace.table("rsa").set_index(["region", "model"])
    assert table.rho["temporal", "semantic"] > 0.6 and table.rho["occipital", "visual"] > 0.6
    assert table.p_fwe[["frontal", "parietal"]].min() > 0.05

    betas = workspace.open("betas", subject="02").squeeze().sel(stimulus=study.truth().names)
    z = (betas.response.values - study.responses(2)) / betas.error.values
    assert abs(z.mean()) < 0.05 and z.std() == pytest.approx(1, abs=0.05)


def test_the_glm_recovers_ar1_on_72_stimuli(run, tmp_path):
    study = Simulation(subjects=1, runs=2, stimuli=72, shape=(14, 14, 10), blocked=True)
    study.write(tmp_path / "s")
    bold = {"job": "read.bids", "root": f"{tmp_path}/s/bids"}
    bold["derivatives"] = f"{tmp_path}/s/bids/derivatives/simulated"
    workspace = run({"bold": bold, "betas": {"job": "glm", "bold": "@bold", "confounds": "motion"}})
    assert workspace.open("betas").ar1.mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("runs", [1, 2])
def test_a_study_of_few_runs_still_runs(run, tmp_path, runs):
    workspace = run(Simulation(**TINY | {"runs": runs, "stimuli": 8}).write(tmp_path / "s"))
    assert workspace.table("rsa").rho.notna().any()


def test_the_endres_design_has_the_papers_size():
    assert Simulation(stimuli=72).volumes == 209
    brain = anatomy((64, 64, 38))
    assert np.diag(brain.affine).tolist() == [3, 3, 3, 1] and 54_000 < brain.mask.sum() < 56_000


def test_both_data_types_hold_the_same_values(tmp_path):
    images = []
    for dtype in ("int16", "float32"):
        Simulation(**TINY, dtype=dtype).write(tmp_path / dtype)
        images.append(nib.load(next((tmp_path / dtype).rglob("*bold.nii.gz"))))
        assert images[-1].get_data_dtype() == dtype
    assert images[0].dataobj.slope != 1
    np.testing.assert_allclose(images[0].get_fdata(), images[1].get_fdata(), atol=0.03)


def test_a_larger_study_begins_with_a_smaller_one(tmp_path):
    Simulation(**TINY).write(tmp_path / "small")
    Simulation(**TINY | {"subjects": 2, "runs": 2}).write(tmp_path / "large")
    small, large = contents(tmp_path / "small"), contents(tmp_path / "large")
    changed = {path.name for path in small if small[path] != large[path]}
    assert changed == {"participants.tsv", "settings.json", "study.toml"}


def test_the_command_never_overwrites(cli, tmp_path):
    cli("simulate", tmp_path / "s", "--subjects", 1, "--runs", 1, "--shape", 6, 6, 4)
    before = contents(tmp_path / "s")
    assert "not an empty folder" in cli("simulate", tmp_path / "s", status=1)
    assert contents(tmp_path / "s") == before


def test_the_commands_defaults_are_the_simulations():
    _, *options = inspect.signature(simulate).parameters.values()
    assert {option.name: option.default for option in options} == asdict(Simulation())


@pytest.mark.parametrize("setting", [{"subjects": 0}, {"ar1": 1}, {"shape": (4000, 4000, 4000)}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(InputError, match="Choose"):
        Simulation(**setting)
