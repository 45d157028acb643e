"""``summary.tsv``: one row for each claim that the report's summary can make."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

from tdamci_bids.features.base import FeatureKey
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.cohort.assembly import Cohort
from tdamci_bids.group.difference import is_omnibus, list_networks
from tdamci_bids.group.outcomes import Outcome
from tdamci_bids.group.permutation_tests import describe_direction, load_gated_results
from tdamci_bids.group.prediction_summary import build_prediction_summary_rows
from tdamci_bids.group.steps import ResultTable
from tdamci_bids.stats.difference import ContrastResult
from tdamci_bids.stats.families import FamilyResult
from tdamci_bids.stats.permutations import ALPHA

COLUMNS = (
    *("contrast", "question", "estimate", "low", "high", "p", "p_corrected"),
    *("n", "model", "filtration", "network", "dimension", "detail"),
)

type Row = Mapping[str, Any]


class Question(StrEnum):
    """The values of the ``question`` column that come from the permutation tests."""

    DIFFERENCE = "difference"
    AMPLITUDE = "amplitude"
    SHAPE = "shape"
    NETWORK = "network"
    EFFECT = "effect"
    DISPERSION = "dispersion"
    EXCLUDED_EFFECT = "excluded_effect"
    UNADJUSTED_MOTION = "unadjusted_motion"


def build_summary_table(analysis: GroupAnalysis, tables: Mapping[str, ResultTable]) -> ResultTable:
    """Return the claims of ``analysis``, from its test results and its other ``tables``."""
    rows = build_summary_rows(
        analysis.cohort,
        analysis.plan.feature_keys,
        load_gated_results(analysis),
        effect_rows=list(tables["effects"].rows),
        prediction_rows=build_prediction_summary_rows(tables),
    )
    return ResultTable(COLUMNS, rows)


def build_summary_rows(
    cohort: Cohort,
    feature_keys: Sequence[FeatureKey],
    gated_results: Sequence[ContrastResult],
    *,
    effect_rows: Sequence[Row] = (),
    prediction_rows: Sequence[Row] = (),
) -> list[Row]:
    """Return the rows of ``summary.tsv``, outcome by outcome with the omnibus first.

    Parameters
    ----------
    cohort, feature_keys
        The subjects and the tested keys.
    gated_results
        One entry per outcome of ``cohort``, from `gate_results`.
    effect_rows
        The rows of ``effects.tsv``.
    prediction_rows
        The models' claims.
    """
    rows: list[Row] = []
    outcome_results = zip(cohort.outcomes, gated_results, strict=True)
    for outcome, result in sorted(outcome_results, key=lambda pair: not is_omnibus(pair[0])):
        network_effects = [
            row
            for row in effect_rows
            if row["contrast"] == outcome.name
            and (row["region"], row["measure"]) == ("all", "total_persistence")
            and not np.isnan(row["estimate"])
        ]
        test_rows = [
            _build_test_row(Question.DIFFERENCE, result.difference) | {"detail": outcome.kind},
            _build_test_row(Question.AMPLITUDE, result.amplitude),
            _build_test_row(Question.SHAPE, result.shape),
            *_build_network_rows(feature_keys, result),
            *_build_effect_rows(outcome, feature_keys, result, network_effects),
            *_build_dispersion_rows(outcome, feature_keys, result),
            *_build_excluded_effect_rows(network_effects),
            *_build_motion_rows(cohort, outcome, result),
        ]
        rows += [{"contrast": outcome.name, **row} for row in test_rows]
        rows += [row for row in prediction_rows if row["contrast"] == outcome.name]
    return rows


def _build_test_row(question: Question, family: FamilyResult, index: int = 0) -> dict[str, Any]:
    """Return the row of the test at ``index`` of ``family``, with its effect size as estimate."""
    values = family.get_row(index)
    return {
        "question": question,
        "estimate": values["effect_size"],
        **{column: values[column] for column in ("p", "p_corrected", "n")},
    }


def _build_network_rows(
    feature_keys: Sequence[FeatureKey], result: ContrastResult
) -> Iterator[Row]:
    """Yield each network's row, which names its strongest key if that is significant."""
    keys = result.keys
    for network_index, network in enumerate(list_networks(feature_keys)):
        row = _build_test_row(Question.NETWORK, result.networks, network_index)
        significant_indices = [
            index
            for index, feature_key in enumerate(feature_keys)
            if feature_key.network == network and keys.p_corrected[index] < ALPHA
        ]
        if significant_indices:
            strongest = min(significant_indices, key=lambda i: (keys.p[i], -keys.effect_size[i]))
            row |= feature_keys[strongest]._asdict() | {"estimate": keys.effect_size[strongest]}
        yield row | {"network": network}


def _build_effect_rows(
    outcome: Outcome,
    feature_keys: Sequence[FeatureKey],
    result: ContrastResult,
    network_effects: Sequence[Row],
) -> Iterator[Row]:
    """Yield each network's most significant signed effect, gated by the network's test."""
    copied_columns = ("estimate", "low", "high", "p", "n", "filtration", "network", "dimension")
    for network, gate in zip(list_networks(feature_keys), result.networks.p_corrected, strict=True):
        if candidates := [row for row in network_effects if row["network"] == network]:
            strongest = min(candidates, key=lambda row: row["p"])
            yield {
                "question": Question.EFFECT,
                **{column: strongest[column] for column in copied_columns},
                "p_corrected": max(strongest["p_corrected"], gate),
                "detail": describe_direction(outcome, strongest["estimate"]),
            }


def _build_dispersion_rows(
    outcome: Outcome, feature_keys: Sequence[FeatureKey], result: ContrastResult
) -> Iterator[Row]:
    """Yield the row of the key whose dispersion differs most, if any was tested."""
    dispersion = result.dispersion
    if np.isnan(dispersion.p).all():
        return
    index = int(np.lexsort([dispersion.p, dispersion.p_corrected])[0])
    family_p = dispersion.p_corrected[index]
    yield _build_test_row(Question.DISPERSION, dispersion, index) | {
        "p": family_p,
        "p_corrected": max(family_p, result.difference.p_corrected[0]),
        **feature_keys[index]._asdict(),
        "detail": describe_direction(outcome, dispersion.effect_size[index]),
    }


def _build_excluded_effect_rows(network_effects: Sequence[Row]) -> Iterator[Row]:
    """Yield an upper confidence bound on the largest of ``network_effects``, if there are any.

    The largest true effect lies in its own interval, so the bound needs no correction.
    """
    if network_effects:
        bound = max(max(-row["low"], row["high"]) for row in network_effects)
        yield {"question": Question.EXCLUDED_EFFECT, "estimate": bound}


def _build_motion_rows(cohort: Cohort, outcome: Outcome, result: ContrastResult) -> Iterator[Row]:
    """Yield a row if any subject of ``outcome`` is not adjusted for head motion."""
    is_unknown = np.isnan(cohort.mean_fd[outcome.subject_indices])
    is_omitted = not cohort.adjusts_for_motion and not is_unknown.all()
    count = len(is_unknown) if is_omitted else int(is_unknown.sum())
    if count:
        yield _build_test_row(Question.UNADJUSTED_MOTION, result.motion_robust_difference) | {
            "estimate": count / len(is_unknown),
            "n": count,
            "detail": "not_a_covariate" if is_omitted else "unknown",
        }
