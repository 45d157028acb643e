"""Diagrams and distances against the reference implementation, on one core each."""

from functools import partial

import numpy as np
from scipy.signal import butter, sosfiltfilt
from scipy.spatial.distance import squareform

from benchmarks.bench import measure_cpu_seconds
from benchmarks.reference_topology import compute_reference_diagrams, compute_reference_scan
from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.io.timeseries import read_timeseries
from tdamci_bids.simulate.cohort import simulate_subject_timeseries
from tdamci_bids.topology import delay_embedding, rips_diagrams, wasserstein_matrix

CLOUD_SIZES = (20, 60, 185, 400)


def compute_distances(clouds, networks):
    """Compute a scan's distances through the documented calls, one ROI at a time."""
    diagrams = [rips_diagrams(cloud) for cloud in clouds]
    matrices = (
        wasserstein_matrix([diagrams[index][dimension] for index in members])
        for dimension in range(3)
        for members in networks
    )
    return np.concatenate([squareform(matrix) for matrix in matrices])


def compare_with_reference(timeseries, networks):
    """Describe the speedup and the largest relative error for one scan."""
    scaled_timeseries = timeseries / np.median(timeseries.std(axis=0))
    clouds = [delay_embedding(series) for series in scaled_timeseries.T]
    compute_distances(clouds[:3], [[0, 1, 2]])  # loads the kernels
    seconds, actual = measure_cpu_seconds(partial(compute_distances, clouds, networks), 3)
    reference_seconds, expected = compute_reference_scan(clouds, networks)
    error = np.abs(actual - expected).max() / expected.max()
    return (
        f"{reference_seconds / seconds:.0f} times the reference ({seconds:.3g} s, "
        f"{reference_seconds:.3g} s); distances within {error:.0e}"
    )


def measure_real_scans(bench):
    atlas = load_dosenbach_atlas()
    paths = sorted(bench.get_dataset("abide").glob("sub-*/func/*.tsv*"))
    scans = (read_timeseries(path, atlas) for path in paths)
    timeseries = next(scan for scan in scans if len(scan) >= 187 and scan.std(axis=0).all())
    for n_volumes, target in ((130, "35"), (187, "50")):
        result = compare_with_reference(timeseries[:n_volumes], list(atlas.members.values()))
        yield f"one ABIDE scan, {n_volumes} volumes", result, target


def measure_long_scan(bench):
    """Use one network of median size, since the reference needs ten minutes for all ROIs."""
    atlas = load_dosenbach_atlas()
    timeseries = simulate_subject_timeseries(atlas, 970, np.random.default_rng(0))
    timeseries = timeseries[:, atlas.members["OP"]]
    networks = [range(timeseries.shape[1])]
    yield "simulated, 970 volumes, 22 ROIs", compare_with_reference(timeseries, networks), "100"
    filtered = sosfiltfilt(butter(5, 0.1, fs=1 / 0.607, output="sos"), timeseries, axis=0)
    yield "the same, low-passed at 0.1 Hz", compare_with_reference(filtered, networks), "20"


def measure_degenerate_clouds(bench):
    """Check that clouds with ties or with little collapse are not much slower than in gudhi."""
    rng = np.random.default_rng(0)
    speedups = {}
    for n_points in CLOUD_SIZES:
        directions = rng.normal(size=(n_points, 3))
        clouds = {
            "sine": delay_embedding(np.sin(0.37 * np.arange(n_points + 2))),
            "sphere": directions / np.linalg.norm(directions, axis=1, keepdims=True),
            "noise": delay_embedding(rng.normal(size=n_points + 2)),
            "integers": delay_embedding(rng.integers(0, 6, n_points + 2)),
        }
        for name, cloud in clouds.items():
            # The calls alternate, so that a change in the machine's load affects both.
            calls = partial(rips_diagrams, cloud), partial(compute_reference_diagrams, [cloud])
            n_repeats = 50 if n_points < 100 else 2
            timings = [[measure_cpu_seconds(call)[0] for call in calls] for _ in range(n_repeats)]
            seconds, reference_seconds = np.min(timings, axis=0)
            speedups.setdefault(name, []).append(reference_seconds / seconds)
    for name, values in speedups.items():
        result = ", ".join(f"{value:.1f}" for value in values) + " times gudhi alone"
        yield f"{name}: {', '.join(map(str, CLOUD_SIZES))} points", result, "0.67"


MEASURES = (measure_real_scans, measure_long_scan, measure_degenerate_clouds)
