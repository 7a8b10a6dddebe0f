import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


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
