"""The claims about the models: their multiple-comparison correction, and their summary rows.

``prediction`` is the primary question, with a family-wise error rate of 5 % over the contrasts.
The other questions are gated by it, so they add no false finding where nothing is predictable.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tdamci_bids.group.metrics import Row
from tdamci_bids.group.steps import ResultTable
from tdamci_bids.learn.registry import REFERENCE_BASELINE, list_primary_labels
from tdamci_bids.stats.permutations import correct_holm

# The model of the graph filtration that each model of the Rips filtration is compared with.
RIPS_VERSUS_GRAPH = {"cnn": "stack", "linear-rips": "linear-graph"}

# This model adds topology to connectivity, so it is the one that can show a gain over the latter.
_GAIN_MODEL = "fusion"
_LABEL_COLUMNS = ("model", "filtration", "network", "dimension")


def select_primary_rows[T: Mapping[str, Any]](rows: Iterable[T]) -> list[T]:
    """Return, for each contrast, the one of ``rows`` whose model has the lowest primary rank."""
    ranks = {labels: rank for rank, labels in enumerate(list_primary_labels())}
    candidates_by_contrast: dict[str, dict[int, T]] = {}
    for row in rows:
        rank = ranks.get((row["model"], row["filtration"], row["network"]))
        if rank is not None:
            candidates_by_contrast.setdefault(row["contrast"], {})[rank] = row
    return [candidates[min(candidates)] for candidates in candidates_by_contrast.values()]


def add_corrected_p_values(rows: Sequence[Row]) -> None:
    """Set ``p_corrected`` in the metric ``rows`` of all contrasts.

    The primary rows are one family, and all other rows are a second. A p value is a doubled
    one-sided one, so each family has a false-positive rate of at most 2.5 %.
    """
    primary_rows = select_primary_rows(rows)
    other_rows = [row for row in rows if not any(row is primary for primary in primary_rows)]
    for family in (primary_rows, other_rows):
        corrected = correct_holm(np.array([row["p"] for row in family]))
        for row, p_corrected in zip(family, corrected.tolist(), strict=True):
            row["p_corrected"] = p_corrected


def build_prediction_summary_rows(tables: Mapping[str, ResultTable]) -> list[Row]:
    """Return the rows of summary.tsv for the models in ``tables``.

    The questions are ``prediction`` (the primary model's adjusted AUC or partial correlation),
    ``topology_gain`` (a model with topology minus the baseline ``conventional``) and
    ``rips_vs_graph``. The last two are differences in that metric, with two-sided p values.
    """
    metric_rows = [*tables["classification"].rows, *tables["regression"].rows]
    predictions = [
        _build_row(row, "prediction", "auc_adjusted" if "auc" in row else "r_adjusted", "p")
        | {"p_corrected": row["p_corrected"], "n": row["n"]}
        for row in select_primary_rows(metric_rows)
    ]
    comparisons = list(tables["comparisons"].rows)
    gains = [row for row in comparisons if row["versus"] == REFERENCE_BASELINE]
    gains = [row for row in gains if row["model"] == _GAIN_MODEL] or gains
    filtrations = [row for row in comparisons if row["versus"] in RIPS_VERSUS_GRAPH.values()]
    return [
        *predictions,
        *_build_gated_rows(select_primary_rows(gains), "topology_gain", predictions),
        *_build_gated_rows(select_primary_rows(filtrations), "rips_vs_graph", predictions),
    ]


def _build_row(row: Mapping[str, Any], question: str, metric: str, p_column: str) -> Row:
    """Return the summary row of the column ``metric`` of ``row``, without ``p_corrected``."""
    return {
        "contrast": row["contrast"],
        "question": question,
        "estimate": row[metric],
        "low": row[f"{metric}_low"],
        "high": row[f"{metric}_high"],
        "p": row[p_column],
        **{column: row[column] for column in _LABEL_COLUMNS},
    }


def _build_gated_rows(
    comparisons: Sequence[Mapping[str, Any]], question: str, predictions: Sequence[Row]
) -> list[Row]:
    """Correct ``comparisons`` over the contrasts, and gate each by its ``prediction`` row."""
    gates = {row["contrast"]: row for row in predictions}
    rows = [_build_row(row, question, "difference_adjusted", "p_adjusted") for row in comparisons]
    corrected = correct_holm(np.array([row["p"] for row in rows]))
    for row, p_corrected in zip(rows, corrected, strict=True):
        gate = gates[row["contrast"]]
        row["p_corrected"] = float(np.maximum(p_corrected, gate["p_corrected"]))
        row["n"] = gate["n"]
    return rows
