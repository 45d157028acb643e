"""The methods text, generated from the settings that ran, and its references."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tdamci_bids.inputs.registry import INPUT_FORMATS
from tdamci_bids.io.files import write_text
from tdamci_bids.learn.registry import MODEL_SPECS
from tdamci_bids.outputs.group_schema import AnalysisRecord
from tdamci_bids.report.templating import render_template

type Reference = dict[str, Any]  # BibTeX fields

_COLUMN_PHRASES = {"mean_fd": "mean framewise displacement", "current_study": "study phase"}


@dataclass(frozen=True)
class MethodsText:
    """Plain-text ``paragraphs``, and the ``references`` that they cite by BibTeX key."""

    paragraphs: list[str]
    references: dict[str, Reference]

    @property
    def reference_lines(self) -> list[str]:
        """One line per reference, in alphabetical order."""
        return sorted(
            f"{_format_citation(fields)}. {fields['title']}. {fields['journal']}. "
            f"doi:{fields['doi']}"
            for fields in self.references.values()
        )

    def write(self, path_stem: Path) -> None:
        """Write Markdown and BibTeX to ``path_stem`` with ``.md`` and ``.bib`` appended."""
        paragraphs = [text.replace("<", r"\<") for text in self.paragraphs]
        reference_list = "\n".join(f"- {line}" for line in self.reference_lines)
        blocks = ["## Methods", *paragraphs, "## References", reference_list]
        write_text(Path(f"{path_stem}.md"), "\n\n".join(blocks) + "\n")
        entries = []
        for key, fields in self.references.items():
            lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
            entries.append(f"@article{{{key},\n{lines}}}\n")
        write_text(Path(f"{path_stem}.bib"), "\n".join(entries))


def build_methods_text(
    processing: Mapping[str, Any], analysis: AnalysisRecord | None = None
) -> MethodsText:
    """Generate the methods text.

    Parameters
    ----------
    processing
        The result of `summarize_processing` for the scans.
    analysis
        The record of a group analysis, to add its paragraphs.
    """
    references: dict[str, Reference] = {}

    def format_citations(*keys: str) -> str:
        references.update({key: _load_references()[key] for key in keys})
        return "; ".join(_format_citation(references[key]) for key in keys)

    text = render_template(
        "participant_methods.txt",
        scans=processing,
        input_format=INPUT_FORMATS[processing["Settings"]["input_type"]],
        cite=format_citations,
    )
    if analysis:
        text += "\n\n" + render_template(
            "group_methods.txt",
            analysis=analysis,
            covariates=describe_columns(analysis, analysis["Covariates"]),
            has_motion_basis=analysis["HasMotionBasis"],
            strata=describe_strata(analysis),
            models=[MODEL_SPECS[name] for name in analysis["Request"]["Models"]],
            cite=format_citations,
        )
    paragraphs = [" ".join(block.split()) for block in text.split("\n\n") if block.strip()]
    return MethodsText(paragraphs, references)


def describe_columns(analysis: AnalysisRecord, columns: list[str]) -> list[str]:
    """Return the ``columns`` of the participants table as a sentence names them."""
    names = analysis["ColumnNames"] | _COLUMN_PHRASES
    return [names.get(column, column) for column in columns]


def describe_strata(analysis: AnalysisRecord) -> list[str]:
    """Return the names of the factors that define the strata of ``analysis``."""
    return ["repetition time", *describe_columns(analysis, analysis["StrataColumns"])]


@cache
def _load_references() -> dict[str, Reference]:
    """Read the bundled references by BibTeX key."""
    return tomllib.loads((Path(__file__).parent / "templates/references.toml").read_text("utf-8"))


def _format_citation(fields: Reference) -> str:
    """Format a reference's ``fields`` as ``Author et al. 2020``."""
    surnames = [name.partition(",")[0] for name in fields["author"].split(" and ")]
    if len(surnames) > 2 or "others" in surnames:
        return f"{surnames[0]} et al. {fields['year']}"
    return f"{' and '.join(surnames)} {fields['year']}"
