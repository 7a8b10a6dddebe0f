import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from maps.brains import AFFINE, BLOB, CENTRE, POINTS, SHAPE, STIMULI, betas, features, write_study
from voxlex.problems import InputError
from voxlex_jobs.rdm.distances import rdm
from voxlex_jobs.rsa.similarity import compare, to_pairs
from voxlex_jobs.searchlight.job import Searchlight
from voxlex_jobs.searchlight.search import searchlight

IJK = np.argwhere(np.ones(SHAPE))
MODELS = np.array([pdist(features(seed), "cosine") for seed in (1, 2)])


def response(subject, runs=2):
    return np.array([betas(subject, run + 1).reshape(-1, len(STIMULI)).T for run in range(runs)])


def test_the_job_gives_the_functions_maps_and_its_version_is_pinned(run, tmp_path):
    ws = run(write_study(tmp_path, 2))
    rho = ws.open("light").rho
    assert rho.dims == ("subject", "model", "voxel")
    assert rho.subject.values.tolist() == ["01", "02"]
    rho = rho.sel(subject="02", model=["planted", "other"])
    expected = searchlight(response(1), IJK, AFFINE, MODELS, radius_mm=6)
    np.testing.assert_allclose(rho, expected, atol=1e-6)
    assert ws.open("light").attrs["space"] == "MNI"

    peaks = ws.table("light").query("model == 'planted'")
    assert (np.linalg.norm(peaks[["x", "y", "z"]] - CENTRE, axis=1) < 8).all()
    assert Searchlight.version == 1
    np.testing.assert_allclose(peaks.mean_rho, [0.113347, 0.114771], atol=1e-5)


def test_options_and_blocks_reach_the_spheres(run, tmp_path, monkeypatch):
    monkeypatch.setattr("voxlex_jobs.searchlight.blocks.sphere_seconds", lambda *_, **__: 1)
    steps = write_study(tmp_path, 1, runs=3)
    options = {"metric": "crossnobis", "method": "rho-a", "min_voxels": 15}
    steps["light"] |= {**options, "partial": ["other"]}
    rho = run(steps).open("light").rho.sel(model=["planted", "other"])[0]
    expected = searchlight(response(0, 3), IJK, AFFINE, MODELS, radius_mm=6, partial=[1], **options)
    np.testing.assert_allclose(rho, expected, atol=1e-6)


def test_models_join_by_label_and_voxels_are_standardised_over_all_stimuli(run, tmp_path):
    steps = write_study(tmp_path, 1)
    header, *rows = (tmp_path / "other.tsv").read_text().splitlines()
    (tmp_path / "other.tsv").write_text("\n".join([header, *rows[:1:-1]]))
    rho = run(steps).open("light").rho.sel(model=["planted", "other"])[0]
    centre = np.flatnonzero((POINTS == CENTRE).all(axis=-1))[0]
    square = rdm(response(0)[..., BLOB.ravel()])[2:, 2:]
    expected = compare(to_pairs(square), [pdist(features(seed)[2:], "cosine") for seed in (1, 2)])
    np.testing.assert_allclose(rho[:, centre], expected, atol=1e-6)


def test_a_selection_is_made_again_in_each_fold(run, tmp_path):
    steps = write_study(tmp_path, 1, runs=3)
    steps["stable"] = {"job": "select.stability", "patterns": "@betas", "voxels": 400}
    steps["light"] |= {"patterns": "@stable", "radius_mm": 9}
    rho = run(steps).open("light").rho.sel(model=["planted", "other"])[0].values

    data, centre = response(0, 3).astype(float), 320
    near = np.linalg.norm(POINTS.reshape(-1, 3) - POINTS.reshape(-1, 3)[centre], axis=1) <= 9
    z = (data - data.mean(axis=1, keepdims=True)) / data.std(axis=1, keepdims=True)
    total = np.zeros((12, 12))
    for held in range(3):
        a, b = np.delete(z, held, axis=0)
        kept = near & np.isin(np.arange(len(near)), np.argsort(-(a * b).mean(axis=0))[:400])
        total += 1 - np.corrcoef((a + b)[:, kept], z[held][:, kept])[:12, 12:]
    np.testing.assert_allclose(
        rho[:, centre], compare(to_pairs(total + total.T), MODELS), atol=1e-6
    )


def test_flipping_an_image_with_its_affine_changes_nothing(run, tmp_path):
    plain = run(write_study(tmp_path / "plain", 1)).open("light").rho.values
    turn = [[2, -1], [0, 1], [1, -1]]
    steps = write_study(tmp_path / "turned", 1, change=lambda _, image: image.as_reoriented(turn))
    turned = run(steps).open("light")
    world = nib.affines.apply_affine(turned.attrs["affine"], np.c_[turned.i, turned.j, turned.k])
    ijk = np.rint(nib.affines.apply_affine(np.linalg.inv(AFFINE), world)).astype(int)
    np.testing.assert_allclose(
        turned.rho, plain[..., np.ravel_multi_index(ijk.T, SHAPE)], atol=1e-6
    )


def test_a_radius_in_voxels_gives_nan_and_says_why(run, tmp_path):
    steps = write_study(tmp_path, 1)
    steps["light"]["radius_mm"] = 3
    ws = run(steps)
    assert ws.open("light").rho.isnull().all()
    assert "in mm, not in voxels" in str(ws.results("light")[0].manifest["warnings"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"partial": ["plated"]}, "Did you mean 'planted'"),
        ({"metric": "crossnobis"}, "has one run"),
        ({"radius_mm": 1e9}, "radius_mm"),
        ({"patterns": "@table"}, "no voxel positions"),
    ],
)
def test_refusals(run, tmp_path, change, message):
    steps = write_study(tmp_path, 1, runs=1)
    (table := tmp_path / "sub-01_run-1.tsv").write_text((tmp_path / "other.tsv").read_text())
    steps["table"] = {"job": "read.patterns", "files": str(table)}
    steps["light"] |= change
    with pytest.raises(InputError, match=message):
        run(steps)


def test_a_huge_sphere_is_refused_from_the_header(run, tmp_path):
    steps = write_study(tmp_path, 1, runs=1)
    fine = nib.Nifti1Image(np.ones((40, 40, 40, 12), np.uint8), np.diag([0.1, 0.1, 0.1, 1]))
    fine.to_filename(tmp_path / "0-1.nii")
    with pytest.raises(InputError, match="the limit is 50,000"):
        run(steps)
