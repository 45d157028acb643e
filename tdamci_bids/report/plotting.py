"""Colors, style and encoding that all figures share."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from tdamci_bids.report.colors import BLUE, GREEN, ORANGE, PURPLE, SKY, VERMILION

# Okabe and Ito's palette, then Tol's muted one.
_PALETTE = (
    *(BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, "#000000"),
    *("#882255", "#999933", "#332288"),
)

# Widths in inches: a figure for the screen alone, and a journal's double column of 180 mm.
WIDTH = 10.0
DOUBLE_COLUMN_WIDTH = 180 / 25.4

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "axes.titley": 1.0,  # automatic placement measures every tick label on every draw
    "axes.linewidth": 0.6,
    "legend.frameon": False,
    "text.parse_math": False,  # users' labels may contain dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "tdamci",
    "pdf.fonttype": 42,  # TrueType, which journals require
}


class EmbeddedFigure(NamedTuple):
    """A figure as a report shows it; ``uri`` is a data URI."""

    title: str
    caption: str
    uri: str
    is_collapsed: bool = False


def get_color(index: int) -> str:
    """Return the color of the group, network or model at ``index``."""
    return _PALETTE[index % len(_PALETTE)]


@contextmanager
def use_report_style(font_size: float = 9) -> Iterator[None]:
    """Draw in tdamci's style with text of ``font_size`` points, whatever the matplotlibrc says."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"font.size": font_size})
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        yield


def encode_vector(figure: Figure, image_format: str) -> bytes:
    """Render ``figure`` as ``svg`` or ``pdf``, with text as text and without a date."""
    if layout_engine := figure.get_layout_engine():  # savefig would draw twice for each format
        layout_engine.execute(figure)
        figure.set_layout_engine(None)
    content = io.BytesIO()
    metadata = {"Date" if image_format == "svg" else "CreationDate": None}
    figure.savefig(content, format=image_format, dpi=300, metadata=metadata)
    if image_format == "svg":
        return re.sub(rb'<path[^>]*? d="[^"]*"', _shorten_path, content.getvalue())
    return content.getvalue()


def _shorten_path(path: re.Match[bytes]) -> bytes:
    """Cut the coordinates of an SVG ``path`` to 0.01 points, which nearly halves its size."""
    return re.sub(rb"(?<=\.\d\d)\d+| (?=\n)", b"", path[0])


def encode_data_uri(content: bytes, subtype: str) -> str:
    """Return ``content`` as a data URI of the type ``image/<subtype>``."""
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"
