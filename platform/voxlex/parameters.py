"""Types for a job's parameters: files, folders and other steps' results."""

import glob
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator, ValidationInfo, WithJsonSchema
from pydantic_core import CoreSchema, core_schema

from voxlex.problems import some
from voxlex.results import Results


@dataclass(frozen=True)
class Scope:
    """What a study's text refers to: its own folder, and its steps by name."""

    folder: Path
    step: Callable[[str], Results]


class Takes:
    """Marks a parameter as another step's result, of one of the named kinds.

    `patterns: Annotated[Results, Takes("patterns", "selection")]`
    """

    def __init__(self, *kinds: str) -> None:
        self.kinds = kinds

    def __get_pydantic_core_schema__(self, *_: Any) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(self._resolve)

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        return {
            "type": "string",
            "pattern": "^@",
            "format": " or ".join(f"@{k}" for k in self.kinds),
        }

    def _resolve(self, value: Any, info: ValidationInfo) -> Results:
        wanted = " or ".join(self.kinds)
        if not isinstance(value, Results):
            if not (isinstance(value, str) and value.startswith("@") and info.context):
                bare = isinstance(value, str) and re.fullmatch(r"[\w-]+", value)
                hint = f'. Did you mean "@{value}"?' if bare else ""
                raise ValueError(f'must name a step that gives {wanted}, as in "@NAME"{hint}')
            value = info.context.step(value[1:])
        if len(value) and value.kind not in self.kinds:
            raise ValueError(f"takes {wanted}, but step {value.step!r} gives {value.kind}")
        return value  # type: ignore[no-any-return]


def _matches(value: Any, info: ValidationInfo) -> list[Path]:
    """The paths that a name or glob stands for. A link to nothing still counts."""
    if not isinstance(value, str | Path) or not str(value):
        raise ValueError("must be a path, in quotes")
    folder = info.context.folder if info.context else Path.cwd()
    for text in dict.fromkeys([str(value), str(value).replace("\\", "/")]):
        pattern = Path(text).expanduser()
        if (folder / pattern).exists() or (folder / pattern).is_symlink():
            found = [str(pattern)]
        else:
            found = sorted(glob.glob(str(pattern), root_dir=folder, recursive=True))  # noqa: PTH207
        if found:
            return [_tidy(folder / path) for path in found]
    raise ValueError(f"nothing is at {folder / value}. Paths are relative to the study file")


def _tidy(path: Path) -> Path:
    """Absolute, but keeping the file's own name, which a DataLad link's target does not have."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _single(value: Any, info: ValidationInfo, *, folder: bool) -> Path:
    paths = _matches(value, info)
    if len(paths) > 1:
        raise ValueError(f"must match one path, not {some(path.name for path in paths)}")
    if paths[0].is_dir() != folder:
        raise ValueError(f"{paths[0]} is not a {'folder' if folder else 'file'}")
    return paths[0]


def _all_matches(value: Any, info: ValidationInfo) -> list[Path]:
    patterns = value if isinstance(value, list | tuple) else [value]
    return list(dict.fromkeys(path for pattern in patterns for path in _matches(pattern, info)))


def _entries(value: Any, info: ValidationInfo) -> Path | list[Path]:
    if not (paths := _all_matches(value, info)):
        raise ValueError("must name a folder or files")
    return paths[0] if len(paths) == 1 and paths[0].is_dir() else paths


def _files(value: Any, info: ValidationInfo) -> list[Path]:
    if not (files := [path for path in _all_matches(value, info) if not path.is_dir()]):
        raise ValueError('must match files; for those in a folder, write "FOLDER/*"')
    return files


def _path_type(name: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "format": name})


#: One file. Its content is part of the unit's key.
File = Annotated[Path, PlainValidator(lambda v, i: _single(v, i, folder=False)), _path_type("file")]

#: A glob or a list of them. Narrow it to the files that a unit reads.
Files = Annotated[
    list[Path],
    PlainValidator(_files),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}, "format": "files"}),
]

#: A folder is in no key: `plan` lists the files that each unit reads from it.
Folder = Annotated[
    Path, PlainValidator(lambda v, i: _single(v, i, folder=True)), _path_type("folder")
]

#: A folder, or a glob or list of the files and subfolders that count.
FolderOrEntries = Annotated[
    Path | list[Path],
    PlainValidator(_entries),
    WithJsonSchema(
        {"type": ["string", "array"], "items": {"type": "string"}, "format": "folder or files"}
    ),
]


def map_leaves(value: Any, change: Callable[[str, Any], Any], role: str = "") -> Any:
    """Rebuild nested parameters with `change(role, leaf)`, where a role is like `models.glove`."""
    if isinstance(value, BaseModel):
        value = value.__dict__
    prefix = f"{role}." if role else ""
    if isinstance(value, dict):
        return {k: map_leaves(v, change, f"{prefix}{k}") for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(v, change, f"{prefix}{n}") for n, v in enumerate(value)]
    return change(role, value)
