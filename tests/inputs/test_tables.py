"""One table, saved every way that people save it."""

import gzip
import pickle
import re
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxlex.problems import InputError, UnreadableError, collect_notes
from voxlex_jobs.inputs import files, sheets
from voxlex_jobs.inputs.tables import read_table

CLEAN = "onset\tduration\ttrial_type\n0.5\t1.25\tface\n12\tn/a\thouse\n20.125\t2\t01\n"
SEMICOLONS = CLEAN.replace("\t", ";")
COMMAS = CLEAN.replace("\t", ",")
FORMS = {
    "tabs": CLEAN,
    "commas": COMMAS,
    "semicolons": SEMICOLONS,
    "spaces": CLEAN.replace("\t", "   "),
    "decimal commas, tabs": CLEAN.replace(".", ","),
    "decimal commas, semicolons": SEMICOLONS.replace(".", ","),
    "decimal commas, quoted": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', COMMAS),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n\t\t\n"),
    "stray spaces": COMMAS.replace(",", " , ").replace("\n", "\xa0\n "),
    "title": "Events of run 1\n" + CLEAN,
    "title with commas": "Events, run 1\n\n" + COMMAS,
    "title as wide as the table": "Events, run 1, final\n\n" + COMMAS,
    "padded titles": "Events;;\nExported:;today;\n;;\n" + SEMICOLONS,
    "Excel's sep line": "sep=;\n" + SEMICOLONS,
    "comments": "# made by a script\n" + CLEAN + "# end\n",
    "commented header": "# A title\n# " + CLEAN,
    "other case": CLEAN.replace("onset", "ONSET").replace("trial_type", "Trial Type"),
    "all quoted": "\n".join(",".join(f'"{c}"' for c in r.split(",")) for r in COMMAS.split()),
    "line break in a cell": COMMAS.replace("\n", ',"a\nb"\n'),
    "empty columns": "".join(f",{row},,\n" for row in COMMAS.split()),
    "repeated header": CLEAN.replace("12\t", "onset\tduration\ttrial_type\n12\t"),
    "R's row names": CLEAN.replace("\n0.5", "\n1\t0.5")
    .replace("\n12", "\n2\t12")
    .replace("\n20", "\n3\t20"),
    "R's row names, mixed": re.sub(r"\n(?=(.))", r"\n\1\t", CLEAN).replace("\n1\t", "\nb\t"),
    "R's row names, commas": re.sub(r"\n(?=(.))", r"\nr\1,", COMMAS),
    "Markdown fence": f"```csv\n{COMMAS}```\n",
    "Markdown table": "".join(f"| {row.replace(',', ' | ')} |\n" for row in COMMAS.split()).replace(
        "\n", "\n|---|:--|--:|\n", 1
    ),
    "R's NA": CLEAN.replace("n/a", "NA"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.tsv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with collect_notes():
            return read_table(tmp_path / name, **options)

    return read


def assert_clean(table):
    numbers = [[0.5, 1.25], [12, np.nan], [20.125, 2]]
    np.testing.assert_array_equal(table.matrix(["onset", "duration"]), numbers)
    np.testing.assert_array_equal(table.numbers("onset"), [0.5, 12, 20.125])
    assert table.text("trial_type") == ["face", "house", "01"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("optional", [False, True])
def test_every_form_gives_the_clean_table(read, form, optional):
    assert_clean(read(FORMS[form], optional_header=optional))


def test_gzip(read):
    assert_clean(read(gzip.compress(SEMICOLONS.encode()), "table.csv.gz"))


def test_workbook_with_a_title_and_a_label_formatted_as_00(tmp_path):
    book = openpyxl.Workbook()
    rows = [["Events"], [], ["Onset", "Duration", "trial_type"], [0.5, 1.25, "face"]]
    for row in [*rows, [12.0, None, "house"], [20.125, 2, 1]]:
        book.active.append([None, *row])
    book.active["D6"].number_format = "00"
    book.create_sheet("notes")
    book.save(tmp_path / "events.xlsx")
    with collect_notes() as notes:
        assert_clean(read_table(tmp_path / "events.xlsx"))
    assert "Only 'Sheet' was read" in notes[0][1]


def test_labels_stay_as_typed(read):
    labels = ["01", "1", "None", "null", "NA", "nan", "1.0", "#1", '5" nail', "a, b", "TRUE"]
    table = read("stimulus\tx\n" + "".join(f"{label}\t1\n" for label in [*labels, "n/a", ""]))
    assert table.text("stimulus") == [*labels, None, None]
    with pytest.raises(InputError, match=r"line 13, column 'stimulus': the label is missing"):
        table.labels("stimulus")


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("sun\tmoon\t50.0\ncar\tbus\t3\n", ("column 1", "column 2", "column 3")),
        ("sun,5,7,\ncar,1,4,3\n", ("column 1", "column 2", "column 3", "column 4")),
        ("sun\t5\t7\t\ncar\t1\t4\t3\n", ("column 1", "column 2", "column 3", "column 4")),
        ("sun moon 50.0\ncar bus 3\n", ("column 1", "column 2", "column 3")),
        ("# A set\nsun\tmoon\t50.0\ncar\tbus\t3\n", ("column 1", "column 2", "column 3")),
        (
            "# A set\n# Word 1\tWord 2\tMean\nsun\tmoon\t5\ncar\tbus\t3\n",
            ("Word 1", "Word 2", "Mean"),
        ),
        (",0,1\nsun,1,2\ncar,3,4\n", ("column 1", "0", "1")),
        ("thing,0,1,2\nsun,1.5,2.5,3\ncar,3.5,4.5,5\n", ("thing", "0", "1", "2")),
        ("item,0,1,2\nsun,1,2,3\ncar,3,4,5\n", ("item", "0", "1", "2")),
        ("sun,5,,\ncar,1,4,3\n", ("column 1", "column 2", "column 3", "column 4")),
        ("sun\t5\t\ncar\t1\t4\n", ("column 1", "column 2", "column 3")),
        ("Subject:,S1,2024,\nthing,a,b,c\nsun,1,2,3\ncar,3,4,5\n", ("thing", "a", "b", "c")),
        ("a;b\nsun;1,5;2\ncar;3;4\n", ("column 1", "a", "b")),
    ],
)
def test_a_header_is_found_if_there_is_one(read, text, columns):
    table = read(text, optional_header=True)
    assert (table.columns, table.cells(columns[0])) == (columns, ["sun", "car"])


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("face,0.5,0.7\n01,0.1,0.4\n02,0.2,0.2\n", ["face", "01", "02"]),
        ("#1,0.5\n#2,0.1\n#3,0.2\n", ["#1", "#2", "#3"]),
        ("sun\tstimulus\t5\ncar\tbus\t3\n", ["sun", "car"]),
        ("stimulus,0.5,1.0\nsun,1,4\ncar,2,2\n", ["sun", "car"]),
    ],
)
def test_data_and_headers_that_resemble_each_other(read, text, labels):
    table = read(text, optional_header=True, expect=["stimulus"])
    assert table.cells(table.columns[0]) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thing,0,1,2\nsun,1,2,3\ncar,3,4,5\n", "could be the names of the columns or"),
        ("word,1,2\nsun,5,4\ncar,3,3\n", "could be the names"),
        ("ant,1,2,3,4\nbee,3,3,1,2\n", "could be the names"),
        ("thing,101,205,310\nsun,0.5,0.2,0.1\n", "could be the names"),
        ("sun\t5\ncar\t1\t4\nbus\t2\t3\n", "the row has 2 cells"),
    ],
)
def test_a_first_row_that_could_be_either_is_refused(read, text, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        table = read(text, optional_header=True)
        table.matrix(table.columns[1:])


@pytest.mark.parametrize("width", [2, 100])
@pytest.mark.parametrize(("name", "value"), [("stimulus", 1), ("stimulus", 0.5), ("word", 0.5)])
def test_the_labels_may_follow_numbered_columns(read, width, name, value):
    frame = pd.DataFrame(np.full((2, width), value)).assign(**{name: ["sun", "car"]})
    table = read(frame.to_csv(index=False), optional_header=True)
    assert table.cells(name) == ["sun", "car"]


def test_a_skipped_title_is_reported(tmp_path):
    (tmp_path / "t.csv").write_text(FORMS["title"])
    with collect_notes() as notes:
        read_table(tmp_path / "t.csv")
    assert "line 1: 'Events of run 1' was skipped" in notes[0][1]


def test_a_comma_in_a_label_is_no_decimal_mark(read):
    assert read("name;x\na, b;1.500\nc;12.250\n").numbers("x").tolist() == [1.5, 12.25]


def test_expected_names_tell_the_header_from_a_title(read):
    assert_clean(read("Events, run 1, final\n" + COMMAS, expect=("onset", "duration")))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["−3", "1e-3", "1 000"], [-3, 0.001, 1000]),
    ],
)
def test_numbers_are_read_by_the_tables_own_convention(read, cells, values):
    table = read("name\tx\n" + "".join(f"a\t{cell}\n" for cell in cells))
    assert table.numbers("x").tolist() == table.matrix(["x"])[:, 0].tolist() == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tx\nb\t1\nc\t2O\n", r"line 3, column 'x': '2O' is not a number"),
        ("a\tx\nb\t1_1\n", "'1_1' is not a number"),
        ("a\tx\nb\t1,234\n", "decimal or thousands"),
        ("a,x\nb,1\nc,2\nd,1,5\n", "line 4: the row has 3 cells"),
        ("a,y,x\nb,1,2\nc,2,3\nd,1\n", "line 4: the row has 2 cells"),
        ("w,y,x\nb,1,5,2\nc,2,5,3\n", "line 2: the row has 4 cells"),
        ("a\tx\n0.5\t1\t2\n1.5\t2\t3\n", "line 2: the row has 3 cells"),
        ("stimulus\tx\n5\t1\t2\n3\t2\t3\n", "line 2: the row has 3 cells"),
        ("onset\tx\n0\t2\t7\n10\t2\t8\n", "R's row names or the last column has no name"),
        ("a\tx\tx\nb\t1\t2\n", "more than one column 'x'"),
        ("a\txx\nb\t1\n", "no column 'x'. Did you mean 'xx'"),
        ('a\tx\n"b\t1\nc\t2\n', "line 2: a quotation mark"),
        ("a\tx\né\t1\n".encode("cp1252"), "line 2: this is not UTF-8"),
        (CLEAN.encode("utf-16"), 'not UTF-8.*not as "Unicode Text"'),
        (pickle.dumps([1]), "pickle"),
        ("\n \n", "no rows"),
        ("", "is empty"),
    ],
)
def test_faults_are_refused_with_their_place(read, content, message):
    with pytest.raises(InputError, match=rf"table\.tsv.*{message}"):
        read(content).matrix(["x"])


def test_damaged_and_absent_files_fail_only_their_own_unit(read, tmp_path):
    with pytest.raises(UnreadableError, match="truncated"):
        read(gzip.compress(CLEAN.encode())[:-12], "table.tsv.gz")
    with pytest.raises(UnreadableError, match="not a readable workbook"):
        read(CLEAN, "table.xlsx")
    with pytest.raises(UnreadableError, match="git lfs pull"):
        read("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "link.tsv").symlink_to(".git/annex/objects/nothing")
    with pytest.raises(UnreadableError, match="datalad get"):
        read_table(tmp_path / "link.tsv")


def test_an_endless_gzip_is_refused_in_little_memory(read):
    endless = gzip.compress(b"0\t" * 2**22) * 1000  # 8 GB
    tracemalloc.start()
    with pytest.raises(InputError, match="more than 1,024 MiB"):
        read(endless, "table.tsv.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * files.SMALL_BYTES


def test_a_large_gzip_within_the_limit_is_read(read, monkeypatch):
    monkeypatch.setattr(files, "SMALL_BYTES", 2**16)
    text = "x\ty\n" + "".join(f"{n}\t1\n" for n in range(50_000))
    assert read(gzip.compress(text.encode()), "t.tsv.gz").numbers("x").tolist() == [*range(50_000)]


def test_limits_on_rows_columns_and_workbooks(read, tmp_path):
    with pytest.raises(InputError, match="5,000,000 rows"):
        read("\n" * (sheets.MAX_ROWS + 1))
    with pytest.raises(InputError, match="2,000,000 columns"):
        read("0," * (sheets.MAX_COLUMNS + 1))
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(files.SMALL_BYTES + 1))
    with pytest.raises(InputError, match="when unpacked"):
        read_table(tmp_path / "t.xlsx")


def test_real_tables_agree_with_pandas(shared):
    data = shared / "data"
    paths = [*(data / "bids_samples").rglob("*.tsv"), *(data / "mitchell2008").glob("*.tsv")]
    assert len(paths) > 15
    for path in paths:
        table, frame = read_table(path), pd.read_csv(path, sep="\t")
        assert table.columns == tuple(frame.columns), path
        numeric = frame.select_dtypes("number")
        np.testing.assert_allclose(table.matrix(list(numeric)), numeric.to_numpy(float), 1e-11)


def test_pandas_is_not_imported(tmp_path):
    (tmp_path / "t.csv").write_text(COMMAS)
    code = (
        "import pathlib, sys; from voxlex_jobs.inputs.tables import read_table;"
        "read_table(pathlib.Path(sys.argv[1])).numbers('onset'); sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "t.csv"]).returncode == 0


LABELS = st.text("ab01 ,;'\"#é-", min_size=1, max_size=6).filter(
    lambda label: label == label.strip() and not label.startswith("# ")
)


@given(
    st.lists(st.tuples(LABELS, st.floats(-1e6, 1e6)), min_size=1, max_size=6),
    st.sampled_from("\t,;"),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    pd.DataFrame(rows, columns=["stimulus", "x"]).to_csv(path, sep=delimiter, index=False)
    table = read_table(path)
    assert list(zip(table.labels("stimulus"), table.numbers("x"), strict=True)) == rows


def test_one_column_beside_row_names_as_pandas_writes_it(tmp_path):
    pd.DataFrame({"size": [1.5, 2]}, index=["dog", "cat"]).to_csv(tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv")
    assert table.text(table.columns[0]) == ["dog", "cat"]
    assert table.numbers("size").tolist() == [1.5, 2]
