"""Draw the subject report's figures as inline SVG.

Matplotlib would take several times as long to draw a scan's figures as tdamci takes to compute it.
"""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from markupsafe import Markup, escape
from PIL import Image as Raster

from tdamci_bids.array_types import FloatArray
from tdamci_bids.report.colors import GRAY

WIDTH = 1000  # of every figure, in SVG units; about one CSS pixel each

_CHARACTER_WIDTH = 0.55  # relative to the font size
_JPEG_QUALITY = 88

type Range = tuple[float, float]


class Box(NamedTuple):
    """A rectangle in SVG units, from its top left corner."""

    left: float
    top: float
    width: float
    height: float


class LegendEntry(NamedTuple):
    """What one color of a figure means."""

    label: str
    color: str


class SvgFigure(NamedTuple):
    """A figure of the subject report; ``flip_label`` names its alternate image, if it has one."""

    title: str
    caption: str
    svg: Markup
    legend: Sequence[LegendEntry] = ()
    flip_label: str | None = None


def encode_raster(raster: Raster.Image, image_format: str = "png") -> bytes:
    """Encode ``raster`` as ``png`` or ``jpeg``."""
    content = io.BytesIO()
    raster.save(content, image_format, quality=_JPEG_QUALITY, compress_level=3)
    return content.getvalue()


def create_palette_raster(indices: np.ndarray, palette: np.ndarray) -> Raster.Image:
    """Return ``indices`` into ``palette: (n_colors, 3)`` as an image; index 0 is transparent."""
    raster = Raster.fromarray(np.ascontiguousarray(indices, np.uint8))
    raster.putpalette(palette.astype(np.uint8).tobytes())
    raster.info["transparency"] = 0
    return raster


def create_heatmap(values: FloatArray, limits: Range, colors: Sequence[str]) -> Raster.Image:
    """Map ``values`` within ``limits`` to a gradient through ``colors``; NaN is transparent."""
    anchors = parse_colors(colors)
    positions = np.linspace(0, len(anchors) - 1, 256)
    palette = np.array([np.interp(positions, range(len(anchors)), rgb) for rgb in anchors.T]).T
    levels = 1 + 254 * np.clip((values - limits[0]) / (limits[1] - limits[0]), 0, 1)
    return create_palette_raster(np.nan_to_num(levels), palette)


def parse_colors(colors: Sequence[str]) -> np.ndarray:
    """Convert hexadecimal ``colors`` to RGB values of shape ``(n_colors, 3)``."""
    return np.array([list(bytes.fromhex(color.removeprefix("#"))) for color in colors])


def truncate_text(text: str, max_width: float, font_size: float) -> str:
    """Shorten ``text`` to about ``max_width`` at ``font_size``, keeping both of its ends."""
    max_length = int(max_width / (_CHARACTER_WIDTH * font_size))
    if len(text) <= max_length:
        return text
    end_length = (max_length - 1) // 2
    return f"{text[:end_length]}\N{HORIZONTAL ELLIPSIS}{text[-end_length:]}"


def compute_ticks(limits: Range, max_count: int = 6) -> FloatArray:
    """Return at most about ``max_count`` round values within ``limits``."""
    low, high = limits
    min_step = (high - low) / max_count
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= min_step)
    return np.arange(math.ceil(low / step), math.floor(high / step) + 1) * float(step)


def compute_limits(*arrays: FloatArray) -> Range:
    """Return a range that includes zero and the finite values of ``arrays``, with a margin."""
    values = np.concatenate([np.zeros(1), *(array.ravel() for array in arrays)])
    values = values[np.isfinite(values)]
    return 1.05 * float(values.min()), 1.05 * float(values.max()) or 1.0


class Canvas:
    """Collects the elements of one SVG. Points have the shape ``(n_points, 2)``."""

    def __init__(self) -> None:
        self._elements: list[str] = []

    def draw_text(
        self,
        x: float,
        y: float,
        text: str,
        *,
        anchor: str = "middle",
        size: float = 12,
        color: str = "#1a1a1a",
        is_vertical: bool = False,
        tooltip: str | None = None,
    ) -> None:
        """Draw ``text``, centered vertically on ``y``; ``anchor`` is start, middle or end."""
        rotation = f' transform="rotate(-90 {x:.1f} {y:.1f})"' if is_vertical else ""
        title = f"<title>{escape(tooltip)}</title>" if tooltip else ""
        self._elements.append(
            f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size:g}" '
            f'fill="{color}"{rotation}>{escape(text)}{title}</text>'
        )

    def draw_line(self, points: FloatArray, color: str, *, width: float = 1) -> None:
        """Connect ``points`` in order; a point with NaN leaves a gap."""
        is_finite = np.isfinite(points).all(axis=1)
        is_connected = np.concatenate([[False], is_finite[:-1]])[is_finite]
        template = "".join(np.where(is_connected, "L%.1f %.1f", "M%.1f %.1f"))
        self._draw_path(template, points[is_finite], color, width)

    def draw_segments(
        self,
        starts: FloatArray,
        ends: FloatArray,
        color: str,
        *,
        width: float = 1,
        opacity: float = 1,
    ) -> None:
        """Draw a line from each of ``starts`` to the corresponding one of ``ends``."""
        template = "M%.1f %.1fL%.1f %.1f" * len(starts)
        self._draw_path(template, np.hstack([starts, ends]), color, width, opacity)

    def draw_dots(self, points: FloatArray, color: str, *, diameter: float = 4) -> None:
        """Draw a dot at each of ``points``."""
        self._draw_path("M%.1f %.1fh0" * len(points), points, color, diameter)

    def draw_circle(self, x: float, y: float, radius: float, color: str, *, tooltip: str) -> None:
        """Draw the outline of a circle, which shows ``tooltip`` under the pointer."""
        self._elements.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}" stroke="{color}" '
            f'fill="transparent"><title>{escape(tooltip)}</title></circle>'
        )

    def draw_rectangle(self, box: Box, color: str) -> None:
        """Fill ``box`` with ``color``."""
        self._elements.append(f'<rect {_format_box(box)} fill="{color}"/>')

    def draw_raster(self, box: Box, raster: Raster.Image, *, css_class: str = "") -> None:
        """Stretch ``raster`` over ``box``. A grayscale image is stored as JPEG, others as PNG."""
        image_format = "jpeg" if raster.mode == "L" else "png"
        self.draw_image(box, encode_raster(raster, image_format), image_format, css_class)

    def draw_image(self, box: Box, content: bytes, image_format: str, css_class: str = "") -> None:
        """Stretch the encoded image ``content`` over ``box``."""
        uri = f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
        self._elements.append(
            f'<image {_format_box(box)} class="{css_class}" preserveAspectRatio="none" '
            f'href="{uri}"/>'
        )

    def render_svg(self, height: float) -> Markup:
        """Return the drawing as an ``svg`` element of `WIDTH` by ``height``."""
        return Markup(f'<svg viewBox="0 0 {WIDTH} {height:.0f}">{"".join(self._elements)}</svg>')

    def _draw_path(
        self, template: str, coordinates: FloatArray, color: str, width: float, opacity: float = 1
    ) -> None:
        data = template % tuple(coordinates.ravel().tolist())
        self._elements.append(
            f'<path d="{data}" stroke="{color}" stroke-width="{width:g}" opacity="{opacity:.2g}"/>'
        )


@dataclass(frozen=True)
class Axes:
    """Maps data within ``x_limits`` and ``y_limits`` to ``box``."""

    canvas: Canvas
    box: Box
    x_limits: Range
    y_limits: Range

    def to_points(self, x: FloatArray | float, y: FloatArray | float) -> FloatArray:
        """Convert data coordinates, which are broadcast, to SVG points."""
        x_fractions = (np.atleast_1d(x) - self.x_limits[0]) / (self.x_limits[1] - self.x_limits[0])
        y_fractions = (np.atleast_1d(y) - self.y_limits[0]) / (self.y_limits[1] - self.y_limits[0])
        svg_x = self.box.left + x_fractions * self.box.width
        svg_y = self.box.top + (1 - y_fractions) * self.box.height
        return np.column_stack(np.broadcast_arrays(svg_x, svg_y))

    def draw_x_axis(self, label: str) -> None:
        """Draw the bottom axis, with ticks and ``label``."""
        ticks = compute_ticks(self.x_limits, max(4, int(self.box.width / 70)))
        points = self.to_points(ticks, self.y_limits[0])
        self.canvas.draw_line(self.to_points(np.array(self.x_limits), self.y_limits[0]), GRAY)
        self.canvas.draw_segments(points, points + np.array([0, 4]), GRAY)
        for tick, (x, y) in zip(ticks.tolist(), points.tolist(), strict=True):
            self.canvas.draw_text(x, y + 13, f"{tick:g}", size=11)
        left, top, width, height = self.box
        self.canvas.draw_text(left + width / 2, top + height + 29, label)

    def draw_y_axis(self, label: str) -> None:
        """Draw the left axis, with ticks and ``label``."""
        ticks = compute_ticks(self.y_limits, max(4, int(self.box.height / 35)))
        points = self.to_points(self.x_limits[0], ticks)
        self.canvas.draw_line(self.to_points(self.x_limits[0], np.array(self.y_limits)), GRAY)
        self.canvas.draw_segments(points, points - np.array([4, 0]), GRAY)
        for tick, (x, y) in zip(ticks.tolist(), points.tolist(), strict=True):
            self.canvas.draw_text(x - 7, y, f"{tick:g}", anchor="end", size=11)
        left, top, _, height = self.box
        self.canvas.draw_text(left - 44, top + height / 2, label, is_vertical=True)


def _format_box(box: Box) -> str:
    """Return ``box`` as SVG attributes."""
    return f'x="{box.left:.1f}" y="{box.top:.1f}" width="{box.width:.1f}" height="{box.height:.1f}"'
