import re
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from PIL import Image

from voxlex.problems import InputError
from voxlex.summary import RunError
from voxlex_jobs.concepts import storage
from voxlex_jobs.concepts.context import Context
from voxlex_jobs.concepts.diagram import Diagram, stored_diagrams
from voxlex_jobs.concepts.drawing import draw, to_html
from voxlex_jobs.concepts.formats import write_cxt
from voxlex_jobs.concepts.job import Lattice
from voxlex_jobs.concepts.lattice import concept_lattice
from voxlex_jobs.concepts.layout import lay_out
from voxlex_jobs.concepts.read import ReadContext

# Figure 1 of Endres et al., with other names.
OBJECTS, ATTRIBUTES = ["dog", "owl", "leek", "drum", "pumpkin"], ["m0", "m1", "m2"]
CELLS = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1]], bool)


def steps(folder, cells=CELLS, **options):
    objects, attributes = (list(map(str, range(side))) for side in cells.shape)
    context = (
        Context(OBJECTS, ATTRIBUTES, cells)
        if cells is CELLS
        else Context(objects, attributes, cells)
    )
    write_cxt(context, folder / "c.cxt")
    return {
        "context": {"job": "read.context", "file": str(folder / "c.cxt")},
        "lattice": {"job": "lattice", "context": "@context", **options},
    }


def test_pinned_output(run, tmp_path):
    assert (ReadContext.version, Lattice.version) == (1, 1)
    workspace = run(steps(tmp_path, implications=True))
    context = workspace.table("context")
    assert list(context) == ["subject", "region", "object", "attribute", "present"]
    assert context["present"].tolist() == CELLS.ravel().tolist()
    assert context["object"].tolist() == np.repeat(OBJECTS, 3).tolist()
    assert context["attribute"].tolist() == ATTRIBUTES * 5
    table = workspace.table("lattice")
    assert table["intent"].tolist() == ["", "m0", "m1", "m2", "m1, m2", "m0, m1, m2"]
    assert table["extent"][2] == "leek, pumpkin"
    assert table["support"].tolist() == [5, 2, 2, 2, 1, 0]
    assert table["stability"].tolist() == [23 / 32, 0.75, 0.5, 0.5, 0.5, 1]
    assert table["own_objects"].tolist() == ["", "dog, owl", "leek", "drum", "pumpkin", ""]
    assert table["own_attributes"].tolist() == ["", "m0", "m1", "m2", "", ""]
    covers = workspace.table("lattice", "covers")[["upper", "lower"]].to_numpy().tolist()
    assert covers == [[0, 1], [0, 2], [0, 3], [1, 5], [2, 4], [3, 4], [4, 5]]
    basis = workspace.table("lattice", "implications")[["premise", "conclusion"]]
    assert basis.to_numpy().tolist() == [["m0, m1", "m2"], ["m0, m2", "m1"]]
    assert workspace.metrics("lattice")[["concepts", "edges"]].to_numpy().tolist() == [[6, 7]]


@pytest.mark.parametrize("options", [{}, {"min_support": 3}, {"covers": False}])
def test_many_tasks_and_chunks_equal_the_plain_function(run, tmp_path, monkeypatch, options):
    monkeypatch.setattr(storage, "CHUNK_BYTES", 1)
    cells = np.random.default_rng(0).random((150, 70)) < 0.16
    workspace = run(steps(tmp_path, cells, **options))
    plain = concept_lattice(cells, min_support=options.get("min_support", 0))
    stored = workspace.open("lattice").sel(region="all")
    assert len(plain) > 2048
    np.testing.assert_array_equal(stored["intent"], plain.intents())
    np.testing.assert_array_equal(stored["support"], plain.supports)
    np.testing.assert_array_equal(stored["stability"], plain.stability)
    if "covers" in options:
        assert np.isnan(workspace.metrics("lattice")["edges"]).all()
        assert "upper" not in stored
    else:
        np.testing.assert_array_equal(
            np.transpose([stored["upper"], stored["lower"]]), plain.covers
        )
    result = workspace.results("lattice").one()
    np.testing.assert_array_equal(
        storage.load_lattices(result)[0].lattice.extents(), plain.extents()
    )
    bare = xr.open_zarr(tmp_path / "workspace" / result.folder, consolidated=False)
    np.testing.assert_array_equal(bare["packed_intent"][0], plain.packed_intents)


@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (0, 3)])
def test_empty_contexts_have_one_concept(run, tmp_path, shape):
    workspace = run(steps(tmp_path, np.zeros(shape, bool), implications=True))
    assert workspace.table("lattice")["support"].tolist() == [shape[0]]
    assert workspace.open("lattice")["intent"].to_numpy().shape == (1, 1, shape[1])
    assert "C0" in to_html(*reversed(next(stored_diagrams(workspace.results("lattice")))))


@pytest.mark.parametrize(
    ("full", "min_support", "supports"),
    [(False, 0, [4, 0]), (False, 1, [4]), (True, 0, [4]), (True, 4, [4])],
)
def test_contexts_with_no_cross_or_every_cross(run, tmp_path, full, min_support, supports):
    workspace = run(steps(tmp_path, np.full((4, 3), full), min_support=min_support))
    assert workspace.table("lattice")["support"].tolist() == supports
    counts = workspace.metrics("lattice")[["concepts", "edges"]].to_numpy().tolist()
    assert counts == [[len(supports), len(supports) - 1]]


def test_refusals(run, tmp_path):
    with pytest.raises(RunError, match=r"more than 50,000 concepts.*min_support"):
        run(steps(tmp_path, ~np.eye(60, dtype=bool), max_concepts=50_000))
    with pytest.raises(InputError, match="only 5 objects"):
        run(steps(tmp_path, min_support=6))
    with pytest.raises(InputError, match="has contexts with 3"):
        run(steps(tmp_path, attributes=2))


def test_exports_and_thumbnails(run, cli, tmp_path):
    (tmp_path / "pictures").mkdir()
    for name in ("Dog", "leek"):
        Image.new("RGB", (200, 100), "red").save(tmp_path / f"pictures/{name}.png")
    run(steps(tmp_path, images=str(tmp_path / "pictures")))
    cli("export", "context", tmp_path / "again.cxt")
    assert (tmp_path / "again.cxt").read_text() == (tmp_path / "c.cxt").read_text()
    cli("export", "context", tmp_path / "cross.png")
    cli("export", "lattice", tmp_path / "lattice.svg")
    svg = ElementTree.parse(tmp_path / "lattice.svg")
    texts = {text.text for text in svg.findall(".//{*}text")}
    assert {"owl", "pumpkin", "C1: {m0}"} <= texts and "leek" not in texts
    assert len(svg.findall(".//{*}image")) == 2


def test_labels_and_what_pointing_lights_up():
    lattice = concept_lattice(CELLS)
    names = ['<script id="box-9">', "$5 & $6", *OBJECTS[2:]]
    assert Diagram.of(lattice, OBJECTS, ATTRIBUTES, labels="full").objects[2] == ["leek", "pumpkin"]
    diagram = Diagram.of(lattice, names, ATTRIBUTES)
    assert diagram.edges == list(map(tuple, lattice.covers))
    html = to_html(diagram, "<b>")
    assert "<script" not in html and "<b>" not in html and "$5 &amp; $6" in html
    lit = re.search(r":has\(\.box-2:hover\) :is\((.*?)\)", html)[1].split(",")
    assert lit == [".box-0", ".box-2", ".box-4", ".box-5", ".edge-0-2", ".edge-2-4", ".edge-4-5"]
    assert all(f'class="part {name[1:]}"' in html for name in lit)


def test_a_large_lattice_shows_its_most_stable_concepts():
    lattice = concept_lattice(np.random.default_rng(1).random((40, 8)) < 0.5)
    diagram = Diagram.of(lattice, list(map(str, range(40))), list("abcdefgh"), most=12)
    hidden = np.setdiff1d(np.flatnonzero(lattice.supports), diagram.numbers)
    assert lattice.stability[diagram.numbers[1:]].min() >= lattice.stability[hidden].max()
    texts = [text.get_text() for text in draw(diagram).axes[0].texts]
    assert f"The 12 most stable of {len(lattice)} concepts" in texts


def test_layout_untangles_and_keeps_boxes_apart():
    edges = [(0, 1), (0, 2), (0, 3), (1, 6), (2, 5), (3, 4), (1, 5), (4, 7), (5, 7), (6, 7), (0, 7)]
    widths = np.arange(10, 90, 10)
    layout = lay_out(widths, edges, gap=5)
    assert layout.crossings == 0
    for a in range(8):
        for b in range(a):
            if layout.layer[a] == layout.layer[b]:
                assert abs(layout.x[a] - layout.x[b]) >= (widths[a] + widths[b]) / 2 + 5 - 1e-9
