"""Raw datasets through the command. Variants share one invocation, to keep the tests fast."""

import shutil
from dataclasses import replace

import nibabel
import nitransforms
import numpy as np
import pytest
from nibabel.orientations import axcodes2ornt, ornt_transform

from tdamci_bids.preprocess.filters import apply_high_pass
from tdamci_bids.preprocess.image import Image, apply_affine
from tdamci_bids.preprocess.template import MNI152_GRID
from tdamci_bids.simulate.datasets import write_bold, write_dataset_description, write_t1w
from tdamci_bids.simulate.run import Protocol, simulate_bold_run
from tests.support.commands import (
    find_single_file,
    get_modification_times,
    read_scan_timeseries,
    read_sidecar,
    read_tsv,
    run_tdamci,
)
from tests.support.datasets import (
    correlate_columns,
    edit_json,
    get_sidecar_path,
    rewrite_image,
    write_raw_dataset,
)
from tests.support.distortion import (
    add_noise,
    displace_points,
    simulate_epi,
    write_fieldmap,
    write_source_image,
)
from tests.support.registration import CENTERS, POSE, compute_distances, get_phantom_t1w

pytestmark = pytest.mark.integration

BASELINE_OPTIONS = ("--participant-label", "01", "--confounds", "none", "--nonlinear")
REFERENCE_INDEX = 40  # the middle volume after ten dummy scans
# The subject label of each invalid scan, and a value or term that its failure must name.
EXPECTED_CAUSES = {
    "short": "--dummy-scans",
    "flat": "4-D",
    "count": "SliceTiming",
    "ms": "milliseconds",
    "sparse": "VolumeTiming",
    "noise": "MNI152",
    "cut": "damaged",
    "link": "datalad get",
    "sform": "qform",
    "huge": "limit",
}


def run_participant(directory, *options, code=0):
    arguments = directory / "in", directory / "out", "participant", "--no-reports", *options
    return run_tdamci(*arguments, code=code)


def correlate_with_truth(output_directory, run, name="sub-*"):
    expected = apply_high_pass(run.signals[10:], 100, 2)
    return correlate_columns(read_scan_timeseries(output_directory, name), expected)


def read_centers(output_directory, space):
    coverage = read_tsv(find_single_file(output_directory, "*_stat-coverage_bold.tsv"))
    return coverage[[f"{space}_{axis}" for axis in "xyz"]].to_numpy()


def load_affines(output_directory, pattern):
    return nitransforms.linear.load(find_single_file(output_directory, pattern), fmt="itk")


def reorient_with_qform_only(image):
    image = image.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt("PIL")))
    image.set_qform(image.affine, 1)
    image.set_sform(None, 0, update_affine=False)
    return image


def mirror_sform(image):
    image.set_sform(image.affine @ np.diag([-1, 1, 1, 1]), 2)
    return image


@pytest.fixture(scope="module")
def baseline_run(phantom, tmp_path_factory):
    """The directory, and its input's modification times. No regression keeps the planted signals.

    The sidecar is inherited, and the files that the command does not select are invalid.
    """
    directory = tmp_path_factory.mktemp("a directory")
    bids_directory = directory / "in"
    path = write_raw_dataset(bids_directory, phantom)
    get_sidecar_path(path).rename(bids_directory / "task-rest_bold.json")
    (bids_directory / "sub-01/sub-01_scans.tsv").write_text("not\ta\ntable")
    get_sidecar_path(write_bold(bids_directory, "sub-1_task-rest", phantom[1])).write_text("{")
    modification_times = get_modification_times(bids_directory)
    run_participant(directory, *BASELINE_OPTIONS, "--write-mni-bold")
    return directory, modification_times


@pytest.fixture(scope="module")
def baseline(baseline_run):
    return baseline_run[0] / "out"


@pytest.fixture(scope="module")
def sagittal_run(phantom):
    return simulate_bold_run(phantom[1].poses[0], Protocol(slice_axis=0), np.random.default_rng(2))


@pytest.fixture(scope="module")
def variants(phantom, sagittal_run, tmp_path_factory):
    """The outputs of valid scans that are stored unusually, one per subject."""
    directory = tmp_path_factory.mktemp("variants")
    bids_directory = directory / "in"
    t1w, run = phantom
    write_dataset_description(bids_directory, "raw")

    rewrite_image(write_t1w(bids_directory, "sub-pil", t1w), reorient_with_qform_only)
    path = write_bold(bids_directory, "sub-pil_task-rest", run)
    rewrite_image(path, reorient_with_qform_only)
    edit_json(get_sidecar_path(path), SliceEncodingDirection="j-")

    # The header's repetition time is wrong, and TaskName is missing.
    wrong_protocol = replace(sagittal_run.protocol, repetition_time=1.0)
    path = write_bold(
        bids_directory, "sub-sag_task-rest", replace(sagittal_run, protocol=wrong_protocol)
    )
    slice_times = sagittal_run.protocol.slice_times.tolist()
    edit_json(get_sidecar_path(path), TaskName=None, RepetitionTime=2.0, SliceTiming=slice_times)

    echo_times = {"1_part-mag": 0.015, "2_part-mag": 0.04, "1_part-phase": 0.015}
    for entities, echo_time in echo_times.items():
        path = write_bold(bids_directory, f"sub-echo_task-rest_echo-{entities}", run)
        edit_json(get_sidecar_path(path), EchoTime=echo_time)
    shutil.copy(path, path.with_name("sub-echo_task-rest_sbref.nii.gz"))

    run_participant(directory, "--confounds", "none", "--nonlinear")
    return directory / "out"


@pytest.fixture(scope="module")
def slab(phantom, tmp_path_factory):
    """The outputs of a run without its lowest slices, with NaN voxels and no SliceTiming."""

    def crop_image(image):
        data = image.get_fdata(dtype=np.float32)[:, :, 16:]
        data[20:22, 30:32, 10:12] = np.nan
        data[30, 20, 12, 25] = np.nan
        return nibabel.Nifti1Image(data, image.slicer[:, :, 16:].affine)

    directory = tmp_path_factory.mktemp("slab")
    path = write_raw_dataset(directory / "in", phantom)
    rewrite_image(path, crop_image)
    edit_json(get_sidecar_path(path), SliceTiming=None)
    options = "--confounds", "motion24-gsr", "--low-pass", "6", "--fd-thresh", "0.5"
    run_participant(directory, *options)
    return directory / "out"


@pytest.fixture(scope="module")
def failures(phantom, tmp_path_factory):
    """The outputs of the scans of `EXPECTED_CAUSES`, and of the valid scan of sub-01."""
    directory = tmp_path_factory.mktemp("failures")
    run = phantom[1]
    valid_path = write_raw_dataset(directory / "in", phantom, t1w=False)

    def write_variant(label, data=run.image.data[..., :35], **fields):
        variant = replace(run, image=run.image.with_data(data))
        path = write_bold(directory / "in", f"sub-{label}_task-rest", variant)
        edit_json(get_sidecar_path(path), **fields)
        return path

    write_variant("short", run.image.data[..., :15])
    write_variant("flat", run.image.data[..., 0])
    write_variant("count", SliceTiming=[0.0, 1.0])
    write_variant("ms", SliceTiming=(1000 * run.protocol.slice_times).tolist())
    write_variant("sparse", RepetitionTime=None, VolumeTiming=list(range(35)))
    noise = np.random.default_rng(0).integers(0, 999, (*run.image.data.shape[:3], 1), np.int16)
    write_variant("noise", np.repeat(noise, 35, axis=3))
    write_variant("cut").write_bytes(valid_path.read_bytes()[:900_000])
    rewrite_image(write_variant("sform"), mirror_sform)
    link = write_variant("link")
    link.unlink()
    link.symlink_to("../../.git/annex/absent")
    huge = write_variant("huge")
    header = nibabel.load(huge).header
    header.set_data_shape((2000, 2000, 2000, 100))
    huge.unlink()
    huge.with_suffix("").write_bytes(header.binaryblock + bytes(100))

    run_participant(directory, "--confounds", "none", "--ignore", "t1w", code=1)
    return directory / "out"


@pytest.fixture(scope="module")
def distorted(tmp_path_factory):
    """The directory of a distorted run with a wrapped phase difference, after processing."""
    directory = tmp_path_factory.mktemp("distorted")
    bids_directory = directory / "in"
    write_dataset_description(bids_directory, "raw")
    write_t1w(bids_directory, "sub-01", get_phantom_t1w())
    volumes = np.repeat(simulate_epi(POSE, 1, -1).data[..., None], 35, axis=3)
    path = bids_directory / "sub-01/func/sub-01_task-rest_bold.nii"
    data = add_noise(volumes, np.random.default_rng(0))
    write_source_image(path, data, "LPS", (1, -1), RepetitionTime=1.0, TaskName="rest")
    write_fieldmap(bids_directory, "phasediff", POSE, (1, -1))
    run_participant(directory, "--dummy-scans", "0")
    return directory


@pytest.fixture(scope="module")
def studyforrest(get_real_dataset, tmp_path_factory):
    """The outputs of a real scan, for which FSL's results are known."""
    directory = tmp_path_factory.mktemp("studyforrest")
    run_tdamci(get_real_dataset("studyforrest"), directory, "participant", "--no-reports")
    return directory


def test_participant_does_not_modify_input(baseline_run):
    directory, expected = baseline_run
    assert get_modification_times(directory / "in") == expected


def test_timeseries_match_planted_signals(phantom, baseline):
    assert np.median(correlate_with_truth(baseline, phantom[1])) > 0.98


def test_timeseries_without_slice_timing_are_less_accurate(phantom, failures, tmp_path):
    write_raw_dataset(tmp_path / "in", phantom, t1w=False)
    run_participant(tmp_path, "--confounds", "none", "--ignore", "slicetiming")
    uncorrected = correlate_with_truth(tmp_path / "out", phantom[1]).mean()
    assert uncorrected < correlate_with_truth(failures, phantom[1]).mean() - 0.002


@pytest.mark.parametrize(("space", "volume_index"), [("anat", 0), ("bold", REFERENCE_INDEX)])
def test_coverage_table_has_true_centers(phantom, baseline, space, volume_index):
    expected = apply_affine(phantom[1].poses[volume_index], CENTERS)
    assert np.median(compute_distances(read_centers(baseline, space), expected)) < 1


@pytest.mark.parametrize(
    ("pattern", "volume_index"),
    [("*from-T1w_to-MNI*.txt", 0), ("*boldref_to-MNI*.txt", REFERENCE_INDEX)],
)
def test_nitransforms_reads_template_affines(phantom, baseline, pattern, volume_index):
    expected = apply_affine(phantom[1].poses[volume_index], CENTERS)
    np.testing.assert_allclose(load_affines(baseline, pattern).map(CENTERS), expected, atol=1.5)


def test_nitransforms_reads_coregistration(phantom, baseline):
    poses = phantom[1].poses
    actual = load_affines(baseline, "*to-T1w*.txt").map(apply_affine(poses[0], CENTERS))
    np.testing.assert_allclose(actual, apply_affine(poses[REFERENCE_INDEX], CENTERS), atol=1)


def test_nitransforms_reads_motion(phantom, baseline):
    poses = phantom[1].poses
    last = load_affines(baseline, "*hmc_xfm.txt")[-1]
    actual = last.map(apply_affine(poses[REFERENCE_INDEX], CENTERS))
    np.testing.assert_allclose(actual, apply_affine(poses[-1], CENTERS), atol=0.15)


def test_nitransforms_reads_warp(baseline):
    path = find_single_file(baseline, "*_xfm.nii.gz")
    warp = nitransforms.nonlinear.DenseFieldTransform.from_filename(path, fmt="itk")
    np.testing.assert_allclose(warp.map(CENTERS), read_centers(baseline, "anat"), atol=0.3)


def test_mni_bold_gives_same_timeseries_in_nilearn(baseline):
    from nilearn.maskers import NiftiSpheresMasker

    masker = NiftiSpheresMasker(CENTERS[:20], radius=5, allow_overlap=True, standardize=None)
    expected = masker.fit_transform(find_single_file(baseline, "*denoised_bold.nii.gz"))
    assert correlate_columns(read_scan_timeseries(baseline)[:, :20], expected).min() > 0.99


def test_timeseries_independent_of_voxel_order(baseline, variants):
    actual = read_scan_timeseries(variants, "sub-pil*")
    assert correlate_columns(actual, read_scan_timeseries(baseline)).min() > 0.99


def test_timeseries_with_sagittal_slices_and_no_t1w(variants, sagittal_run):
    assert np.median(correlate_with_truth(variants, sagittal_run, "sub-sag*")) > 0.98


@pytest.mark.parametrize("term", ["T1w", "repetition time"])
def test_notes_report_missing_t1w_and_header_conflict(variants, term):
    assert term in " ".join(read_sidecar(variants, "sub-sag*")["Notes"])


def test_multiecho_run_excludes_phase_and_sbref(variants):
    assert read_sidecar(variants, "sub-echo_task-rest_atlas-*")["Echoes"] == 2


def test_multiecho_timeseries_match_planted_signals(phantom, variants):
    assert np.median(correlate_with_truth(variants, phantom[1], "sub-echo*")) > 0.98


def test_slab_loses_only_regions_outside_it(slab):
    is_missing = np.isnan(read_scan_timeseries(slab)).all(axis=0)
    assert is_missing[CENTERS[:, 2] < -30].all()
    assert not is_missing[CENTERS[:, 2] > 0].any()


def test_fd_threshold_censors_exactly_the_volumes_above_it(slab):
    confounds = read_tsv(find_single_file(slab, "*confounds_timeseries.tsv"))
    expected = confounds["framewise_displacement"] > 0.5
    np.testing.assert_array_equal(np.isnan(read_scan_timeseries(slab)).all(axis=1), expected)
    assert read_sidecar(slab)["CensoredVolumes"] == expected.sum() > 0


def test_sidecar_records_missing_slice_timing(slab):
    assert not read_sidecar(slab)["SliceTimingCorrected"]


def test_sidecar_lists_regressors_of_strategy(slab):
    assert len(read_sidecar(slab)["Regressors"]) == 27


@pytest.mark.parametrize(("label", "cause"), EXPECTED_CAUSES.items())
def test_invalid_scan_fails_with_its_cause(failures, label, cause):
    reasons = read_tsv(failures / "logs/failures.tsv").set_index("participant_id")["reason"]
    assert cause in reasons[f"sub-{label}"]


def test_invalid_scans_do_not_stop_valid_one(failures):
    assert read_scan_timeseries(failures).shape == (60, 160)


def test_failed_registration_writes_figure(failures):
    assert find_single_file(failures, "*failure.png").name.startswith("sub-noise")


def test_fieldmap_gives_true_centers_in_distorted_run(distorted):
    expected = displace_points(apply_affine(POSE, CENTERS), POSE, 1, -1)
    assert compute_distances(read_centers(distorted / "out", "bold"), expected).max() < 0.5


def test_fieldmap_is_described_in_sidecar(distorted):
    metadata = read_sidecar(distorted / "out")["DistortionCorrection"]
    assert (metadata["Method"], metadata["PhaseEncodingDirection"]) == ("phasediff", "j-")


def test_fieldmap_writes_corrected_reference(distorted):
    actual = nibabel.load(find_single_file(distorted / "out", "*desc-sdc_boldref.nii.gz"))
    expected = simulate_epi(POSE, 1, 0).data
    assert np.corrcoef(actual.get_fdata().ravel(), expected.ravel())[0, 1] > 0.995


def test_ignore_fieldmaps_skips_correction(distorted, tmp_path):
    options = "--no-reports", "--dummy-scans", "0", "--ignore", "fieldmaps", "t1w"
    run_tdamci(distorted / "in", tmp_path, "participant", *options)
    assert read_sidecar(tmp_path).get("DistortionCorrection") is None


def test_anat_only_results_are_reused_by_nearest_session(phantom, tmp_path):
    t1w, run = phantom
    short_run = replace(run, image=run.image.with_data(run.image.data[..., :35]))
    write_dataset_description(tmp_path / "in", "raw")
    write_t1w(tmp_path / "in", "sub-007_ses-M006", t1w)
    write_t1w(tmp_path / "in", "sub-007_ses-M048", t1w.with_data(0 * t1w.data))
    write_bold(tmp_path / "in", "sub-007_ses-M012_task-rest_run-02", short_run)
    assert "ses-M048_T1w" in run_participant(tmp_path, "--anat-only", code=1)
    assert not list(tmp_path.glob("out/**/func"))
    modification_times = get_modification_times(tmp_path / "out/sub-007/ses-M006")

    run_participant(tmp_path)
    assert read_sidecar(tmp_path / "out")["T1w"] == "sub-007_ses-M006"
    assert get_modification_times(tmp_path / "out/sub-007/ses-M006") == modification_times


def test_validation_rejects_missing_repetition_time(phantom, tmp_path):
    path = write_raw_dataset(tmp_path / "in", phantom, t1w=False)
    edit_json(get_sidecar_path(path), RepetitionTime=None)
    assert path.name in run_participant(tmp_path, code=16)


def test_validation_ignores_unselected_files(baseline):
    assert [path.name for path in baseline.glob("sub-*")] == ["sub-01"]


def test_slice_timing_is_read_from_inherited_sidecar(baseline):
    assert read_sidecar(baseline)["SliceTimingCorrected"]


def test_skip_validation_fails_scan_with_invalid_sidecar(phantom, tmp_path):
    sidecar = get_sidecar_path(write_raw_dataset(tmp_path / "in", phantom, t1w=False))
    sidecar.write_text("{")
    assert sidecar.name in run_participant(tmp_path, "--skip-bids-validation", code=1)


@pytest.mark.parametrize("kind", ["table", "image"])
def test_custom_atlas_gives_same_timeseries(baseline, tmp_path, kind):
    region_indices = [0, 40, 80, 120]
    centers = dict(zip((1, 8, 15, 22), CENTERS[region_indices], strict=True))
    rows = [f"{label};r{label};net;{x};{y};{z}" for label, (x, y, z) in centers.items()]
    atlas_path = tmp_path / "custom.csv"
    atlas_path.write_text("\n".join(["Index;Name;Network;X;Y;Z", *rows]))
    if kind == "image":
        labels = Image(np.zeros(MNI152_GRID.data.shape, np.int16), MNI152_GRID.affine)
        points = labels.get_world_points()
        for label, center in centers.items():
            labels.data.ravel()[compute_distances(points, center) <= 5] = label
        atlas_path = tmp_path / "custom.nii.gz"
        nibabel.Nifti1Image(labels.data, labels.affine).to_filename(atlas_path)
    shutil.copytree(baseline, tmp_path / "out", ignore=shutil.ignore_patterns("func"))
    options = "--no-reports", "--atlas", atlas_path, *BASELINE_OPTIONS
    run_tdamci(baseline.parent / "in", tmp_path / "out", "participant", *options)
    actual = read_scan_timeseries(tmp_path / "out", "*atlas-custom")
    np.testing.assert_allclose(actual, read_scan_timeseries(baseline)[:, region_indices], atol=1e-4)


def test_real_timeseries_agree_with_fsl(get_real_dataset, studyforrest):
    expected = read_tsv(get_real_dataset("fsl-reference") / "spheres_bbr.tsv").to_numpy()
    correlations = correlate_columns(read_scan_timeseries(studyforrest), expected)
    assert np.nanmedian(correlations) >= 0.95
    assert np.nanpercentile(correlations, 10) >= 0.90


def test_real_centers_agree_with_fsl(get_real_dataset, studyforrest):
    expected = read_tsv(get_real_dataset("fsl-reference") / "centres.tsv").filter(like="bold_bbr_")
    distances = compute_distances(read_centers(studyforrest, "bold"), expected.to_numpy())
    assert np.median(distances) < 0.55  # release 0.1.0 gives 0.542 mm
