"""The group report, with its figures as files."""

from collections.abc import Iterator
from pathlib import Path

from tdamci_bids.bids.entities import encode_file_name
from tdamci_bids.io.files import write_bytes, write_text
from tdamci_bids.io.tsv import write_rows
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.outputs.group_schema import ContrastRecord
from tdamci_bids.report.elements import Table
from tdamci_bids.report.group.caveats import list_caveats
from tdamci_bids.report.group.cohort import build_cohort_elements
from tdamci_bids.report.group.distances import build_distance_elements
from tdamci_bids.report.group.effects import build_effect_elements
from tdamci_bids.report.group.elements import ReportElement
from tdamci_bids.report.group.findings import describe_findings, format_heading
from tdamci_bids.report.group.models import build_model_elements
from tdamci_bids.report.group.quality import build_quality_table
from tdamci_bids.report.group.statistics import (
    build_reliability_elements,
    build_statistics_elements,
)
from tdamci_bids.report.group.topology import build_topology_elements
from tdamci_bids.report.methods import build_methods_text
from tdamci_bids.report.plotting import (
    EmbeddedFigure,
    encode_data_uri,
    encode_vector,
    use_report_style,
)
from tdamci_bids.report.templating import render_template

JOURNAL_FONT_SIZE = 7  # points


def write_group_report(files: GroupFiles) -> None:
    """Write ``report.html`` and ``figures/`` from the stored analysis in ``files``."""
    analysis = StoredAnalysis(files)
    record = analysis.record
    summary = analysis.tables.get("summary")
    # The omnibus contrast has the most classes, and comes first.
    contrasts = sorted(record["Contrasts"], key=lambda contrast: len(contrast["Sides"]) <= 2)
    section_elements = [
        ("Subjects", build_cohort_elements(analysis)),
        *((format_heading(c), _build_contrast_elements(analysis, c)) for c in contrasts),
        ("Reliability", build_reliability_elements(analysis)),
        ("Topology", build_topology_elements(analysis)),
        ("QC", iter([build_quality_table(analysis)])),
    ]
    with use_report_style(JOURNAL_FONT_SIZE):
        sections = [
            (heading, [_write_element(element, files.figures) for element in elements])
            for heading, elements in section_elements
        ]
    html = render_template(
        "group.html",
        title=f"Group analysis: {record['Analysis']}".removesuffix(": group"),
        stamp=record["MadeFrom"],
        findings=[] if summary is None else describe_findings(summary, record),
        caveats=list_caveats(analysis),
        sections=[(heading, elements) for heading, elements in sections if elements],
        methods=build_methods_text(record["Processing"], record),
    )
    write_text(files.report, html)


def _build_contrast_elements(
    analysis: StoredAnalysis, contrast: ContrastRecord
) -> Iterator[ReportElement]:
    """Yield the section of one ``contrast``."""
    file_prefix = encode_file_name(contrast["Name"].replace(" ", "_"))
    yield from build_statistics_elements(analysis, contrast["Name"], file_prefix)
    yield from build_effect_elements(analysis, contrast, file_prefix)
    yield from build_distance_elements(analysis, contrast, file_prefix)
    yield from build_model_elements(analysis, contrast, file_prefix)


def _write_element(element: ReportElement, directory: Path) -> Table | EmbeddedFigure:
    """Write a chart to ``directory`` as SVG, PDF and TSV, and return ``element`` for embedding."""
    if isinstance(element, Table):
        return element
    svg = encode_vector(element.figure, "svg")
    write_bytes(directory / f"{element.name}.svg", svg)
    write_bytes(directory / f"{element.name}.pdf", encode_vector(element.figure, "pdf"))
    data = element.data
    write_rows(directory / f"{element.name}.tsv", list(data), data.itertuples(index=False))
    uri = encode_data_uri(svg, "svg+xml")
    return EmbeddedFigure(element.title, element.caption, uri, element.is_collapsed)
