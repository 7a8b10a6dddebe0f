"""The style in which every kind's figures are drawn and saved."""

import io
from collections.abc import Iterable
from itertools import islice
from typing import Any

import matplotlib as mpl
import numpy as np
from cycler import cycler
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageOps

STYLE: dict[Any, Any] = {
    # A label such as `$5 and $10` is text, not a formula.
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # Okabe and Ito's colours, which people with any common colour blindness can tell apart.
    "axes.prop_cycle": cycler(
        color=["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#555555"]
    ),
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "voxlex",
}


def drawn(
    figures: Iterable[tuple[str, Figure]], most: int | None = None
) -> list[tuple[str, Figure]]:
    """Run a kind's generator of figures in the house style."""
    with mpl.rc_context(STYLE):
        return list(islice(figures, most))


def render(figure: Figure, format_: str, dpi: int = 300) -> bytes:
    buffer = io.BytesIO()
    with mpl.rc_context(STYLE):
        figure.savefig(buffer, format=format_, dpi=dpi, bbox_inches="tight")
    return buffer.getvalue()


def picture(figure: Figure, dpi: int) -> bytes:
    """As `render` gives a PNG, but drawn once and then trimmed, where `savefig` draws twice."""
    figure.set_dpi(dpi)
    with mpl.rc_context(STYLE):
        (canvas := FigureCanvasAgg(figure)).draw()  # type: ignore[no-untyped-call]
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]
    left, top, right, bottom = ink = ImageOps.invert(image).getbbox() or (0, 0, *image.size)
    # Something may have been drawn past the edge.
    if 0 in (left, top, image.width - right, image.height - bottom):
        return render(figure, "png", dpi)
    ImageOps.expand(image.crop(ink), dpi // 10, "white").save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def for_notebook(figure: Figure) -> Figure:
    """Ticks are made when a figure is first drawn, and Jupyter shows only figures of pyplot's."""
    with mpl.rc_context(STYLE):
        figure.draw_without_rendering()
    figure._repr_png_ = lambda: render(figure, "png", 110)  # type: ignore[attr-defined]
    return figure
