"""A workspace that voxlex 0.1.0 wrote, from a simulated study, opens whole in every later one."""

import shutil
from pathlib import Path

import pytest

from voxlex import Workspace


@pytest.fixture(params=["with its index", "without"])
def ws(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    if request.param == "without":
        (tmp_path / "catalog.sqlite").unlink()
    return Workspace(tmp_path)


def test_it_opens_whole(ws, tmp_path):
    assert ws.runs().name.tolist() == ["first"]
    assert len(ws.ls()) == 21
    for step in ws.ls().step:
        assert ws.open(step).load().data_vars, step
        assert ws.tables(step), step
    assert ws.open("betas").response.shape == (1, 3, 12, 296)
    rho = ws.query("select rho from rsa where region = 'temporal' and model = 'semantic'").rho
    assert rho.item() == pytest.approx(0.730174, abs=1e-6)
    assert len(ws.lineage("first:rsa")["files"]) == 18
    assert "Traceback" not in ws.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_it_is_undamaged(cli, ws):
    assert cli("verify", "--workspace", ws.storage.url)
