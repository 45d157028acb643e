"""Extract denoised ROI time series from a prepared run. Every engine shares this step."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tdamci_bids.array_types import BoolArray, FloatArray, IntArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.preprocess.compcor import (
    COMPCOR_TISSUES,
    compute_compcor,
    count_compcor_components,
    drop_surplus_components,
    name_components,
)
from tdamci_bids.preprocess.corrupt_volumes import get_valid_volume_mask
from tdamci_bids.preprocess.denoise import (
    DenoisingPipeline,
    TemporalFilter,
    build_regressor,
    check_run_length,
)
from tdamci_bids.preprocess.image import Image
from tdamci_bids.preprocess.motion import compute_framewise_displacement
from tdamci_bids.preprocess.quality import VoxelStatistics, estimate_intensity_trend
from tdamci_bids.preprocess.records import PreparedRun
from tdamci_bids.preprocess.regions import (
    Smoother,
    VoxelWeights,
    compute_region_weights,
    generate_region_points,
)
from tdamci_bids.preprocess.sampling import sample_run
from tdamci_bids.preprocess.template import MNI152_GRID
from tdamci_bids.preprocess.units import Baseline
from tdamci_bids.settings import Preprocessing

_CARPET_VOXEL_COUNT = 300
_MAX_COMPCOR_VOXELS = 5_000  # per mask
_MAX_VALUES_PER_PASS = 2**24
_MIN_SIGNAL_RANGE = 1e-6


@dataclass(frozen=True)
class RegionSignals:
    """The result of `extract_regions`. Intensities are scaled to a brain median of 10,000.

    Attributes
    ----------
    timeseries
        Shape ``(n_volumes, n_regions)``; denoised, and NaN for uncovered ROIs and censored volumes.
    baseline
        The ROIs' intensities before denoising.
    coverage, gray_matter_fractions
        Shape ``(n_regions,)``. The latter is NaN without a segmentation of the subject.
    centers
        Shape ``(n_regions, 3)``, in MNI152 coordinates.
    confounds
        Each of shape ``(n_volumes,)``, by fMRIPrep's column names; NaN for corrupt volumes.
    regressor_names
        The confounds that were regressed out.
    temporal_snr
        The median over the brain's voxels, before denoising.
    carpet_before, carpet_after
        Shape ``(n_volumes, n_voxels)``; a sample of voxels before and after denoising.
    denoising
        Applies the same denoising to other signals of the run.
    """

    timeseries: FloatArray
    baseline: Baseline
    coverage: FloatArray
    gray_matter_fractions: FloatArray
    centers: FloatArray
    confounds: dict[str, FloatArray]
    regressor_names: tuple[str, ...]
    temporal_snr: float
    carpet_before: FloatArray
    carpet_after: FloatArray
    denoising: DenoisingPipeline


def extract_regions(
    run: PreparedRun,
    atlas: Atlas,
    settings: Preprocessing,
    *,
    repetition_time: float,
    regressor_names: Sequence[str],
    corrupt_indices: Collection[int] = (),
    label_image: Image | None = None,
    gray_matter: Image | None = None,
) -> RegionSignals:
    """Sample the ROIs of a run, censor and filter them, and regress out the confounds.

    Parameters
    ----------
    run
        The run, from any engine.
    atlas
        The ROIs.
    settings
        The smoothing, filter, censoring and coverage options.
    repetition_time
        In seconds.
    regressor_names
        fMRIPrep's column names. Those that ``run.confounds`` lacks are measured.
    corrupt_indices
        The volumes that are censored and ignored by every metric.
    label_image
        The parcels of ``atlas``; None if its ROIs are spheres.
    gray_matter
        Gray-matter probability in the run's world coordinates, for a run without ``anatomy``.
    """
    valid_mask = get_valid_volume_mask(len(run.volumes), corrupt_indices)
    confounds = dict(run.confounds)
    displacement = compute_framewise_displacement(confounds, valid_mask)
    _add_framewise_metric(confounds, "framewise_displacement", displacement, valid_mask)
    sample_mask = valid_mask & ~(
        confounds["framewise_displacement"] > (settings.fd_thresh or np.inf)
    )
    check_run_length(
        int(sample_mask.sum()),
        len(regressor_names),
        f"censoring {len(corrupt_indices)} as corrupt and {(valid_mask & ~sample_mask).sum()} "
        f"for --fd-thresh {settings.fd_thresh:g}",
    )
    confound_filter = TemporalFilter(settings.high_pass, settings.low_pass, repetition_time)
    signal_filter = replace(confound_filter, high_pass=0) if run.high_passed else confound_filter

    smoother = _create_smoother(run, settings)
    region_points = list(generate_region_points(atlas, label_image, run.lattice, settings.radius))
    weighted_regions = [compute_region_weights(run, smoother, points) for points in region_points]
    coverage = np.array([fraction for _, fraction in weighted_regions])
    masks = {"global_signal": run.brain, **run.tissues}
    masks = {name: mask for name, mask in masks.items() if name not in confounds and mask.any()}
    component_counts = count_compcor_components(regressor_names)
    compcor_voxels = _select_compcor_voxels(run, component_counts)
    signal_groups = {
        "regions": [weights for weights, _ in weighted_regions],
        "masks": [VoxelWeights.from_voxels(np.flatnonzero(mask)) for mask in masks.values()],
        "carpet": _list_single_voxels(_subsample_mask(run.brain, _CARPET_VOXEL_COUNT)),
        **{prefix: _list_single_voxels(voxels) for prefix, voxels in compcor_voxels.items()},
    }
    statistics = VoxelStatistics(valid_mask, sample_mask)
    signals = _sample_signal_groups(run, signal_groups, sample_mask, statistics)

    _add_framewise_metric(confounds, "dvars", statistics.compute_dvars(), valid_mask)
    confounds |= dict(zip(masks, signals["masks"].T, strict=True))
    # A confound that was measured in the run needs only the filters that the run has not had.
    filters = dict.fromkeys(masks, signal_filter)
    for prefix in compcor_voxels:
        filtered_voxels = signal_filter.apply_to(signals[prefix])
        components = compute_compcor(filtered_voxels, sample_mask, component_counts[prefix])
        named_components = name_components(prefix, components.T)
        confounds |= named_components
        filters |= dict.fromkeys(named_components, TemporalFilter(0, 0, repetition_time))
    regressor_names = drop_surplus_components(regressor_names, confounds)
    regressors = np.empty((len(sample_mask), len(regressor_names)))
    for column, name in enumerate(regressor_names):
        regressor = build_regressor(confounds, name, valid_mask, sample_mask)[:, None]
        regressors[:, [column]] = filters.get(name, confound_filter).apply_to(regressor)
    denoising = DenoisingPipeline(signal_filter, regressors, sample_mask)

    is_usable = coverage >= settings.min_coverage
    is_usable &= np.ptp(signals["regions"], axis=0) > _MIN_SIGNAL_RANGE
    centers = atlas.centers if label_image is None else _compute_centroids(region_points)
    assert centers is not None
    means = np.where(is_usable, signals["regions"][sample_mask].mean(axis=0), np.nan)
    return RegionSignals(
        timeseries=np.where(is_usable, denoising.denoise_signals(signals["regions"]), np.nan),
        baseline=_build_baseline(run, means, centers),
        coverage=coverage,
        gray_matter_fractions=_compute_gray_matter_fractions(run, region_points, gray_matter),
        centers=centers,
        confounds={name: np.where(valid_mask, row, np.nan) for name, row in confounds.items()},
        regressor_names=regressor_names,
        temporal_snr=statistics.compute_temporal_snr(),
        carpet_before=np.where(sample_mask[:, None], signals["carpet"], np.nan),
        carpet_after=denoising.denoise_signals(signals["carpet"]),
        denoising=denoising,
    )


def _add_framewise_metric(
    confounds: dict[str, FloatArray], name: str, values: FloatArray, valid_mask: BoolArray
) -> None:
    """Store ``values`` under ``name``; keep the input's own where no corrupt volume is involved."""
    is_unaffected = valid_mask & np.concatenate([[True], valid_mask[:-1]])
    confounds[name] = np.where(is_unaffected, confounds.get(name, values), values)


def _create_smoother(run: PreparedRun, settings: Preprocessing) -> Smoother:
    """Return the smoothing of ``settings``, unless the engine has applied it to ``run``."""
    return Smoother(run.reference.with_data(run.brain), 0 if run.smoothed else settings.smoothing)


def _subsample_mask(mask: BoolArray, max_count: int) -> IntArray:
    """Return the flat indices of at most ``max_count`` evenly spaced voxels of ``mask``."""
    voxels = np.flatnonzero(mask)
    positions = np.linspace(0, len(voxels) - 1, min(max_count, len(voxels)))
    return np.asarray(voxels[positions.astype(int)])


def _list_single_voxels(voxels: IntArray) -> list[VoxelWeights]:
    """Return one signal for each of the flat indices ``voxels``."""
    weight = np.ones(1)
    return [VoxelWeights(voxel, weight) for voxel in voxels[:, None]]


def _select_compcor_voxels(run: PreparedRun, prefixes: Collection[str]) -> dict[str, IntArray]:
    """Return the voxels to decompose for those of ``prefixes`` whose tissues ``run`` has."""
    voxels = {}
    for prefix in prefixes:
        masks = [run.tissues[name] for name in COMPCOR_TISSUES[prefix] if name in run.tissues]
        if np.any(masks):
            voxels[prefix] = _subsample_mask(np.logical_or.reduce(masks), _MAX_COMPCOR_VOXELS)
    return voxels


def _sample_signal_groups(
    run: PreparedRun,
    signal_groups: Mapping[str, Sequence[VoxelWeights]],
    sample_mask: BoolArray,
    statistics: VoxelStatistics,
) -> dict[str, FloatArray]:
    """Sample all ``signal_groups`` in one pass; each result is ``(n_volumes, n_signals)``."""
    signals = [signal for group in signal_groups.values() for signal in group]
    timeseries = sample_run(run, signals, sample_mask, statistics)
    boundaries = np.cumsum([len(group) for group in signal_groups.values()])[:-1]
    return dict(zip(signal_groups, np.split(timeseries, boundaries, axis=1), strict=True))


def _compute_centroids(region_points: Sequence[FloatArray]) -> FloatArray:
    """Return the mean of each ROI's points; NaN for an ROI without any."""
    return np.array(
        [points.mean(axis=0) if len(points) else np.full(3, np.nan) for points in region_points]
    )


def _build_baseline(run: PreparedRun, means: FloatArray, centers: FloatArray) -> Baseline:
    """Relate the ROIs' ``means`` to the intensity trend of ``run`` at their MNI152 ``centers``."""
    is_usable = ~np.isnan(means)
    trend = np.full(len(means), np.nan)
    world_centers = run.transform_points(centers[is_usable])
    trend[is_usable] = run.gain * estimate_intensity_trend(run.reference, run.brain, world_centers)
    return Baseline(means, means / trend)


def _compute_gray_matter_fractions(
    run: PreparedRun, region_points: Sequence[FloatArray], gray_matter: Image | None
) -> FloatArray:
    """Return each ROI's mean gray-matter probability; NaN without the subject's own map."""
    points = np.concatenate(region_points)
    if run.anatomy:
        probabilities = run.sample_gray_probability(points)
    elif gray_matter:
        probabilities = gray_matter.sample_points(run.transform_points(points))
    else:
        return np.full(len(region_points), np.nan)
    boundaries = np.cumsum([len(points) for points in region_points])[:-1]
    return np.array(
        [values.mean() if len(values) else np.nan for values in np.split(probabilities, boundaries)]
    )


def resample_denoised_to_mni(
    run: PreparedRun, denoising: DenoisingPipeline, settings: Preprocessing
) -> Iterator[FloatArray]:
    """Yield each denoised volume of ``run`` on FSL's 2 mm grid; NaN if it is censored."""
    brain_voxels = np.flatnonzero(run.brain)
    denoised = np.empty((len(run.volumes), len(brain_voxels)), np.float32)
    chunk_size = _MAX_VALUES_PER_PASS // len(run.volumes)
    for start in range(0, len(brain_voxels), chunk_size):
        chunk = slice(start, start + chunk_size)
        timeseries = sample_run(
            run, _list_single_voxels(brain_voxels[chunk]), denoising.sample_mask
        )
        denoised[:, chunk] = denoising.denoise_signals(timeseries)

    smoother = _create_smoother(run, settings)
    mni_points = MNI152_GRID.get_world_points()
    world_points = run.transform_points(mni_points)
    is_in_brain = run.reference.with_data(run.brain).sample_points(world_points) > 0.5
    brain_points = world_points[is_in_brain]
    jacobian = run.compute_jacobian(mni_points[is_in_brain])
    for brain_values in denoised:
        volume = np.zeros(run.brain.shape)
        volume[run.brain] = brain_values
        smoothed = run.reference.with_data(smoother.smooth_volume(volume))
        resampled = np.zeros(len(mni_points), np.float32)
        resampled[is_in_brain] = jacobian * smoothed.sample_points(brain_points)
        yield resampled.reshape(MNI152_GRID.data.shape)
