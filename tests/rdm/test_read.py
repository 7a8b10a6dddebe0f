import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import squareform

from voxlex.problems import InputError, collect_notes
from voxlex_jobs.rdm.read import ReadRdms, read_rdm

LABELS = ["01", "1", "name", "word"]
DISTANCE = squareform([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
RDM = pd.DataFrame(DISTANCE, pd.Index(LABELS, name="stimulus"), LABELS)
LOWER = np.tri(4, k=-1, dtype=bool)
FORMS = {
    "full": RDM.to_csv(),
    "empty corner": RDM.rename_axis(None).to_csv(),
    "no corner": RDM.to_csv(index_label=False),
    "lower": RDM.where(LOWER).to_csv(),
    "upper": RDM.where(~LOWER).to_csv(na_rep="NaN"),
    "lower over zeros": RDM.where(LOWER, 0).to_csv(),
    "upper over zeros": RDM.where(~LOWER, 0).to_csv(),
    "ragged": "\n".join(row.rstrip(",") for row in RDM.where(LOWER).to_csv().splitlines()),
    "no empty row or column": RDM.where(LOWER).iloc[1:, :-1].to_csv(),
    "other case": RDM.rename(columns=str.upper).to_csv(),
    "cross-validated diagonal": (RDM + 0.05 * np.eye(4)).to_csv(),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "rdm.csv").write_text(text)
        return read_rdm(tmp_path / "rdm.csv", **options)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rdm(read, form):
    stimuli, distance = read(FORMS[form])
    assert stimuli == LABELS
    np.testing.assert_array_equal(distance, DISTANCE)


@given(st.permutations(LABELS), st.permutations(LABELS))
def test_rows_and_columns_join_by_label(tmp_path_factory, rows, columns):
    path = tmp_path_factory.mktemp("rdm") / "rdm.tsv"
    RDM.where(LOWER).loc[rows, columns].to_csv(path, sep="\t")
    np.testing.assert_array_equal(read_rdm(path)[1], DISTANCE)


def test_missing_pairs_are_nan_and_unequal_triangles_are_averaged(read):
    with collect_notes() as notes:
        _, distance = read("stimulus,a,b,c\na,0,1,n/a\nb,3,0,0\nc,,0,0\n")
    np.testing.assert_array_equal(distance, [[0, 2, np.nan], [2, 0, 0], [np.nan, 0, 0]])
    assert [topic for topic, _ in notes] == ["asymmetry", "missing pairs"]


def test_similarities_are_refused_until_they_are_declared(read):
    with pytest.raises(InputError, match='scale = "similarity"'):
        read((1 - RDM).to_csv())
    np.testing.assert_allclose(read((1 - RDM).to_csv(), scale="similarity")[1], DISTANCE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RDM.rename(columns={"word": "wrod"}).to_csv(), "no row: wrod. Rows with no column: word"),
        (RDM.to_csv(index=False, header=False), "label"),
        ("stimulus,a,b,c\na,0,1,2\nb,0,3\nc,0\n", "line 3: the row has 3 cells"),
        ("stimulus,a,b\na,0,inf\nb,1,0\n", "line 2, column 'b': the value is infinite"),
    ],
)
def test_bad_rdms_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_read_rdms_is_pinned(run, tmp_path):
    assert ReadRdms.version == 1
    RDM.to_csv(tmp_path / "sub-01_region-IT_rdm.tsv.gz", sep="\t")
    (2 * RDM).iloc[::-1].to_csv(tmp_path / "sub-02_region-IT_rdm.csv")
    found = run({"r": {"job": "read.rdms", "files": f"{tmp_path}/sub-*"}}).open("r")
    both = found.distance.sel(subject=["01", "02"], region="IT", stimulus=LABELS, other=LABELS)
    np.testing.assert_array_equal(both, [DISTANCE, 2 * DISTANCE])


def test_the_labels_may_follow_the_columns_of_numbered_stimuli(tmp_path):
    (path := tmp_path / "rdm.csv").write_text("1,2,3,stimulus\n0,1,2,1\n1,0,3,2\n2,3,0,3\n")
    stimuli, distance = read_rdm(path)
    assert (stimuli, distance.tolist()) == (["1", "2", "3"], [[0, 1, 2], [1, 0, 3], [2, 3, 0]])
