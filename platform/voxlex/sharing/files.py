"""Writing files for the user without harming any that are there."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from voxlex.problems import InputError, some


def write_safely(target: Path, write: Callable[[Path], object], *, force: bool) -> list[Path]:
    """Write aside, then move into place all the files that `write` made, or none of them."""
    if (target := target.expanduser()).is_dir():
        raise InputError(f"{target} is a folder. Name a file.")
    _require_free([target], force)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".voxlex-", dir=target.parent) as folder:
        write(Path(folder, target.name))
        made = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        places = [target.parent / path.relative_to(folder) for path in made]
        _require_free(places, force)
        for path, place in zip(made, places, strict=True):
            place.parent.mkdir(parents=True, exist_ok=True)
            path.replace(place)
    return places


def _require_free(paths: list[Path], force: bool) -> None:
    if not force and (taken := [path for path in paths if path.exists() or path.is_symlink()]):
        raise InputError(f"Nothing was written: {some(taken, 3)} exists. --force overwrites.")
