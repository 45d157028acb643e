"""The results of a family of tests, and the gates that order the families."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray
from tdamci_bids.stats.permutations import compute_p_value, correct_holm, correct_westfall_young


@dataclass(frozen=True)
class PermutationResult:
    """One test, before any correction.

    Attributes
    ----------
    subject_count
        The number of subjects that have the tested features.
    statistics
        Shape ``(n_permutations + 1,)``, the observed first; None if the test is impossible.
    pseudo_f, effect_size
        Descriptive values; NaN where they do not apply.
    """

    subject_count: int
    statistics: FloatArray | None = None
    pseudo_f: float = np.nan
    effect_size: float = np.nan


@dataclass(frozen=True)
class FamilyResult:
    """Tests that are corrected together, one entry each; NaN for an impossible test."""

    n: IntArray
    statistic: FloatArray
    effect_size: FloatArray
    p: FloatArray
    p_corrected: FloatArray

    def apply_gate(self, gate_p_values: float | FloatArray, multiplier: int = 1) -> FamilyResult:
        """Multiply ``p_corrected`` by ``multiplier``, and raise it to ``gate_p_values``."""
        corrected = np.maximum(np.minimum(multiplier * self.p_corrected, 1), gate_p_values)
        return replace(self, p_corrected=corrected)

    def get_row(self, index: int) -> dict[str, float]:
        """Return the values of one test by field name."""
        return {name: values[index].item() for name, values in vars(self).items()}


def correct_family(results: Sequence[PermutationResult]) -> FamilyResult:
    """Compute the p values of ``results``, and correct them over the possible tests."""
    is_tested = np.array([result.statistics is not None for result in results], dtype=bool)
    statistics = np.array([r.statistics for r in results if r.statistics is not None])
    p_values, p_corrected = np.full((2, len(results)), np.nan)
    if is_tested.any():
        p_values[is_tested] = [compute_p_value(row) for row in statistics]
        p_corrected[is_tested] = correct_westfall_young(statistics)
    return FamilyResult(
        n=np.array([result.subject_count for result in results], dtype=int),
        statistic=np.array([result.pseudo_f for result in results], dtype=float),
        effect_size=np.array([result.effect_size for result in results], dtype=float),
        p=p_values,
        p_corrected=p_corrected,
    )


def correct_after_omnibus(p_values: FloatArray, omnibus_p: float, group_count: int) -> FloatArray:
    """Return family-wise p values for contrasts between groups, by closed testing.

    Among three groups, two true null hypotheses imply the omnibus one, so the omnibus test is
    correction enough. Among more, Holm's method applies as well.

    Parameters
    ----------
    p_values
        Shape ``(n_contrasts,)``.
    omnibus_p
        The p value of the test that all groups are equal.
    group_count
        The number of groups in that test.
    """
    return np.maximum(p_values if group_count <= 3 else correct_holm(p_values), omnibus_p)
