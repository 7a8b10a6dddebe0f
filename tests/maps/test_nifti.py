import json

import nibabel as nib
import numpy as np
import pytest

from maps.brains import AFFINE, SHAPE, STIMULI, betas, write_study
from voxlex.problems import InputError
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.maps.nifti import write_nifti


@pytest.mark.parametrize(
    ("space", "code"),
    [("MNI152NLin2009cAsym", 4), ("MNI", 4), ("Talairach", 3), ("OASIS30ANTs", 5), ("T1w", 2)],
)
def test_the_header_has_the_affine_and_the_space(tmp_path, space, code):
    write_nifti([([1.5, -2], [1, 70])], Grid(SHAPE, AFFINE, space), tmp_path / "a.nii.gz")
    image = nib.load(tmp_path / "a.nii.gz")
    for affine, found in (image.get_sform(coded=True), image.get_qform(coded=True)):
        np.testing.assert_allclose(affine, AFFINE)
        assert found == code
    data = image.get_fdata()
    assert (data[0, 0, 1], data[1, 1, 0], np.isnan(data).sum()) == (1.5, -2, data.size - 2)


def test_a_sheared_affine_gets_no_qform(tmp_path):
    affine = AFFINE + 0.5 * np.eye(4, k=1)
    write_nifti([([True], [0])], Grid(SHAPE, affine), tmp_path / "a.nii", mask=True)
    image = nib.load(tmp_path / "a.nii")
    np.testing.assert_allclose(image.affine, affine)
    assert (image.header["qform_code"], image.get_data_dtype()) == (0, np.uint8)


def test_more_volumes_than_nifti_1_can_count(tmp_path):
    parts = [(np.arange(40_000)[:, None], [0])]
    write_nifti(parts, Grid((1, 1, 1), np.eye(4)), tmp_path / "a.nii", volumes=40_000)
    assert nib.load(tmp_path / "a.nii").get_fdata()[0, 0, 0, -1] == 39_999


def test_patterns_selections_and_maps_read_back(run, tmp_path):
    from nilearn.masking import apply_mask

    steps = write_study(tmp_path, 2)
    steps["stable"] = {"job": "select.stability", "patterns": "@betas", "voxels": 20}
    ws, out = run(steps), tmp_path / "out"
    for step in ("betas", "stable", "light"):
        ws.export(step, out / f"{step}.nii.gz")

    stem = "sub-02_run-1_space-MNI_desc-betas_stat-effect_statmap"
    volumes = json.loads((out / f"{stem}.json").read_text())["VolumeLabels"]
    expected = betas(1, 1)[..., [STIMULI.index(name) for name in volumes]]
    np.testing.assert_array_equal(nib.load(out / f"{stem}.nii.gz").get_fdata(), expected)

    mask = nib.load(out / "sub-02_space-MNI_desc-stable_mask.nii.gz")
    found = apply_mask(
        out / "sub-02_space-MNI_model-other_desc-light_stat-rho_statmap.nii.gz", mask
    )
    selected = ws.open("stable").selected.sel(subject="02", region="all").values
    rho = ws.open("light").rho.sel(subject="02", model="other").values
    np.testing.assert_array_equal(found, rho[selected])


@pytest.mark.parametrize("subjects", [1, 3])
def test_the_file_asked_for_holds_every_volume_of_the_main_variable(run, tmp_path, subjects):
    def crop(subject, image):
        image.dataobj[7:] *= subject != "02"
        return image

    steps = write_study(tmp_path, subjects, change=crop)
    steps["stable"] = {"job": "select.stability", "patterns": "@betas", "voxels": 20}
    main = {"betas": "response", "stable": "selected", "light": "rho"}
    if subjects > 1:
        steps["group"], main["group"] = {"job": "group", "maps": "@light"}, "t"
    ws = run(steps)
    for step, variable in main.items():
        ws.export(step, tmp_path / f"{step}.nii.gz")
        image, stored = nib.load(tmp_path / f"{step}.nii.gz"), ws.open(step)[variable].load()
        np.testing.assert_allclose(image.affine, AFFINE)
        assert (image.get_data_dtype() == np.uint8) == (step == "stable")
        sidecar = json.loads((tmp_path / f"{step}.json").read_text())
        volumes = sidecar.get("Volumes") or [sidecar["Labels"]]
        assert len(volumes) == stored.size // stored.sizes["voxel"]
        assert image.shape == (SHAPE if len(volumes) == 1 else (*SHAPE, len(volumes)))
        found = image.get_fdata().reshape(*SHAPE, -1)[stored.i, stored.j, stored.k]
        expected = [stored.sel(labels).squeeze().values for labels in volumes]
        np.testing.assert_allclose(found.T, np.array(expected, float), rtol=1e-6)


def test_subjects_on_different_grids_share_no_file(run, tmp_path):
    steps = write_study(tmp_path, 2, runs=1, change=lambda s, image: image.slicer[int(s) :])
    ws, out = run({"betas": steps["betas"]}), tmp_path / "out"
    ws.export("betas", out / "b.nii")
    assert [nib.load(file).shape[0] for file in sorted(out.glob("*.nii"))] == [9, 8]
    ws.export("betas", out / "b.nii", subject="02")
    assert nib.load(out / "b.nii").shape[0] == 8


def test_bold_reads_back_with_its_repetition_time(run, shared, tmp_path):
    root = shared / "data" / "haxby2001"
    folder = root / "derivatives" / "slice"
    ws = run({"bold": {"job": "read.bids", "root": str(root), "derivatives": str(folder)}})
    ws.export("bold", tmp_path / "one.nii", run="1")
    ours, source = (
        nib.load(tmp_path / "one.nii"),
        nib.load(next(folder.rglob("*run-1_*_bold.nii*"))),
    )
    inside = ours.get_fdata().any(axis=-1)
    assert (inside.sum(), ours.header.get_zooms()[3]) == (530, 2.5)
    np.testing.assert_array_equal(ours.get_fdata()[inside], source.get_fdata()[inside])
    np.testing.assert_allclose(ours.affine, source.affine)
    ws.export("bold", tmp_path / "all.nii")
    joined = nib.load(tmp_path / "all.nii")
    assert (joined.shape[3], joined.header.get_zooms()[3]) == (12 * ours.shape[3], 2.5)
    np.testing.assert_array_equal(joined.dataobj[..., : ours.shape[3]], ours.dataobj)


def test_labels_become_distinct_and_harmless_names(run, tmp_path):
    steps = write_study(tmp_path, 1, runs=1)
    names = ["../../up", "Up", "u p", "顔", "家", "x" * 300]
    steps["light"]["models"] = dict.fromkeys(names, "@other")
    run(steps).export("light", tmp_path / "out" / "maps.nii")
    sidecars = list((tmp_path / "out").glob("sub-*.json"))
    assert {json.loads(f.read_text())["Labels"]["model"] for f in sidecars} == set(names)
    assert len({f.name.lower() for f in sidecars}) == len(list(tmp_path.rglob("*statmap.nii"))) == 6


def test_tables_of_patterns_have_no_image(run, tmp_path):
    (tmp_path / "sub-01.tsv").write_text("stimulus\ta\tb\nx\t1\t2\ny\t3\t5\n")
    ws = run({"table": {"job": "read.patterns", "files": str(tmp_path / "sub-01.tsv")}})
    with pytest.raises(InputError, match="no voxel positions"):
        ws.export("table", tmp_path / "a.nii")


def test_the_settings_of_a_sweep_can_share_a_folder(run, tmp_path):
    steps = write_study(tmp_path, 2, runs=1)
    del steps["light"]["radius_mm"]
    steps["light"]["sweep"] = {"radius_mm": [6, 7.5]}
    ws = run(steps | {"group": {"job": "group", "maps": "@light"}})
    for radius in (6, 7.5):
        ws.export("group", tmp_path / "out" / "g.nii", radius_mm=radius, force=True)
    names = sorted(file.name for file in (tmp_path / "out").glob("*other*stat-t_*.nii"))
    assert [name.split("_")[1] for name in names] == ["radiusmm-6", "radiusmm-7p5"]
    assert ws.plot("light", radius_mm=6).axes[0].get_title("left") in ("planted", "other")
