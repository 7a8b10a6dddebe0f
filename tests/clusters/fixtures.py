"""Fixtures that the tests of clusters, faults and conformance share."""

import pytest

from clusters.rig import Gate, Rig, write_toml
from voxlex import Workspace

__all__ = ["gate", "gated", "rig", "study", "ws"]


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def ws(tmp_path):
    """The workspace of `rig`, `run` and `cli`."""
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def study(tmp_path, toy):
    return write_toml(tmp_path / "study.toml", toy)


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.set("open")


@pytest.fixture
def gated(tmp_path, toy, gate):
    """The toy study with a gate after its first step: ten units in all."""
    held = {"job": "toy.gate", "numbers": "@read", "folder": gate.folder}
    steps = {"read": toy["read"], "held": held, "scaled": toy["scaled"] | {"numbers": "@held"}}
    return write_toml(tmp_path / "gated.toml", steps | {"mean": toy["mean"]})
