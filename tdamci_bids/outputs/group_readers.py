"""Read a stored group analysis."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from tdamci_bids.atlas import Atlas
from tdamci_bids.bids.atlases import get_atlas_path, read_output_atlas
from tdamci_bids.errors import EmptySelectionError
from tdamci_bids.io.tsv import read_output_table
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.outputs.group_schema import AnalysisRecord

# Columns that stay text even if they look like numbers; a missing value stays "n/a".
TEXT_COLUMNS = (
    *("contrast", "question", "model", "versus", "filtration", "network", "dimension", "region"),
    *("participant_id", "session", "run", "scan", "group", "reason", "stratum", "measure", "kind"),
    *("detail", "more_variable_group"),
)


@dataclass(frozen=True)
class StoredAnalysis:
    """The record and the tables of the analysis in ``files``, each read at its first use."""

    files: GroupFiles

    @cached_property
    def record(self) -> AnalysisRecord:
        """The content of ``analysis.json``."""
        if not self.files.manifest.path.exists() or "Unfinished" in self.files.read_record():
            raise EmptySelectionError(
                f"{self.files.directory}: holds no finished analysis; run the group level first"
            )
        return self.files.read_record()

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The result tables by name. An analysis of format 1 lacks the later ones."""
        paths = [self.files.directory / name for name in self.record["Outputs"]]
        return {
            path.stem: read_output_table(path, TEXT_COLUMNS)
            for path in paths
            if self._is_result_table(path)
        }

    @cached_property
    def features(self) -> pd.DataFrame | None:
        """The table ``features.tsv.gz``; None for an analysis of format 1."""
        if self.files.features.name not in self.record["Outputs"]:
            return None
        return read_output_table(self.files.features, TEXT_COLUMNS)

    @cached_property
    def atlas(self) -> Atlas:
        """The whole atlas, including ROIs that the analysis dropped."""
        return read_output_atlas(get_atlas_path(self.files.output_directory, self.record["Atlas"]))

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """The included subjects, in the order of the matrices, with their phenotypes as text."""
        participants = self.tables["participants"]
        subjects = participants[participants["included"]].reset_index(drop=True)
        columns = read_output_table(self.files.phenotypes).columns
        phenotypes = read_output_table(self.files.phenotypes, columns)
        return subjects.join(phenotypes.drop(columns=subjects.columns, errors="ignore"))

    def get_contrast_rows(self, table_name: str, contrast: str) -> pd.DataFrame:
        """Return the rows of the table ``table_name`` that belong to ``contrast``."""
        table = self.tables[table_name]
        return table[table["contrast"] == contrast]

    def _is_result_table(self, path: Path) -> bool:
        """Return whether the output file ``path`` belongs in `tables`."""
        return path == self.files.get_table_path(path.stem) and path != self.files.phenotypes
