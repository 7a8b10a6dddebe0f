"""The file that marks a folder as a workspace, and says which format it has."""

import json

from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.manifest import FORMAT
from voxlex_catalog.storage import Storage

MARKER = "workspace.json"


def is_workspace(storage: Storage) -> bool:
    """Whether a workspace is here. One that a later voxlex wrote is refused."""
    try:
        found = int(json.loads(storage.read(MARKER))["format"])
    except FileNotFoundError:
        return False
    except (ValueError, KeyError, TypeError):
        raise WorkspaceError(
            f'{storage.url}/{MARKER} should hold {{"format": {FORMAT}}}. If it is not '
            "voxlex's file, choose another folder for the workspace."
        ) from None
    if found > FORMAT:
        raise WorkspaceError(
            f"{storage.url} has format {found}, and this voxlex reads up to {FORMAT}. "
            "Upgrade voxlex."
        )
    return True


def require_workspace(storage: Storage) -> None:
    if not is_workspace(storage):
        raise WorkspaceError(
            f"There is no workspace at {storage.url}. Name one with --workspace or "
            "VOXLEX_WORKSPACE, or make one with `voxlex run STUDY`."
        )


def create_workspace(storage: Storage) -> None:
    if not is_workspace(storage):
        storage.replace(MARKER, json.dumps({"format": FORMAT}).encode())
