import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import xarray as xr

from bids_data import AFFINE, SHAPE, VOLUMES, Dataset, notes, refusal, signal
from voxlex.problems import collect_notes
from voxlex.summary import RunError
from voxlex_jobs.bids import voxels
from voxlex_jobs.bids.job import ReadBids
from voxlex_jobs.bids.layout import choose_runs, find_runs
from voxlex_jobs.glm.hrf import regressors
from voxlex_jobs.inputs.nifti import open_image

STEM = "sub-01_task-t_run-1"


def assert_reads(workspace, values, mask=None, **labels):
    bold = workspace.open("bold", **labels).bold.squeeze()
    inside = np.nonzero(np.ones(values.shape[:3]) if mask is None else mask)
    np.testing.assert_array_equal([bold.i, bold.j, bold.k], inside)
    np.testing.assert_allclose(bold, values[inside].T, rtol=1e-6)


def test_the_output_is_pinned_to_the_version(dataset, run):
    values = np.arange(np.prod(SHAPE) * VOLUMES, dtype=np.int16).reshape(*SHAPE, VOLUMES)
    dataset.run(values=values, mask=values[..., 0] % 7 == 0)
    workspace = run(dataset.read())
    bold = workspace.open("bold").bold
    assert (ReadBids.version, bold.dims) == (1, ("subject", "run", "time", "voxel"))
    assert bold[0, 0, 1, :3].values.tolist() == [1, 421, 841]
    stored = xr.open_zarr(
        f"{workspace.storage.url}/{workspace.results('bold')[0].folder}", consolidated=False
    )
    assert stored.bold.dtype == np.int16
    np.testing.assert_array_equal(stored.bold, bold[0, 0])


@pytest.mark.parametrize(
    ("kind", "extension", "dtype", "slope"),
    [
        (nib.Nifti1Image, "nii.gz", "<i2", 0.5),
        (nib.Nifti1Image, "nii", ">i2", 0),
        (nib.Nifti1Image, "nii.gz", ">f4", np.nan),
        (nib.Nifti2Image, "nii.gz", "<f8", 2),
        (nib.Nifti1Pair, "hdr", "<u2", 0.25),
    ],
)
def test_images_give_what_nibabel_reads(dataset, run, kind, extension, dtype, slope):
    path = dataset.path(f"{STEM}_bold.{extension}")
    header = kind.header_class(endianness=dtype[0])
    nib.save(kind(signal().astype(dtype), AFFINE, header, dtype=dtype), path)
    with nib.openers.Opener(path) as file:
        content = file.read()
    header = kind.header_class(content[: header.sizeof_hdr])
    header["scl_slope"], header["scl_inter"] = slope, 10
    with nib.openers.Opener(path, "wb") as file:
        file.write(header.binaryblock + content[header.sizeof_hdr :])
    assert_reads(run(dataset.read()), nib.load(path).get_fdata())


def test_a_long_run_is_stored_in_slabs(dataset, run, monkeypatch):
    monkeypatch.setattr(voxels, "SLAB_BYTES", 7 * 60 * 4)
    monkeypatch.setattr(voxels, "BATCH_BYTES", 16 * 60 * 4)
    dataset.run()
    workspace = run(dataset.read())
    assert workspace.results("bold")[0].array("bold").chunks == (7, 60)
    assert_reads(workspace, signal())


def test_streaming_holds_one_slab(dataset):
    image = open_image(dataset.image(f"{STEM}_bold.nii.gz", np.ones((32, 32, 32, 500), "f4")))
    tracemalloc.start()
    total = sum(slab.sum() for _, slab in voxels.masked_slabs(image, np.arange(32**3), volumes=20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 32**3 * 500 and peak < 4 * total / 8


def test_masks_that_differ_between_runs_are_intersected(dataset, run):
    masks = np.random.default_rng(0).random((3, *SHAPE)) < 0.8
    for stem, mask in zip((STEM, "sub-01_task-t_run-2", "sub-02_task-t"), masks, strict=True):
        dataset.run(stem, mask=mask)
    workspace = run(dataset.read())
    for number in "12":
        assert_reads(workspace, signal(), masks[0] & masks[1], subject="01", run=number)
    assert_reads(workspace, signal(), masks[2], subject="02")
    assert f"{(masks[0] & ~masks[1]).sum()} of its {masks[0].sum()}" in notes(workspace, "bold")


def test_a_mask_on_another_grid_is_matched_in_world_coordinates(dataset, run):
    dataset.run()
    mask = np.random.default_rng(1).random(SHAPE) < 0.5
    fine = np.kron(mask, np.ones((3, 3, 3), np.uint8))[::-1]
    to_coarse = nib.affines.from_matvec(np.diag([-1, 1, 1]) / 3, np.array([13, -1, -1]) / 3)
    path = dataset.image("./roi.nii", fine, affine=AFFINE @ to_coarse)
    assert_reads(run(dataset.read(mask=str(path))), signal(), mask)
    dataset.image("./roi.nii", mask, affine=AFFINE + 100 * np.eye(4, k=3))
    assert "hardly overlaps" in refusal(run, dataset.read(mask=str(path)))


def test_each_subject_can_have_its_own_mask(dataset, run):
    masks = np.random.default_rng(2).random((2, *SHAPE)) < 0.5
    for subject, mask in zip(("01", "02"), masks, strict=True):
        dataset.run(f"sub-{subject}_task-t")
        dataset.image(f"rois/sub-{subject}_roi.nii", mask)
    steps = dataset.read(mask=f"{dataset.root}/rois/*.nii")
    assert_reads(run(steps), signal(), masks[1], subject="02")
    dataset.run("sub-03_task-t")
    assert "no file with sub-03" in refusal(run, steps)


@pytest.mark.parametrize("damage", ["truncated", "link"])
def test_a_damaged_image_fails_its_subject_and_the_others_finish(dataset, run, damage):
    dataset.run()
    path = dataset.path(f"{dataset.run('sub-02_task-t')}_bold.nii.gz")
    if damage == "link":
        path.unlink()
        path.symlink_to("../../.git/annex/objects/absent")
    else:
        path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(RunError, match=f"sub-02.*{damage}") as raised:
        run(dataset.fit())
    assert (raised.value.summary.computed, raised.value.summary.failed) == (2, 1)


def test_a_damaged_image_does_not_hide_a_misspelt_condition(dataset, run):
    dataset.run()
    path = dataset.path(f"{dataset.run('sub-02_task-t')}_bold.nii.gz")
    path.write_bytes(path.read_bytes()[:-2000])
    assert "no run's events have" in refusal(run, dataset.fit(nuisance_conditions=["tagret"]))


def test_each_run_has_its_own_timing(dataset, run):
    fields = [
        {},
        {"RepetitionTime": 2.5, "StartTime": 0.4, "SliceTimingCorrected": True},
        {"SliceTimingCorrected": True},
        {"SliceTimingCorrected": True, "DelayTime": 1.5},
        {"SliceTimingCorrected": True, "SliceTiming": [0, 0.5, 0.25, 0, 0.5, 0.25]},
        {"SliceTimingCorrected": True, "SliceTiming": [0, 1.333, 0.667]},
    ]
    for number, own in enumerate(fields, 1):
        dataset.sidecar(f"{dataset.run(f'sub-01_task-t_run-{number}')}_bold.json", **own)
    workspace = run(dataset.fit())
    timing = workspace.metrics("bold").sort_values("run")[["tr", "start_time"]]
    assert timing.to_numpy().tolist() == [[2, 0], [2.5, 0.4], [2, 1], [2, 0.25], [2, 0.375], [2, 1]]
    design = workspace.open("betas").design.sel(subject="01", regressor="face")
    np.testing.assert_allclose(design.sel(run="2")[10], face_at(25.4), atol=1e-6)
    assert set(run(dataset.read(start_time=0.7)).metrics("bold").start_time) == {0.7}


def test_preprocessed_images_that_do_not_say_their_slice_timing_are_reported(dataset, run):
    dataset.sidecar("task-t_bold.json", RepetitionTime=2, SliceTiming=[0, 1])
    dataset.image(f"{STEM}_desc-preproc_bold.nii.gz", signal())
    assert "whether slice timing was corrected" in notes(run(dataset.read()), "bold")


def test_subjects_without_the_chosen_runs_are_reported(dataset):
    dataset.run()
    dataset.run("sub-02_task-other")
    dataset.events("sub-03_task-t")
    with collect_notes() as found:
        choose_runs(find_runs(dataset.root, subjects=["01", "02", "03"]), task="t")
    assert "no BOLD images of sub-03" in found[0][1] and "task-t for subjects 02" in found[1][1]


def face_at(seconds):
    return regressors([seconds], [4.3], [2], [0], count=1).item()


@pytest.mark.parametrize("in_header", [2000, 0, 1])
def test_the_sidecars_tr_wins_and_the_difference_is_reported(dataset, run, in_header):
    dataset.image(f"{dataset.run()}_bold.nii.gz", signal(), tr=in_header)
    workspace = run(dataset.read())
    assert workspace.metrics("bold").tr.item() == 2
    assert f"the header's TR is {in_header} s" in notes(workspace, "bold")


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [
        ("{}", "has no RepetitionTime"),
        ('{"VolumeTiming": [0, 3]}', "Uneven VolumeTiming"),
        ('{"RepetitionTime": 2000}', "looks like milliseconds"),
        ('{"RepetitionTime": NaN}', "Give it in seconds"),
        ('{"RepetitionTime": "2 s"}', "without quotes"),
        ('{"RepetitionTime": 2, "SliceTimingCorrected": "false"}', "true or false"),
        ('{"RepetitionTime": 2,}', "not valid JSON"),
        ("[2]", "named fields"),
    ],
)
def test_a_tr_is_never_assumed(dataset, run, sidecar, message):
    dataset.run()
    dataset.path("task-t_bold.json").write_text(sidecar)
    assert message in refusal(run, dataset.read())


def test_derivatives_take_events_and_timing_from_the_raw_dataset(dataset, run):
    derived = Dataset(dataset.root / "derivatives/fmriprep")
    derived.path("task-t_bold.json").unlink()
    dataset.events("sub-01_ses-a_task-t_run-01")
    derived.image("sub-01_ses-a_task-t_run-1_space-MNI152Lin_desc-preproc_bold.nii.gz", signal())
    betas = run(dataset.fit({"derivatives": str(derived.root)})).open("betas")
    assert (betas.run.item(), betas.attrs["space"]) == ("ses-a_run-1", "MNI152Lin")


def test_only_new_runs_are_computed(dataset, run):
    dataset.run()
    run(dataset.fit({"subjects": ["01"], "task": "t"}))
    dataset.run("sub-01_task-t_run-2")
    dataset.run("sub-02_task-t_run-1")
    dataset.run("sub-02_task-t_run-2")
    last = run(dataset.fit({"skip_runs": ["sub-02_run-02"]})).last
    assert (last.computed, last.reused) == (4, 2)
    assert "names no run" in refusal(run, dataset.read(skip_runs=["sub-2"]))


def test_every_subjects_problem_is_listed_at_once(dataset, run):
    dataset.image(f"{dataset.run()}_bold.nii", signal())
    dataset.run("sub-02_task-t", signal()[..., 0])
    dataset.path(f"{dataset.run('sub-03_task-t')}_events.tsv").unlink()
    message = refusal(run, dataset.fit())
    assert all(text in message for text in ("the same run", "single volume", "has no events"))


def test_two_reconstructions_are_not_two_runs(dataset, run):
    dataset.run("sub-01_task-t_rec-moco_run-1")
    dataset.run("sub-01_task-t_rec-plain_run-1")
    assert "are the same run" in refusal(run, dataset.read())
    assert run(dataset.read(entities={"rec": "moco", "run": 1})).last.computed == 1


@pytest.mark.parametrize("left", [None, "space-T1w_bold.nii"])
def test_a_subject_without_preprocessed_images_must_be_left_out_by_name(dataset, run, left):
    derived = Dataset(dataset.root / "derivatives/prep")
    for stem in ("sub-01_task-t", "sub-02_task-t", "sub-03_task-other"):
        dataset.events(stem)
    derived.image("sub-01_task-t_space-MNI_bold.nii", signal())
    if left:
        derived.image(f"sub-02_task-t_{left}", signal())
    given = {"derivatives": str(derived.root), "space": "MNI"}
    said = refusal(run, dataset.read(**given))
    assert 'exclude = { "02"' in said and "03" not in said.replace(str(dataset.root), "")
    assert run(dataset.read(**given, subjects="01")).last.computed == 1
    workspace = run(dataset.read(**given, exclude={"02": "fMRIPrep failed"}))
    assert workspace.query("select subject from exclusions").subject.tolist() == ["02"]


def test_the_closing_summary_counts_the_warnings(dataset, run):
    dataset.image("sub-01_task-t_run-1_bold.nii", signal())
    dataset.events("sub-01_task-t_run-2")
    summary = run(dataset.read()).last
    assert summary.warnings == {"bold": {"no mask": 1, "runs left out": 1}}
    assert "bold: no mask (1), runs left out (1)" in str(summary)
