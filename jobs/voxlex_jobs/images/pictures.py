"""Finding the stimuli's pictures in a folder, and reading them safely in grey."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os.path import commonpath
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex_jobs.inputs.files import damaged, require_content
from voxlex_jobs.inputs.labels import natural_key, repeated

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000
MAX_PICTURES = 1_000_000
MAX_PICTURED_STIMULI = 10_000

EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
# Pillow goes by content, and would hand PostScript to Ghostscript to be run.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
# Black drawings and white ones both show against this.
_BACKGROUND = 128


def find_pictures(images: Path | Sequence[Path]) -> dict[str, list[Path]]:
    """Each stimulus's pictures: the one named after it, or all in the subfolder named after it.

    `images` is their folder, or those of its entries that count.
    """
    if isinstance(images, Path):
        folder, entries = images, list(images.iterdir())
    else:
        folder, entries = Path(commonpath([path.parent for path in images])), list(images)
    found: list[tuple[str, list[Path]]] = []
    skipped = []
    for entry in filter(_is_visible, entries):
        paths = list(_files_in(entry))
        pictures = [path for path in paths if path.suffix.lower() in EXTENSIONS]
        skipped += [path for path in paths if path.suffix.lower() not in EXTENSIONS]
        skipped += [] if paths else [entry]
        if pictures:
            found.append((entry.name if entry.is_dir() else entry.stem, pictures))
    if skipped:
        names = some(sorted(path.relative_to(folder) for path in skipped))
        note("not a picture", f"{folder}: skipped, since they hold no picture: {names}.")
    if twice := repeated(stimulus for stimulus, _ in found):
        raise InputError(
            f"{folder} has several pictures or folders for {some(twice)}. "
            "Keep one of each, or put a stimulus's pictures together in its subfolder.",
            topic="repeated label",
        )
    if len(found) < 2:
        raise InputError(
            f"{folder} has pictures of {len(found)} stimuli, and a model needs at least two. Give "
            f"the folder with a picture ({', '.join(EXTENSIONS)}) or a subfolder for each.",
            topic="no pictures",
        )
    if len(found) > MAX_PICTURED_STIMULI or sum(len(paths) for _, paths in found) > MAX_PICTURES:
        raise InputError(
            f"{folder} is past the limits of {MAX_PICTURED_STIMULI:,} stimuli and "
            f"{MAX_PICTURES:,} pictures. Put the pictures of one stimulus in one subfolder.",
            topic="limit",
        )
    return dict(sorted(found, key=lambda pair: natural_key(pair[0])))


def picture_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    with _opened(path) as picture:
        return picture.size


def read_thumbnail(path: Path, *, side: int, trim: bool = False) -> NDArray[np.uint8]:
    """A picture in grey, resized to (side, side). `trim` first cuts off its plain border."""
    from PIL.Image import Resampling

    picture = _grey(path, least=None if trim else 4 * side)
    if trim:
        picture = picture.crop(_content_box(np.asarray(picture)))
    return np.asarray(picture.resize((side, side), Resampling.BICUBIC))


def read_grey(path: Path, *, longest: int) -> NDArray[np.uint8]:
    """A picture in grey, (height, width), shrunk if a side is over `longest` pixels."""
    from PIL.Image import Resampling

    picture = _grey(path, least=longest)
    picture.thumbnail((longest, longest), Resampling.BICUBIC, reducing_gap=None)
    return np.asarray(picture)


def _grey(path: Path, *, least: int | None) -> "Image":
    """As a viewer shows it: upright, and with transparent parts filled in."""
    from PIL import Image, ImageOps

    with _opened(path) as picture:
        # A JPEG can skip its colour, and detail beyond `least` pixels a side.
        picture.draft("L", None if least is None else (least, least))
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
            values = np.nan_to_num(np.asarray(picture, dtype=np.float64))
            white = next((top for top in (1, 255, 65535) if values.max() <= top), values.max())
            return Image.fromarray(np.rint(values.clip(0) * 255 / white).astype(np.uint8))
        if picture.has_transparency_data:
            colour = picture.convert("RGBA")
            ground = Image.new("L", picture.size, _BACKGROUND)
            return Image.composite(colour.convert("L"), ground, colour.getchannel("A"))
        return picture.convert("L")


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    require_content(path)
    try:
        with Image.open(path, formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield picture
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it.", topic="limit"
        ) from None
    except UnidentifiedImageError:
        raise damaged(path, "it is not a picture in a known format") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise damaged(path, error) from None


def _content_box(grey: NDArray[np.uint8]) -> tuple[int, int, int, int]:
    """Around all that differs from the edge's usual grey by more than JPEG's noise."""
    edge = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    content = (grey > edge + 12) | (grey < edge - 12)
    rows, columns = np.flatnonzero(content.any(axis=1)), np.flatnonzero(content.any(axis=0))
    if not len(rows):
        return 0, 0, grey.shape[1], grey.shape[0]
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def _files_in(entry: Path) -> Iterator[Path]:
    if entry.is_dir():
        for child in sorted(filter(_is_visible, entry.iterdir())):
            if not (child.is_symlink() and child.is_dir()):  # A link could lead in a circle.
                yield from _files_in(child)
    else:
        yield entry


def _is_visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name.lower() not in _CLUTTER
