"""read.patterns, read.mitchell and read.betas."""

import struct
import zlib

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from patterns.mitchell_files import write_mitchell
from voxlex.problems import InputError, UnreadableError, collect_notes
from voxlex.summary import RunError
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.patterns.read_betas import Beta, ReadBetas, read_beta_table, read_betas
from voxlex_jobs.patterns.read_mitchell import ReadMitchell, read_responses, read_trials
from voxlex_jobs.patterns.read_tables import ReadPatterns, read_pattern_table

LABELS = ["01", "1", "NA", "nan", "None", "null"]
TABLE = pd.DataFrame({"stimulus": LABELS, "v2": np.arange(6) / 4, "v10": np.arange(6.0) ** 2})
AFFINE = np.diag([-3.0, 3, 3, 1])
BETAS = np.random.default_rng(0).normal(size=(4, 3, 2, 4)).astype(np.float32)


def test_read_patterns_is_pinned(run, tmp_path):
    assert ReadPatterns.version == 2
    TABLE.to_csv(tmp_path / "sub-01_run-01_patterns.csv", index=False)
    TABLE[1:].to_csv(tmp_path / "sub-01_run-2_patterns.csv", index=False, sep=";", decimal=",")
    steps = {"p": {"job": "read.patterns", "files": f"{tmp_path}/sub-*"}}
    response = run(steps).open("p").response
    assert response.dims == ("subject", "run", "stimulus", "voxel")
    both = response.sel(subject="01", run=["1", "2"], stimulus=LABELS, voxel=["v2", "v10"]).values
    np.testing.assert_array_equal(both[0], TABLE[["v2", "v10"]])
    np.testing.assert_array_equal(both[1], [[np.nan] * 2, *both[0, 1:]])


@given(st.permutations(range(6)), st.permutations(list(TABLE)), st.booleans())
def test_the_order_of_rows_and_columns_never_matters(tmp_path_factory, rows, columns, index):
    path = tmp_path_factory.mktemp("patterns") / "p.csv"
    TABLE.loc[rows, columns].to_csv(path, index=index)
    with collect_notes():
        stimuli, voxels, response = read_pattern_table(path)
    assert (stimuli, voxels) == (LABELS, ["v2", "v10"])
    np.testing.assert_array_equal(response, TABLE[voxels])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stimulus,v\na,1\nb,2\na,3\n", "line 4.*'a' is already on line 2"),
        ("v0,v1\n0.5,0.25\n0.1,0.7\n", "no column of stimulus labels"),
        ("stimulus,v\n", "0 rows"),
        ("stimulus,v\n" + "".join(f"s{n},1\n" for n in range(20_001)), "limit is 20,000"),
    ],
    ids=["repeat", "unlabelled", "empty", "transposed"],
)
def test_bad_pattern_tables_are_refused(tmp_path, text, message):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_pattern_table(tmp_path / "p.csv")


def test_mitchells_layout_over_the_real_voxel_positions(run, shared, tmp_path):
    assert ReadMitchell.version == 1
    real = pd.read_csv(shared / "data/mitchell2008/geometry/sub-P1_voxels.tsv.gz", sep="\t")
    words = ["bear", "ant", "cup"]
    # Each response spells out its run, its word and its column in the file.
    response = 1e6 * np.arange(2)[:, None, None] + 1e5 * np.arange(3)[:, None] + real.index.values
    write_mitchell(tmp_path / "data-science-P1.mat", response, words, real[["i", "j", "k"]])
    found = run({"m": {"job": "read.mitchell", "files": f"{tmp_path}/*.mat"}}).open("m")
    values = found.response.sel(subject="P1", run=["1", "2"], stimulus=words).values
    columns = values[0, 0].astype(int)
    np.testing.assert_array_equal(values, response[..., columns])
    assert len(columns) == 21_764 and found.attrs["space"] == "MNI"
    np.testing.assert_array_equal(found.i + 1, real.i[columns])
    world = Grid.from_attrs(found.attrs).world(found.voxel.values)
    np.testing.assert_allclose(world, real.loc[columns, ["x", "y", "z"]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ijk": [[0, 1, 1], [1, 1, 1]]}, "1-based"),
        ({"ijk": [[1, 1, 1], [1, 1, 1]]}, "a voxel twice"),
        ({"words": ["a", "a"]}, "a word twice"),
        ({"shape": (64, 64, 8)}, "known position"),
        ({"response": np.ones((2, 2, 3))}, "4 cells of 2 numbers"),
    ],
)
def test_other_layouts_than_mitchells_are_refused(tmp_path, change, message):
    good = {"response": np.ones((2, 2, 2)), "words": ["a", "b"], "ijk": [[1, 1, 1], [2, 1, 1]]}
    path = write_mitchell(tmp_path / "P1.mat", **good | change)
    with pytest.raises(InputError, match=message):
        read_responses(path, read_trials(path))


def test_foreign_truncated_and_endless_mat_files_are_refused(tmp_path):
    path = tmp_path / "P1.mat"
    savemat(path, {"x": np.ones(50)})
    whole, endless = path.read_bytes(), zlib.compress(bytes(2**26 + 1))
    with pytest.raises(InputError, match="not laid out like Mitchell's"):
        read_trials(path)
    path.write_bytes(whole[:-20])
    with pytest.raises(UnreadableError, match="ends inside"):
        read_trials(path)
    path.write_bytes(whole[:128] + struct.pack("<II", 15, len(endless)) + endless)
    with pytest.raises(InputError, match="expands"):
        read_trials(path)


def save(path, values, affine=AFFINE):
    nib.save(nib.Nifti1Image(values, affine), path)
    return path


def test_spm_fsl_and_glmsingle_betas_give_the_same_patterns(run, tmp_path):
    assert ReadBetas.version == 2
    spm, zeros = BETAS.copy(), BETAS.copy()
    spm[0], zeros[0] = np.nan, 0
    save(tmp_path / "single.nii.gz", zeros)
    rows = []
    for n, (number, stimulus) in enumerate([("01", "a"), ("01", "b"), ("2", "b"), ("2", "A")]):
        nib.save(nib.Nifti1Pair(spm[..., n], AFFINE), tmp_path / f"beta_{n}.img")
        save(tmp_path / f"pe{n}.nii.gz", zeros[..., n])
        rows += [
            ("spm", number, stimulus, f"../beta_{n}.hdr", None),
            ("fsl", number, stimulus, f"..\\pe{n}.nii.gz", None),
            ("single", number, stimulus, "../single.nii.gz", n),
        ]
    (tmp_path / "lists").mkdir()
    table = pd.DataFrame(rows, columns=["subject", "run", "stimulus", "path", "volume"])
    table.to_csv(tmp_path / "lists/betas.csv", index=False)
    steps = {"b": {"job": "read.betas", "table": f"{tmp_path}/lists/betas.csv", "space": "MNI"}}
    found = run(steps).open("b")
    assert found.attrs["space"] == "MNI" and found.i.min() == 1
    expected = BETAS[1:].reshape(-1, 4).T[[[0, 1], [3, 2]]]
    for subject in ("spm", "fsl", "single"):
        own = found.response.sel(subject=subject, run=["1", "2"], stimulus=["a", "b"])
        np.testing.assert_array_equal(own, expected)

    # Neither the rows' order nor other subjects are in a key; both files of a pair are.
    table[table.subject != "fsl"][::-1].to_csv(tmp_path / "lists/betas.csv", index=False)
    (tmp_path / "beta_0.img").write_bytes((tmp_path / "beta_2.img").read_bytes())
    summary = run(steps).last
    assert (summary.computed, summary.reused) == (1, 3)


def test_repeats_are_averaged_empty_betas_are_missing_and_masks_may_be_flipped(tmp_path):
    values = BETAS.copy()
    values[..., 3] = 0
    path = save(tmp_path / "betas.nii", values)
    mask = nib.Nifti1Image((np.indices((4, 3, 2))[0] == 0).astype(np.uint8), AFFINE)
    nib.save(mask.slicer[::-1], tmp_path / "mask.nii")
    betas = [Beta(name, path, n) for n, name in enumerate("abac")]
    with collect_notes() as notes:
        stimuli, _, voxels, response = read_betas(betas, mask=tmp_path / "mask.nii")
    assert (stimuli, voxels.tolist(), len(notes)) == (["a", "b", "c"], [*range(6)], 2)
    flat = BETAS[0].reshape(6, 4).T
    np.testing.assert_allclose(response, [(flat[0] + flat[2]) / 2, flat[1], [np.nan] * 6], 1e-6)


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_a_beta_flipped_with_its_affine_changes_nothing(tmp_path_factory, axes, signs):
    folder = tmp_path_factory.mktemp("betas")
    turned = nib.Nifti1Image(BETAS[..., 1], AFFINE).as_reoriented(np.column_stack([axes, signs]))
    nib.save(turned, folder / "b.nii")
    betas = [Beta("a", save(folder / "a.nii", BETAS[..., 0]), None), Beta("b", folder / "b.nii", 0)]
    np.testing.assert_array_equal(read_betas(betas)[3], BETAS[..., :2].reshape(-1, 2).T)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,four.nii,", "has 4 volumes, and the table gives no `volume`"),
        ("a,four.nii,4", "from 0 to 3"),
        ("a,four.nii,-1", "line 2, column 'volume'"),
        ("a,four.nii,1\n1,b,four.nii,1", "line 3: this image is already on line 2"),
        ("a,four.nii,1\n1,b,moved.nii,", "another grid"),
        ("a,TYPED_FITHRF_GLMDENOISE_RR.npy,0", "4D NIfTI"),
        ("a,gone.nii,", "does not exist"),
    ],
)
def test_bad_beta_tables_are_refused(tmp_path, rows, message):
    save(tmp_path / "four.nii", BETAS)
    save(tmp_path / "moved.nii", BETAS[..., 0], np.eye(4))
    (tmp_path / "betas.csv").write_text(f"subject,stimulus,path,volume\n1,{rows}\n")
    with pytest.raises(InputError, match=message):
        read_betas(read_beta_table(tmp_path / "betas.csv")["1", "1"][0])


def test_a_subject_is_the_same_with_or_without_its_prefix(tmp_path):
    (tmp_path / "betas.csv").write_text("subject,stimulus,path\nsub-01,a,a.nii\n01,b,b.nii\n")
    assert list(read_beta_table(tmp_path / "betas.csv")) == [("01", "1")]


def test_a_truncated_beta_fails_its_subject_and_the_others_finish(cli, tmp_path):
    save(tmp_path / "1.nii.gz", BETAS)
    (tmp_path / "2.nii.gz").write_bytes((tmp_path / "1.nii.gz").read_bytes()[:-60])
    rows = "".join(f"{s},1,s{n},{s}.nii.gz,{n}\n" for s in "12" for n in range(4))
    (tmp_path / "betas.csv").write_text("subject,run,stimulus,path,volume\n" + rows)
    (tmp_path / "study.toml").write_text('[steps.b]\njob = "read.betas"\ntable = "betas.csv"')
    counts = cli("run", tmp_path / "study.toml", "--json", status=1)
    assert (counts["computed"], counts["failed"]) == (1, 1)


def test_remarks_and_a_row_of_totals_are_skipped_but_a_stimulus_called_total_is_not(tmp_path):
    path, rows = tmp_path / "p.csv", "stimulus,v1,remarks,v2\na,1,,2\nb,3,checked,4\n"
    with collect_notes() as notes:
        path.write_text(rows + "Total,4,,6")
        assert read_pattern_table(path)[:2] == (["a", "b"], ["v1", "v2"]) and len(notes) == 2
        path.write_text(rows + "total,0,,1")
        assert read_pattern_table(path)[0] == ["a", "b", "total"]


@pytest.mark.parametrize(
    "content", [b"\xd7\xb3\0", b"junk", b"stimulus\ta\tb\tc\na\t0\t1\t2\nb\t1\t0\t3\nc\t2"]
)
@pytest.mark.parametrize("job", ["read.patterns", "read.rdms", "read.mitchell"])
def test_a_corrupt_file_fails_its_own_subject_only(run, tmp_path, job, content):
    path = tmp_path / ("data-science-P1.mat" if job == "read.mitchell" else "sub-01.tsv")
    path.write_bytes(content)
    (tmp_path / "other.tsv").write_text("stimulus\tx\ty\na\t1\t2\nb\t3\t4\n")
    other = {"job": "read.features", "file": str(tmp_path / "other.tsv")}
    with pytest.raises(RunError, match=path.name) as caught:
        run({"read": {"job": job, "files": str(path)}, "other": other})
    assert (caught.value.summary.computed, caught.value.summary.failed) == (1, 1)
