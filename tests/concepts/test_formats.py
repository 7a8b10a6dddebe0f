import csv
import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxlex.problems import InputError, InputWarning, collect_notes
from voxlex_jobs.concepts.context import Context
from voxlex_jobs.concepts.formats import read_context, write_cxt
from voxlex_jobs.concepts.lattice import concept_lattice

OBJECTS, ATTRIBUTES = ["01", "NA", "sea lion", "1"], ["a", "b", "none"]
CELLS = [[True, False, False], [False, False, False], [True, True, False], [False, True, False]]
NAMES = "01\nNA\nsea lion\n1\na\nb\nnone\n"
CXT = f"B\n\n4\n3\n\n{NAMES}X..\n...\nXX.\n.X.\n"
TSV = "\ta\tb\tnone\n01\tX\t\t\nNA\t\t\t\nsea lion\tX\tX\t\n1\t\tX\t\n"
CSV = "name,a,b,none\n01,1,0,0\nNA,0,0,0\nsea lion,1,1,0\n1,0,1,0\n"
LIST = "subject,object,attribute,present\n" + "".join(
    f"n/a,{o},{a},{CELLS[i][j]}\n" for i, o in enumerate(OBJECTS) for j, a in enumerate(ATTRIBUTES)
)


def read(folder, name, text):
    data = text if isinstance(text, bytes) else text.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return read_context(folder / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.cxt", CXT),
        ("c.CXT.gz", CXT.rstrip()),
        ("c.cxt", CXT.replace("B\n\n", "B\nAnimals of the sea\n")),
        ("c.cxt", CXT.replace("B\n\n", "B\n2012\n")),
        ("c.cxt", CXT.replace("\n\n", "\n")),
        ("c.cxt", CXT.replace("\n", " \n\n").replace("X", "x")),
        ("c.cxt", "\ufeff" + CXT.replace("\n", "\r\n")),
        ("c.tsv", TSV),
        ("c.tsv", "\n".join(line.rstrip("\t") for line in TSV.split("\n"))),
        ("c.csv", "My context\n\n" + TSV.replace("\t", ";").replace("X", "x")),
        ("c.csv", CSV),
        ("c.csv.gz", CSV.replace(",1", ",TRUE").replace(",0", ",false")),
        ("c.csv", CSV.replace(",1", ",1.0").replace(",0", ",0.0")),
        ("c.csv", CSV.replace(",1", ",1E+00")),
        ("c.csv", "a,b,name,none\n1,0,01,0\n0,0,NA,0\n1,1,sea lion,0\n0,1,1,0\n"),
        ("c.csv", LIST),
    ],
)
def test_forms_of_one_context(tmp_path, name, text):
    context = read(tmp_path, name, text)
    assert (context.objects, context.attributes) == (OBJECTS, ATTRIBUTES)
    assert context.present.tolist() == CELLS


def test_a_spreadsheet(tmp_path):
    from openpyxl import Workbook

    book = Workbook()
    for row in [[None, *ATTRIBUTES], *([o, *row] for o, row in zip(OBJECTS, CELLS, strict=True))]:
        book.active.append(row)
    book.save(tmp_path / "c.xlsx")
    assert read_context(tmp_path / "c.xlsx").present.tolist() == CELLS


@pytest.mark.parametrize("text", ["7\n\n7 10\n10\n", "7 \r\n\r\n10\t7 7\r\n10\r\n\r\n"])
def test_transactions_keep_their_empty_rows(tmp_path, text):
    context = read(tmp_path, "c.dat", text)
    assert (context.objects, context.attributes) == (["1", "2", "3", "4"], ["7", "10"])
    assert context.present.tolist() == [row[:2] for row in CELLS]


def test_large_item_numbers(tmp_path):
    assert read(tmp_path, "c.dat", "9780262510875 3\n3").present.tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize("text", [TSV, CSV, CSV.replace("name", "stimulus")])
def test_an_attribute_may_be_called_object(tmp_path, text):
    context = read(tmp_path, "c.tsv", text.replace("b", "object"))
    assert (context.objects, context.attributes) == (OBJECTS, ["a", "object", "none"])
    assert context.present.tolist() == CELLS


def test_a_table_without_names(tmp_path):
    with pytest.warns(InputWarning, match="numbered"):
        context = read(tmp_path, "c.csv", "a,b,none\n1,0,0\n0,0,0\n1,1,0\n0,1,0\n")
    assert context.present.tolist() == CELLS


def test_repeated_names_in_cxt_are_numbered(tmp_path):
    with pytest.warns(InputWarning, match="repeats"):
        context = read(tmp_path, "c.cxt", "B\n\n3\n1\n\nx\nx\nx (2)\na\nX\n.\nX\n")
    assert context.objects == ["x", "x (3)", "x (2)"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.cxt", TSV, "starts with the line B"),
        ("c.cxt", "B\nname\n", "numbers of objects"),
        ("c.cxt", CXT[:-4], "line 3: 4 objects and 3 attributes take 11 lines"),
        ("c.cxt", CXT.replace("XX.", "X?."), r"line 15: 'X\?.' is not a row of 3"),
        ("c.cxt", CXT.replace("XX.", "XX"), "line 15"),
        ("c.cxt", "B\n\n999999999999\n999999999999\n", "may have 5,000,000 objects"),
        ("c.dat", "1 2\n3 bread\n", "line 2.*whole numbers"),
        ("c.dat", "1 -2\n", "line 1"),
        ("c.dat", "9" * 30, "line 1"),
        ("c.dat", "\n".join(map(str, range(40_000))), "40,000 objects and 40,000 attributes"),
        ("c.csv", CSV.replace(",1,1,0", ",1,2,0"), "line 4, column 'b': '2'"),
        ("c.csv", CSV.replace(",1,1,0", ",1,n/a,0"), "'n/a' does not say"),
        ("c.csv", CSV.replace("NA", "01"), "already on line 2"),
        ("c.csv", LIST + "n/a,01,a,False\n", "line 14: an earlier row"),
        ("c.csv", LIST.replace("present", "value"), "`present`"),
        ("c.pkl", b"\x80\x04.", "pickle"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, text)


@given(st.integers(0, 5), st.integers(0, 5), st.integers(0, 99))
def test_cxt_round_trip(tmp_path_factory, objects, attributes, seed):
    cells = np.random.default_rng(seed).random((objects, attributes)) < 0.5
    path = tmp_path_factory.mktemp("cxt") / "c.cxt"
    write_cxt(Context(list("1X.é5")[:objects], list("B2345")[:attributes], cells), path)
    context = read_context(path)
    assert context.objects == list("1X.é5")[:objects]
    np.testing.assert_array_equal(context.present, cells)


@settings(max_examples=150)
@given(
    st.sampled_from([("c.cxt", CXT), ("c.dat", "1 2\n\n3\n"), ("c.tsv", TSV), ("c.csv", LIST)]),
    st.lists(
        st.tuples(st.integers(0, 60), st.integers(0, 9), st.text('0٣²9X.B\n\t," é\0')), max_size=3
    ),
)
def test_damage_gives_a_context_or_a_message(tmp_path_factory, sample, edits):
    name, text = sample
    for start, length, inserted in edits:
        text = text[:start] + inserted + text[start + length :]
    with collect_notes():
        try:
            context = read(tmp_path_factory.getbasetemp(), name, text)
        except InputError as error:
            assert name in str(error)
        else:
            assert context.present.shape == (
                len(set(context.objects)),
                len(set(context.attributes)),
            )


def test_published_counts(shared):
    folder = shared / "data/contexts"
    with (folder / "counts.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) > 20
    for row in rows:
        context = read_context(folder / row["file"])
        lattice = concept_lattice(context.present, min_support=int(row["min_support"]))
        assert context.present.shape == (int(row["objects"]), int(row["attributes"])), row
        assert len(lattice) == int(row["concepts"]), row
        if row["cover_edges"]:
            assert len(lattice.covers) == int(row["cover_edges"]), row
        if row["canonical_basis"]:
            assert len(lattice.implications()[0]) == int(row["canonical_basis"]), row


def test_a_list_needs_rows_and_reports_labels_that_differ_only_in_case(tmp_path):
    path = tmp_path / "list.csv"
    path.write_text("object,attribute\n")
    with pytest.raises(InputError, match="no rows"):
        read_context(path)
    path.write_text("object,attribute\nduck,flies\nDuck,swims\n")
    with pytest.warns(UserWarning, match="spells duck in several ways"):
        assert read_context(path).objects == ["duck", "Duck"]
