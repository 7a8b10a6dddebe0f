"""What a worker must have before it may compute for a run."""

import hashlib
import os
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import voxlex
from voxlex.problems import InputError
from voxlex.registry import find_job, installed
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.storage import Disk, Storage

SAMPLED_FILES = 8


@dataclass(frozen=True)
class Needs:
    """Made by `of` where the run starts, and compared with what a worker finds."""

    storage: Storage
    #: A file that only this workspace has, unlike another at the same path on a worker's disk.
    proof: str
    jobs: tuple[str, ...]
    software: tuple[tuple[str, str], ...]
    files: tuple[str, ...]

    @classmethod
    def of(cls, storage: Storage, jobs: dict[str, list[Path]]) -> "Needs":
        """From each job's input files. Of these, a few stand for the file systems they are on."""
        sample = {
            str(path): None
            for paths in jobs.values()
            for path in paths[:: -(-len(paths) // SAMPLED_FILES) or 1]
        }
        return cls(storage, "", tuple(jobs), tuple(_software(tuple(jobs)).items()), tuple(sample))

    def unmet(self) -> str:
        """Why this process cannot do the work; nothing if it can."""
        try:
            here = _software(self.jobs)
            seen = self._sees_proof()
        except (InputError, WorkspaceError, OSError) as error:
            return str(error)
        for name, wanted in self.software:
            if here.get(name) != wanted:
                return (
                    f"Its {name} is {here.get(name)}, and the study was started with {wanted}. "
                    "Install the same there, and start the worker again."
                )
        if not seen:
            return (
                f"It cannot see the workspace {self.storage.url}. Put the workspace on a file "
                "system that all workers mount at the same path, or on S3."
            )
        if isinstance(self.storage, Disk) and not os.access(self.storage.url, os.W_OK):
            return (
                f"It cannot write to the workspace {self.storage.url}. Run workers as a user who "
                "can, and do not mount it read-only."
            )
        if unseen := [file for file in self.files if not os.access(file, os.R_OK)]:
            return (
                f"It cannot read the input {unseen[0]}. Workers need the inputs at the same "
                "paths as the machine that starts the study."
            )
        return ""

    def _sees_proof(self) -> bool:
        try:
            # Unlike `exists`, this gets past what an NFS client remembers of a folder.
            self.storage.read(self.proof)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def require(self) -> None:
        """The guard of each task, for a worker that joined since the driver last looked."""
        if self not in _met:
            if reason := self.unmet():
                raise WorkspaceError(f"A worker was refused. {reason}")
            _met.add(self)


_met: set[Needs] = set()


def _software(jobs: tuple[str, ...]) -> dict[str, str]:
    """Versions first, since they make the clearer message."""
    versions = {f"version of the job {job}": str(find_job(job).version) for job in jobs}
    homes = (installed("jobs")[job].module.partition(".")[0] for job in jobs)
    return {
        "voxlex": str(voxlex.__version__),
        "Python": "{}.{}".format(*sys.version_info),
        **versions,
        **{f"code of {name}": _digest(name) for name in ("voxlex", "voxlex_catalog", *homes)},
    }


@cache
def _digest(package: str) -> str:
    """Two installations from git can share a version, and still give different results."""
    spec = find_spec(package)
    assert spec is not None
    folders = spec.submodule_search_locations or ()
    files = [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
    digest = hashlib.sha256()
    for file in files or [Path(str(spec.origin))]:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
