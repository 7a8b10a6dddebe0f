import tomllib

import numpy as np

from bids_data import EVENTS, Dataset, signal


def test_an_untidy_dataset_gets_a_study_that_runs(dataset, cli, run, tmp_path):
    derived = Dataset(dataset.root / "derivatives/fmriprep")
    events = [*EVENTS, (0, 4, "rest"), (50, 0, "Target"), (np.nan, 0, 'miss"ed')]
    for stem in (f"sub-01_task-t_run-{n}" for n in range(1, 5)):
        if not stem.endswith("4"):
            dataset.events(stem, events, ("onset", "duration", "stim_type"))
        for version in ("T1w", "MNI152Lin_res-1", "MNI152Lin_res-2"):
            derived.image(
                f"{stem}_space-{version}_desc-preproc_bold.nii", signal(seed=int(stem[-1]))
            )
    derived.image("sub-01_task-rest_space-T1w_desc-preproc_bold.nii", signal())
    dataset.events("sub-02_task-t_run-1")

    study = tmp_path / "analysis/study.toml"
    cli("init", dataset.root, "--output", study)
    steps = tomllib.loads(study.read_text())["steps"]
    assert steps["bold"] == {
        "job": "read.bids",
        "root": "../bids",
        "derivatives": "../bids/derivatives/fmriprep",
        "task": "t",
        "space": "MNI152Lin",
        "entities": {"res": "1"},
        "exclude": {"02": "no such images"},
        "skip_runs": ["sub-01_task-t_run-4"],
        "condition_column": "stim_type",
    }
    assert run(study).open("brain").stimulus.values.tolist() == ["cat", "face", "house"]
    assert "exists already" in cli("init", dataset.root, "--output", study, status=1)


def test_two_conditions_get_a_contrast(dataset, cli, run, tmp_path):
    dataset.run(events=[(5, 10, "left-hand"), (50, 10, "right hand")])
    cli("init", dataset.root, "--output", tmp_path / "study.toml")
    assert run(tmp_path / "study.toml").open("betas").t.notnull().all()


def test_a_folder_that_is_no_dataset_is_refused(cli, tmp_path):
    assert "has no images" in cli("init", tmp_path, "--output", tmp_path / "s.toml", status=1)
    assert not (tmp_path / "s.toml").exists()
