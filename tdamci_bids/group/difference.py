"""The `difference` question for a cohort's outcomes: designs, inputs and gates."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.registry import FEATURE_SETS
from tdamci_bids.features.variants import Variant
from tdamci_bids.group.cohort.assembly import Cohort
from tdamci_bids.group.outcomes import Outcome, OutcomeKind
from tdamci_bids.stats.design import Design, build_design, build_mean_design
from tdamci_bids.stats.difference import ContrastResult, KeyInput, RegionalInput, run_contrast_tests
from tdamci_bids.stats.families import correct_after_omnibus
from tdamci_bids.stats.permanova import compute_gower_matrix
from tdamci_bids.stats.permutations import correct_holm
from tdamci_bids.stats.studentized import PermutedDesign

SUMMARIZED_FILTRATION = "rips"  # the feature set `summaries` holds its total persistence
RELIABLE_DIMENSIONS = (0, 1)  # of that filtration; the total persistence of H2 is mostly noise
MOTION_SENSITIVE_FEATURES = ("graph", 1)  # ExDg1


class FeatureSource(Protocol):
    """The part of `GroupAnalysis` that the tests read."""

    @property
    def cohort(self) -> Cohort:
        """The subjects, in the order of every array."""

    def load_features(self, name: str, variant: Variant = "original") -> FloatArray:
        """Return the array ``name`` of ``variant``, with one row per subject."""

    def load_distances(self, feature_key: FeatureKey) -> FloatArray:
        """Return the distances between subjects."""

    def load_inner_products(self, feature_key: FeatureKey) -> FloatArray:
        """Return the uncentered inner products of the subjects' changes."""


def build_outcome_design(cohort: Cohort, outcome: Outcome) -> Design:
    """Build the design of ``outcome``; a continuous one is scaled to a standard deviation of 1."""
    rows = outcome.subject_indices
    if outcome.kind is OutcomeKind.MEAN_CHANGE:
        return build_mean_design(cohort.difference_matrix[rows])
    tested_columns = outcome.tested_columns
    if outcome.kind is OutcomeKind.CONTINUOUS:
        tested_columns = tested_columns / (tested_columns.std(ddof=1) or 1)
    return build_design(
        tested_columns,
        cohort.strata[rows],
        cohort.covariate_matrix[rows],
        clusters=cohort.clusters[rows],
    )


def run_outcome_tests(
    source: FeatureSource,
    outcome: Outcome,
    feature_keys: Sequence[FeatureKey],
    *,
    permutation_count: int,
    seed: int,
    include_regions: bool = True,
) -> ContrastResult:
    """Run every permutation test of one outcome.

    Parameters
    ----------
    source
        The cohort and its features.
    outcome
        One of the cohort's outcomes.
    feature_keys
        The filtrations, networks and dimensions to test.
    permutation_count
        The number of random permutations or sign flips.
    seed
        Determines them.
    include_regions
        Whether each ROI is tested too; no other result depends on that.
    """
    design = build_outcome_design(source.cohort, outcome)
    return run_contrast_tests(
        _load_key_inputs(source, outcome, feature_keys, include_regions=include_regions),
        _load_regional_input(source, outcome, feature_keys),
        PermutedDesign(design, permutation_count, seed),
    )


def list_networks(feature_keys: Sequence[FeatureKey]) -> list[str]:
    """Return the networks of ``feature_keys``, in the order of `ContrastResult.networks`."""
    return sorted({feature_key.network for feature_key in feature_keys})


def list_tested_regions(
    cohort: Cohort, feature_keys: Sequence[FeatureKey]
) -> list[tuple[int, str]]:
    """Return the key's index and the ROI's name for each test of `ContrastResult.regions`."""
    atlas = cohort.sampling.regions
    members = atlas.members
    return [
        (key_index, atlas.names[region_index])
        for key_index, feature_key in enumerate(feature_keys)
        if _has_pair_features(feature_key)
        for region_index in members[feature_key.network]
    ]


def is_omnibus(outcome: Outcome) -> bool:
    """Return whether ``outcome`` compares more than two groups."""
    return outcome.kind is OutcomeKind.GROUPS and not outcome.is_binary


def count_contrasts(outcomes: Sequence[Outcome]) -> int:
    """Return the number of ``outcomes`` over which a localizing test is corrected."""
    return sum(not is_omnibus(outcome) for outcome in outcomes)


def correct_differences(outcomes: Sequence[Outcome], p_values: FloatArray) -> FloatArray:
    """Correct the global tests' ``p_values`` over all ``outcomes`` of an analysis.

    The mean change, if it is tested beside other outcomes, gets half of the error rate.
    """
    is_change = np.array([outcome.kind is OutcomeKind.MEAN_CHANGE for outcome in outcomes])
    omnibus_mask = np.array([is_omnibus(outcome) for outcome in outcomes])
    contrast_mask = ~is_change & ~omnibus_mask
    corrected = p_values.copy()
    if omnibus_mask.any():
        omnibus_index = int(np.argmax(omnibus_mask))
        corrected[contrast_mask] = correct_after_omnibus(
            p_values[contrast_mask],
            omnibus_p=p_values[omnibus_index],
            group_count=len(np.unique(outcomes[omnibus_index].y)),
        )
    else:
        corrected[contrast_mask] = correct_holm(p_values[contrast_mask])
    family_count = len(np.unique(is_change))
    return np.asarray(np.minimum(family_count * corrected, 1))


def gate_results(
    cohort: Cohort, feature_keys: Sequence[FeatureKey], results: Sequence[ContrastResult]
) -> list[ContrastResult]:
    """Correct each outcome's ``results`` over the outcomes, and gate each level by the one above.

    The levels are the contrast, the network, the key and the ROI. The dispersion tests are a
    separate family, which is corrected but not gated.
    """
    gates = correct_differences(cohort.outcomes, np.array([r.difference.p[0] for r in results]))
    multiplier = count_contrasts(cohort.outcomes)
    network_names = list_networks(feature_keys)
    key_networks = [network_names.index(feature_key.network) for feature_key in feature_keys]
    region_keys = [key_index for key_index, _ in list_tested_regions(cohort, feature_keys)]
    gated_results = []
    for result, gate in zip(results, gates, strict=True):
        networks = result.networks.apply_gate(gate, multiplier)
        keys = result.keys.apply_gate(networks.p_corrected[key_networks], multiplier)
        region_gates = keys.p_corrected[region_keys] if len(result.regions.p) else gate
        gated_results.append(
            ContrastResult(
                difference=result.difference.apply_gate(gate),
                motion_robust_difference=result.motion_robust_difference.apply_gate(
                    gate, multiplier
                ),
                amplitude=result.amplitude.apply_gate(gate, multiplier),
                shape=result.shape.apply_gate(gate, multiplier),
                networks=networks,
                keys=keys,
                dispersion=result.dispersion.apply_gate(0, multiplier),
                regions=result.regions.apply_gate(region_gates, multiplier),
            )
        )
    return gated_results


def _has_pair_features(feature_key: FeatureKey) -> bool:
    """Return whether the vector of ``feature_key`` is a matrix between its network's ROIs."""
    return FEATURE_SETS[feature_key.filtration].layout == "network_pairs"


def _load_key_inputs(
    source: FeatureSource,
    outcome: Outcome,
    feature_keys: Sequence[FeatureKey],
    *,
    include_regions: bool,
) -> Iterator[KeyInput]:
    """Yield the data of each of ``feature_keys`` for the subjects of ``outcome``."""
    rows = outcome.subject_indices
    for key in feature_keys:
        features = source.load_features(key.key)[rows].astype(float)
        if FEATURE_SETS[key.filtration].distance is None:
            inner_products = features @ features.T
        elif outcome.kind is OutcomeKind.MEAN_CHANGE:
            inner_products = source.load_inner_products(key)[np.ix_(rows, rows)]
        else:
            inner_products = compute_gower_matrix(source.load_distances(key)[np.ix_(rows, rows)])
        yield KeyInput(
            filtration=key.filtration,
            network=key.network,
            inner_products=inner_products,
            has_region_diagrams=key.filtration == SUMMARIZED_FILTRATION,
            follows_motion=(key.filtration, key.dimension) == MOTION_SENSITIVE_FEATURES,
            pair_features=features if include_regions and _has_pair_features(key) else None,
            mean_distances=features.mean(axis=1) if _has_pair_features(key) else None,
        )


def _load_regional_input(
    source: FeatureSource, outcome: Outcome, feature_keys: Sequence[FeatureKey]
) -> RegionalInput:
    """Load the ROIs' values for the subjects of ``outcome`` and the keys' networks."""
    members = source.cohort.sampling.regions.members
    requested = {key.dimension for key in feature_keys if key.filtration == SUMMARIZED_FILTRATION}
    dimensions = sorted(requested.intersection(RELIABLE_DIMENSIONS) or requested)

    def split_networks(values: FloatArray) -> dict[str, FloatArray]:
        subject_values = values[outcome.subject_indices].astype(float)
        return {name: subject_values[:, members[name]] for name in list_networks(feature_keys)}

    return RegionalInput(
        log_persistence=split_networks(source.load_features("summaries")[:, :, dimensions]),
        surrogate_log_persistence=split_networks(
            source.load_features("summaries", "surrogate")[:, :, dimensions]
        ),
        log_amplitude=split_networks(source.load_features("amplitude")[:, :, None]),
    )
