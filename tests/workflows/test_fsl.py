"""The FSL engine. Only the tests marked ``fsl`` run its programs."""

import os
import shutil
from contextlib import chdir

import nibabel
import numpy as np
import pytest

from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.inputs.discovery import find_dataset
from tdamci_bids.io.nifti import write_image
from tdamci_bids.outputs.failures import read_failures
from tdamci_bids.participant.fsl_engine.installation import PROGRAMS, FslInstallation, find_fsl
from tdamci_bids.participant.fsl_engine.staging import write_slice_shifts
from tdamci_bids.participant.jobs import ScanJob
from tdamci_bids.preprocess.confound_masks import build_template_masks
from tdamci_bids.preprocess.filters import apply_high_pass
from tdamci_bids.preprocess.image import apply_affine
from tdamci_bids.preprocess.template import MNI152_GRID, load_template
from tdamci_bids.settings import make_settings
from tdamci_bids.simulate.datasets import write_bold
from tdamci_bids.simulate.run import Protocol, simulate_bold_run
from tdamci_bids.workflows.fsl.graph import build_workflow
from tests.support.commands import (
    find_single_file,
    get_modification_times,
    read_scan_timeseries,
    read_sidecar,
    read_tsv,
    run_tdamci,
)
from tests.support.datasets import correlate_columns, rewrite_image, write_raw_dataset

SEARCH = (
    "-cost corratio -dof 12 -interp trilinear -searchrx -90 90 -searchry -90 90 -searchrz -90 90"
)
CONNECTED_VALUES = {
    "op_string": "-thr 9 -Tmin -bin",
    "operand_value": 2.0,
    "brightness_threshold": 600.0,
}
FEAT_COMMANDS = {
    "reference": "fslroi stage example_func 30 1",
    "mcflirt": "mcflirt -in stage -spline_final -out stage_mcf -reffile reference -plots",
    "slicetimer": "slicetimer --in=mcflirt --tcustom=times --out=mcflirt_st --direction=3 --repeat=2.000000",
    "mean": "fslmaths slicetimer -Tmean mean",
    "bet": "bet mean mean_brain -f 0.30 -m -n",
    "func_bet": "fslmaths slicetimer -mas bet func_bet",
    "percentiles": "fslstats func_bet -p 2 -p 98",
    "tight": "fslmaths func_bet -thr 9 -Tmin -bin tight -odt char",
    "median": "fslstats slicetimer -k tight -p 50",
    "mask": "fslmaths tight -dilF tight_dil",
    "thresh": "fslmaths slicetimer -mas mask thresh",
    "mean_func": "fslmaths thresh -Tmean mean_func",
    "susan": "susan thresh 600.0000000000 2.1233045007 3 1 1 usans 600.0000000000 thresh_smooth",
    "smooth": "fslmaths susan -mas mask smooth",
    "intnorm": "fslmaths smooth -mul 2.00000000 intnorm",
    "bptf": "fslmaths intnorm -bptf 25.000000 -1.000000 intnorm_filt",
    "temp_mean": "fslmaths intnorm -Tmean temp_mean",
    "filtered": "fslmaths bptf -add temp_mean bptf_maths",
    "CROP": "robustfov -i STAGE -r head -m STAGE_to_ROI",
    "BET": "bet CROP CROP_brain -f 0.30 -m -R",
    "FAST": "fast -t 1 -n 3 -o fast -S 1 BET",
    "WHITE": "fslmaths WHITE_FRACTION -thr 0.9 -bin -ero -ero white",
    "CSF": "fslmaths CSF_FRACTION -thr 0.9 -bin -ero csf",
    "TO_TEMPLATE": f"flirt -in BET -ref fsl/data/standard/MNI152_T1_2mm_brain -out BET_flirt -omat BET_flirt.mat {SEARCH}",
    "wmseg": "fslmaths WHITE_FRACTION -thr 0.5 -bin wmseg",
    "start": "flirt -in reference -ref BET -out reference_flirt -omat reference_flirt.mat -dof 6",
    "bbr": "flirt -in reference -ref CROP -out reference_flirt -omat reference_flirt.mat -cost bbr -dof 6 -init start -schedule fsl/etc/flirtsch/bbr.sch -wmseg wmseg",
    "to_bold": "convert_xfm -omat bbr_inv.mat -inverse bbr",
    "white": "flirt -in WHITE -ref reference -out WHITE_flirt -omat WHITE_flirt.mat -applyxfm -init to_bold",
    "csf": "flirt -in CSF -ref reference -out CSF_flirt -omat CSF_flirt.mat -applyxfm -init to_bold",
}


@pytest.fixture(scope="module")
def directory(phantom, tmp_path_factory):
    """A T1w and two runs in ``in``, and the data files of an FSL in ``a b/fsl``."""
    directory = tmp_path_factory.mktemp("fsl")
    write_raw_dataset(directory / "in", phantom)
    path = write_bold(directory / "in", "sub-01_task-rest_acq-empty", phantom[1])

    def clear_middle_volume(image):
        image.dataobj[..., 40] = 0
        return image

    rewrite_image(path, clear_middle_volume)
    fsl = FslInstallation(directory / "a b" / "fsl")
    write_image(fsl.template, MNI152_GRID.with_data(np.ones(MNI152_GRID.data.shape, bool)))
    fsl.bbr_schedule.parent.mkdir(parents=True)
    fsl.bbr_schedule.touch()
    fsl.version_path.write_text("6.0.7")
    return directory


def build_graph(directory, bids_directory=None, output_name="out", **options):
    bids_directory = bids_directory or directory / "in"
    settings = make_settings(bids_directory, directory / output_name, engine="fsl", **options)
    dataset = find_dataset(settings)
    jobs = [ScanJob(scan, "raw", dataset.atlas, settings) for scan in dataset.scans]
    fsl = FslInstallation(directory / "a b" / "fsl")
    return build_workflow("subject", jobs[0].anatomy, jobs, fsl)._graph


def get_step_name(node):
    """Return the name of ``node`` without its prefix, in capitals if it belongs to the T1w."""
    prefix, _, name = node.name.partition("_")
    return name.upper() if prefix == "t1w" else name


def find_nodes(graph, step_name):
    return [node for node in graph if get_step_name(node) == step_name]


def format_commands(graph, directory):
    """Return each program's command, with every input file named after the step that makes it."""
    commands = {}
    for node in (node for node in graph if hasattr(type(node.interface), "cmdline")):
        for source, _, edge in graph.in_edges(node, data=True):
            path = directory / f"{get_step_name(source)}.nii"
            path.touch()
            values = CONNECTED_VALUES | {"usans": [(str(path), 600.0)]}
            for _, field in edge["connect"]:
                setattr(node.inputs, field, values.get(field, str(path)))
        with chdir(directory):
            command = node.interface.cmdline.replace(".nii.gz", "").replace(".nii", "")
        commands[get_step_name(node)] = " ".join(command.split())
    return commands


def run_node(node, directory, **inputs):
    node.base_dir = str(directory)
    node.inputs.trait_set(**inputs)
    return node.run().outputs


def test_build_workflow_runs_feats_commands_without_spaces_in_paths(directory):
    assert format_commands(build_graph(directory), directory / "a b") == FEAT_COMMANDS


def test_build_workflow_with_12_dof_searches_instead_of_bbr(directory):
    commands = format_commands(build_graph(directory, bold2anat_dof=12), directory / "a b")
    assert (commands["to_t1w"].endswith(SEARCH), "bbr" in commands) == (True, False)


def test_build_workflow_with_censoring_has_no_high_pass(directory):
    assert not find_nodes(build_graph(directory, fd_thresh=0.3), "bptf")


def test_build_workflow_shares_the_t1w_between_runs(directory):
    graph = build_graph(directory)
    assert (len(find_nodes(graph, "FAST")), len(find_nodes(graph, "mcflirt"))) == (1, 2)


def test_build_workflow_requests_memory_for_copies_of_the_run(directory, phantom):
    mcflirt, _ = find_nodes(build_graph(directory), "mcflirt")
    (fast,) = find_nodes(build_graph(directory), "FAST")
    run_gb = 4e-9 * phantom[1].image.data.size
    assert 4 * run_gb < mcflirt.mem_gb < fast.mem_gb


def test_build_workflow_cache_key_follows_content_of_equal_size_and_mtime(directory, tmp_path):
    bids_directory = shutil.copytree(directory / "in", tmp_path / "in")

    def get_hashes():
        nodes = find_nodes(build_graph(directory, bids_directory), "STAGE")
        return [node.inputs.get_hashval(hash_method="timestamp")[1] for node in nodes]

    hashes_before = get_hashes()
    path = find_single_file(bids_directory, "*T1w.nii.gz")
    status = path.stat()
    content = bytearray(path.read_bytes())
    content[4] ^= 1  # the gzip header's timestamp
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert get_hashes() != hashes_before


def test_stage_node_drops_dummy_scans_and_replaces_an_empty_volume(directory, phantom, tmp_path):
    nodes = find_nodes(build_graph(directory), "stage")
    (node,) = (node for node in nodes if "acq-empty" in node.inputs.paths[0])
    actual = nibabel.load(run_node(node, tmp_path).result).get_fdata()
    expected = phantom[1].image.data[..., [*range(10, 40), 39, *range(41, 70)]]
    np.testing.assert_array_equal(actual, expected)


def test_write_slice_shifts_reverses_only_the_first_axis(tmp_path):
    with chdir(tmp_path):
        actual = [np.loadtxt(write_slice_shifts(axis, [0.5, -0.25])).tolist() for axis in (0, 2)]
    assert actual == [[-0.25, 0.5], [0.5, -0.25]]


def write_flirt_matrix(path, moving, fixed, fixed_to_moving):
    """Write a matrix in FLIRT's convention, as nitransforms implements it."""
    from nitransforms.io.fsl import FSLLinearTransform

    images = {"moving": nibabel.load(moving), "reference": nibabel.load(fixed)}
    FSLLinearTransform.from_ras(fixed_to_moving, **images).to_filename(path)
    return str(path)


@pytest.fixture(scope="module")
def completed_outputs(directory, phantom):
    """Run the graph's own nodes, with the phantom's ground truth in place of FSL's results."""
    graph = build_graph(directory, output_name="completed", confounds="acompcor", high_pass=0)
    work_directory = directory / "work"
    t1w, run = phantom
    t1w_pose, bold_pose = run.poses[0], run.poses[40]
    brain, white, csf = build_template_masks()

    def write_mask(name, mask, grid, pose):
        path = work_directory / f"{name}.nii"
        write_image(path, mask.resample_to(grid, np.linalg.inv(pose)))
        return str(path)

    (stage,) = find_nodes(graph, "STAGE")
    head = run_node(stage, work_directory).result
    template = FslInstallation(directory / "a b" / "fsl").template
    t1w_masks = {
        "brain_mask": brain,
        "white": white,
        "csf": csf,
        "gray_fraction": load_template().gray,
    }
    inputs = {
        name: write_mask(f"t1w_{name}", mask, t1w, t1w_pose) for name, mask in t1w_masks.items()
    }
    matrix = write_flirt_matrix(work_directory / "t1w.mat", head, template, t1w_pose)
    (write_anatomy,) = find_nodes(graph, "WRITE")
    run_node(write_anatomy, work_directory, head=head, to_template=matrix, **inputs)

    (stage,) = (node for node in find_nodes(graph, "stage") if "acq-empty" in node.inputs.paths[0])
    reference = run.image.with_data(run.image.data[..., 40].astype(np.float32))
    write_image(reference_path := work_directory / "reference.nii", reference)
    tight = brain.with_data(brain.data > 0.9)
    bold_masks = {"mask": brain, "tight": tight, "white": white, "csf": csf}
    inputs = {
        name: write_mask(name, mask, reference, bold_pose) for name, mask in bold_masks.items()
    }
    motion = np.random.default_rng(0).normal(0, 1e-4, (60, 6))
    motion[20:, 3] += 0.5  # MCFLIRT's fourth column is trans_x
    np.savetxt(motion_path := work_directory / "motion.par", motion)
    t1w_to_bold = bold_pose @ np.linalg.inv(t1w_pose)
    (write_scan,) = (node for node in graph if node.name == stage.name.replace("stage", "write"))
    run_node(
        write_scan,
        work_directory,
        func=run_node(stage, work_directory).result,
        reference=str(reference_path),
        motion=str(motion_path),
        target=head,
        matrix=write_flirt_matrix(work_directory / "bold.mat", reference_path, head, t1w_to_bold),
        **inputs,
    )
    assert read_failures(directory / "completed") == {}
    return directory / "completed"


def test_write_node_reads_flirt_matrices(completed_outputs, phantom):
    coverage = read_tsv(find_single_file(completed_outputs, "*coverage_bold.tsv"))
    expected = apply_affine(phantom[1].poses[40], load_dosenbach_atlas().centers)
    assert np.linalg.norm(coverage.filter(like="bold_") - expected, axis=1).max() < 1.5


def test_write_node_reads_mcflirts_column_order(completed_outputs):
    assert read_sidecar(completed_outputs)["MaxFramewiseDisplacement"] == pytest.approx(
        0.5, abs=0.05
    )


def test_write_node_censors_the_volume_that_staging_replaced(completed_outputs):
    is_censored = np.isnan(read_scan_timeseries(completed_outputs)).all(axis=1)
    assert np.flatnonzero(is_censored).tolist() == [30]


def test_write_node_regresses_acompcor(completed_outputs):
    confounds = read_tsv(find_single_file(completed_outputs, "*confounds_timeseries.tsv"))
    components = confounds.filter(like="comp_cor").dropna().to_numpy()
    timeseries = np.delete(read_scan_timeseries(completed_outputs), 30, axis=0)
    np.testing.assert_allclose(components.T @ timeseries, np.zeros((10, 160)), atol=1e-4)


@pytest.mark.parametrize("fsl_name", ["", "empty"])
def test_participant_without_fsl_writes_nothing(directory, tmp_path, monkeypatch, fsl_name):
    monkeypatch.setenv("FSLDIR", fsl_name and str(tmp_path / fsl_name))
    run_tdamci(directory / "in", tmp_path / "out", "participant", "--preset", "paper", code=66)
    assert not (tmp_path / "out").exists()


def test_participant_records_a_crashed_program_as_the_failure_of_its_scan(
    directory, tmp_path, monkeypatch
):
    fsl_directory = shutil.copytree(directory / "a b" / "fsl", tmp_path / "fsl")
    (fsl_directory / "bin").mkdir()
    for name in PROGRAMS:
        path = fsl_directory / "bin" / name
        path.write_text("#!/bin/sh\necho out of memory >&2\nexit 1\n")
        path.chmod(0o755)
    monkeypatch.setattr(os, "environ", os.environ | {"FSLDIR": str(fsl_directory)})
    options = ("--engine", "fsl", "--no-reports", "--nprocs", "1")
    run_tdamci(directory / "in", tmp_path / "out", "participant", *options, code=1)
    failures = read_failures(tmp_path / "out")
    names = ("sub-01_T1w", "sub-01_task-rest", "sub-01_task-rest_acq-empty")
    actual = {name: "out of memory" in message for name, message in failures.items()}
    assert actual == dict.fromkeys(names, True)


@pytest.fixture(scope="module")
def fsl_study(phantom, tmp_path_factory):
    """Axial and sagittal runs and a truncated one, processed by FSL in awkward directories."""
    directory = tmp_path_factory.mktemp("real fsl")
    bids_directory = directory / "my data"
    output_directory = directory / "it's $out"
    write_raw_dataset(bids_directory, phantom)
    rng = np.random.default_rng(2)
    sagittal = simulate_bold_run(phantom[1].poses[0], Protocol(slice_axis=0), rng)
    write_bold(bids_directory, "sub-01_task-rest_acq-sag", sagittal)
    truncated_path = write_bold(bids_directory, "sub-02_task-rest", sagittal)
    truncated_path.write_bytes(truncated_path.read_bytes()[:900_000])
    write_bold(bids_directory, "sub-03_task-rest", phantom[1])
    options = ("--engine", "fsl", "--confounds", "none", "--bold2anat-dof", "12")
    command = (bids_directory, output_directory, "participant", *options)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(os, "environ", os.environ.copy())
        run_tdamci(*command, code=1)
        runs = {"sub-01_task-rest_atlas*": phantom[1], "*acq-sag*": sagittal, "sub-03*": phantom[1]}
        yield command, output_directory, runs


@pytest.mark.fsl
def test_fsl_recovers_the_planted_signals(fsl_study):
    _, output_directory, runs = fsl_study
    for name, run in runs.items():
        expected = apply_high_pass(run.signals[10:], 100, 2)
        actual = read_scan_timeseries(output_directory, name)
        assert np.nanmedian(correlate_columns(actual, expected)) > 0.97


@pytest.mark.fsl
def test_fsl_leaves_no_lag_along_either_slice_axis(fsl_study):
    _, output_directory, runs = fsl_study
    for name, run in runs.items():
        expected = apply_high_pass(run.signals[10:], 100, 2)
        actual = read_scan_timeseries(output_directory, name)
        residuals = actual - expected * (actual * expected).sum(axis=0) / (expected**2).sum(axis=0)
        # A lag of a tenth of a volume would correlate the residuals with the derivative.
        assert abs(np.nanmedian(correlate_columns(residuals, np.gradient(expected, axis=0)))) < 0.3


@pytest.mark.fsl
def test_fsl_fails_only_the_truncated_run(fsl_study):
    assert read_failures(fsl_study[1]).keys() == {"sub-02_task-rest"}


@pytest.mark.fsl
def test_fsl_version_is_in_the_methods_text(fsl_study):
    assert f"FSL {find_fsl().version}" in (fsl_study[1] / "logs/CITATION.md").read_text()


@pytest.mark.fsl
def test_fsl_rerun_uses_nipypes_cache(fsl_study):
    command, output_directory, _ = fsl_study

    def get_image_times():
        times = get_modification_times(output_directory / ".work")
        return {path: time for path, time in times.items() if path.suffix == ".nii"}

    expected = get_image_times()
    shutil.rmtree(output_directory / "sub-01")
    run_tdamci(*command, "--scale", "none", "--no-reports", code=1)
    assert get_image_times() == expected
