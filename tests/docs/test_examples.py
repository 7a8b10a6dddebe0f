"""The manual's examples run, its study files are valid, and its links lead somewhere."""

import json
import re
import shlex
import sys
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from voxlex import reference, registry

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    return [(language, code) for language, code in found if language in languages]


@pytest.mark.parametrize("page", ["quickstart.md", "catalog.md"])
def test_a_page_runs_from_top_to_bottom(cli, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks(ROOT / "docs" / page, "sh", "python", "toml"):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
        else:
            for program, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
                assert program == "voxlex"
                cli(*words)
    assert len(names["ws"].table("rsa")) > 0


def test_the_guide_adds_a_job_from_another_package(cli, run, tmp_path, monkeypatch):
    guide = dict(blocks(ROOT / "docs/extending.md", "python", "ini", "toml"))
    (tmp_path / "mylab.py").write_text(guide["python"])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mylab", raising=False)
    ((group, entries),) = tomllib.loads(guide["ini"])["project"]["entry-points"].items()
    for name, value in entries.items():
        monkeypatch.setitem(registry.installed("jobs"), name, EntryPoint(name, value, group))
    cli("simulate", tmp_path / "study", "--subjects", 2, "--runs", 3, "--stimuli", 8)
    study = tmp_path / "study/study.toml"
    study.write_text(study.read_text() + "\n" + guide["toml"])
    ws = run(study, "selected.patterns=@centred")
    betas = ws.open("betas").response
    centred = betas - betas.mean("stimulus")
    np.testing.assert_allclose(ws.open("centred").response, centred, atol=1e-4)
    assert "The responses to centre." in cli("jobs", "centre")


def test_every_study_in_the_manual_and_the_examples_fits_the_schema():
    schema = jsonschema.Draft202012Validator(json.loads(json.dumps(reference.study_schema())))
    texts = [code for page in PAGES for _, code in blocks(page, "toml") if "[steps." in code]
    texts += [file.read_text(encoding="utf-8") for file in ROOT.glob("examples/*.toml")]
    assert len(texts) > 5
    for text in texts:
        if 'job = "centre"' not in text:
            schema.validate(tomllib.loads(text))


def test_the_job_reference_is_current():
    ours = [job for job in reference.describe_jobs() if not job["job"].startswith("toy.")]
    page = (ROOT / "docs/jobs.md").read_text(encoding="utf-8")
    assert page.strip() == reference.markdown(ours), "run `make docs`"
    assert all(parameter["description"] for job in ours for parameter in job["parameters"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
