"""The demo finds what was planted, and touches every part of the platform on its way."""

import re

import pytest

from voxlex import Workspace
from voxlex.cli.main import invoke


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert invoke(["demo", str(folder)]) == 0
    return folder


def test_a_second_demo_computes_nothing_and_finds_the_truth(cli, folder):
    said = cli("demo", folder)
    assert " 0 computed" in said
    verdicts = re.findall(r"(yes|no) +(yes|no)$", said, re.M)
    assert len(verdicts) == 9
    assert all(found == planted for found, planted in verdicts)
    recovered = re.findall(r"^0\d +4 +4 +(\d)", said, re.M)
    assert recovered.count("4") >= 4
    assert {path.name for path in folder.iterdir()} == {"simulated", "workspace", "report.html"}


def test_every_step_opens_exports_and_reproduces(folder, tmp_path):
    ws = Workspace(folder / "workspace")
    for step in ws.ls().step:
        one = {"subject": "01"} if ws.results(step).values("subject") else {}
        assert ws.open(step).load().data_vars, step
        for ending in ("tsv", "nc"):
            ws.export(step, tmp_path / f"{step}.{ending}", **one)
        assert all(again.identical for again in ws.reproduce(step, **one)), step
