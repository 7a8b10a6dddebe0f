import io

import nibabel as nib
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.maps.slices import selection_slices, value_slices

AFFINE = np.array([[2.0, 0, 0, -8], [0, 3, 0, -9], [0, 0, 4, -8], [0, 0, 0, 1]])


@settings(max_examples=10)
@given(st.permutations(range(3)), st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3))
def test_left_is_left_and_the_front_is_up_however_the_image_is_stored(axes, flips):
    volume = np.zeros((9, 7, 5))
    volume[1, 6, 3] = 5  # x = −6, y = 9, z = 4
    image = nib.Nifti1Image(volume, AFFINE).as_reoriented(np.c_[axes, flips])
    values = image.get_fdata().ravel()
    figure = value_slices(values, np.arange(values.size), Grid(image.shape, image.affine))
    (panel,) = (axes for axes in figure.axes if axes.get_xlabel() == "z = 4")
    drawn = panel.images[-1]
    assert (drawn.origin, list(drawn.get_extent())) == ("lower", [0, 18, 0, 21])
    assert np.argwhere(drawn.get_array() == 5).tolist() == [[6, 1]]


def test_a_lone_significant_voxel_is_on_a_slice_that_is_shown():
    grid, values = Grid((20, 20, 40), AFFINE), np.ones(16_000)
    figure = value_slices(values, np.arange(16_000), grid, shown=np.arange(16_000) == 8019)
    assert sum(axes.images[-1].get_array().count() for axes in figure.axes[:-1]) == 1


def test_odd_names_empty_maps_and_single_slices_draw():
    grid, voxels, name = Grid((1, 6, 5), AFFINE), np.arange(30), r"$\nonsense$ <b>"
    for figure in (
        value_slices({name: np.full(30, np.nan)}, voxels, grid, title=name),
        value_slices({name: np.zeros(30), "b": np.full(30, np.inf)}, voxels, grid, label=name),
        selection_slices({name: voxels < 3, "none": voxels < 0}, voxels, grid),
    ):
        figure.savefig(io.BytesIO(), format="svg")
        assert figure.axes[0].get_xlabel() == "x = −8"
