import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxlex.problems import InputError, collect_notes
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.patterns.read_mitchell import GRID
from voxlex_jobs.regions.atlas import read_atlas, read_label_names
from voxlex_jobs.regions.job import ReadAtlas
from voxlex_jobs.regions.kind import REGIONS
from voxlex_jobs.regions.load import check_regions, names_at, region_masks

NAMES = {2001: "Precuneus_L", 7: "Cuneus_R", 40: "Fusiform_L", 5: "Insula_L", 9: "Calcarine_L"}
# One label for each slice along x. The last is too thin for the data's grid to meet.
IMAGE = nib.Nifti1Image(
    np.tile(np.float32([2001, 2001, 7, 7, 40, 40, 5, 5, np.nan, 9])[:, None, None], (1, 8, 8)),
    np.eye(4),
)
DATA = Grid((5, 4, 4), np.diag([2.0, 2, 2, 1]), "MNI152NLin6Asym")
VOXELS = np.arange(DATA.size)


def save(folder, image=IMAGE, names=NAMES):
    nib.save(image, folder / "atlas.nii.gz")
    rows = "".join(f"{name}\t{value}\n" for value, name in names.items())
    (folder / "labels.tsv").write_text("name\tindex\n" + rows)
    return folder / "atlas.nii.gz", folder / "labels.tsv"


def slices(masks):
    return {name: np.unique(VOXELS[mask] // 16).tolist() for name, mask in masks.items()}


def test_a_bad_image_does_not_hide_bad_labels(tmp_path):
    blurred = nib.Nifti1Image(np.full((2, 2, 2), 1.5), np.eye(4))
    with pytest.raises(ExceptionGroup) as raised:
        read_atlas(*save(tmp_path, blurred, {1.5: "Insula_L"}))
    image, labels = map(str, raised.value.exceptions)
    assert "atlas.nii.gz holds values" in image and "labels.tsv, line 2" in labels


def test_read_atlas_is_pinned(run, tmp_path):
    assert ReadAtlas.version == 2
    image, labels = map(str, save(tmp_path))
    step = {"job": "read.atlas", "image": image, "labels": labels, "regions": "lobes"}
    lobes = run({"a": step}).results("a")
    expected = {"frontal": [], "parietal": [0], "temporal": [], "occipital": [1, 2]}
    expected["other"] = [3, 4]  # The insula, and a slice with no label.
    assert check_regions(lobes, DATA) == list(expected)
    with collect_notes():
        assert slices(region_masks(lobes, DATA, VOXELS)) == expected
    points = [[4.2, 0, 0], [8, 0, 0], [99, 0, 0]]
    assert names_at(lobes.one(), points) == ["Fusiform_L", None, None]
    ((_, figure),) = REGIONS.figures(lobes)
    assert [text.get_text() for text in figure.legends[0].texts] == list(expected)

    far = Grid(DATA.shape, nib.affines.from_matvec(np.eye(3), [50, 0, 0]), "MNI")
    native = Grid(DATA.shape, DATA.affine, "T1w")
    for grid, message in [(far, "overlap"), (native, "declare"), (None, "no voxel positions")]:
        with pytest.raises(InputError, match=message):
            check_regions(lobes, grid)
        with pytest.raises(InputError, match=message):
            region_masks(lobes, grid, VOXELS)


def test_unlabelled_voxels_are_not_in_a_users_own_region_called_other(tmp_path):
    atlas = read_atlas(*save(tmp_path), regions={"other": "Insula"})
    assert slices(atlas.masks(DATA, VOXELS)) == {"other": [3]}


def test_a_space_in_the_images_name_is_believed(run, tmp_path):
    image = save(tmp_path)[0].rename(tmp_path / "sub-1_space-T1w_dseg.nii.gz")
    with pytest.raises(InputError, match="is in T1w space"):
        check_regions(run({"a": {"job": "read.atlas", "image": str(image)}}).results("a"), DATA)


def test_lost_and_small_regions_are_reported(tmp_path):
    atlas = read_atlas(*save(tmp_path), regions="endres")
    with collect_notes() as notes:
        masks = atlas.masks(DATA, VOXELS[:35])
    assert {name: mask.sum() for name, mask in masks.items()} == {"IT": 3, "V1": 0}
    assert "lies in V1" in notes[0][1] and "IT (3)" in notes[1][1]


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_own_regions_follow_label_values_however_the_atlas_is_flipped(
    tmp_path_factory, axes, signs
):
    files = save(
        tmp_path_factory.mktemp("atlas"), IMAGE.as_reoriented(np.column_stack([axes, signs]))
    )
    regions = {"left": ["*_l"], "cuneus": "Cuneus", "mixed": [5, "precuneus"]}
    masks = read_atlas(*files, regions=regions).masks(DATA, VOXELS)
    assert slices(masks) == {"left": [0, 2, 3], "cuneus": [1], "mixed": [0, 3]}


def test_by_default_each_label_is_a_region(tmp_path):
    image, labels = save(tmp_path)
    assert list(read_atlas(image, labels).regions) == [NAMES[value] for value in sorted(NAMES)]
    assert list(read_atlas(image).regions) == ["5", "7", "9", "40", "2001"]


@pytest.mark.parametrize(
    "text",
    [
        "1 Precentral_L 2001\r\n2 Precentral_R 2002\r\n\r\n",
        "#No. Label Name:  R G B A\n\n1  Precentral_L  70 130 180 0\n2  Precentral_R  9 9 9 0\n",
        "Label;ID\nPrecentral_L;1\nPrecentral_R;2,0\n",
        "label,region\n1,Precentral_L\n2,Precentral_R\n",
        "FAG\tPrecentral_L\t1\nFAD\tPrecentral_R\t2\n",
    ],
    ids=["MRIcron", "FreeSurfer", "spreadsheet", "numbered labels", "AAL"],
)
def test_lists_of_labels(tmp_path, text):
    (tmp_path / "labels.txt").write_text(text)
    assert read_label_names(tmp_path / "labels.txt") == {1: "Precentral_L", 2: "Precentral_R"}


def test_names_with_spaces_in_a_list_with_spaces(tmp_path):
    (tmp_path / "labels.txt").write_text("0 None\n1 Frontal Pole\n2 Insular Cortex\n")
    names = read_label_names(tmp_path / "labels.txt")
    assert names == {0: "None", 1: "Frontal Pole", 2: "Insular Cortex"}


@pytest.mark.parametrize(
    ("values", "names", "regions", "message"),
    [
        ([1, 1.5, 2], {1: "a", 2: "b"}, None, "nearest-neighbour"),
        ([2001, 2002], {1: "a", 2: "b"}, None, "not a row number"),
        ([1, 2, 3], {0: "a", 1: "b", 2: "c"}, None, "not a row number"),
        ([1, 2], {1: "V1", 2: "V2"}, "lobes", "AAL's names"),
        ([1], {1: "Fusiform_L"}, {"x": ["Fusifrom"]}, "Did you mean 'Fusiform_L'"),
        ([0, 0], {1: "a"}, None, "0 labels"),
        (range(10_002), {1: "a"}, None, "10,001 labels"),
    ],
)
def test_bad_atlases_are_refused(tmp_path, values, names, regions, message):
    image = nib.Nifti1Image(np.float32(values)[:, None, None], np.eye(4))
    with pytest.raises(InputError, match=message):
        read_atlas(*save(tmp_path, image, names), regions=regions)


def test_aal_over_mitchells_real_voxels(shared):
    data = shared / "data"
    atlas = read_atlas(data / "aal/aal.nii.gz", data / "aal/labels.tsv", regions="lobes")
    counts = {name: member.sum() for name, member in atlas.regions.items()}
    assert counts == {"frontal": 28, "parietal": 14, "temporal": 12, "occipital": 14, "other": 48}
    real = pd.read_csv(data / "mitchell2008/geometry/sub-P1_voxels.tsv.gz", sep="\t")
    voxels = np.ravel_multi_index((real.i - 1, real.j - 1, real.k - 1), GRID.shape)
    assert (sum(atlas.masks(GRID, voxels).values()) == 1).all()
    # Their names come from another AAL volume. With left and right swapped, almost none agree.
    agree = real.aal == atlas.names_at(GRID.world(voxels))
    assert agree[real.aal != "Not_labelled"].mean() > 0.75
