"""The figures by which preprocessing is checked."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from markupsafe import Markup
from PIL import Image as Raster

from tdamci_bids.array_types import FloatArray
from tdamci_bids.io.files import read_text, wrap_read_errors
from tdamci_bids.io.itk_transforms import read_affine
from tdamci_bids.io.nifti import read_volume
from tdamci_bids.io.npz import read_arrays
from tdamci_bids.io.tsv import MISSING
from tdamci_bids.outputs.image_writers import read_anatomy
from tdamci_bids.outputs.paths import TEMPLATE, AnatomyFiles
from tdamci_bids.outputs.readers import ScanDerivatives
from tdamci_bids.preprocess.image import Image, apply_affine
from tdamci_bids.preprocess.template import load_template
from tdamci_bids.report.colors import BLUE, GRAY, ORANGE, SKY, VERMILION, YELLOW
from tdamci_bids.report.participant.slices import (
    SliceGrid,
    compute_display_maximum,
    create_grayscale_raster,
    create_outline_raster,
)
from tdamci_bids.report.participant.svg import (
    WIDTH,
    Axes,
    Box,
    Canvas,
    LegendEntry,
    SvgFigure,
    compute_limits,
    create_heatmap,
)

_WHITE = "#FFFFFF"
_BLACK = "#000000"
_TISSUE_COLORS = {"brain": VERMILION, "white matter": SKY, "CSF": YELLOW}
_MOSAIC_COLUMNS = 7
_MOSAIC_ROWS = 3
_CARPET_LIMITS = (-2.5, 2.5)  # standard deviations
_MIN_FD_RANGE_MM = 0.5
_ORIENTATION_NOTE = "Coordinates are in MNI152 space, and left is on the left."


@dataclass(frozen=True)
class RegistrationTarget:
    """The mosaic of a T1w or of the template, and the outlines of its tissues."""

    name: str
    image: Raster.Image
    outlines: Raster.Image
    legend: list[LegendEntry]


def _build_target(
    name: str, mosaic: FloatArray, masks: Mapping[str, FloatArray]
) -> RegistrationTarget:
    """Render ``mosaic`` and the outlines of ``masks``, which are keyed by tissue."""
    colors = [_TISSUE_COLORS[tissue] for tissue in masks]
    outlines = create_outline_raster(list(masks.values()), colors)
    legend = [LegendEntry(f"{tissue} of the {name}", _TISSUE_COLORS[tissue]) for tissue in masks]
    return RegistrationTarget(name, create_grayscale_raster(mosaic), outlines, legend)


@cache
def _get_template_grid() -> SliceGrid:
    """Return the slices through the template's brain."""
    return SliceGrid.from_brain_mask(load_template().brain)


@cache
def _get_template_target() -> RegistrationTarget:
    """Return the template as a registration target."""
    template = load_template()
    sample_image = _get_template_grid().sample_image
    masks = {"brain": sample_image(template.brain), "white matter": sample_image(template.white)}
    return _build_target("template", sample_image(template.t1w), masks)


def _draw_mosaic(
    image: Raster.Image, outlines: Raster.Image, alternate_image: Raster.Image | None = None
) -> Markup:
    """Draw ``image`` under ``outlines``; the reader can flip it to ``alternate_image``."""
    canvas = Canvas()
    scale = WIDTH / image.width
    box = Box(0, 0, WIDTH, scale * image.height)
    canvas.draw_raster(box, image)
    if alternate_image:
        canvas.draw_raster(box, alternate_image, css_class="alternate")
    canvas.draw_raster(box, outlines)
    for label in _get_template_grid().labels:
        x = scale * label.column + 3
        canvas.draw_text(
            x, scale * label.row + 9, label.text, anchor="start", size=11, color=_WHITE
        )
    return canvas.render_svg(box.height)


def draw_anatomy_figures(files: AnatomyFiles) -> tuple[list[SvgFigure], RegistrationTarget]:
    """Draw the masks and the registration of the T1w in ``files``; return it as a target too."""
    anatomy = read_anatomy(files)
    grid = _get_template_grid()
    template = _get_template_target()
    to_t1w = partial(apply_affine, anatomy.from_mni)
    tissue_masks = (anatomy.brain, anatomy.white, anatomy.csf)
    masks = {
        tissue: grid.sample_image(anatomy.image.with_data(mask), to_t1w)
        for tissue, mask in zip(_TISSUE_COLORS, tissue_masks, strict=True)
    }
    target = _build_target("T1w", grid.sample_image(anatomy.image, to_t1w), masks)
    registered = target.image
    if anatomy.warp:
        registered = create_grayscale_raster(
            grid.sample_image(anatomy.image, anatomy.transform_points)
        )
    figures = [
        SvgFigure(
            "Brain and tissue masks",
            "The brain mask should follow the cortex. The white-matter and CSF masks give the "
            f"confounds, and should lie well inside their tissue. {_ORIENTATION_NOTE}",
            _draw_mosaic(target.image, target.outlines),
            target.legend,
        ),
        SvgFigure(
            "Registration of the T1w to the template",
            "The brain's surface and the corpus callosum should match; single gyri and enlarged "
            "ventricles will not.",
            _draw_mosaic(registered, template.outlines, template.image),
            template.legend,
            "Show the template",
        ),
    ]
    return figures, target


def draw_run_figures(
    scan: ScanDerivatives, region_names: Sequence[str], t1w: RegistrationTarget | None
) -> list[SvgFigure]:
    """Draw the registration, distortion correction, ROIs and motion of one run.

    Parameters
    ----------
    scan
        The run's outputs.
    region_names
        The names of the atlas's ROIs.
    t1w
        The T1w that the run was registered to; the template is shown without one.
    """
    target = t1w or _get_template_target()
    grid = _get_template_grid()
    to_bold = partial(apply_affine, read_affine(scan.files.get_transform_path(TEMPLATE)))
    reference = read_volume(scan.files.reference)
    mosaic = grid.sample_image(reference, to_bold)
    maximum = compute_display_maximum(mosaic)
    bold = create_grayscale_raster(mosaic, maximum)
    figures = []
    if correction := scan.metadata.get("DistortionCorrection"):
        uncorrected = bold
        corrected_mosaic = grid.sample_image(read_volume(scan.files.corrected_reference), to_bold)
        bold = create_grayscale_raster(corrected_mosaic, maximum)
        figures.append(
            SvgFigure(
                "Susceptibility distortion correction",
                f"The BOLD reference after correction ({correction['Method']}), which moved it by "
                f"up to {correction['MaxDisplacement']:.1f} mm. The orbitofrontal cortex and the "
                "temporal poles should fit the outlines better than before.",
                _draw_mosaic(bold, target.outlines, uncorrected),
                target.legend,
                "Show it before correction",
            )
        )
    figures.append(
        SvgFigure(
            f"Registration of the BOLD to the {target.name}",
            "The brain's surface and the bright ventricles should match the outlines. Signal "
            f"dropout above the eyes and the ear canals is normal. {_ORIENTATION_NOTE}",
            _draw_mosaic(bold, target.outlines, target.image),
            target.legend,
            f"Show the {target.name}",
        )
    )
    return [*figures, _draw_regions(scan, region_names, reference), _draw_motion(scan)]


def _read_columns(path: Path, names: Sequence[str]) -> dict[str, FloatArray]:
    """Read those of the numeric columns ``names`` that the table at ``path`` has."""
    header, *rows = csv.reader(read_text(path).splitlines(), delimiter="\t")
    with wrap_read_errors(path):
        cells = np.array(rows).reshape(len(rows), len(header))
        cells = np.where(cells == MISSING, "nan", cells)
        return {
            name: cells[:, header.index(name)].astype(float) for name in names if name in header
        }


def _draw_regions(
    scan: ScanDerivatives, region_names: Sequence[str], reference: Image
) -> SvgFigure:
    """Draw the ROIs of ``scan`` on axial slices of its ``reference``."""
    reference = reference.crop_to_mask(read_volume(scan.files.brain_mask).data > 0, 3)
    coordinates = _read_columns(scan.files.coverage, ("bold_x", "bold_y", "bold_z"))
    centers = reference.to_voxel_coordinates(np.column_stack(list(coordinates.values())))
    width, height, depth = reference.data.shape
    first, last = np.clip([np.nanmin(centers[:, 2]), np.nanmax(centers[:, 2])], 0, depth - 1)
    slice_indices = np.unique(np.linspace(first, last, _MOSAIC_COLUMNS * _MOSAIC_ROWS).round())

    canvas = Canvas()
    tile_width = WIDTH / _MOSAIC_COLUMNS
    units_per_mm = tile_width / (width * reference.voxel_size[0])
    units_per_voxel = units_per_mm * reference.voxel_size[:2]
    tile_height = height * units_per_voxel[1]
    maximum = compute_display_maximum(reference.data)
    radius = scan.metadata["Settings"]["radius"]
    missing_names = set(scan.metadata["MissingRegions"])
    for index, slice_index in enumerate(slice_indices.astype(int).tolist()):
        row, column = divmod(index, _MOSAIC_COLUMNS)
        box = Box(column * tile_width, row * tile_height, tile_width + 0.5, tile_height + 0.5)
        canvas.draw_raster(
            box, create_grayscale_raster(reference.data[:, ::-1, slice_index].T, maximum)
        )
        slice_center = apply_affine(
            reference.affine, np.array([width / 2, height / 2, slice_index])
        )
        label = f"z = {slice_center[2]:z.0f}"
        canvas.draw_text(box.left + 2, box.top + 8, label, anchor="start", size=10, color=_WHITE)
        distances = (centers[:, 2] - slice_index) * reference.voxel_size[2]
        for region in np.flatnonzero(np.abs(distances) < radius).tolist():
            name = region_names[region]
            canvas.draw_circle(
                box.left + (centers[region, 0] + 0.5) * units_per_voxel[0],
                box.top + (height - centers[region, 1] - 0.5) * units_per_voxel[1],
                units_per_mm * np.sqrt(radius**2 - distances[region] ** 2),
                VERMILION if name in missing_names else SKY,
                tooltip=name,
            )
    return SvgFigure(
        "ROIs on the BOLD",
        "The run's own slices, in its scanner coordinates. A parcel is marked at its center. Hover "
        "over an ROI for its name.",
        canvas.render_svg(np.ceil(len(slice_indices) / _MOSAIC_COLUMNS) * tile_height),
        [LegendEntry("ROI", SKY), LegendEntry("missing ROI", VERMILION)],
    )


def _draw_motion(scan: ScanDerivatives) -> SvgFigure:
    """Draw the framewise displacement and DVARS of ``scan`` above its carpet plots."""
    metrics = _read_columns(scan.files.confounds, ("framewise_displacement", "dvars"))
    carpets = read_arrays(scan.files.carpet)
    is_censored = np.isnan(carpets["after"]).all(axis=1)
    first_volume = scan.metadata["DroppedVolumes"]
    volume_indices = first_volume + np.arange(len(is_censored), dtype=float)
    x_limits = (volume_indices[0] - 0.5, volume_indices[-1] + 0.5)
    censoring = create_heatmap(np.where(is_censored, 1, np.nan)[None], (0, 1), (ORANGE, ORANGE))
    threshold = scan.metadata["Settings"]["fd_thresh"]

    canvas = Canvas()
    top = 8
    for name, values in metrics.items():
        is_displacement = name == "framewise_displacement"
        min_range = np.array([max(_MIN_FD_RANGE_MM, threshold) if is_displacement else 0])
        axes = Axes(canvas, Box(60, top, 925, 75), x_limits, compute_limits(values, min_range))
        canvas.draw_raster(axes.box, censoring, css_class="cells")
        canvas.draw_line(axes.to_points(volume_indices, values), BLUE)
        if is_displacement and threshold:
            canvas.draw_line(axes.to_points(np.array(x_limits), threshold), GRAY)
        axes.draw_y_axis("FD (mm)" if is_displacement else "DVARS")
        top += 90
    for name, carpet in carpets.items():
        voxels = carpet.T.astype(np.float32)
        voxels /= np.maximum(np.nanstd(voxels, axis=1, keepdims=True), 1e-9)
        axes = Axes(canvas, Box(60, top, 925, 130), x_limits, (0, 1))
        canvas.draw_rectangle(axes.box, ORANGE)
        heatmap = create_heatmap(voxels, _CARPET_LIMITS, (_BLACK, _WHITE))
        canvas.draw_raster(axes.box, heatmap, css_class="cells")
        canvas.draw_text(16, top + 65, f"{name} denoising", is_vertical=True)
        top += 136
    axes.draw_x_axis("volume of the input file, from 0")
    legend = [LegendEntry("censored volume", ORANGE)] if is_censored.any() else []
    if threshold:
        legend.append(LegendEntry("--fd-thresh", GRAY))
    return SvgFigure(
        "Motion and carpet plots",
        "Each row of a carpet plot is a brain voxel. Vertical stripes that coincide with motion "
        "should fade after denoising.",
        canvas.render_svg(top + 34),
        legend,
    )
