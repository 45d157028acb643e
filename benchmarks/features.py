"""Each option and command at a usual size and at ten times it, with default reports."""

import shutil
from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.bench import measure_cpu_seconds, measure_program, measure_tdamci
from benchmarks.scaling import build_atlas
from tdamci_bids.atlas import load_dosenbach_atlas
from tdamci_bids.bids.atlases import write_atlas
from tdamci_bids.derivatives import load_cohort
from tdamci_bids.io.nifti import write_run
from tdamci_bids.io.tsv import write_rows
from tdamci_bids.learn import StackedEnsemble, WassersteinCNN
from tdamci_bids.learn.registry import MODEL_SPECS
from tdamci_bids.outputs.timeseries_dataset import write_timeseries
from tdamci_bids.preprocess.image import Image
from tdamci_bids.simulate.cohort import simulate_subject_timeseries
from tdamci_bids.simulate.datasets import write_dataset_description

SUBJECT_COUNTS = (60, 600)
VOLUME_COUNTS = (150, 1500)
SCAN_ENTITIES = ("ses-1_task-rest_run-1", "ses-1_task-rest_run-2", "ses-2_task-rest_run-1")
# The first analysis computes the features that the others reuse.
GROUP_OPTIONS = {
    "two groups": (),
    "--outcome": ("--outcome", "score"),
    "--trend": ("--group-column", "stage", "--trend", "early", "middle", "late"),
    "--label-session": ("--label-session", "last"),
    "--combine-runs": ("--combine-runs", "2"),
    "--change": ("--change", "1", "2"),
}
IMAGE_OPTIONS = {
    "without field maps": ("--ignore", "fieldmaps"),
    "with field maps": (),
    "--confounds acompcor": ("--ignore", "fieldmaps", "--confounds", "acompcor"),
    "--atlas Seitzman2018": ("--ignore", "fieldmaps", "--atlas", "Seitzman2018"),
}


def format_costs(costs):
    """Describe the `Cost` at the usual size and at ten times it."""
    return "; ".join(f"{cost.cpu:.1f} CPU s, {cost.megabytes:.0f} MB" for cost in costs)


def write_longitudinal_cohort(bids_directory, n_subjects):
    """Simulate three scans of 60 ROIs for each subject, with several kinds of outcome."""
    atlas = build_atlas(60, 3)
    rng = np.random.default_rng(n_subjects)
    write_dataset_description(bids_directory, "derivative")
    write_atlas(bids_directory, atlas)
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-{index:04d}" for index in range(n_subjects)],
            "group": np.resize(["Control", "MCI"], n_subjects),
            "stage": np.resize(["early", "middle", "late"], n_subjects),
            "score": rng.normal(25, 3, n_subjects).round(1),
            "age": rng.normal(73, 6, n_subjects).round(1),
            "site": rng.choice(list("abcd"), n_subjects),
        }
    )
    table.to_csv(bids_directory / "participants.tsv", sep="\t", index=False)
    for subject_id, group in zip(table.participant_id, table.group, strict=True):
        sessions_path = bids_directory / subject_id / f"{subject_id}_sessions.tsv"
        write_rows(sessions_path, ("session_id", "group"), [("ses-1", group), ("ses-2", group)])
        for entities in SCAN_ENTITIES:
            timeseries = simulate_subject_timeseries(atlas, 130, rng).round(3)
            name = f"{subject_id}_{entities}"
            write_timeseries(bids_directory, name, atlas, timeseries, {"RepetitionTime": 3.0})


def measure_designs(bench):
    """Time the statistics, linear models and report of each design, and applying a model."""
    cohorts = []
    for n_subjects in SUBJECT_COUNTS:
        names = f"designs-{n_subjects}", f"designs-{n_subjects}-out"
        cohorts.append(list(map(bench.create_empty_directory, names)))
        write_longitudinal_cohort(cohorts[-1][0], n_subjects)
    costs = [measure_tdamci(*directories, "participant") for directories in cohorts]
    yield "participant: 180 and 1,800 scans of 60 ROIs", format_costs(costs)

    models = [name for name, spec in MODEL_SPECS.items() if not spec.is_expensive]
    for index, (name, options) in enumerate(GROUP_OPTIONS.items()):
        command = ("group", "--analysis-name", f"a{index}", *options, "--models", *models)
        costs = [measure_tdamci(*directories, *command) for directories in cohorts]
        yield f"group, {name}: 60 and 600 subjects", format_costs(costs)

    costs = []
    for (_, output_directory), (_, training_directory) in zip(cohorts, cohorts[::-1], strict=True):
        (model_path,) = training_directory.glob("group/a0/models/*/fusion.npz")
        arguments = model_path, output_directory, "-o", bench.create_empty_directory("predictions")
        costs.append(measure_program("tdamci-predict", *arguments))
    yield "tdamci-predict, fusion: 60 and 600 subjects", format_costs(costs)

    seconds = [
        measure_cpu_seconds(lambda path=path: load_cohort(path, analysis="a0").features)[0]
        for _, path in cohorts
    ]
    yield "Python: load_cohort(...).features", "{:.2f} CPU s; {:.2f} CPU s".format(*seconds)


def measure_import(bench):
    """Time the import of AFNI's text files, which have no ROI names."""
    atlas = load_dosenbach_atlas()
    rng = np.random.default_rng(0)
    costs = []
    for n_subjects in SUBJECT_COUNTS:
        directory = bench.create_empty_directory("loose")
        table = pd.DataFrame({"participant_id": [f"s{index:04d}" for index in range(n_subjects)]})
        table_path = bench.create_empty_directory("loose-table") / "participants.csv"
        table.to_csv(table_path, index=False)
        for subject_id in table.participant_id:
            timeseries = simulate_subject_timeseries(atlas, 200, rng)
            np.savetxt(directory / f"{subject_id}.1D", timeseries, "%.6f", "\t")
        options = "--participants", table_path, "--tr", 2
        output_directory = bench.create_empty_directory("imported")
        costs.append(measure_program("tdamci-import", directory, *options, "-o", output_directory))
    yield "tdamci-import: 60 and 600 files of 160 ROIs", format_costs(costs)


def measure_halfpipe(bench):
    """Time copies of one HALFpipe subject, which are read in place."""
    dataset = bench.get_dataset("halfpipe")
    paths = list(dataset.glob("derivatives/halfpipe/sub-10159/func/task-rest/*"))
    costs = []
    for n_subjects in (6, 60):
        directory = bench.create_empty_directory("halfpipe")
        for index in range(n_subjects):
            for path in paths:
                copy = directory / str(path.relative_to(dataset)).replace("10159", str(index))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
        directories = directory, bench.create_empty_directory("halfpipe-out")
        atlas_path = next(dataset.glob("atlas/*_dseg.tsv"))
        costs.append(measure_tdamci(*directories, "participant", "--atlas", atlas_path))
    yield "participant, HALFpipe: 6 and 60 scans of 434 ROIs", format_costs(costs)


def write_extended_run(dataset, bids_directory, n_volumes):
    """Copy ``dataset``, with its short run played backward and forward under independent noise."""
    shutil.copytree(dataset, bids_directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    (path,) = bids_directory.glob("sub-*/func/*_bold.nii.gz")
    image = nib.load(path)
    data = image.get_fdata(dtype=np.float32)
    last_index = data.shape[-1] - 1
    noise_std = data.std(axis=-1)
    rng = np.random.default_rng(0)
    volumes = (
        data[..., abs(index % (2 * last_index) - last_index)]
        + noise_std * rng.standard_normal(noise_std.shape, np.float32)
        for index in range(n_volumes)
    )
    grid = Image(data[..., 0], image.affine)
    write_run(path, grid, volumes, n_volumes, float(image.header.get_zooms()[3]))


def measure_images(bench):
    """Time the preprocessing options on a real head, with 150 and 1,500 volumes."""
    directories = [bench.create_empty_directory(f"images-{count}") for count in VOLUME_COUNTS]
    for directory, n_volumes in zip(directories, VOLUME_COUNTS, strict=True):
        write_extended_run(bench.get_dataset("siemens-fieldmaps"), directory, n_volumes)
    for name, options in IMAGE_OPTIONS.items():
        costs = [
            measure_tdamci(path, bench.create_empty_directory("images"), "participant", *options)
            for path in directories
        ]
        yield f"participant, {name}: 150 and 1,500 volumes", format_costs(costs)


def measure_estimators(_bench):
    """Time the estimators with their default parameters, on noise."""
    rng = np.random.default_rng(0)
    for estimator_class, shape in ((StackedEnsemble, (10,)), (WassersteinCNN, (22, 22))):
        seconds = []
        for n_samples in (20, *SUBJECT_COUNTS):  # the first fit loads the libraries
            features, labels = rng.normal(size=(n_samples, *shape)), np.arange(n_samples) % 2
            seconds.append(measure_cpu_seconds(partial(estimator_class().fit, features, labels))[0])
        label = f"Python: {estimator_class.__name__}().fit, 60 and 600 subjects"
        yield label, "{:.1f} CPU s; {:.1f} CPU s".format(*seconds[1:])


MEASURES = (measure_designs, measure_import, measure_halfpipe, measure_images, measure_estimators)
