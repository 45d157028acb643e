"""The figure of a failed registration."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.io.files import write_bytes
from tdamci_bids.preprocess.registration.errors import RegistrationError
from tdamci_bids.report.colors import VERMILION


@contextmanager
def plot_on_registration_error(path: Path) -> Iterator[None]:
    """Draw the best result of a `RegistrationError` to ``path``, and name it in the error."""
    try:
        yield
    except RegistrationError as error:
        write_bytes(path, _draw_failed_registration(error))
        raise InvalidDataError(f"{error}. The best registration is shown in {path}") from error


def _draw_failed_registration(error: RegistrationError) -> bytes:
    """Return a PNG of the image of ``error`` under the outline of its target."""
    from PIL import ImageDraw

    from tdamci_bids.report.participant import slices
    from tdamci_bids.report.participant.svg import encode_raster

    grid = slices.SliceGrid.from_brain_mask(error.outline)
    outline = slices.create_outline_raster([grid.sample_image(error.outline)], [VERMILION])
    background = slices.create_grayscale_raster(grid.sample_image(error.image))
    raster = background.resize(outline.size).convert("RGBA")
    raster.alpha_composite(outline.convert("RGBA"))
    drawing = ImageDraw.Draw(raster)
    for label in grid.labels:
        corner = (slices.OUTLINE_SCALE * label.column + 4, slices.OUTLINE_SCALE * label.row + 2)
        drawing.text(corner, label.text, fill="white", font_size=16)
    return encode_raster(raster)
