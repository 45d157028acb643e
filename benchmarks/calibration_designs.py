"""Null and planted designs: each ``draw_*`` function returns one `SimulatedStudy` of a pool."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.signal import resample_poly
from scipy.sparse import csr_array, eye_array
from scipy.special import expit
from scipy.stats import zscore

from benchmarks.calibration_pool import ORIGINAL, REPETITION_TIME, ScanVersion, SimulatedStudy
from tdamci_bids.group.cohort.duplicates import find_duplicate_scans, find_same_subject_scans

SUBJECT_COUNT = 100
PLANTED_NETWORK = "FP"
LOG_ODDS_PER_SD = 1.2
CONFOUND_LOG_ODDS_PER_SD = 2.0
SITE_VARIANCE_FRACTION = 0.2


def _get_network_mask(atlas):
    return np.array(atlas.networks) == PLANTED_NETWORK


def _draw_signs(atlas, rng=None):
    """Draw 1 or -1 for each ROI; the same for every scan unless ``rng`` is given."""
    return (rng or np.random.default_rng(0)).choice([-1, 1], len(atlas))


def _scale_all_regions(timeseries, atlas, rng):
    return timeseries * (1 + 0.04 * _draw_signs(atlas))


def _scale_network_regions(timeseries, atlas, rng):
    return timeseries * (1 + 0.1 * _draw_signs(atlas) * _get_network_mask(atlas))


def _scale_network_regions_at_random(timeseries, atlas, rng):
    return timeseries * np.exp(0.2 * _draw_signs(atlas, rng) * _get_network_mask(atlas))


def _decouple_regions(timeseries, atlas, rng):
    """Reverse three ROIs in time, which cuts their edges and keeps their Rips diagrams."""
    region_indices = atlas.members[PLANTED_NETWORK][::7]
    result = timeseries.copy()
    result[:, region_indices] = timeseries[::-1, region_indices]
    return result


def _randomize_fourier_phases(timeseries, rng):
    """Keep the spectrum of ``timeseries``, by another method than the product's surrogates."""
    spectrum = np.fft.rfft(timeseries, axis=0)
    complex_count = (len(timeseries) - 1) // 2
    spectrum[1 : complex_count + 1] *= np.exp(2j * np.pi * rng.random((complex_count, 1)))
    return np.fft.irfft(spectrum, len(timeseries), axis=0)


def add_oscillation(timeseries, atlas, rng, *, amplitude=2, is_linear=False):
    """Add a limit cycle with phase noise, or its phase-randomized surrogate, to one network.

    ``amplitude`` is in standard deviations of each ROI.
    """
    region_mask = _get_network_mask(atlas)
    phase_steps = rng.normal(0.6, 0.25, (len(timeseries), region_mask.sum()))
    oscillation = np.sin(np.cumsum(phase_steps, axis=0) + rng.uniform(0, 7, region_mask.sum()))
    if is_linear:
        oscillation = _randomize_fourier_phases(oscillation, rng)
    result = timeseries.copy()
    result[:, region_mask] += amplitude * timeseries[:, region_mask].std(axis=0) * oscillation
    return result


def _smooth_network_regions(timeseries, atlas, rng):
    """Raise one network's autocorrelation by a linear filter, and keep its amplitudes."""
    smoothed = timeseries[:-2] + timeseries[1:-1] + timeseries[2:]
    smoothed = np.pad(smoothed, ((1, 1), (0, 0)), mode="edge")
    smoothed *= timeseries.std(axis=0) / smoothed.std(axis=0)
    return np.where(_get_network_mask(atlas), smoothed, timeseries)


def _raise_network_amplitude(timeseries, atlas, rng):
    return timeseries * (1 + 0.15 * _get_network_mask(atlas))


def _resample_to_slower_rate(timeseries, atlas, rng):
    return resample_poly(timeseries, 10, 11, axis=0, padtype="symmetric")


def _take_second_half(timeseries, atlas, rng):
    return timeseries[len(timeseries) // 2 :]


_NETWORK = (PLANTED_NETWORK,)
DIFFUSE = ScanVersion("diffuse", _scale_all_regions, changes_graphs=False)
NETWORK_AMPLITUDE = ScanVersion("network", _scale_network_regions, _NETWORK, changes_graphs=False)
NETWORK_HETEROGENEITY = ScanVersion(
    "heterogeneity", _scale_network_regions_at_random, _NETWORK, changes_graphs=False
)
NETWORK_INCREASE = ScanVersion("increase", _raise_network_amplitude, changes_graphs=False)
DECOUPLED = ScanVersion("decoupled", _decouple_regions, _NETWORK)
OSCILLATION = ScanVersion("oscillation", add_oscillation, _NETWORK)
LINEAR_OSCILLATION = ScanVersion(
    "linear_oscillation", partial(add_oscillation, is_linear=True), _NETWORK
)
SMOOTHED = ScanVersion("smoothed", _smooth_network_regions, _NETWORK)
# These two need a pool whose scans are twice its common length.
SLOWER = ScanVersion("slower", _resample_to_slower_rate, needs_uncropped_scan=True)
SECOND_HALF = ScanVersion("second_half", _take_second_half, needs_uncropped_scan=True)


def draw_scan_indices(pool, rng, count=SUBJECT_COUNT):
    """Draw ``count`` distinct scans."""
    return rng.choice(len(pool), count, replace=False)


def build_study(pool, scan_indices, labels, *, versions=(ORIGINAL,), version_indices=0):
    """Build a study of ``scan_indices``, each in its version, with groups named from ``labels``."""
    phenotypes = pool.phenotypes.iloc[scan_indices]
    columns = {name: phenotypes[name].to_numpy() for name in ("age", "sex", "site", "mean_fd")}
    columns["group"] = np.array(list("ABC"))[np.asarray(labels, dtype=int)]
    identity = eye_array(len(versions) * len(pool), format="csr")
    weights = identity[scan_indices + len(pool) * np.asarray(version_indices, dtype=int)]
    return SimulatedStudy(pool, versions, weights, columns)


def replace_columns(study, **columns):
    """Return ``study`` with these phenotype ``columns``; None removes one."""
    merged = study.columns | columns
    return replace(study, columns={name: v for name, v in merged.items() if v is not None})


def build_column_remover(*names):
    """Return a function that removes the phenotype columns ``names`` from a study."""
    return partial(replace_columns, **dict.fromkeys(names))


def _draw_balanced_labels(rng, count=SUBJECT_COUNT, group_count=2):
    return rng.permutation(count) % group_count


def _draw_labels_from(pool, rng, scan_values, log_odds):
    scan_indices = draw_scan_indices(pool, rng)
    probabilities = expit(log_odds * zscore(np.asarray(scan_values))[scan_indices])
    return build_study(pool, scan_indices, rng.random(len(scan_indices)) < probabilities)


def draw_random_groups(pool, rng):
    """Draw two random groups."""
    return build_study(pool, draw_scan_indices(pool, rng), _draw_balanced_labels(rng))


def draw_three_groups(pool, rng):
    """Draw three random groups of 30."""
    return build_study(pool, draw_scan_indices(pool, rng, 90), _draw_balanced_labels(rng, 90, 3))


def draw_repetition_time_mix(pool, rng, mix=0.7):
    """Sample a fraction ``mix`` of one group at 2.2 s, and the same of the other at 2.0 s."""
    labels = _draw_balanced_labels(rng)
    is_slower = rng.random(len(labels)) < np.where(labels, mix, 1 - mix)
    study = build_study(
        pool,
        draw_scan_indices(pool, rng),
        labels,
        versions=(ORIGINAL, SLOWER),
        version_indices=is_slower,
    )
    return replace(study, repetition_times=np.where(is_slower, 2.2, REPETITION_TIME))


def draw_motion_labels(pool, rng):
    """Draw labels that follow log mean framewise displacement."""
    return _draw_labels_from(pool, rng, np.log(pool.phenotypes.mean_fd), CONFOUND_LOG_ODDS_PER_SD)


def draw_unknown_motion_labels(pool, rng):
    """Draw labels that follow motion, which the table lacks."""
    return replace_columns(draw_motion_labels(pool, rng), mean_fd=None)


def draw_age_labels(pool, rng):
    """Draw labels that follow age."""
    return _draw_labels_from(pool, rng, pool.phenotypes.age, CONFOUND_LOG_ODDS_PER_SD)


def draw_unequal_spread(pool, rng):
    """Draw 1:4 groups; the small one deviates 1.25 times as much from its site's mean."""
    scan_indices = draw_scan_indices(pool, rng)
    is_small = _draw_balanced_labels(rng, group_count=5) == 0
    study = build_study(pool, scan_indices, is_small)
    sites = pool.phenotypes.site.to_numpy()
    shares_site = sites[scan_indices, None] == sites
    site_means = shares_site / shares_site.sum(axis=1, keepdims=True)
    weights = study.weights.toarray()
    return replace(
        study, weights=csr_array(weights + 0.25 * is_small[:, None] * (weights - site_means))
    )


def draw_copied_scans(pool, rng, *, count=160, repeat_count=8, version=ORIGINAL):
    """Draw random groups in which ``repeat_count`` subjects repeat another of their group."""
    scan_indices = draw_scan_indices(pool, rng, count - repeat_count)
    labels = _draw_balanced_labels(rng, len(scan_indices))
    versions = tuple(dict.fromkeys([ORIGINAL, version]))
    return build_study(
        pool,
        np.concatenate([scan_indices, scan_indices[:repeat_count]]),
        np.concatenate([labels, labels[:repeat_count]]),
        versions=versions,
        version_indices=(np.arange(count) >= len(scan_indices)) * (len(versions) - 1),
    )


def draw_second_scans(pool, rng):
    """Draw 80 subjects, of whom 7 are the second half of another's scan."""
    return draw_copied_scans(pool, rng, count=80, repeat_count=7, version=SECOND_HALF)


def exclude_repeated_scans(study):
    """Drop the later subject of each pair that the product's detectors find."""
    version_indices, scan_indices = np.divmod(study.weights.indices, len(study.pool))
    timeseries = [
        study.pool.get_timeseries(study.versions[version_index], scan_index)
        for version_index, scan_index in zip(version_indices, scan_indices, strict=True)
    ]
    pairs = [*find_duplicate_scans(timeseries), *find_same_subject_scans(timeseries)]
    rows = np.setdiff1d(np.arange(len(timeseries)), [max(pair) for pair in pairs])
    columns = {name: values[rows] for name, values in study.columns.items()}
    return replace(study, weights=study.weights[rows], columns=columns)


def split_sites(study, rng, site_count=50):
    """Split the real sites into about ``site_count`` small ones, and add three random phases."""
    _, site_codes, sizes = np.unique(study.columns["site"], return_inverse=True, return_counts=True)
    part_counts = np.ceil(sizes * site_count / sizes.sum()).astype(int)
    parts = rng.integers(part_counts[site_codes])
    return replace_columns(
        study,
        site=np.array([f"s{site}x{part}" for site, part in zip(site_codes, parts, strict=True)]),
        current_study=rng.choice(["phase1", "phase2", "phase3"], len(parts)),
    )


def draw_small_sites(pool, rng, mix=0.75):
    """Draw 50 sites in three phases; each has its own effect and recruits ``mix`` of one group."""
    study = split_sites(draw_random_groups(pool, rng), rng)
    names, site_codes = np.unique(study.columns["site"], return_inverse=True)
    probabilities = rng.choice([1 - mix, mix], len(names))[site_codes]
    # A site's effect is a multiple of the difference between two scans.
    identity = eye_array(len(pool), format="csr")
    first, second = rng.integers(len(pool), size=(2, len(names)))[:, site_codes]
    factor = np.sqrt(SITE_VARIANCE_FRACTION / (1 - SITE_VARIANCE_FRACTION) / 2)
    study = replace(study, weights=study.weights + factor * (identity[first] - identity[second]))
    return replace_columns(
        study, group=np.where(rng.random(len(site_codes)) < probabilities, "B", "A")
    )


def _with_outcome(study, values):
    study = replace_columns(study, group=None, score=values)
    return replace(study, options={"outcome": "score"})


def draw_random_outcome(pool, rng):
    """Draw a random, skewed outcome, as cognitive scores are."""
    return _with_outcome(draw_random_groups(pool, rng), 30 - rng.gamma(2, 2, SUBJECT_COUNT))


def draw_confounded_outcome(pool, rng):
    """Draw an outcome that depends on age and site."""
    study = draw_random_groups(pool, rng)
    names, site_codes = np.unique(study.columns["site"], return_inverse=True)
    site_effects = rng.normal(size=len(names))[site_codes]
    noise = rng.normal(size=len(site_codes))
    return _with_outcome(study, zscore(study.columns["age"]) + site_effects + noise)


def draw_random_trend(pool, rng):
    """Draw three random groups, tested for a trend."""
    return replace(draw_three_groups(pool, rng), options={"trend": ("A", "B", "C")})


def draw_random_visits(pool, rng, *, version=ORIGINAL, count=60):
    """Pair random scans of a site as two visits; group B's second visit has ``version``."""
    order = rng.permutation(len(pool))
    sites = pool.phenotypes.site.to_numpy()
    pairs = order[np.argsort(sites[order], kind="stable")][: len(pool) // 2 * 2].reshape(-1, 2)
    pairs = rng.permutation(pairs[sites[pairs[:, 0]] == sites[pairs[:, 1]]])[:count]
    labels = _draw_balanced_labels(rng, len(pairs))
    versions = tuple(dict.fromkeys([ORIGINAL, version]))
    first = build_study(pool, pairs[:, 0], labels, versions=versions)
    second = build_study(
        pool, pairs[:, 1], labels, versions=versions, version_indices=labels * (len(versions) - 1)
    )
    options = {"change": ("1", "2"), "followup_columns": {"mean_fd": second.columns["mean_fd"]}}
    return replace(first, weights=second.weights - first.weights, options=options)


def draw_amplitude_labels(pool, rng, *, is_within_site=False):
    """Draw labels from the mean log amplitude of ten random ROIs of the DMN."""
    region_indices = rng.choice(pool.atlas.members["DMN"], 10, replace=False)
    values = pool.phenotypes.assign(
        value=pool.get_features(ORIGINAL)["amplitude"][:, region_indices].mean(axis=1)
    )
    site_means = values.groupby("site").value.transform("mean") if is_within_site else 0
    return _draw_labels_from(pool, rng, values.value - site_means, LOG_ODDS_PER_SD)


def draw_planted_groups(pool, rng, version, *, baseline=ORIGINAL):
    """Draw random groups; A has the version ``baseline`` of its scans, and B ``version``."""
    labels = _draw_balanced_labels(rng)
    return build_study(
        pool,
        draw_scan_indices(pool, rng),
        labels,
        versions=(baseline, version),
        version_indices=labels,
    )


def draw_planted_slope(pool, rng, version):
    """Draw an outcome with which each scan's features move towards and past ``version``."""
    scan_indices = draw_scan_indices(pool, rng)
    values = rng.normal(size=len(scan_indices))
    original, changed = (
        build_study(pool, scan_indices, values > 0, versions=(ORIGINAL, version), version_indices=k)
        for k in (0, 1)
    )
    weights = original.weights + (changed.weights - original.weights) * values[:, None] / 2
    return _with_outcome(replace(original, weights=csr_array(weights)), values)
