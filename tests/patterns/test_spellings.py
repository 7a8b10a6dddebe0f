"""Labels that differ between one step's files only in case open as one."""

import numpy as np
import pandas as pd

VALUES = np.array([[0.0, 1, 2], [1, 0, 3], [2, 3, 0]])


def open_three(run, folder, job, columns):
    frame = pd.DataFrame(VALUES, pd.Index(["ant", "bee", "cup"], name="stimulus"), columns)
    for n, spell in enumerate((str.upper, str.lower, str.title), 1):
        (n * frame).rename(index=spell, columns=spell).to_csv(folder / f"sub-{n}_table.csv")
    return run({"r": {"job": job, "files": f"{folder}/sub-*.csv"}}).open("r")


def test_stimuli_and_voxels_of_patterns(run, tmp_path):
    response = open_three(run, tmp_path, "read.patterns", ["vx1", "vx2", "vx3"]).response
    assert response.voxel.values.tolist() == ["vx1", "vx2", "vx3"]
    np.testing.assert_array_equal(response[:, 0], [VALUES, 2 * VALUES, 3 * VALUES])


def test_both_axes_of_rdms(run, tmp_path):
    distance = open_three(run, tmp_path, "read.rdms", ["ant", "bee", "cup"]).distance
    assert list(distance.stimulus.values) == list(distance.other.values) == ["ant", "bee", "cup"]
    np.testing.assert_array_equal(distance[:, 0], [VALUES, 2 * VALUES, 3 * VALUES])
