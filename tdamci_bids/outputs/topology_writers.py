"""Write one scan's ROI time series, diagrams and matrices."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.io.files import write_bytes, write_json
from tdamci_bids.io.tsv import format_rows, write_blocks
from tdamci_bids.outputs.number_format import format_matrix
from tdamci_bids.outputs.paths import ScanFiles
from tdamci_bids.topology.record import ScanTopology

_DIGITS = 9
_TIMESERIES_DIGITS = 10
_INDEX_DIGITS = 12

_RIPS_COLUMNS = {
    "region": "The ROI's index in the atlas table. A missing ROI has no rows.",
    "dimension": "The homology dimension: 0, 1 or 2.",
    "birth": "The edge length at which the class appears, in the units of the scaled series.",
    "death": "The edge length at which it vanishes; inf for the one component that remains.",
}
_GRAPH_COLUMNS = {
    "network": "The network whose positive graph is filtered.",
    "dimension": "0 for components (Dg0), 1 for loops (ExDg1, where birth >= death).",
    "birth": "A partial correlation.",
    "death": "A partial correlation; inf for a component that never dies.",
    "closed_death": "death, with a never-dying component closed at its heaviest edge.",
}
_MATRIX_DESCRIPTIONS = {
    "wasserstein": "Wasserstein distances between the ROIs' Rips diagrams.",
    "partialcorrelation": "Partial correlations within each network, where they and Pearson's "
    "are positive; 0 where there is no edge.",
}


def write_topology(
    files: ScanFiles, atlas: Atlas, timeseries: FloatArray, topology: ScanTopology
) -> list[Path]:
    """Write ``timeseries: (n_volumes, n_regions)`` and its ``topology``; return the paths."""
    _write_matrix(files.series, atlas.names, timeseries, _TIMESERIES_DIGITS)
    matrices = {
        files.get_wasserstein_path(dimension): matrix
        for dimension, matrix in enumerate(topology.wasserstein)
    }
    matrices[files.graph] = topology.graph
    for path, matrix in matrices.items():
        _write_matrix(path, atlas.names, matrix, _DIGITS)

    labels = []
    diagrams = []
    for column, region_diagrams in topology.rips.items():
        labels += [(atlas.indices[column], dimension) for dimension in range(len(region_diagrams))]
        diagrams += region_diagrams
    row_labels = np.repeat(labels, [len(diagram) for diagram in diagrams], axis=0)
    bars = np.column_stack([row_labels, np.concatenate(diagrams)])
    digits = (_INDEX_DIGITS, _INDEX_DIGITS, _DIGITS, _DIGITS)
    _write_matrix(files.rips, list(_RIPS_COLUMNS), bars, digits)

    graph_blocks = []
    for network, (components, closed_components, loops) in topology.graph_persistence.items():
        graph_blocks.append(((network, 0), np.column_stack([components, closed_components[:, 1]])))
        graph_blocks.append(((network, 1), loops[:, [0, 1, 1]]))
    write_blocks(files.graph_diagrams, list(_GRAPH_COLUMNS), graph_blocks)
    return [files.series, *matrices, files.rips, files.graph_diagrams]


def _write_matrix(
    path: Path, header: Sequence[str], values: FloatArray, digits: int | Sequence[int]
) -> None:
    """Write ``values`` with ``digits`` significant digits below ``header``."""
    write_bytes(path, format_rows([header]).encode() + format_matrix(values, digits))


def write_shared_sidecars(output_directory: Path) -> None:
    """Describe the tables at the top of ``output_directory``, from where every scan inherits."""
    for filtration, columns in (("rips", _RIPS_COLUMNS), ("graph", _GRAPH_COLUMNS)):
        descriptions = {column: {"Description": text} for column, text in columns.items()}
        write_json(output_directory / f"desc-{filtration}_diagrams.json", descriptions)
    layout = " Rows are in the order of the columns; n/a is a missing ROI or pair."
    for measure, text in _MATRIX_DESCRIPTIONS.items():
        write_json(output_directory / f"meas-{measure}_relmat.json", {"Description": text + layout})
