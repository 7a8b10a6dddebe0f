import pickle

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patterns import files
from voxlex.problems import InputError
from voxlex_jobs.patterns import load
from voxlex_jobs.patterns.arrays import run_mean, usable, zscore
from voxlex_jobs.patterns.categories import read_categories
from voxlex_jobs.patterns.join import join_labels


def opened(run, step):
    return load.open_patterns(run({"patterns": step}).results("patterns"))


def test_runs_are_joined_by_label_whatever_their_order_and_case(run, tmp_path):
    response = files.responses(stimuli=12, voxels=15)
    response[1, 3] = response[2, 11] = np.nan

    def scramble(table, run):
        table = table.sample(frac=1, random_state=run).sample(frac=1, axis=1, random_state=run)
        return table.rename(index=str.upper).drop(columns="v4") if run == 2 else table

    step = files.tables(tmp_path / "data", response, change=scramble)
    stacked = (
        run({"patterns": step}).open("patterns").sel(stimulus=files.names("s", 12), voxel="v0")
    )
    np.testing.assert_array_equal(stacked.response[0], response[:, :, 0])
    np.testing.assert_array_equal(stacked.measured[0], ~np.isnan(response[:, :, 0]))
    patterns = opened(run, step)
    assert patterns.runs == ("1", "2", "3", "4")
    assert list(patterns.stimuli) == files.names("s", 12)
    assert list(patterns.voxels) == [name for name in files.names("v", 15) if name != "v4"]
    np.testing.assert_array_equal(patterns.read(), np.delete(response, 4, axis=2))


def test_constant_zero_and_non_finite_voxels_are_left_out(run, tmp_path):
    response = files.responses()
    response[:, :, 3], response[1, :, 5], response[2, 4, 8], response[0, 0, 9] = (
        7,
        0,
        np.nan,
        np.inf,
    )
    patterns = opened(run, files.images(tmp_path / "data", response))
    assert sorted(set(range(120)) - set(patterns.voxels)) == [3, 5, 8, 9]
    assert np.isfinite(patterns.read()).all()
    assert np.isnan(patterns.spread(np.ones(116))[np.isin(patterns.axis, [3, 5, 8, 9])]).all()


def test_a_run_stored_flipped_is_joined_in_world_coordinates(run, tmp_path):
    response = files.responses()
    step = files.images(
        tmp_path / "data",
        response,
        change=lambda image, n: files.flipped(image) if n % 2 else image,
    )
    np.testing.assert_array_equal(opened(run, step).read(), response)


def test_runs_on_different_grids_are_refused(run, tmp_path):
    def shift(image, run):
        return nib.Nifti1Image(image.get_fdata(), image.affine + np.eye(4, k=3) * run * 1.3)

    step = files.images(tmp_path / "data", files.responses(), change=shift)
    with pytest.raises(InputError, match="different voxel grids"):
        run({"patterns": step, "rdm": {"job": "rdm", "patterns": "@patterns"}})


def test_blocks_cover_the_columns_within_the_memory_limit(run, tmp_path, monkeypatch):
    response = files.responses(runs=2, stimuli=9, voxels=9000)
    response[:, :, 100:200] = 1
    patterns = opened(run, files.images(tmp_path / "data", response, shape=(30, 30, 10)))
    response = np.delete(response, np.s_[100:200], axis=2)
    for most, sizes in ((5000, [3996, 4904]), (3000, [3000, 996, 3000, 1904])):
        monkeypatch.setattr(load, "BLOCK_BYTES", 4 * 18 * most)
        blocks = patterns.blocks()
        assert list(map(len, blocks)) == sizes
        parts = [pickle.loads(pickle.dumps(patterns.take(block))).read() for block in blocks]
        np.testing.assert_array_equal(np.concatenate(parts, axis=2), response)
    scattered = np.array([8000, 3, 4097, 5])
    np.testing.assert_array_equal(patterns.read(scattered), response[:, :, scattered])


@given(st.lists(st.lists(st.sampled_from(["01", "1", "NA", "nan", "a2", "a10"]), unique=True)))
def test_labels_stay_as_typed(lists):
    joined, places = join_labels(lists)
    assert [[joined[n] for n in place] for place in places] == lists
    assert joined == join_labels([labels[::-1] for labels in lists[::-1]])[0]


def test_missing_rows_stay_missing():
    response = files.responses(runs=2)
    response[0, 1] = response[:, 2] = np.nan
    mean = run_mean(response)
    assert np.isnan(mean[2]).all() and (mean[1] == response[1, 1]).all()
    expected = (mean - np.nanmean(mean, axis=0)) / np.nanstd(mean, axis=0)
    np.testing.assert_allclose(zscore(mean), expected)
    assert usable(response).all()


def test_categories_match_in_any_case_and_labels_stay_distinct(tmp_path):
    path = tmp_path / "kinds.csv"
    path.write_text("Category;Noun\ntool;01\nTool;1\ntool;NA\nplace;BARN\n")
    found = read_categories(path, ["barn", "01", "1", "NA"])
    assert found == {"barn": "place", "01": "tool", "1": "tool", "NA": "tool"}
    with pytest.raises(InputError, match="to none of the stimuli"):
        read_categories(path, ["house"])
