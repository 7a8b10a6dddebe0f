"""The report, as a browser sees it."""

import html
import io
import json
import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import toys
from matplotlib.figure import Figure
from PIL import Image

from clusters.rig import until
from conftest import need
from voxlex import Results, RunError, Workspace
from voxlex.clusters.helpers import Helpers, delegate
from voxlex.figures import picture, render
from voxlex.kind import first_rows
from voxlex.sharing.quality import outliers
from voxlex.sharing.studio import studio
from voxlex.sweeps import all_tables

NASTY = '<img src=x onerror="document.title=1"> {{ 7*7 }}'

# The report goes in a frame, since headless Chromium has no window as narrow as a phone.
PROBE = """<iframe width="{width}" srcdoc="{page}"></iframe><script>
onload = () => {{
  const page = frames[0].document;
  document.body.textContent = JSON.stringify({{
    title: page.title,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    headings: [...page.querySelectorAll("h2")].map(h => h.textContent),
    cells: [...page.querySelectorAll("#findings td")].map(cell => cell.textContent),
    images: [...page.images].map(image => image.naturalWidth),
    fetched: frames[0].performance.getEntriesByType("resource").length,
  }});
}};
</script>"""


def seen(report, width):
    chromium = shutil.which("chromium")
    need(chromium, "chromium")
    probe = report.with_name("probe.html")
    page = html.escape(report.read_text(encoding="utf-8"))
    probe.write_text('<meta charset="utf-8">' + PROBE.format(width=width, page=page), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync disable-dev-shm-usage dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    words = [f"--{flag}" for flag in flags.split()]
    words += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={report.parent}/profile"]
    shown = subprocess.run([chromium, *words, probe.as_uri()], capture_output=True, text=True)
    return json.loads(html.unescape(re.search("<body>(.*)</body>", shown.stdout, re.S)[1]))


def test_labels_stay_text(run, toy, tmp_path):
    report = run(toy, f"mean.label={json.dumps(NASTY)}").report(tmp_path / "report.html")
    page = seen(report, 1200)
    assert page["cells"][0] == NASTY
    assert page["title"] == "study: voxlex report"
    assert not page["images"]


def test_a_whole_study_opens_offline_and_fits_a_phone(cli, run, tmp_path):
    cli("simulate", tmp_path / "study", "--subjects", 2, "--runs", 3, "--stimuli", 12)
    report = run(tmp_path / "study/study.toml").report(tmp_path / "report.html")
    page = seen(report, 380)
    assert page["headings"][:3] == ["Findings", "Methods", "Quality control"]
    assert page["overflow"] == page["fetched"] == 0
    assert len(page["images"]) > 4 and all(page["images"])
    assert str(tmp_path) not in report.read_text(encoding="utf-8")


@pytest.mark.parametrize("rows", [1, 7, 1000])
def test_a_preview_is_the_start_of_each_table(tmp_path, rows):
    shutil.unpack_archive(Path(__file__).parents[1] / "catalog/format-1.zip", tmp_path)
    ws = Workspace(tmp_path)
    steps = ws.ls().drop_duplicates("kind").set_index("kind").step
    for step in steps[["selection", "rdms", "context", "lattice"]]:
        whole, preview = ws.tables(step), all_tables(ws.results(step), rows=rows)
        assert list(preview) == list(whole)
        for name, table in whole.items():
            pd.testing.assert_frame_equal(preview[name].head(rows + 1), table.head(rows + 1))


def test_a_preview_reads_few_units(run, toy):
    results = Results([*run(toy).results("read")] * 100)
    (table,) = first_rows(
        lambda some: {"t": pd.DataFrame({"key": list(some)})}, results, 9
    ).values()
    assert 9 < len(table) <= 40


@pytest.mark.parametrize("place", [0.5, 0.99], ids=["inside", "past the edge"])
def test_a_picture_is_trimmed_and_never_cut(place):
    figure = Figure()
    figure.text(place, 0.5, "W" * 10)
    ours, theirs = (
        Image.open(io.BytesIO(png)) for png in (picture(figure, 100), render(figure, "png", 100))
    )
    assert ours.size == pytest.approx(theirs.size, abs=8)


def test_failures_exclusions_and_outliers_are_shown(run, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(toys.NUMBERS, "quality", ("voxels",))
    for subject in range(4, 9):
        shutil.copy(tmp_path / "data/01.txt", tmp_path / f"data/0{subject}.txt")
    (tmp_path / "data/09.txt").write_text("1 1\n")
    (tmp_path / "data/10.txt").write_text("")
    toy["read"]["exclude"] = {"02": "fell asleep"}
    with pytest.raises(RunError):
        run(toy)
    text = Workspace(tmp_path / "workspace").report(tmp_path / "r.html").read_text(encoding="utf-8")
    assert "This run is incomplete" in text
    assert "Failed for subject 10" in text
    assert "fell asleep" in text
    assert re.findall(r'<td>(\d+)</td><td class="n"><mark>', text) == ["09"]


def test_a_report_replaces_only_a_report(cli, run, toy, tmp_path):
    run(toy)
    for _ in range(2):
        cli("report", tmp_path / "report.html")
    assert "Sums were averaged (Toy 2000)." in (tmp_path / "report.html").read_text("utf-8")
    (tmp_path / "mine.html").write_text("mine")
    assert "--force" in cli("report", tmp_path / "mine.html", status=1)


def test_outliers():
    assert outliers([1.0, 1.1, 0.9, 1.05, 3.0]) == [False] * 4 + [True]
    assert not any(outliers([1.0, 1.1, 3.0]))
    assert not any(outliers([2.0] * 9))


def test_a_helper_draws_what_this_process_would(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "catalog/format-1.zip", tmp_path)
    results = Workspace(tmp_path).results("rsa")
    with studio(steps=0) as drawer:
        here = drawer.step(results).result()
    with closing(Helpers()) as helpers, studio(steps=0) as drawer:
        helpers.grow(1)
        until(lambda: delegate(os.getpid) != os.getpid())
        assert drawer.step(results).result() == here
    assert here.pictures
