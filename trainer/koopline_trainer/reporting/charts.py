"""Matplotlib figures in the reports' style, as images that need no file of their own."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

ACCENT = "#1f6f8b"
CONTRAST = "#c8622b"
MUTED = "#8a949e"
_INK = "#39434d"


@contextmanager
def chart_style() -> Iterator[None]:
    """Draw and export inside this, as a `with` block or a decorator: matplotlib reads styles as it goes."""
    with matplotlib.rc_context(
        {
            # Labels hold users' column names, in which a dollar sign is only a dollar sign.
            "text.parse_math": False,
            "text.usetex": False,
            "axes.formatter.use_mathtext": False,
            "axes.formatter.useoffset": False,
            "svg.fonttype": "none",
            "svg.hashsalt": "koopline",
            "font.size": 9,
            "text.color": _INK,
            "axes.labelcolor": _INK,
            "axes.edgecolor": MUTED,
            "xtick.color": _INK,
            "ytick.color": _INK,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlesize": 10,
            "axes.titlelocation": "left",
            "axes.prop_cycle": cycler(color=[ACCENT, CONTRAST, "#5b8c3e", "#7a5c99", MUTED]),
            "legend.frameon": False,
        }
    ):
        yield


def new_figure(width: float = 9.0, height: float = 3.2) -> Figure:
    """A figure of that many inches. Nine fill the page's width."""
    return Figure(figsize=(width, height), layout="constrained")


def inline_image(figure: Figure) -> str:
    """The figure as an address for `<img src>`. Pass `rasterized=True` to plots of thousands of points."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The SVG keeps text as text, so the browser draws the letters that matplotlib's font lacks.
        warnings.filterwarnings("ignore", message="Glyph .* missing from font")
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
