import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from voxlex.problems import InputError, collect_notes
from voxlex_jobs.ratings.job import ReadRatings
from voxlex_jobs.ratings.kind import RATINGS
from voxlex_jobs.ratings.raters import agreement, agreement_with_rest, trimmed_mean
from voxlex_jobs.ratings.read import read_ratings

PAIRS = [("ant", "bee"), ("ant", "cup"), ("bee", "cup"), ("cup", "NA")]
SCORES = [[9, 8, 10, 1], [1, 2, 0, 3], [2, 2, 4, 7], [5, 6, 5, 9]]
WIDE = pd.DataFrame(
    [[*pair, *row] for pair, row in zip(PAIRS, SCORES, strict=True)],
    columns=["word1", "word2", "r1", "r2", "r3", "r4"],
)
LONG = WIDE.melt(["word1", "word2"], var_name="rater", value_name="rating")
TRIMMED = [8.5, 1.5, 3, 5.5]


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "ratings.csv").write_text(text)
        with collect_notes():
            ratings = read_ratings(tmp_path / "ratings.csv", **options)
        return ratings.items, trimmed_mean(ratings.values).tolist()

    return read


FORMS = {
    "wide": csv(WIDE),
    "wide, no header": csv(WIDE, header=False),
    "wide, numbered raters": csv(WIDE, header=["Word 1", "Word 2", "1", "2", "3", "4"]),
    "wide, named raters": csv(WIDE, header=["x", "y", "Ann", "Bo", "Cy", "Di"]),
    "wide, with row numbers": WIDE.to_csv(),
    "long": csv(LONG),
    "long, one rater in capitals": csv(LONG)
    .replace("ant,bee,r1", "ANT,bee,r1")
    .replace("ant,cup,r1", "ANT,cup,r1"),
    "long, one cell in capitals": csv(LONG).replace("ant,bee,r1", "Ant,bee,r1"),
    "long, a rater in capitals once": csv(LONG).replace("ant,bee,r1", "ant,bee,R1"),
    "wide, one cell in capitals": csv(WIDE).replace("ant,bee", "Ant,bee"),
    "long, no header": csv(LONG, header=False),
    "long, rater first, no header": csv(LONG.iloc[:, [2, 0, 1, 3]], header=False),
    "long, numbered raters, no header": csv(LONG.assign(rater=LONG.index // 4), header=False),
    "long, numbered raters first, no header": csv(
        LONG.assign(rater=LONG.index // 4).iloc[:, [2, 0, 1, 3]], header=False
    ),
    "wide, row numbers, no header": WIDE.to_csv(header=False),
    "averaged, row numbers, no header": WIDE.iloc[:, :2].assign(x=TRIMMED).to_csv(header=False),
    "long, numbered subjects": csv(LONG.assign(rater=LONG.index // 4, rt=0.5)),
    "averaged": csv(WIDE.iloc[:, :2].assign(sd=1.5, mean=TRIMMED)),
    "averaged, no header": csv(WIDE.iloc[:, :2].assign(x=TRIMMED), header=False, sep=" "),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_gives_the_trimmed_means(read, form):
    assert read(FORMS[form]) == (PAIRS, TRIMMED)


@given(st.permutations(range(16)), st.permutations(list(LONG)), st.sets(st.integers(0, 15)))
def test_neither_order_nor_a_pairs_direction_matters(tmp_path_factory, rows, columns, turned):
    path, table = tmp_path_factory.mktemp("ratings") / "r.csv", LONG.copy()
    table.iloc[sorted(turned), :2] = table.iloc[sorted(turned), [1, 0]].to_numpy()
    path.write_text(csv(table.loc[rows, columns]))
    ratings = read_ratings(path)
    assert (ratings.items, ratings.values.tolist()) == (PAIRS, SCORES)


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("stimulus,familiarity\n01,1\n1,2\n", [("01",), ("1",)]),
        ("01,1\n1,2\n", [("01",), ("1",)]),
        ("word,category,rating\nant,insect,1\ncup,tool,2\n", [("ant",), ("cup",)]),
        ("stimulus,r1,r2\n01,0,2\n02,2,2\n", [("01",), ("02",)]),
        ("subject,stimulus,rating\n1,01,0\n2,01,2\n1,02,2\n2,02,n/a\n", [("01",), ("02",)]),
        ("01,02,1\n01,03,2\n02,03,n/a\n", [("01", "02"), ("01", "03")]),
        ("a,b,r\n01,x,1\n1,y,2\n", [("01", "x"), ("1", "y")]),
        ("stimulus_a,stimulus_b,x\n1,2,1\n1,3,2\n", [("1", "2"), ("1", "3")]),
    ],
)
def test_single_stimuli_and_numbered_ones(read, text, items):
    assert read(text) == (items, [1, 2])


@pytest.mark.parametrize(
    ("name", "rows"), [("wordsim353.tsv", 353), ("simlex999.txt", 999), ("EN-MEN-TR-3k.txt", 3000)]
)
def test_published_sets_keep_every_row(shared, name, rows):
    path = shared / "data/wordsim" / name
    theirs = pd.read_csv(path, sep="\t", comment="#", header=None)
    ratings = read_ratings(path)
    assert len(ratings.items) == rows
    assert ratings.items == list(zip(theirs[0], theirs[1], strict=True))
    np.testing.assert_array_equal(trimmed_mean(ratings.values), theirs[2])


def test_what_could_be_misread_is_refused(read):
    norms = "word,concreteness,imageability\nant,4.5,6.1\ncup,4.9,5.5\n"
    with pytest.raises(InputError, match="rating_columns"):
        read(norms)
    assert read(norms, rating_columns=["imageability"])[1] == [6.1, 5.5]
    with pytest.raises(InputError, match="rating_columns"):
        read("ant,bee,7.5,1.2\nant,cup,1.5,0.8\n")
    with pytest.raises(InputError, match="no column 'word1'"):
        read("word2,rating\nant,1\nbee,2\n")
    with pytest.raises(InputError, match=r"'x' is not a number.*`stimulus_columns`"):
        read("p,q,r\n01,y,1\n1,z,2\nx,w,3\n")
    with pytest.raises(InputError, match="Transpose it"):
        read("participant,ant,bee,cup\np1,1,2,3\np2,2,3,4\n")
    with pytest.raises(InputError, match=r"read\.rdms"):
        read("word,a,b\na,1,2\nb,2,1\n")
    with pytest.raises(InputError, match="line 3, column 'rating': 'high' is not a number"):
        read("word1,word2,rating\na,b,1\na,c,high\nb,c,2\n")


def test_spellings_are_two_stimuli_only_if_raters_tell_them_apart(read):
    rows = "word,rater,rating\nApple,r1,1\napple,r1,2\napple,r2,4\n"
    assert read(rows + "Apple,r2,3\n") == ([("Apple",), ("apple",)], [2, 3])
    with pytest.raises(InputError, match="'Apple', 'apple' could be one stimulus or several"):
        read(rows)
    assert read("word,rater,rating\ncaf\xe9,r1,1\ncafe\u0301,r1,2\n") == ([("caf\xe9",)], [1.5])


def test_raters_whose_names_differ_in_case_stay_apart_if_both_rated_an_item(read):
    assert read("word,rater,rating\nant,a,1\nant,A,2\nant,b,9\n") == ([("ant",)], [2])


def test_distances_must_be_declared(run, tmp_path):
    (tmp_path / "r.csv").write_text("word1,word2,Dissimilarity rating\na,b,1\n")
    step = {"job": "read.ratings", "file": str(tmp_path / "r.csv")}
    with pytest.raises(InputError, match='scale = "distance"'):
        run({"r": step})
    assert run({"r": step | {"scale": "distance"}}).open("r").attrs["scale"] == "distance"


def test_the_faults_of_ratings_and_of_their_anchors_are_listed_together(run, tmp_path):
    (tmp_path / "r.csv").write_text("word1,word2,distance\na,b,1\n")
    (tmp_path / "a.csv").write_text("word1,word2,rating\na,b,1\na,c,inf\n")
    files = {"file": str(tmp_path / "r.csv"), "anchors": str(tmp_path / "a.csv")}
    with pytest.raises(InputError, match=r"infinite.*\n.*similarities by default"):
        run({"r": {"job": "read.ratings", **files}})


def test_statistics_agree_with_scipy_and_pandas():
    rng = np.random.default_rng(0)
    values = np.rint(rng.normal(size=(40, 1)) + rng.normal(size=(40, 15)))
    np.testing.assert_allclose(trimmed_mean(values), stats.trim_mean(values, 0.1, axis=1))
    values[rng.random(values.shape) < 0.3] = np.nan
    values[:, :5] = np.where(np.isnan(values[:, :1]), np.nan, np.nan_to_num(values[:, :5]))
    frame = pd.DataFrame(values)
    by_hand = [np.sort(row.dropna())[1:-1].mean() for _, row in frame.iterrows()]
    np.testing.assert_allclose(trimmed_mean(values), by_hand)
    pairs = frame.corr("spearman").to_numpy()[np.triu_indices(15, 1)]
    assert agreement(values) == pytest.approx(pairs.mean())
    rest = [frame[n].corr(frame.drop(columns=n).mean(axis=1), method="spearman") for n in frame]
    np.testing.assert_allclose(agreement_with_rest(values), rest)


def test_read_ratings_is_pinned(run, tmp_path):
    assert ReadRatings.version == 2
    (tmp_path / "r.csv").write_text(csv(LONG))
    (tmp_path / "anchors.txt").write_text("Bee\tant\t9\nant\tcup\t3\nbee\tcup\t2\nx\ty\t1\n")
    files = {"file": str(tmp_path / "r.csv"), "anchors": str(tmp_path / "anchors.txt")}
    workspace = run({"r": {"job": "read.ratings", **files}})
    rows = workspace.table("r")[["first", "second", "rating"]].to_numpy().tolist()
    assert rows == [[*pair, mean] for pair, mean in zip(PAIRS, TRIMMED, strict=True)]
    metrics = workspace.metrics("r").iloc[0]
    assert (metrics.raters, metrics.anchor_pairs) == (4, 3)
    assert metrics.anchor_rho == pytest.approx(0.5)
    expected = stats.spearmanr(SCORES).statistic[np.triu_indices(4, 1)].mean()
    assert metrics.agreement == pytest.approx(expected)
    ((caption, figure),) = RATINGS.figures(workspace.results("r"))
    assert len(figure.axes) == 3 and "ρ = 0.50" in caption
