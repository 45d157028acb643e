"""Write the subject reports."""

import io
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from PIL import Image as Raster

from tdamci_bids.atlas import Atlas
from tdamci_bids.bids.atlases import get_atlas_path, read_output_atlas
from tdamci_bids.errors import OutputError, TdamciError
from tdamci_bids.io.files import wrap_read_errors, write_text
from tdamci_bids.outputs.paths import get_failure_figure_path
from tdamci_bids.outputs.readers import summarize_processing
from tdamci_bids.report.colors import VERMILION
from tdamci_bids.report.methods import build_methods_text
from tdamci_bids.report.participant.inputs import SubjectReportInputs
from tdamci_bids.report.participant.summary import RunSummary, build_run_table, summarize_run
from tdamci_bids.report.participant.svg import WIDTH, Box, Canvas, LegendEntry, SvgFigure
from tdamci_bids.report.participant.topology_figures import draw_topology_figures
from tdamci_bids.report.templating import render_template


class _RunSection(NamedTuple):
    """The part of a report that shows one run."""

    name: str
    atlas_label: str
    summary: RunSummary
    figures: list[SvgFigure]


def write_subject_reports(reports: Iterable[SubjectReportInputs]) -> None:
    """Write ``reports``; an error in one subject's files is raised after the others are written."""
    read_atlas = cache(read_output_atlas)
    errors = []
    for report in reports:
        try:
            write_text(report.report_path, _render_report(report, read_atlas))
        except OutputError:
            raise
        except TdamciError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _render_report(report: SubjectReportInputs, read_atlas: Callable[[Path], Atlas]) -> str:
    """Return the HTML of ``report``."""
    anatomy_figures = {}
    t1w_targets = {}
    if report.anatomies or any("Regressors" in scan.metadata for scan in report.scans):
        from tdamci_bids.report.participant import image_figures  # loads the imaging libraries
    for files in report.anatomies:
        figures, t1w_targets[files.name] = image_figures.draw_anatomy_figures(files)
        anatomy_figures[files.name] = figures

    runs = []
    for scan in report.scans:
        atlas = read_atlas(get_atlas_path(report.output_directory, scan.files.atlas))
        figures = []
        if "Regressors" in scan.metadata:
            t1w = t1w_targets.get(scan.metadata["T1w"] or "")
            figures += image_figures.draw_run_figures(scan, atlas.names, t1w)
        figures += draw_topology_figures(scan, atlas)
        runs.append(_RunSection(scan.name, scan.files.atlas, summarize_run(scan), figures))

    failures = [
        (
            name,
            message,
            _load_failure_figure(get_failure_figure_path(report.output_directory, name)),
        )
        for name, message in report.failures.items()
    ]
    return render_template(
        "subject.html",
        title=report.subject_id,
        stamp=report.compute_input_hash(),
        failures=failures,
        run_table=build_run_table(report.scans),
        anatomy_figures=anatomy_figures,
        runs=runs,
        methods=build_methods_text(summarize_processing(report.scans)) if report.scans else None,
    )


def _load_failure_figure(path: Path) -> SvgFigure | None:
    """Return the figure of a failed registration at ``path``, if there is one."""
    if not path.exists():
        return None
    with wrap_read_errors(path):
        content = path.read_bytes()
        width, height = Raster.open(io.BytesIO(content)).size
    canvas = Canvas()
    box = Box(0, 0, WIDTH, WIDTH * height / width)
    canvas.draw_image(box, content, "png")
    return SvgFigure(
        "The best registration that was found",
        "The image should fill the outline.",
        canvas.render_svg(box.height),
        [LegendEntry("brain of the registration target", VERMILION)],
    )
