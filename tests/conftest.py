import json
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
# Hypothesis also draws constants from whichever of our modules happen to be loaded, so its examples
# would depend on the order of the tests, whatever the seed. It has no setting for that. If a later
# version moves this function, `patch` fails; if it stops using it, test_conftest.py does.
mock.patch.object(providers, "_get_local_constants", lambda: providers._local_constants).start()

# A developer's own workspace and the lab's catalog are no place for tests.
for name in ("VOXLEX_WORKSPACE", "VOXLEX_CATALOG"):
    os.environ.pop(name, None)


def need(present, what):
    """Skip where something outside the project is absent, except in CI, which must have it."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference studies that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    need(folder.is_dir(), "the real data in ../shared")
    return folder


@pytest.fixture(scope="session")
def client():
    """One in-process cluster for all tests."""
    from voxlex.clusters.local import local_client

    with local_client(threads=2) as client:
        yield client


@pytest.fixture
def run(tmp_path, client):
    """Runs a study file, or a dict of steps, and gives the workspace.

    Calls in one test share that workspace. Its `last` is the latest run's summary.
    """
    from voxlex import Workspace

    workspace = Workspace(tmp_path / "workspace")

    def run(study, *overrides):
        study = {"steps": study} if isinstance(study, dict) else study
        workspace.last = workspace.run(study, client=client, overrides=overrides, progress=False)
        return workspace

    return run


@pytest.fixture
def toy(tmp_path):
    """Steps of the jobs in plugin/toys.py, over three subjects' files in `tmp_path / "data"`."""
    folder = tmp_path / "data"
    folder.mkdir()
    for subject in (1, 2, 3):
        lines = (f"{voxel} {voxel * subject}\n" for voxel in range(subject, subject + 5))
        (folder / f"0{subject}.txt").write_text("".join(lines))
    return {
        "read": {"job": "toy.read", "files": f"{folder}/*.txt"},
        "scaled": {"job": "toy.scale", "numbers": "@read"},
        "mean": {"job": "toy.mean", "numbers": "@scaled"},
    }


@pytest.fixture
def cli(tmp_path, capsys, monkeypatch):
    """Runs a command in this process, on `run`'s workspace, and gives what it printed.

    With `--json` that is parsed. `status` is the exit status to expect; with one other than 0,
    standard error is given as well.
    """
    from voxlex.cli.main import invoke

    monkeypatch.setenv("VOXLEX_WORKSPACE", str(tmp_path / "workspace"))

    def cli(*words, status=0):
        capsys.readouterr()
        found = invoke([str(word) for word in words])
        out, err = capsys.readouterr()
        assert found == status, out + err
        if "--json" in words and out:
            return json.loads(out)
        return out + err if status else out

    return cli
