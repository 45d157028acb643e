"""The reference implementation: the fastest combination of public libraries for one scan."""

from functools import partial
from itertools import combinations

import numpy as np
from gudhi.sklearn.rips_persistence import RipsPersistence
from gudhi.wasserstein import wasserstein_distance
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.bench import measure_cpu_seconds

N_CALIBRATION_PAIRS = 20


def compute_reference_diagrams(clouds):
    """Compute H0, H1 and H2 of each of the ``clouds`` with gudhi."""
    return RipsPersistence([0, 1, 2], homology_coeff_field=2).fit_transform(clouds)


def solve_with_scipy(first, second):
    """Solve the assignment problem on each match's cost minus its two diagonal costs."""
    first_costs = (first[:, 1] - first[:, 0]) / 2
    second_costs = (second[:, 1] - second[:, 0]) / 2
    costs = np.minimum(0, cdist(first, second, "chebyshev") - first_costs[:, None] - second_costs)
    return first_costs.sum() + second_costs.sum() + costs[linear_sum_assignment(costs)].sum()


def solve_with_pot(first, second):
    """Compute the order-1 distance of two diagrams with gudhi's interface to POT."""
    return wasserstein_distance(
        first, second, order=1, internal_p=np.inf, keep_essential_parts=False
    )


def measure_solver(solver, pairs):
    """Return the CPU seconds and the results of ``solver`` on ``pairs`` of diagrams."""
    return measure_cpu_seconds(lambda: [solver(*pair) for pair in pairs])


def compute_reference_scan(clouds, networks):
    """Return the CPU seconds and the distances, with the faster solver for each dimension."""
    total_seconds, all_diagrams = measure_cpu_seconds(partial(compute_reference_diagrams, clouds))
    distances = []
    for dimension in range(3):
        diagrams = [np.reshape(region[dimension], (-1, 2)) for region in all_diagrams]
        diagrams = [bars[np.isfinite(bars[:, 1])] for bars in diagrams]
        pairs = [
            (diagrams[i], diagrams[j]) for members in networks for i, j in combinations(members, 2)
        ]
        calibration_pairs = pairs[:: max(1, len(pairs) // N_CALIBRATION_PAIRS)]
        solver_seconds = {
            solver: measure_solver(solver, calibration_pairs)[0]
            for solver in (solve_with_scipy, solve_with_pot)
        }
        seconds, values = measure_solver(min(solver_seconds, key=solver_seconds.get), pairs)
        total_seconds += seconds
        distances += values
    return total_seconds, np.array(distances)
