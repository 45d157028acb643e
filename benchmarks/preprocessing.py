"""The built-in engine: agreement with FSL, older heads, wrong heads, distortion, time, memory."""

import json
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.bench import measure_cpu_seconds, measure_tdamci
from tdamci_bids.io.files import write_json
from tdamci_bids.io.nifti import (
    ANATOMY_MM,
    read_mean_volume,
    read_volume,
    reorient_to_ras,
    write_run,
)
from tdamci_bids.io.tsv import read_output_table
from tdamci_bids.preprocess.anatomy import fit_anatomy
from tdamci_bids.preprocess.distortion.correction import DistortionCorrection, PhaseEncoding
from tdamci_bids.preprocess.distortion.pepolar import EpiImage, estimate_pepolar_field
from tdamci_bids.preprocess.distortion.phase import convert_to_radians, estimate_phase_field
from tdamci_bids.preprocess.image import Image, build_affine
from tdamci_bids.preprocess.registration.coregistration import T1wTarget, register_bold_to_t1w
from tdamci_bids.simulate.datasets import write_dataset_description, write_t1w
from tdamci_bids.simulate.head import VoxelGrid, draw_random_pose, simulate_t1w
from tdamci_bids.simulate.run import Protocol, simulate_bold_run

# Label values of the MUSE atlas.
VENTRICLE_LABELS = (4, 11, 49, 50, 51, 52)
WHITE_MATTER_LABELS = (35, 40, 41, 61, 62, *range(81, 96))


def read_functional_table(output_directory, suffix):
    """Read the functional derivative whose name ends in ``suffix``."""
    return read_output_table(next(output_directory.glob(f"sub-*/func/*{suffix}")))


def format_agreement(output_directory, expected):
    """Summarize the correlations between the ROI time series and ``expected``."""
    actual = read_functional_table(output_directory, "stat-mean_timeseries.tsv").to_numpy()
    is_retained = ~np.isnan(actual).all(axis=1)
    columns = zip(actual[is_retained].T, expected.to_numpy()[is_retained].T, strict=True)
    r = [np.corrcoef(first, second)[0, 1] for first, second in columns]
    return f"median r {np.nanmedian(r):.4f}, 10th percentile {np.nanpercentile(r, 10):.4f}"


def measure_studyforrest(bench):
    """Compare a real scan with FSL's results, and time the command."""
    bids_directory = bench.get_dataset("studyforrest")
    reference_directory = bench.get_dataset("fsl-reference")
    expected = read_output_table(reference_directory / "spheres_bbr.tsv")

    def run_command(*options):
        directory = bench.create_empty_directory("builtin")
        return measure_tdamci(bids_directory, directory, "participant", *options)

    output_directory = bench.work / "builtin"
    run_command("--ignore", "t1w", "--no-reports")
    agreement = format_agreement(output_directory, expected)
    yield "time series without the T1w, against FSL's BBR", agreement, "0.90"
    cost = min(run_command("--no-reports") for _ in range(3))
    agreement = format_agreement(output_directory, expected)
    yield "time series against FSL's BBR", agreement, "0.95, 0.90"

    centers = read_functional_table(output_directory, "coverage_bold.tsv")
    fsl_centers = read_output_table(reference_directory / "centres.tsv").filter(like="bold_bbr_")
    offsets = centers[["bold_x", "bold_y", "bold_z"]].to_numpy() - fsl_centers.to_numpy()
    distance = np.median(np.linalg.norm(offsets, axis=1))
    yield "sphere centers from FSL's, median", f"{distance:.2f} mm", "1.5 mm"
    usage = f"{cost.cpu:.1f} CPU s, {cost.megabytes:.0f} MB"
    yield "the command with --no-reports", usage, "a hundredth of FSL's CPU time"

    report = measure_tdamci(bids_directory, output_directory, "participant", "--reports-only")
    megabytes = next(output_directory.glob("sub-*.html")).stat().st_size / 1e6
    usage = f"{report.cpu:.1f} CPU s, {megabytes:.1f} MB"
    yield "the subject report, start-up included", usage, "4 s, 3 MB"


def score_masks(t1w, labels, motion):
    """Return the brain's Dice and the confound masks' purity, for ``t1w`` moved by ``motion``."""
    moved = reorient_to_ras(t1w.data, motion @ t1w.affine).downsample(0)
    anatomy = fit_anatomy(moved, nonlinear=False)
    brain, white, csf = (
        anatomy.image.with_data(mask).resample_to(labels, motion).data > 0.5
        for mask in (anatomy.brain, anatomy.white, anatomy.csf)
    )
    expected_brain = labels.data > 0
    return (
        2 * (brain & expected_brain).sum() / (brain.sum() + expected_brain.sum()),
        np.isin(labels.data[white], WHITE_MATTER_LABELS).mean(),
        np.isin(labels.data[csf], VENTRICLE_LABELS).mean(),
    )


def measure_older_heads(bench):
    """Compare the masks of older subjects with automatic labels, in several orientations."""
    directory = bench.get_dataset("older-heads")
    rng = np.random.default_rng(0)
    stored_scores, moved_scores = [], []
    for path in sorted(directory.glob("sub-*/anat/*_T1w.nii*")):
        t1w = read_volume(path, ANATOMY_MM)
        labels = read_volume(
            next(directory.glob(f"derivatives/*/{path.parts[-3]}/anat/*dseg.nii*"))
        )
        stored_scores.append(score_masks(t1w, labels, np.eye(4)))
        for degrees in (30, 60, 90, 90):
            axis, direction = (v / np.linalg.norm(v) for v in rng.normal(size=(2, 3)))
            rotation = Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix()
            motion = build_affine(rotation, np.zeros(3), 60 * direction)
            moved_scores.append(score_masks(t1w, labels, motion))
    conditions = {"as stored": stored_scores, "rotated 30 to 90°, shifted 60 mm": moved_scores}
    for condition, scores in conditions.items():
        dice, white, csf = np.min(scores, axis=0)
        yield (
            f"{len(scores)} older heads, {condition}: the worst",
            f"Dice {dice:.3f}, purity of white matter {white:.3f}, of CSF {csf:.3f}",
            "0.93, 0.95, 0.95",
        )


def measure_mismatches(bench):
    """Register each real run to its own T1w, mirrored to it, and to other datasets' T1w images."""
    datasets = ("studyforrest", "siemens-fieldmaps", "slabs", "older-heads")
    directories = [path for name in datasets for path in bench.get_dataset(name).glob("sub-*")]
    references = {
        directory: read_mean_volume(path)
        for directory in directories
        for path in directory.glob("func/*_bold.nii.gz")
    }
    results = {"own T1w": [], "own T1w, flipped": [], "another dataset's T1w": []}
    for directory in directories:
        t1w = read_volume(next(directory.glob("anat/*_T1w.nii.gz")), ANATOMY_MM)
        target = T1wTarget(fit_anatomy(t1w, nonlinear=False))
        for bold_directory, reference in references.items():
            if bold_directory == directory:
                flipped = reference.with_data(reference.data[::-1].copy())
                results["own T1w"].append(register_bold_to_t1w(reference, target))
                results["own T1w, flipped"].append(register_bold_to_t1w(flipped, target))
            elif bold_directory.parent != directory.parent:
                results["another dataset's T1w"].append(register_bold_to_t1w(reference, target))
    for (name, pairs), target in zip(results.items(), ("all", "none", "a tenth"), strict=True):
        margins = [pair.margin for pair in pairs]
        n_accepted = sum(pair.is_accepted for pair in pairs)
        yield (
            f"runs accepted with {name}",
            f"{n_accepted} of {len(pairs)}; margins {min(margins):.2f} to {max(margins):.2f}",
            target,
        )


def correlate_images(first, second, mask):
    """Return the Pearson correlation of two images within ``mask``."""
    return np.corrcoef(first.data[mask], second.data[mask])[0, 1]


def measure_distortion(bench):
    """Compare the fields of real field maps with those of FSL's topup and prelude."""
    reference_directory = bench.get_dataset("fieldmap-reference")
    references = json.loads((reference_directory / "reference.json").read_text())

    def read_reference(reference):
        mask = read_volume(reference_directory / reference["mask"]).data > 0
        return read_volume(reference_directory / reference["fieldmap"]), mask

    for dataset, reference in references["topup"].items():
        epis = [
            EpiImage(
                read_mean_volume(bench.get_dataset(dataset) / "sub-01/fmap" / name),
                PhaseEncoding(1, polarity, reference["total_readout_time_s"]),
            )
            for name, polarity in zip(reference["inputs"], (-1, 1), strict=True)
        ]
        seconds, (field, _) = measure_cpu_seconds(partial(estimate_pepolar_field, *epis), 2)
        expected, mask = read_reference(reference)
        corrected = [
            DistortionCorrection(e.image, field, e.encoding).corrected_reference for e in epis
        ]
        yield (
            f"{dataset}: AP against PA, field against topup's, time",
            f"r {correlate_images(*corrected, mask):.3f}, "
            f"r {correlate_images(field, expected, mask):.3f}, {seconds:.1f} CPU s",
            f"0.95, 0.90, {reference['cpu_s']['topup'] / 20:.1f} s",
        )
    for dataset, reference in references["prelude"].items():
        directory = bench.get_dataset(dataset) / "sub-01/fmap"
        phase = read_volume(directory / reference["inputs"][0])
        field, _ = estimate_phase_field(
            phase.with_data(convert_to_radians(phase.data)),
            read_volume(directory / "sub-01_magnitude1.nii.gz"),
            reference["echo_time_difference_s"],
        )
        correlation = correlate_images(field, *read_reference(reference))
        yield f"{dataset}: field against prelude's", f"r {correlation:.3f}", "0.90"


def measure_multiband(bench):
    """Time a long multiband run: a short simulated one, repeated with independent noise."""
    rng = np.random.default_rng(0)
    pose = draw_random_pose(rng)
    protocol = Protocol(24, 0.607, VoxelGrid((104, 104, 72), 2.0), motion=0.2)
    short_run = simulate_bold_run(pose, protocol, rng).image
    grid = Image(short_run.data[..., 0], short_run.affine)
    for n_volumes in (244, 976):
        bids_directory = bench.create_empty_directory("multiband")
        write_dataset_description(bids_directory, "raw")
        write_t1w(bids_directory, "sub-01", simulate_t1w(pose, rng, 1.0))
        # Playing the short run backward and forward keeps its motion continuous.
        indices = (abs(index % 46 - 23) for index in range(n_volumes))
        volumes = (
            short_run.data[..., index] + 60 * rng.standard_normal(protocol.grid.shape, np.float32)
            for index in indices
        )
        path = bids_directory / "sub-01/func/sub-01_task-rest_bold.nii"
        write_run(path, grid, volumes, n_volumes, protocol.repetition_time)
        sidecar = {
            "RepetitionTime": protocol.repetition_time,
            "SliceTiming": protocol.slice_times.tolist(),
        }
        write_json(path.with_suffix(".json"), sidecar)
        output_directory = bench.create_empty_directory("multiband-out")
        cost = measure_tdamci(bids_directory, output_directory, "participant")
        usage = f"{cost.wall:.0f} s, {cost.cpu:.0f} CPU s, {cost.megabytes:.0f} MB"
        yield f"the command on 104 x 104 x 72 x {n_volumes}", usage, "2 GB"
    bench.create_empty_directory("multiband")


MEASURES = (
    measure_studyforrest,
    measure_older_heads,
    measure_mismatches,
    measure_distortion,
    measure_multiband,
)
