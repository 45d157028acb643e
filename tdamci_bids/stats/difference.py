"""The global test of one contrast, and the tests that localize and explain its result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.stats.design import Design
from tdamci_bids.stats.families import FamilyResult, PermutationResult, correct_family
from tdamci_bids.stats.matrix_tests import run_dispersion_tests, run_matrix_test, run_region_tests
from tdamci_bids.stats.permutations import combine_tests
from tdamci_bids.stats.studentized import PermutedDesign, standardize_columns

# The weights of the global test's components. Total persistence is the most sensitive summary of
# the ROIs' diagrams, so the keys of the filtration that it summarizes get less weight.
WHOLE_BRAIN_WEIGHT = 0.25
NETWORK_MEAN_WEIGHT = 0.36  # for all networks together, like the next two
NETWORK_PATTERN_WEIGHT = 0.03
MEAN_DISTANCE_WEIGHT = 0.04
SUMMARIZED_FILTRATION_WEIGHT = 0.08
FILTRATION_WEIGHT = 0.24
DIFFUSE_FRACTION = 0.15  # of a filtration's weight, for the sum over its keys


@dataclass(frozen=True)
class KeyInput:
    """The data of one filtration, network and homology dimension.

    Attributes
    ----------
    filtration, network
        Their names.
    inner_products
        Shape ``(n_subjects, n_subjects)``; NaN for a subject that lacks the features.
    has_region_diagrams
        Whether `RegionalInput.log_persistence` summarizes this filtration.
    follows_motion
        Whether the key is left out of `ContrastResult.motion_robust_difference`.
    pair_features
        Shape ``(n_subjects, n_pairs)``, the upper triangles of matrices between ROIs; if given,
        each ROI is tested too.
    mean_distances
        Shape ``(n_subjects,)``; the mean of such a matrix, which the global test includes.
    """

    filtration: str
    network: str
    inner_products: FloatArray
    has_region_diagrams: bool = False
    follows_motion: bool = False
    pair_features: FloatArray | None = None
    mean_distances: FloatArray | None = None


@dataclass(frozen=True)
class RegionalInput:
    """Values of shape ``(n_subjects, n_regions, n_measures)`` for each network; NaN if missing.

    Attributes
    ----------
    log_persistence
        The logarithm of each ROI's total persistence, by homology dimension.
    surrogate_log_persistence
        The same for a phase-randomized surrogate of each scan.
    log_amplitude
        The logarithm of each ROI's standard deviation.
    """

    log_persistence: Mapping[str, FloatArray]
    surrogate_log_persistence: Mapping[str, FloatArray]
    log_amplitude: Mapping[str, FloatArray]


@dataclass(frozen=True)
class ContrastResult:
    """The families of tests of one contrast, each corrected within itself and not yet gated.

    Attributes
    ----------
    difference
        The global test.
    motion_robust_difference
        The same without the keys that follow motion.
    amplitude
        The global test's regional components on log amplitude.
    shape
        Those components on log total persistence minus that of the surrogates.
    networks
        One test per network, in the order of `RegionalInput.log_persistence`.
    keys, dispersion
        One test per key.
    regions
        One test per ROI of each key that has ``pair_features``.
    """

    difference: FamilyResult
    motion_robust_difference: FamilyResult
    amplitude: FamilyResult
    shape: FamilyResult
    networks: FamilyResult
    keys: FamilyResult
    dispersion: FamilyResult
    regions: FamilyResult


@dataclass(frozen=True)
class _KeyTest:
    """The result of one `KeyInput`, without its matrices."""

    filtration: str
    network: str
    filtration_weight: float
    follows_motion: bool
    result: PermutationResult


type _Component = tuple[PermutationResult, float]  # a test and its weight


@dataclass(frozen=True)
class _RegionalTests:
    """The tests of one value per ROI and measure."""

    whole_brain: PermutationResult
    means: list[PermutationResult]
    patterns: dict[str, PermutationResult]

    def list_components(self) -> list[_Component]:
        """Return each test with its weight."""
        network_count = len(self.means)
        return [
            (self.whole_brain, WHOLE_BRAIN_WEIGHT),
            *((test, NETWORK_MEAN_WEIGHT / network_count) for test in self.means),
            *((test, NETWORK_PATTERN_WEIGHT / network_count) for test in self.patterns.values()),
        ]


def run_contrast_tests(
    key_inputs: Iterable[KeyInput], regional_input: RegionalInput, permuted_design: PermutedDesign
) -> ContrastResult:
    """Run every test of one contrast on shared permutations.

    Parameters
    ----------
    key_inputs
        Read one at a time, so a generator keeps one key's matrices in memory.
    regional_input
        The ROIs' values in the networks of the keys.
    permuted_design
        The design and its permutations.
    """
    key_tests, matrix_results, region_results, mean_distances = [], [], [], []
    for key in key_inputs:
        matrix_result = run_matrix_test(key.inner_products, permuted_design)
        matrix_results.append(matrix_result)
        key_tests.append(
            _KeyTest(
                key.filtration,
                key.network,
                SUMMARIZED_FILTRATION_WEIGHT if key.has_region_diagrams else FILTRATION_WEIGHT,
                key.follows_motion,
                matrix_result.location,
            )
        )
        if key.mean_distances is not None:
            mean_distances.append(key.mean_distances)
        if key.pair_features is not None:
            region_results += run_region_tests(key.pair_features, permuted_design)

    persistence = regional_input.log_persistence
    regional_tests = _run_regional_tests(persistence, permuted_design)
    regional_components = regional_tests.list_components()
    regional_components += [
        (test, MEAN_DISTANCE_WEIGHT / len(mean_distances))
        for test in _run_scalar_tests(mean_distances, permuted_design)
    ]
    beyond_surrogates = {
        network: values - regional_input.surrogate_log_persistence[network]
        for network, values in persistence.items()
    }
    robust_tests = [test for test in key_tests if not test.follows_motion]
    design = permuted_design.design
    return ContrastResult(
        difference=correct_family([_combine_globally(regional_components, key_tests, design)]),
        motion_robust_difference=correct_family(
            [_combine_globally(regional_components, robust_tests, design)]
        ),
        amplitude=_run_regional_family(regional_input.log_amplitude, permuted_design),
        shape=_run_regional_family(beyond_surrogates, permuted_design),
        networks=correct_family(
            [
                _combine_network(name, result, key_tests)
                for name, result in regional_tests.patterns.items()
            ]
        ),
        keys=correct_family([test.result for test in key_tests]),
        dispersion=correct_family(run_dispersion_tests(matrix_results, permuted_design)),
        regions=correct_family(region_results),
    )


def _run_regional_tests(
    network_values: Mapping[str, FloatArray], permuted_design: PermutedDesign
) -> _RegionalTests:
    """Test the standardized values of all ROIs together, and each network's mean and pattern."""
    design = permuted_design.design
    whole_brain_products = np.zeros((design.subject_count, design.subject_count))
    network_scores = []
    patterns = {}
    for network, values in network_values.items():
        scores = _standardize_residuals(values, design)
        whole_brain_products += _compute_inner_products(scores)
        network_scores.append(scores.mean(axis=(1, 2)))

        # Without the network's mean, a pattern does not depend on the scale of the scan, which
        # an effect in another network can change.
        is_available = ~np.isnan(values)
        counts = np.maximum(is_available.sum(axis=1, keepdims=True), 1)
        means = values.sum(axis=1, where=is_available, keepdims=True) / counts
        pattern_products = _compute_inner_products(_standardize_residuals(values - means, design))
        patterns[network] = run_matrix_test(pattern_products, permuted_design).location
    return _RegionalTests(
        whole_brain=run_matrix_test(whole_brain_products, permuted_design).location,
        means=_run_scalar_tests(network_scores, permuted_design),
        patterns=patterns,
    )


def _run_scalar_tests(
    columns: Sequence[FloatArray], permuted_design: PermutedDesign
) -> list[PermutationResult]:
    """Test each of ``columns``, of shape ``(n_subjects,)``, on its own."""
    if not columns:
        return []
    design = permuted_design.design
    residuals = design.residualize_incomplete(np.column_stack(columns))
    statistics = permuted_design.compute_column_statistics(residuals)
    return [PermutationResult(design.subject_count, row) for row in statistics]


def _standardize_residuals(values: FloatArray, design: Design) -> FloatArray:
    """Adjust and standardize each ROI's and measure's ``values``; a missing one becomes 0."""
    residuals = design.residualize_incomplete(values.reshape(len(values), -1))
    return standardize_columns(residuals).reshape(values.shape)


def _compute_inner_products(scores: FloatArray) -> FloatArray:
    """Return the subjects' inner products over all ROIs and measures of ``scores``."""
    rows = scores.reshape(len(scores), -1)
    return np.asarray(rows @ rows.T)


def _run_regional_family(
    network_values: Mapping[str, FloatArray], permuted_design: PermutedDesign
) -> FamilyResult:
    """Combine the regional tests of ``network_values`` into a family of one test."""
    tests = _run_regional_tests(network_values, permuted_design)
    return correct_family([_combine_tests(tests.list_components(), tests.whole_brain.effect_size)])


def _combine_globally(
    regional_components: Sequence[_Component], key_tests: Sequence[_KeyTest], design: Design
) -> PermutationResult:
    """Combine the regional tests with each key's test and each filtration's sum over its keys."""
    components = list(regional_components)
    possible_tests = [test for test in key_tests if test.result.statistics is not None]
    for filtration in dict.fromkeys(test.filtration for test in possible_tests):
        tests = [test for test in possible_tests if test.filtration == filtration]
        weight = tests[0].filtration_weight
        components += [(t.result, (1 - DIFFUSE_FRACTION) * weight / len(tests)) for t in tests]
        statistics = np.array([test.result.statistics for test in tests], dtype=float)
        total = np.sum(statistics / np.maximum(statistics.std(axis=1, keepdims=True), 1e-3), axis=0)
        components.append(
            (PermutationResult(design.subject_count, total), DIFFUSE_FRACTION * weight)
        )
    effect_sizes = [test.result.effect_size for test in possible_tests]
    return _combine_tests(components, float(np.mean(effect_sizes)) if effect_sizes else np.nan)


def _combine_network(
    network: str, pattern_result: PermutationResult, key_tests: Sequence[_KeyTest]
) -> PermutationResult:
    """Combine the pattern test and the key tests of ``network`` with equal weights."""
    results = [test.result for test in key_tests if test.network == network]
    effect_size = float(np.fmax.reduce([result.effect_size for result in results]))
    return _combine_tests([(result, 1.0) for result in (pattern_result, *results)], effect_size)


def _combine_tests(components: Sequence[_Component], effect_size: float) -> PermutationResult:
    """Combine the possible tests among ``components``; the first is always possible."""
    possible = [(result, weight) for result, weight in components if result.statistics is not None]
    statistics = combine_tests(
        np.array([result.statistics for result, _ in possible]),
        np.array([weight for _, weight in possible]),
    )
    return PermutationResult(possible[0][0].subject_count, statistics, effect_size=effect_size)
