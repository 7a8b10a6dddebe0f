"""Each format is read back with the tool that users would use."""

import json

import openpyxl
import pandas as pd
import pytest
import toys
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image
from prov.model import ProvDerivation, ProvDocument, ProvEntity

from voxlex import InputError


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("t.tsv", lambda path: pd.read_csv(path, sep="\t")),
        ("t.tsv.gz", lambda path: pd.read_csv(path, sep="\t")),
        ("t.CSV", pd.read_csv),
        ("t.xlsx", pd.read_excel),
        ("t.parquet", pd.read_parquet),
    ],
)
def test_tables(run, toy, tmp_path, name, read):
    ws = run(toy)
    ws.export("mean", tmp_path / name)
    pd.testing.assert_frame_equal(read(tmp_path / name), ws.table("mean"))


def test_a_formula_stays_text(run, toy, tmp_path):
    toy["mean"]["sweep"] = {"label": ["=1+1", "@SUM(A1)", "-2+3", "-1.5", "01"]}
    ws = run(toy)
    ws.export("mean", tmp_path / "t.csv")
    labels = pd.read_csv(tmp_path / "t.csv", dtype=str).label.tolist()
    assert labels == ["'=1+1", "'@SUM(A1)", "'-2+3", "-1.5", "01"]
    ws.export("mean", tmp_path / "t.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"][1:]
    assert [(c.value, c.data_type) for c in cells] == [(t, "s") for t in ws.table("mean").label]


def test_netcdf(run, toy, tmp_path):
    ws = run(toy)
    ws.export("read", tmp_path / "a.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "a.nc"), ws.open("read"))


def test_a_sweep_over_numbers_and_text(run, toy, tmp_path):
    toy["scaled"]["sweep"] = {"factor": [1, "2"]}
    ws = run(toy)
    ws.export("mean", tmp_path / "t.parquet")
    assert pd.read_parquet(tmp_path / "t.parquet").factor.tolist() == ["1", "2"]
    for step in ("scaled", "mean"):
        ws.export(step, tmp_path / f"{step}.nc")
        assert xr.load_dataset(tmp_path / f"{step}.nc").factor.values.tolist() == ["1", "2"]


def test_a_swept_file_can_be_chosen(cli, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in (1, 2):
        (tmp_path / f"{number}.tsv").write_text(f"stimulus\tsize\ncat\t{number}\ndog\t5\n")
    run({"features": {"job": "read.features", "sweep": {"file": ["1.tsv", "2.tsv"]}}})
    cli("export", "features", "t.csv", "--where", "file=2.tsv")
    assert pd.read_csv("t.csv")["size"].tolist() == [2, 5]


@pytest.mark.parametrize("name", ["table", "figure", "force", "where", "self", "index"])
def test_a_label_may_have_an_options_name(cli, run, toy, tmp_path, name):
    run(toy)
    said = cli("export", "mean", tmp_path / "t.csv", "--where", f"{name}=1", status=1)
    assert f"not split by {name}" in said


def test_prov(run, toy, tmp_path):
    ws = run(toy)
    ws.export("mean", tmp_path / "p.prov.json")
    document = ProvDocument.deserialize(str(tmp_path / "p.prov.json"))
    entities = {str(entity.identifier) for entity in document.get_records(ProvEntity)}
    assert len(entities) == 7 + 3
    assert {f"sha256:{file['sha256']}" for file in ws.lineage("mean")["files"]} < entities
    assert len(list(document.get_records(ProvDerivation))) == 9
    ws.export("mean", tmp_path / "p.provn")
    assert (tmp_path / "p.provn").read_text().count("wasDerivedFrom") == 9


def test_figures_keep_their_labels_as_text(run, toy, tmp_path, monkeypatch):
    def figures(results):
        figure = Figure()
        figure.subplots().bar([results.tables()["means"].label[0]], [1])
        yield "A bar.", figure

    monkeypatch.setattr(toys.MEANS, "figures", figures)
    ws = run(toy, "mean.label=" + json.dumps(r"$\nonsense$ <b>"))
    for ending in ("svg", "pdf", "png"):
        ws.export("mean", tmp_path / f"f.{ending}")
    assert r"$\nonsense$ &lt;b&gt;" in (tmp_path / "f.svg").read_text()
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
    assert Image.open(tmp_path / "f.png").width > 1000
    ws.plot("mean").savefig(tmp_path / "own.png")
    with pytest.raises(InputError, match=r"1\. A bar"):
        ws.plot("mean", 2)


def test_nothing_is_overwritten_unless_asked(cli, run, toy, tmp_path, monkeypatch):
    def both(results, path):
        path.write_text("new")
        path.with_suffix(".side").write_text("new")

    monkeypatch.setattr(toys.MEANS, "exports", lambda: {".two": both})
    run(toy)
    side = tmp_path / "out/a.side"
    side.parent.mkdir()
    side.write_text("mine")
    assert "--force" in cli("export", "mean", tmp_path / "out/a.two", status=1)
    assert [(file.name, file.read_text()) for file in side.parent.iterdir()] == [("a.side", "mine")]
    cli("export", "mean", tmp_path / "out/a.two", "--force")
    assert side.read_text() == "new"
    assert ".parquet" in cli("export", "mean", tmp_path / "a.doc", status=1)
