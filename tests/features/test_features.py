import gzip
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors
from hypothesis import given
from hypothesis import strategies as st

from voxlex import Workspace
from voxlex.problems import InputError, collect_notes
from voxlex_jobs.features import job
from voxlex_jobs.features.kind import FEATURES
from voxlex_jobs.features.load import covered_stimuli, look_up
from voxlex_jobs.features.tables import read_feature_table
from voxlex_jobs.features.vectors import open_vectors, read_vectors, search, stream_vectors

TABLE = "size\tword\tkind\tcode\n2.5\tcup\ttool\t1\n1\tant\tNone\t2\nn/a\tbear\tn/a\t1\n"
WORDS = ["the", "Bear", "café", "nan", '"', "7"]
VECTORS = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


@pytest.fixture
def table(tmp_path):
    (tmp_path / "features.tsv").write_text(TABLE)
    return tmp_path / "features.tsv"


def test_read_features_is_pinned(run, table):
    assert job.ReadFeatures.version == 2
    workspace = run({"f": {"job": "read.features", "file": str(table), "columns": ["Kind", "s*"]}})
    found = workspace.open("f").features
    assert found.stimulus.values.tolist() == ["ant", "bear", "cup"]
    assert found.feature.values.tolist() == ["size", "kind=None", "kind=tool"]
    np.testing.assert_array_equal(found, [[1, 1, 0], [np.nan] * 3, [2.5, 0, 1]])
    assert list(workspace.table("f")) == ["stimulus", "size", "kind=None", "kind=tool"]
    ((_, figure),) = FEATURES.figures(workspace.results("f"))
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == ["ant", "bear", "cup"]


def test_codes_become_indicators_on_request(table):
    features = read_feature_table(table, columns=["code"], categorical=["code"])
    assert features.values.tolist() == [[0, 1], [1, 0], [1, 0]]


def test_a_typing_slip_does_not_turn_numbers_into_categories(table):
    table.write_text("word\tx\ty\na\t1\t1\nb\t2..5\t2\nc\t3\t4\n")
    with pytest.raises(InputError, match=r"line 3, column 'x': '2\.\.5' is not a number"):
        read_feature_table(table)


@pytest.mark.parametrize("cells", [("5%", "7%", "9%"), ("-", "7", "-"), ("#DIV/0!", "7", "#REF!")])
def test_a_spreadsheets_marks_do_not_turn_numbers_into_categories(table, cells):
    table.write_text("word\tx\na\t{}\nb\t{}\nc\t{}\n".format(*cells))
    with pytest.raises(InputError, match=r"line 2, column 'x'.*not a number"):
        read_feature_table(table)


def test_row_numbers_are_a_feature_only_on_request(table):
    table.write_text("ID,word,x\n1,a,0.5\n2,b,0.2\n")
    with collect_notes():
        assert read_feature_table(table).names == ["x"]
        assert read_feature_table(table, columns=["ID"]).names == ["ID"]


@pytest.mark.parametrize(
    "text", [",item,x\n0,12,0.5\n1,11,0.2\n2,10,0.1\n", "x,item\n0.5,12\n0.2,11\n0.1,10\n"]
)
def test_numbered_stimuli_are_found_by_their_columns_name(table, text):
    table.write_text(text)
    with collect_notes():
        found = read_feature_table(table)
    assert (found.stimuli, found.names) == (["10", "11", "12"], ["x"])


def test_file_names_and_comments_are_features_only_on_request(table):
    rows = (f"w{n},{n / 2},{'ab'[n % 2]},w{n}.png,{'checked' * (n < 2)}\n" for n in range(8))
    table.write_text("word,size,kind,file,comment\n" + "".join(rows))
    with collect_notes():
        assert read_feature_table(table).names == ["size", "kind=a", "kind=b"]
        assert read_feature_table(table, columns=["comment"]).names == ["comment=checked"]


def test_a_category_in_another_case_is_the_same_category(table):
    table.write_text("word,kind\na,tool\nb,Tool\nc,tool\nd,ant\n")
    with collect_notes() as notes:
        assert read_feature_table(table).names == ["kind=ant", "kind=tool"]
    assert "'Tool' as 'tool'" in notes[0][1]


def test_a_table_may_have_no_header(table):
    table.write_text("b,1,2\na,3,4\n")
    assert read_feature_table(table).values.tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("item,101,205,310\nb,0.5,1.5,2.5\na,1.5,0.5,3.5\n", ["101", "205", "310"]),
        ("Name,kind\nb,tool\na,ant\n", ["kind=ant", "kind=tool"]),
    ],
)
def test_a_header_that_looks_like_its_rows_is_no_stimulus(table, text, names):
    table.write_text(text)
    features = read_feature_table(table)
    assert (features.stimuli, features.names) == (["a", "b"], names)


def save(path, words=WORDS, vectors=VECTORS, **options):
    model = KeyedVectors(vectors.shape[1])
    model.add_vectors(words, vectors)
    model.save_word2vec_format(str(path), **options)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("word2vec.txt", {}),
        ("word2vec.bin", {"binary": True}),
        ("word2vec.bin.gz", {"binary": True}),
        ("text.bin", {}),
        ("no_extension", {"binary": True}),
        ("glove.6B.4d.txt", {"write_header": False}),
        ("glove.txt.gz", {"write_header": False}),
        ("fasttext.vec.gz", {}),
    ],
)
def test_every_format_that_gensim_writes_is_read_both_ways(tmp_path, name, options):
    file = open_vectors(save(tmp_path / name, **options))
    whole, blocks = read_vectors(file), list(stream_vectors(file, rows=4))
    assert whole.stimuli == [word for block in blocks for word in block.stimuli] == WORDS
    np.testing.assert_array_equal(whole.values, VECTORS)
    np.testing.assert_array_equal(np.vstack([block.values for block in blocks]), VECTORS)


SPELLINGS = st.builds(
    str.format,
    st.sampled_from(["{!r}", "{:.4f}", "{:+.9g}", "{:.20E}", "{:08.0f}", "{:#.0f}"]),
    st.floats(-1e38, 1e38) | st.floats(-1e-37, 1e-37) | st.just(np.nan),
).filter(lambda cell: "0nan" not in cell)
ODD_WORDS = st.text("a1#\"',;\t\xa0\x85\u2028é猫", min_size=1, max_size=4)


@given(
    st.lists(st.tuples(ODD_WORDS, SPELLINGS, SPELLINGS), min_size=1, max_size=5),
    st.sampled_from(["\n", " \n", "\r\n"]),
)
def test_both_decoders_agree_with_gensim_on_odd_text(tmp_path_factory, rows, ending):
    path = tmp_path_factory.mktemp("vectors") / "odd.vec"
    lines = [f"{len(rows)} 2", *map(" ".join, rows)]
    path.write_bytes("".join(line + ending for line in lines).encode())
    theirs = KeyedVectors.load_word2vec_format(path)
    words = list(theirs.key_to_index)
    file = open_vectors(path)
    with collect_notes():
        for ours in (read_vectors(file), *stream_vectors(file, rows=9)):
            assert ours.stimuli == words
            np.testing.assert_array_equal(ours.values, theirs[words])


def test_oddities_of_published_files(tmp_path):
    text = "\ufeffa 1 2 \r\n. . . 3 4\r\n\r\na 9 9\r\n".encode() + b"caf\xc3 5 6"
    (tmp_path / "glove.txt").write_bytes(text)
    with collect_notes() as notes:
        features = read_vectors(open_vectors(tmp_path / "glove.txt"))
    assert features.stimuli == ["a", ". . .", "caf\ufffd"] and "'a'" in notes[0][1]
    assert features.values.tolist() == [[1, 2], [3, 4], [5, 6]]
    # The original word2vec ends each binary vector with a newline.
    rows = b"".join(b"w%d %s\n" % (n, row.tobytes()) for n, row in enumerate(VECTORS))
    (tmp_path / "c.bin").write_bytes(b"6 4\n" + rows)
    found = read_vectors(open_vectors(tmp_path / "c.bin"), ["w5"])
    np.testing.assert_array_equal(found.values, VECTORS[5:])


def test_an_absent_word_is_listed_and_dropped(run, tmp_path):
    step = {"job": "read.features", "file": str(save(tmp_path / "v.bin", binary=True))}
    result = run({"v": step | {"stimuli": ["bear", "igloo", "nan"]}}).results("v").one()
    assert result.read("stimulus").tolist() == ["bear", "nan"]
    np.testing.assert_array_equal(result.read("features"), VECTORS[[1, 3]])
    assert "dropped: igloo" in str(result.manifest)


@pytest.mark.parametrize("stimuli", [None, ["w19999", "w3"]])
def test_a_large_file_is_never_in_memory_whole(run, tmp_path, stimuli):
    vectors = np.random.default_rng(0).random((20_000, 1000), dtype=np.float32)
    with (tmp_path / "v.bin").open("wb") as file:
        file.write(b"20000 1000\n")
        file.writelines(b"w%d %s" % (n, row.tobytes()) for n, row in enumerate(vectors))
    step = {"job": "read.features", "file": str(tmp_path / "v.bin"), "stimuli": stimuli}
    tracemalloc.start()
    results = run({"v": {name: value for name, value in step.items() if value}}).results("v")
    values = look_up(results.one(), ["W19999", "igloo", "w3"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert covered_stimuli(results, ["W19999", "igloo", "w3"]) == ["W19999", "w3"]
    np.testing.assert_array_equal(values, [vectors[19999], [np.nan] * 1000, vectors[3]])
    assert peak < vectors.nbytes / 2


def test_check_lists_the_stimuli_that_a_large_vocabulary_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "_SMALL_BYTES", 0)
    (tmp_path / "rdm.csv").write_text(
        pd.DataFrame(1 - np.eye(5), *[["the", "bear", "nan", "café", "igloo"]] * 2).to_csv()
    )
    steps = {
        "brain": {"job": "read.rdms", "files": str(tmp_path / "rdm.csv")},
        "words": {"job": "read.features", "file": str(save(tmp_path / "v.vec"))},
        "some": {"job": "read.features", "file": str(tmp_path / "v.vec"), "stimuli": ["7", "yak"]},
        "rsa": {"job": "rsa", "brain": "@brain", "models": {"words": "@words"}},
    }
    said = str(Workspace(tmp_path / "workspace").check({"steps": steps}))
    assert "does not cover igloo" in said and "dropped: yak" in said
    file = open_vectors(tmp_path / "v.vec")
    assert search(file, ["the"], most_bytes=1) == ["the"]
    assert search(file, ["igloo"], most_bytes=1) is None


class Runs:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.pkl", pickle.dumps(Runs(), 0), "pickle"),
        ("v.kv", pickle.dumps(Runs()), "pickle"),
        ("v.bin", pickle.dumps(Runs()), "pickle"),
        ("v.bin.gz", gzip.compress(pickle.dumps(Runs()), mtime=0), "pickle"),
        ("v.npy", b"\x93NUMPY\1\0", "pickle"),
        ("v.bin", (793712314).to_bytes(4, "little"), "fastText model"),
        ("v.bin", b"999999999999 300\n", "limits"),
        ("v.bin", b"1000000 300\na ", "too short"),
        ("v.bin", b"2 2\na " + bytes(8) + b"b " + bytes(5), "promises 2 words and it has 1"),
        ("v.vec", b"2 2\na 1 2\nb 1 2 3\n", "line 3: there are 3 values, not 2"),
        ("v.txt", b"a 1 2\nb 1\n", "line 2: there are 1 values"),
        ("v.txt", b"a 1 2\nb 1 x\n", "vector of 'b' is not 2 finite numbers"),
        ("v.txt.gz", gzip.compress(b"a 1 2\n" + b"1" * 2**22, mtime=0), "limits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_vector_files_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for read in (read_vectors, lambda file: list(stream_vectors(file, rows=9))):
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            read(open_vectors(tmp_path / name))
