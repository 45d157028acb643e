"""The results paragraphs, generated from the rows of ``summary.tsv``."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.group.outcomes import OMNIBUS, OutcomeKind
from tdamci_bids.io.tsv import MISSING
from tdamci_bids.learn.registry import MODEL_SPECS, REFERENCE_BASELINE
from tdamci_bids.outputs.group_schema import AnalysisRecord, ContrastRecord
from tdamci_bids.report.group.elements import R_SQUARED, count_decimals, format_diagram
from tdamci_bids.report.methods import describe_columns, describe_strata
from tdamci_bids.report.templating import format_list, format_number, format_p_value
from tdamci_bids.stats.permutations import ALPHA

MAX_DESCRIBED_EFFECTS = 3
MAX_PRINTED_P_VALUE = 0.999


@dataclass(frozen=True)
class _Claims:
    """The summary ``rows`` of one ``contrast``; ``record`` supplies only the design."""

    rows: pd.DataFrame
    contrast: ContrastRecord
    record: AnalysisRecord

    @property
    def kind(self) -> OutcomeKind:
        """The kind of the contrast's outcome."""
        return OutcomeKind(self.contrast["Kind"])

    @property
    def class_names(self) -> list[str]:
        """The names of the compared or ordered classes."""
        return ["+".join(labels) for labels in self.contrast["Sides"]]

    @property
    def sessions(self) -> list[str]:
        """The two sessions under ``--change``; otherwise empty."""
        return list(self.record["Grouping"].get("change", []))

    def get_rows(self, question: str) -> list[Any]:
        """Return the rows of ``question``, the smallest p first."""
        rows = self.rows[self.rows["question"] == question]
        return list(rows.sort_values(["p_corrected", "p"], kind="stable").itertuples())


def describe_findings(summary: pd.DataFrame, record: AnalysisRecord) -> list[tuple[str, list[str]]]:
    """Return a heading and paragraphs for each contrast, in the order of ``summary``."""
    contrasts = {contrast["Name"]: contrast for contrast in record["Contrasts"]}
    findings = []
    for name, rows in summary.groupby("contrast", sort=False):
        claims = _Claims(rows, contrasts[str(name)], record)
        paragraphs = [" ".join(_describe_difference(claims)), " ".join(_describe_models(claims))]
        findings.append((format_heading(claims.contrast), list(filter(None, paragraphs))))
    return findings


def format_heading(contrast: ContrastRecord) -> str:
    """Return the heading under which the report shows ``contrast``."""
    if contrast["Kind"] == OutcomeKind.TREND:
        return f"Trend over {' < '.join('+'.join(labels) for labels in contrast['Sides'])}"
    if contrast["Kind"] == OutcomeKind.MEAN_CHANGE:
        return "Change between sessions"
    if contrast["Kind"] == OutcomeKind.CONTINUOUS:
        return f"Association with {contrast['Name']}"
    is_omnibus = contrast["Name"] == OMNIBUS and len(contrast["Sides"]) > 2
    return "All groups (omnibus)" if is_omnibus else contrast["Name"]


def _describe_difference(claims: _Claims) -> Iterator[str]:
    """Yield the sentences on the global test, and on what a difference consists of."""
    (difference,) = claims.get_rows("difference")
    if pd.isna(difference.p_corrected):
        yield "No test could be run, because too few subjects have all ROIs of a network."
        return
    statement = _state_hypothesis(claims)
    statistics = (
        f"n = {difference.n:.0f}, mean partial {R_SQUARED} = "
        f"{format_number(difference.estimate, 3)}, {_format_p(difference)}"
    )
    if not _is_significant(difference):
        statement = f"there was no evidence that {statement}"
    sentence = f"{_describe_adjustment(claims)}{statement} ({statistics})"
    yield f"{_capitalize_clause(sentence)}{_describe_motion(claims)}."

    if _is_significant(difference):
        yield from _describe_motion_check(claims)
        yield _describe_networks(claims)
        yield from _describe_effects(claims)
        yield from _describe_composition(claims)
        return
    for row in claims.get_rows("excluded_effect"):
        if pd.notna(row.estimate):
            yield (
                "With 95% confidence, the effect on each network's mean total persistence was "
                f"smaller than {row.estimate:.{count_decimals(row.estimate)}f} standard "
                f"deviations{_describe_unit(claims)}."
            )


def _state_hypothesis(claims: _Claims) -> str:
    """State, as a clause, what the contrast's global test looks for."""
    subject = "the topological features"
    if claims.sessions:
        interval = "from session {} to session {}".format(*claims.sessions)
        if claims.kind is OutcomeKind.MEAN_CHANGE:
            return f"{subject} changed {interval}"
        subject = f"the changes in {subject} {interval}"
    if claims.kind is OutcomeKind.CONTINUOUS:
        return f"{subject} were associated with {claims.contrast['Name']}"
    if claims.kind is OutcomeKind.TREND:
        return f"{subject} followed a linear trend over {format_list(claims.class_names, 12)}"
    preposition = "between" if len(claims.class_names) == 2 else "among"
    return f"{subject} differed {preposition} {format_list(claims.class_names, 12)}"


def _list_adjustments(claims: _Claims) -> list[str]:
    """Return the names of what the contrast was adjusted for."""
    record = claims.record
    # Under --change, motion is listed twice: its level and its change.
    has_motion_change = record["Covariates"].count("mean_fd") > 1
    changes = ["the change in mean framewise displacement"] if has_motion_change else []
    if claims.kind is OutcomeKind.MEAN_CHANGE:
        return changes
    names = [*dict.fromkeys(describe_columns(record, record["Covariates"])), *changes]
    if record["Strata"] > 1:
        names.append(f"strata of {format_list(describe_strata(record))}")
    return names


def _describe_adjustment(claims: _Claims) -> str:
    """Return the opening phrase that names the covariates and any strata."""
    if names := _list_adjustments(claims):
        return f"after adjustment for {format_list(names, 20)}, "
    return "without adjustment for covariates, "


def _describe_motion(claims: _Claims) -> str:
    """Return a clause for the conclusion if some subjects' motion was not adjusted for."""
    (difference,) = claims.get_rows("difference")
    for row in claims.get_rows("unadjusted_motion"):
        clause = "; head motion was not adjusted for"
        if row.detail == "unknown":
            clause = "; head motion was unknown"
            if row.n < difference.n:
                clause += f" in {row.n:.0f} of the subjects"
        return clause + (" and may explain this result" if _is_significant(difference) else "")
    return ""


def _describe_motion_check(claims: _Claims) -> Iterator[str]:
    """Say if the global test is not significant without ExDg1, where that diagram was tested.

    The converse is not stated: motion reaches the other features too.
    """
    diagrams = {(key[0], key[2]) for key in claims.record["Request"]["Cells"]}
    if ("graph", 1) not in diagrams:
        return
    for row in claims.get_rows("unadjusted_motion"):
        if row.p_corrected >= ALPHA:
            yield (
                "The result was no longer significant without the graph loops (ExDg1), which are "
                f"sensitive to motion ({_format_p(row)})."
            )


def _describe_networks(claims: _Claims) -> str:
    """Say to which networks a difference was localized."""
    names = []
    for row in filter(_is_significant, claims.get_rows("network")):
        diagram = "" if row.filtration == MISSING else f"{_format_row_diagram(row)}, "
        names.append(f"{row.network} ({diagram}{_format_p(row)})")
    if not names:
        return "The effect could not be localized to any one network."
    count = "one network" if len(names) == 1 else f"{len(names)} networks"
    return f"The effect was significant in {count}: {format_list(names, len(names))}."


def _describe_effects(claims: _Claims) -> Iterator[str]:
    """Yield the direction and size of the significant effects, or else of the clearest one."""
    rows = [row for row in claims.get_rows("effect") if pd.notna(row.estimate)]
    for row in list(filter(_is_significant, rows))[:MAX_DESCRIBED_EFFECTS] or rows[:1]:
        measure = f"{_format_row_diagram(row)} total persistence"
        if claims.sessions and claims.kind is not OutcomeKind.MEAN_CHANGE:
            measure = f"the change in {measure}"
        low, high = sorted(bound * (-1 if row.estimate < 0 else 1) for bound in (row.low, row.high))
        digits = count_decimals(row.estimate)
        size = f"{abs(row.estimate):.{digits}f} SD"
        if claims.kind is OutcomeKind.GROUPS:
            first, second = claims.class_names
            direction = "lower" if row.estimate < 0 else "higher"
            predicate = f"was {size} {direction} in {second} than in {first}"
        else:
            direction = "decreased" if row.estimate < 0 else "increased"
            predicate = f"{direction} by {size}{_describe_unit(claims)}"
        opening = "In"
        if not _is_significant(row):
            yield "No network's mean total persistence showed a significant effect."
            opening = "The estimate with the smallest p was that, in"
        interval = f"95% CI {low:z.{digits}f} to {high:z.{digits}f}"
        statistics = f"({interval}, {_format_p(row)})"
        yield f"{opening} the {row.network} network, {measure} {predicate} {statistics}."


def _describe_unit(claims: _Claims) -> str:
    """Return the denominator of a slope."""
    if claims.kind is OutcomeKind.CONTINUOUS:
        return f" per SD of {claims.contrast['Name']}"
    return " per step" if claims.kind is OutcomeKind.TREND else ""


def _describe_composition(claims: _Claims) -> Iterator[str]:
    """Yield the sentences on amplitude, shape and dispersion."""
    for row in claims.get_rows("amplitude"):
        if _is_significant(row):
            yield f"There was also an effect on the ROIs' signal amplitudes ({_format_p(row)})."
        elif pd.notna(row.p_corrected):
            yield f"There was no evidence of an effect on signal amplitude ({_format_p(row)})."
    for row in claims.get_rows("shape"):
        evidence = f"(test against phase-randomized surrogates, {_format_p(row)})"
        if _is_significant(row):
            yield f"The effect went beyond amplitude and the power spectrum {evidence}."
        elif pd.notna(row.p_corrected):
            yield (
                "There was no evidence that the Rips features reflected more than amplitude and "
                f"the power spectrum {evidence}."
            )
    for row in filter(_is_significant, claims.get_rows("dispersion")):
        features = f"{_format_row_diagram(row)} in the {row.network} network"
        if claims.kind is not OutcomeKind.GROUPS:
            is_trend = claims.kind is OutcomeKind.TREND
            cause = "over the groups" if is_trend else f"with {claims.contrast['Name']}"
            predicate = f"{row.detail}d {cause}"
        elif row.detail == MISSING:
            predicate = "differed among the groups"
        else:
            predicate = f"was larger in {row.detail}"
        yield f"The between-subject variability of {features} {predicate} ({_format_p(row)})."


def _describe_models(claims: _Claims) -> Iterator[str]:
    """Yield the sentence on the primary model and, if it predicts, those on its comparisons."""
    is_classifier = claims.kind is OutcomeKind.GROUPS
    metric = "AUC" if is_classifier else "r"
    target = {OutcomeKind.GROUPS: "group membership", OutcomeKind.TREND: "the rank of the group"}
    for row in claims.get_rows("prediction"):
        clause = (
            f"the primary model ({_format_summary_model(row)}) predicted "
            f"{target.get(claims.kind, claims.contrast['Name'])} in held-out subjects"
        )
        label = metric
        if _list_adjustments(claims):
            clause, label = f"{clause} beyond the covariates", f"adjusted {metric}"
        clause = clause if _is_significant(row) else f"there was no evidence that {clause}"
        yield f"{_capitalize_clause(clause)} ({label} = {_format_estimate(row)})."
        if _is_significant(row):
            yield from _describe_comparisons(claims, metric)


def _describe_comparisons(claims: _Claims, metric: str) -> Iterator[str]:
    """Yield the sentences on the gain from topology, and on Rips against graph."""
    for row in claims.get_rows("topology_gain"):
        clause = (
            f"adding topological features ({_format_summary_model(row)}) improved on the "
            f"{MODEL_SPECS[REFERENCE_BASELINE].label} model of connectivity, amplitude and "
            "autocorrelation"
        )
        is_improvement = _is_significant(row) and row.estimate > 0
        clause = clause if is_improvement else f"there was no evidence that {clause}"
        yield f"{_capitalize_clause(clause)} (difference in {metric} = {_format_estimate(row)})."
    for row in claims.get_rows("rips_vs_graph"):
        clause = "There was no evidence that the Rips and graph filtrations predicted differently"
        if _is_significant(row):
            order = "better" if row.estimate > 0 else "worse"
            clause = f"The Rips filtration predicted {order} than the graph filtration"
        yield f"{clause} (difference in {metric} = {_format_estimate(row)})."


def _capitalize_clause(clause: str) -> str:
    """Capitalize the first letter of ``clause``, and keep the case of the others."""
    return clause[0].upper() + clause[1:]


def _is_significant(row: Any) -> bool:
    """Return whether a summary ``row`` is a finding."""
    return bool(row.p_corrected < ALPHA)


def _format_p(row: Any) -> str:
    """Format the corrected p value of ``row``, with its relation sign."""
    if row.p_corrected > MAX_PRINTED_P_VALUE:
        return f"corrected p > {MAX_PRINTED_P_VALUE}"
    text = format_p_value(row.p_corrected)
    return f"corrected p < {text[1:]}" if text.startswith("<") else f"corrected p = {text}"


def _format_estimate(row: Any) -> str:
    """Format the estimate of ``row`` with its interval and corrected p value."""
    estimate, low, high = map(format_number, (row.estimate, row.low, row.high))
    return f"{estimate}, 95% CI {low} to {high}, {_format_p(row)}"


def _format_row_diagram(row: Any) -> str:
    """Name the diagram of a summary ``row``."""
    return format_diagram(row.filtration, row.dimension)


def _format_summary_model(row: Any) -> str:
    """Name the model of a summary ``row``, with its filtration if it has one."""
    label = MODEL_SPECS[row.model].label
    if row.filtration in FEATURE_SETS:
        return f"{label}, {FEATURE_SETS[row.filtration].label} features of the selected network"
    return label
