"""Names alone: the files here are empty."""

import pytest

from voxlex.problems import InputError, collect_notes
from voxlex_jobs.bids.layout import choose_runs, find_runs, unused_events


@pytest.fixture
def choose(dataset):
    def choose(names, *, subjects=None, **options):
        for name in names.split():
            dataset.path(name).touch()
        with collect_notes() as choose.notes:
            runs, choose.space = choose_runs(find_runs(dataset.root, subjects=subjects), **options)
        return runs

    return choose


def test_files_pair_by_entity_and_not_by_position(choose):
    runs = choose(
        "sub-01_task-t_run-2_bold.nii sub-01_task-t_run-10_bold.nii sub-1_task-t_run-2_bold.nii "
        "sub-01_task-t_run-01_events.tsv sub-01_task-t_run-02_events.tsv "
        "sub-01_task-t_run-10_events.tsv sub-01_task-t_run-10_desc-confounds_regressors.tsv "
        "sub-01_task-t_desc-confounds_timeseries.tsv sub-01/func/._sub-01_task-t_run-3_bold.nii"
    )
    assert [(run.subject, run.label) for run in runs] == [("01", "2"), ("01", "10"), ("1", "2")]
    assert runs[0].events().name == "sub-01_task-t_run-02_events.tsv"
    assert runs[0].confounds() == (None, None)
    assert runs[1].confounds()[0].name.endswith("run-10_desc-confounds_regressors.tsv")
    assert runs[2].events() is None
    assert unused_events(runs) == ["sub-01_task-t_run-01_events.tsv"]


def test_sessions_acquisitions_and_directions_tell_runs_apart(choose):
    stems = ["ses-a_task-t", "ses-b_task-t_acq-x", "ses-b_task-t_dir-AP", "ses-b_task-t_dir-PA"]
    runs = choose(" ".join(f"sub-01_{s}_bold.nii sub-01_{s}_events.tsv" for s in stems))
    assert len({run.label for run in runs}) == 4
    assert all(run.events().name[:-11] == run.image.name[:-9] for run in runs)


def test_sidecars_and_events_are_inherited(choose):
    (run,) = choose(
        "sub-01_task-t_bold.nii task-t_events.tsv task-u_bold.json task-t_acq-x_bold.json "
        "sub-01/sub-01_task-t_bold.json sub-01_task-t_bold.json sub-01_task-t_run-2_bold.json"
    )
    assert [path.parent.name for path in run.sidecars()] == ["bids", "sub-01", "func"]
    assert run.events().name == "task-t_events.tsv"


def test_echoes_and_phases_are_not_runs(choose):
    echoes = "sub-01_task-t_echo-1_bold.nii sub-01_task-t_echo-2_bold.nii"
    with pytest.raises(InputError, match=r'several echoes: echo-1, echo-2.*{ echo = "1" }'):
        choose(echoes)
    assert len(choose(echoes, filters={"echo": ["2"]})) == 1
    (run,) = choose("sub-01_task-t_part-mag_bold.nii sub-01_task-t_part-phase_bold.nii")
    assert run.image.name == "sub-01_task-t_part-mag_bold.nii"


def test_several_spaces_or_resolutions_are_refused_with_the_choices(choose):
    versions = ["", "_space-T1w", "_space-MNI152Lin_res-1", "_space-MNI152Lin_res-2"]
    names = " ".join(f"sub-01_task-t{version}_desc-preproc_bold.nii" for version in versions)
    names += " sub-01_task-t_desc-brain_mask.nii"
    with pytest.raises(InputError, match="space-MNI152Lin, space-native, space-T1w"):
        choose(names)
    with pytest.raises(InputError, match="resolutions: res-1, res-2"):
        choose(names, space="MNI")
    with pytest.raises(InputError, match="Choose from: MNI152Lin, native, T1w"):
        choose(names, space="MNI152NLin6Asym")
    (run,) = choose(names, space="MNI152Lin:res-2")
    assert (run.entities["res"], choose.space, run.mask()) == ("2", "MNI152Lin", None)
    assert choose(names, space="native")[0].mask() and choose.space == "native"


def test_space_declares_that_of_images_with_none(choose):
    choose("sub-01_task-t_bold.nii")
    assert choose.space == "unknown"
    choose("", space="MNI")
    assert choose.space == "MNI"


def test_a_run_that_lacks_the_chosen_space_is_reported(choose):
    choose("sub-01_task-t_space-A_bold.nii sub-02_task-t_space-B_bold.nii", space="A")
    assert "sub-02 run 1" in choose.notes[0][1]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("sub-01_task-t_bold.nii sub-01_task-u_bold.nii", {}, 'task-t, task-u.*task = "t"'),
        ("sub-01_task-t_bold.nii", {"task": "x"}, "Choose from: t"),
        ("sub-01_task-t_bold.nii", {"subjects": ["1"]}, "has no sub-1"),
        ("derivatives/fmriprep/sub-01/func/sub-01_bold.nii", {}, "`derivatives` to.*fmriprep"),
    ],
)
def test_refusals(choose, names, options, message):
    with pytest.raises(InputError, match=message):
        choose(names, **options)


def test_a_misplaced_image_is_the_problem_of_its_folders_subject(choose):
    wrong, right = choose("sub-01/func/sub-02_task-t_bold.nii sub-02_task-t_bold.nii")
    right.require_own_name()
    with pytest.raises(InputError, match="lies in the folder of sub-01"):
        wrong.require_own_name()


def test_two_events_tables_of_which_neither_narrows_the_other_are_refused(choose):
    names = (
        "sub-01_task-t_acq-x_run-1_bold.nii sub-01_task-t_acq-x_events.tsv sub-01_run-1_events.tsv"
    )
    with pytest.raises(InputError, match="apply equally"):
        choose(names)[0].events()


def test_a_real_fmriprep_listing(choose, shared):
    listing = (shared / "data/bids_samples/ds000001-fmriprep/FILE_LIST.txt").read_text()
    runs = choose(listing.replace("ds000001-fmriprep/", "./"))
    assert choose.space == "MNI152NLin2009cAsym"
    assert [run.label for run in runs[:3]] == ["1", "2", "3"]
    for run in runs:
        stem = run.image.name.removesuffix("_desc-preproc_bold.nii.gz")
        assert run.mask().name == f"{stem}_desc-brain_mask.nii.gz"
        assert run.sidecars()[-1].name == f"{stem}_desc-preproc_bold.json"
        assert all(path.name.startswith(stem.split("_space")[0]) for path in run.confounds())
    assert "AROMA" in choose("", space="MNI152NLin6Asym")[0].image.name
