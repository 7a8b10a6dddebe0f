"""Opening images, and matching their grids."""

import gzip

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.processing import resample_from_to

from voxlex.problems import InputError, UnreadableError
from voxlex_jobs.inputs.grids import Grid, require_same_space, require_template, resample
from voxlex_jobs.inputs.nifti import open_image, read_mask

AFFINE = np.array([[-2.0, 0, 0, 5], [0, 2, 0, -4], [0, 0, 2, -3], [0, 0, 0, 1]])
VALUES = np.random.default_rng(0).normal(100, 30, (6, 5, 4, 3)).astype(np.float32)


def patched(path, **fields):
    """Change fields of a `.nii`'s header, which nibabel would set right while saving."""
    data = path.read_bytes()
    header = nib.Nifti1Header(data[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + data[348:])
    return path


@pytest.fixture
def plain(tmp_path):
    nib.save(nib.Nifti1Image(VALUES, AFFINE), tmp_path / "plain.nii")
    return tmp_path / "plain.nii"


def assert_like_nibabel(path):
    ours, theirs = open_image(path), nib.load(path)
    np.testing.assert_allclose(np.stack([*ours.read(range(3))], -1), theirs.get_fdata(), rtol=1e-7)
    np.testing.assert_allclose(ours.grid.affine, theirs.affine)
    stored = np.concatenate([*ours.stored(step=2)])[:, ours.file_order(np.arange(120))]
    np.testing.assert_array_equal(stored.T, theirs.dataobj.get_unscaled().reshape(120, 3))


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nib.Nifti1Image, "a.nii"),
        (nib.Nifti1Image, "a.nii.gz"),
        (nib.Nifti2Image, "a.nii.gz"),
        (nib.Nifti1Pair, "a.img"),
        (nib.Nifti1Pair, "a.hdr.gz"),
        (nib.Spm2AnalyzeImage, "a.img"),
    ],
)
def test_values_are_what_nibabel_reads(tmp_path, kind, name, dtype, endian):
    image = kind(VALUES, AFFINE, kind.header_class(endianness=endian))
    image.set_data_dtype(dtype)
    image.to_filename(tmp_path / name)
    (tmp_path / "a.mat").unlink(missing_ok=True)
    assert_like_nibabel(tmp_path / name)


@pytest.mark.parametrize(
    "fields",
    [
        {"scl_slope": 0, "scl_inter": 5},
        {"scl_slope": np.nan},
        {"scl_slope": 2.5, "scl_inter": -3},
        {"sform_code": 0, "qform_code": 1},
    ],
)
def test_odd_headers_are_read_as_nibabel_reads_them(plain, fields):
    assert_like_nibabel(patched(plain, **fields))


@pytest.mark.parametrize("offset", [0, 348])
def test_values_never_start_inside_the_header(plain, offset):
    image = open_image(patched(plain, vox_offset=offset))
    np.testing.assert_array_equal(np.stack([*image.read(range(3))], -1), VALUES)


def test_positions_in_metres_become_millimetres(plain):
    np.testing.assert_allclose(open_image(patched(plain, xyzt_units=1)).grid.affine[0, 0], -2000)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dim": [4, 30000, 30000, 30000, 10, 1, 1, 1]}, "1,080,000.0 GB. The limits"),
        ({"dim": [4, 6, 5, 4, 300, 1, 1, 1]}, "cannot hold"),
        ({"dim": [3, -6, 5, 4, 1, 1, 1, 1]}, "damaged"),
        ({"datatype": 32, "bitpix": 64, "dim": [3, 6, 5, 4, 1, 1, 1, 1]}, "real numbers"),
        ({"datatype": 999}, "bad header"),
        ({"vox_offset": np.nan}, "bad header"),
        ({"srow_x": [0, 0, 0, 0]}, "does not place"),
    ],
)
def test_impossible_headers_are_refused_before_any_value_is_read(plain, fields, message):
    with pytest.raises(InputError, match=rf"plain\.nii.*{message}"):
        open_image(patched(plain, **fields))


def test_truncated_corrupt_and_absent_images_are_unreadable(plain, tmp_path):
    whole, path = gzip.compress(plain.read_bytes()), tmp_path / "a.nii.gz"
    short = gzip.compress(plain.read_bytes()[:-9])
    for content in (whole[:-200], short, whole[:-8] + bytes(8), b"<html>"):
        path.write_bytes(content)
        with pytest.raises(UnreadableError, match="truncated or damaged"):
            list(open_image(path).stored())
    nib.save(nib.Nifti1Pair(VALUES, AFFINE), tmp_path / "pair.hdr")
    (tmp_path / "pair.img").unlink()
    (tmp_path / "pair.img").symlink_to(".git/annex/objects/nothing")
    with pytest.raises(UnreadableError, match=r"pair\.img is a link with no content"):
        open_image(tmp_path / "pair.hdr")


def test_an_analyze_image_that_a_mat_file_places_is_refused(tmp_path):
    nib.Spm2AnalyzeImage(VALUES, AFFINE).to_filename(tmp_path / "a.img")
    with pytest.raises(InputError, match="Convert it to NIfTI"):
        open_image(tmp_path / "a.img")


def test_resampling_agrees_with_nibabel():
    turn = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, 0.1) * 1.3, [-2.2, -1.1, -0.7])
    source, target = Grid((6, 5, 4), AFFINE), Grid((4, 4, 3), turn)
    image = nib.Nifti1Image(VALUES[..., 0], AFFINE)
    theirs = resample_from_to(image, (target.shape, turn), order=0, mode="grid-constant")
    np.testing.assert_array_equal(resample(VALUES[..., 0], source, target), theirs.dataobj.ravel())


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_flipping_an_image_with_its_affine_changes_nothing_even_at_ties(axes, signs):
    image = nib.Nifti1Image(VALUES[..., 0], AFFINE)
    turned = image.as_reoriented(np.column_stack([axes, signs]))
    midway = Grid((14, 12, 10), nib.affines.from_matvec(np.eye(3), [-7, -6, -5]))
    first, second = (
        resample(np.asarray(i.dataobj), Grid(i.shape, i.affine), midway) for i in (image, turned)
    )
    assert first.any()
    np.testing.assert_array_equal(first, second)


def test_a_mask_is_matched_in_world_coordinates_or_refused(tmp_path):
    data, path = Grid((6, 5, 4), AFFINE), tmp_path / "mask.nii"
    mask = np.array([[[np.nan]], [[1]]], dtype=np.float32)
    nib.save(nib.Nifti1Image(mask, nib.affines.from_matvec(2 * np.eye(3), [1, 0, 1])), path)
    assert data.world(np.flatnonzero(read_mask(path, data))).tolist() == [[3, 0, 1]]
    shifted = AFFINE + np.outer([10, 0, 0, 0], [0, 0, 0, 1])
    nib.save(nib.Nifti1Image(np.ones((6, 5, 4)), shifted), path)
    with pytest.raises(InputError, match=r"mask\.nii hardly overlaps the data \(17%\)"):
        read_mask(path, data)


@pytest.mark.parametrize("space", [None, "unknown", "T1w", "native"])
def test_a_template_is_refused_over_native_or_unknown_space(space):
    with pytest.raises(InputError, match="declare it"):
        require_template(space, purpose="A group map")
    with pytest.raises(InputError, match="declare it"):
        require_same_space("MNI", space, name="The atlas")


def test_adult_mni_templates_are_one_space_and_others_are_not():
    require_same_space("MNI", "MNI152NLin2009cAsym", name="The atlas")
    require_same_space("T1w", "T1w", name="The atlas")
    for atlas, data in [("MNI", "Talairach"), ("MNI", "MNIInfant"), ("T1w", "MNI")]:
        with pytest.raises(InputError, match=f"data are in {data} space"):
            require_same_space(atlas, data, name="The atlas")
