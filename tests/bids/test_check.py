"""`voxlex check` on a study in which nearly every subject has a fault of its own."""

import gzip
from collections import Counter

import pytest

from bids_data import notes, refusal
from faulty_study import FAULTS, Fault, double, write_study
from voxlex import Workspace
from voxlex.problems import StudyError
from voxlex.summary import RunError
from voxlex_jobs.inputs import files
from voxlex_jobs.inputs.nifti import Image


def test_one_pass_finds_every_fault_and_reads_no_bold(cli, tmp_path, monkeypatch):
    study, planted = write_study(tmp_path, 2 * len(FAULTS), every=2)
    read = Image._read

    def masks_only(image, *arguments):
        assert image.volumes == 1
        return read(image, *arguments)

    monkeypatch.setattr(Image, "_read", masks_only)
    problems = cli("check", study, "--json", status=1)["problems"]
    assert {problem["subject"] for problem in problems} <= {*planted, ""}
    for subject, fault in planted.items():
        assert any(
            problem["effect"] == fault.effect and fault.words in problem["message"]
            for problem in problems
            if problem["subject"] == subject
        ), fault.words
    assert not (tmp_path / "workspace").exists()


@pytest.mark.parametrize(
    "words",
    [
        ["RepetitionTime is 2000", "look like milliseconds", "hardly overlaps", "59 rows"],
        ["no content", "disagree", "is negative", "only the first row's"],
        ["truncated", "`condition_column`", "hardly overlaps"],
        ["RepetitionTime is 2000", "has no onset", "has no _desc-confounds"],
        ["has no events", "59 rows"],
    ],
)
def test_each_fault_of_one_run_is_listed_once_and_nothing_else(cli, tmp_path, words):
    def plant(data, stem):
        for word in words:
            next(fault for fault in FAULTS if fault.words == word).plant(data, stem)

    study, _ = write_study(tmp_path, 2, faults=[Fault("stops", "", plant)], every=2)
    problems = cli("check", study, "--json", status=1)["problems"]
    said = [problem["message"] for problem in problems if problem["effect"] != "repaired"]
    assert len(said) == len(words)
    assert [word for word in words if word not in "".join(said)] == []


def test_every_bad_name_confound_and_contrast_is_listed(dataset, run):
    dataset.confounds(dataset.run(), {"x": range(60)})
    for stem in ("sub-02_task-t_run-1", "sub-02_task-t_run-2"):
        double(dataset, dataset.run(stem))
    with pytest.raises(StudyError) as raised:
        run(dataset.fit(confounds=["y", "x", "z"], contrasts={"a": "face -", "b": "cat - cat"}))
    assert Counter(problem.topic for problem in raised.value.problems) == {
        "two files for one run": 2,
        "missing confound": 2,
        "contrast": 2,
    }


def test_files_without_content_fail_once_each_and_stop_nothing(dataset):
    dataset.confounds(stem := dataset.run(), {"x": range(60)})
    for path in dataset.path(f"{stem}_bold.nii.gz").parent.iterdir():
        path.unlink()
        path.symlink_to("absent")
    dataset.run("sub-02_task-t_run-1")
    check = Workspace(dataset.root / "workspace").check({"steps": dataset.fit()})
    assert [problem.effect for problem in check.problems] == ["fails"] * 4


def test_faults_are_grouped_by_effect_and_kind(cli, tmp_path):
    kinds = [next(f for f in FAULTS if f.effect == e) for e in ("stops", "fails", "repaired")]
    said = cli("check", write_study(tmp_path, 15, faults=kinds)[0], status=1)
    repaired, fails, stops = said.split("\n\n")[1:4]
    assert stops.splitlines()[:2] == [
        "These stop the run (5):",
        "- times not in seconds: 5 times, in subjects 001, 004, 007, 010, 013. For example:",
    ]
    assert "subject 001: bids/sub-001/func/sub-001_task-t_run-2_events.tsv" in stops
    assert "truncated" in fails and "was filled" in repaired
    assert "20 later units could not be checked" in said


def test_each_repair_is_in_a_manifest(run, tmp_path):
    repairs = [fault for fault in FAULTS if fault.effect == "repaired"]
    workspace = run(write_study(tmp_path, len(repairs), faults=repairs)[0])
    recorded = "".join(notes(workspace, step) for step in ("bold", "betas", "brain"))
    assert [fault.words for fault in repairs if fault.words not in recorded] == []
    assert "Some runs lack cat" in recorded


def test_what_check_says_will_fail_fails_alone(run, tmp_path):
    failures = [fault for fault in FAULTS if fault.effect == "fails"]
    with pytest.raises(RunError) as raised:
        run(write_study(tmp_path, 6, faults=failures, every=2)[0])
    assert {failure.subject for failure in raised.value.summary.failures} == {"001", "003", "005"}


def test_a_gzip_is_inflated_only_if_its_trailer_is_in_doubt(tmp_path, monkeypatch):
    path = tmp_path / "image.nii.gz"
    path.write_bytes(gzip.compress(bytes(60)) + gzip.compress(bytes(40)))
    files.require_gzip_size(path, 100)
    path.write_bytes(gzip.compress(bytes(100)))
    monkeypatch.setattr(files, "open_bytes", None)
    files.require_gzip_size(path, 100)


def test_sidecars_in_one_folder_must_agree_unless_one_narrows_the_other(run, dataset):
    dataset.run("sub-01_task-t_acq-x_run-1")
    dataset.sidecar("task-t_acq-x_bold.json", RepetitionTime=2.5)
    workspace = run(dataset.read())
    assert workspace.metrics("bold").tr.tolist() == [2.5]
    assert "more specific" in notes(workspace, "bold")
    dataset.sidecar("task-t_run-1_bold.json", RepetitionTime=3)
    assert "disagree on RepetitionTime: 2.5, 3" in refusal(run, dataset.read())
    assert run(dataset.read(tr=2)).metrics("bold").tr.tolist() == [2]
