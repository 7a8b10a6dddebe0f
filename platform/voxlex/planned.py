"""A unit in a plan: a result that can be asked about before it exists."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from voxlex.fingerprints import Fingerprints
from voxlex.job import Unit
from voxlex.parameters import map_leaves
from voxlex.plain import plain
from voxlex.problems import BlockedError, Faults, InputError, collect_notes
from voxlex.results import Result, Results
from voxlex_catalog.keys import content_key
from voxlex_catalog.manifest import Manifest, Recipe, Source, read_manifest
from voxlex_catalog.storage import Storage


class Planned(Result):
    """Travels to workers as a plain `Result`."""

    def __init__(self, storage: Storage, job: str, unit: Unit, prints: Fingerprints) -> None:
        super().__init__(storage, "", unit.job.gives, plain(unit.labels))
        self.unit, self._job, self._prints = unit, job, prints
        self.inputs: dict[str, Results] = {}
        self._files: dict[str, Path] = {}
        self._parameters = map_leaves(unit.job, self._encode)
        self._files |= {role: path for role, path in unit.files.items() if prints.look(path)}
        #: Whether the result is in the workspace already.
        self.stored = False
        self.problems: list[InputError] = []
        self.notes: list[tuple[str, str]] = []
        self._checked = False
        self.blocked = any(need.broken for need in self.needs())

    def _encode(self, role: str, value: Any) -> Any:
        if isinstance(value, Results):
            self.inputs[role] = value
            return {"input": role}
        if isinstance(value, Path):
            if not self._prints.look(value):
                return {"folder": role}
            self._files[role] = value
            return {"file": role}
        return plain(value)

    def needs(self) -> list["Planned"]:
        return [r for results in self.inputs.values() for r in results if isinstance(r, Planned)]

    @property
    def broken(self) -> bool:
        return self.blocked or bool(self.problems)

    @cached_property
    def keyed(self) -> bool:
        """Whether the key can be had without reading any large file."""
        hashed = all(path in self._prints.digests for path in self._files.values())
        return hashed and all(need.keyed for need in self.needs())

    @property
    def key(self) -> str:
        self._key = self._key or content_key(
            job=self._job,
            version=self.unit.job.version,
            parameters=self._parameters,
            labels=self.labels,
            details=plain(self.unit.details),
            # An unreadable file's unit is never stored, but it needs a key to be recorded under.
            files={r: self._prints.digests.get(p, str(p)) for r, p in self._files.items()},
            inputs=self._input_keys(),
        )
        return self._key

    def _input_keys(self) -> dict[str, list[str]]:
        return {role: [r.key for r in results] for role, results in self.inputs.items()}

    def check(self) -> None:
        """Run the job's check, once, and keep what it finds.

        With a broken input, the check gets as far as it can without that input's facts.
        """
        if self._checked:
            return
        self._checked, faults = True, Faults()
        with collect_notes() as self.notes:
            self.unit.facts = plain(faults.attempt(self.unit.job.check, self.unit) or {})
        self.blocked |= faults.blocked
        self.problems += faults.found
        self.check_files()

    def check_files(self) -> None:
        """Add the files that could not be hashed, and leave each fault to its first finder."""
        earlier = {str(problem) for need in self.needs() for problem in need.problems}
        own = [problem for problem in self.problems if str(problem) not in earlier]
        for path in self._files.values():
            if error := self._prints.errors.get(path):
                if any(str(path) in message for message in earlier):
                    own = [problem for problem in own if str(path) not in str(problem)]
                elif not any(str(path) in str(problem) for problem in own):
                    own.append(error)
        self.problems = own

    def recipe(self) -> Recipe:
        digests, states = self._prints.digests, self._prints.states
        return Recipe(
            key=self.key,
            job=self._job,
            version=self.unit.job.version,
            kind=self.kind,
            labels=self.labels,
            parameters=self._parameters,
            details=plain(self.unit.details),
            files={
                role: Source(path=str(path), sha256=digests.get(path, ""), bytes=states[path].size)
                for role, path in self._files.items()
            },
            inputs=self._input_keys(),
            facts=dict(self.unit.facts),
        )

    @property
    def manifest(self) -> Manifest:
        # Not kept, since a plan may hold a hundred thousand units.
        return read_manifest(self.storage, self.key)

    @property
    def job(self) -> str:
        return self._job

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self._parameters  # type: ignore[no-any-return]

    @property
    def details(self) -> Mapping[str, Any]:
        return self.unit.details

    @property
    def files(self) -> Mapping[str, Path]:
        return self._files

    @property
    def facts(self) -> Mapping[str, Any]:
        if self.stored and not self._checked:
            self.unit.facts, self._checked = self.manifest["facts"], True
        self.check()
        if self.broken:
            raise BlockedError
        return self.unit.facts

    def input(self, role: str) -> Results:
        return self.inputs[role]
