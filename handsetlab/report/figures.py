"""One look for every figure."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
GREY = "#8a8f98"
INK = "#1c2330"

_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "grid.color": "#e6e8eb",
    "font.size": 10,
    "legend.frameon": False,
    # Users' names are text, even with dollar signs in them.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "handsetlab",
}


@contextmanager
def drawing(width_in: float = 8.0, height_in: float = 4.0) -> Iterator[Figure]:
    """A new figure, with our style in force while it is drawn on. No global state changes."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width_in, height_in), dpi=150, layout="constrained")


def render(figure: Figure) -> tuple[bytes, bytes]:
    """The figure as PNG and as SVG."""
    png, svg = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        # Laid out once here; savefig would do it again, with a dry run, for each format.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return png.getvalue(), svg.getvalue()
