"""The default group command: its time against release 0.1.0's, and against its printed plan."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from benchmarks.bench import MissingDataError, measure_cpu_seconds, measure_tdamci
from tdamci_bids.group import evaluation
from tdamci_bids.group.analysis import plan_analysis
from tdamci_bids.group.cohort.assembly import assemble_cohort
from tdamci_bids.learn.registry import MODEL_SPECS
from tdamci_bids.settings import make_settings

N_SUBJECTS = 480
N_TRAINING_SUBJECTS = 256  # four folds of two groups
N_VOLUMES = 115
GROUPS = ("A", "B", "C")
RELEASE_COMMIT = "87b528f"
REPOSITORY = Path(__file__).parents[1]
ESTIMATE_TARGET = "0.67 to 1.5 times"
# The documented estimator of each expensive model, and the features on which it is compared.
ESTIMATORS = {"stack": ("StackedEnsemble", "graph/1"), "cnn": ("WassersteinCNN", "rips/1")}
COMPARED_NETWORKS = ("FP", "SM")  # 21 and 33 ROIs: the atlas has three networks of about each size

_FIT_SCRIPT = """
import sys, time, numpy, tdamci_bids.learn
estimator, data = getattr(tdamci_bids.learn, sys.argv[1])(), numpy.load(sys.argv[2])
start = time.process_time()
estimator.fit(data["features"], data["labels"])
print(time.process_time() - start)
"""


def write_participants_table(bench):
    """Write 480 usable subjects with two sets of random labels, and return the table's path."""
    source, output_directory = bench.process_abide()
    cohort = assemble_cohort(make_settings(source, output_directory, n_volumes=N_VOLUMES))
    subject_ids = [subject.subject_id for subject in cohort.included_subjects]
    table = pd.read_csv(source / "participants.tsv", sep="\t").set_index("participant_id")
    table = table.loc[subject_ids].sample(N_SUBJECTS, random_state=0)
    rng = np.random.default_rng(0)
    for column in ("group", "other"):
        table[column] = rng.permutation(np.resize(GROUPS, N_SUBJECTS))
    path = bench.work / "three-groups.tsv"
    table.to_csv(path, sep="\t", na_rep="n/a")
    return path


def export_release(bench):
    """Write this repository's package at `RELEASE_COMMIT`, and return its parent directory."""
    directory = bench.create_empty_directory("release")
    archive_path = directory / "package.tar"
    command = ["git", "-C", REPOSITORY, "archive", "-o", archive_path, RELEASE_COMMIT]
    if subprocess.run([*command, "tdamci_bids"], capture_output=True).returncode:
        raise MissingDataError(f"needs a git checkout with the commit {RELEASE_COMMIT}")
    shutil.unpack_archive(archive_path, directory)
    return directory


def compare_with_release(release_directory, analysis, model_name, network):
    """Return the CPU seconds of one default fit, now and at `RELEASE_COMMIT`."""
    class_name, feature_prefix = ESTIMATORS[model_name]
    outcome = next(outcome for outcome in analysis.cohort.outcomes if outcome.is_binary)
    features = analysis.load_features(f"{feature_prefix}/{network}")[outcome.subject_indices]
    rows = np.flatnonzero(~np.isnan(features).any(axis=1))[:N_TRAINING_SUBJECTS]
    features = list(map(squareform, features[rows])) if model_name == "cnn" else features[rows]
    path = release_directory / "fit.npz"
    np.savez(path, features=features, labels=outcome.y[rows])
    command = [sys.executable, "-c", _FIT_SCRIPT, class_name, path]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return [
        float(subprocess.check_output(command, cwd=directory, env=environment))
        for directory in (REPOSITORY, release_directory)
    ]


def measure_default_command(bench):
    """Run the statistics and linear models in full, and a sample of the stack's and CNN's fits."""
    directories = bench.process_abide()
    table_path = write_participants_table(bench)
    for name in ("group", ".work"):
        shutil.rmtree(directories[1] / name, ignore_errors=True)
    command = (*directories, "group", "--participants-file", table_path)
    statistics_command = (*command, "--no-reports", "--models", "none")
    first_seconds = measure_tdamci(*statistics_command).cpu
    second_seconds = measure_tdamci(*statistics_command, "--group-column", "other").cpu
    measured = (
        f"{second_seconds / first_seconds:.2f} ({second_seconds:.0f} s, {first_seconds:.0f} s)"
    )
    yield "the statistics of a second question, over the first", measured, "0.25"
    cheap_models = [name for name, spec in MODEL_SPECS.items() if not spec.is_expensive]
    linear_seconds = measure_tdamci(*command, "--models", *cheap_models).cpu
    yield "linear models, fusion and the report", f"{linear_seconds:.0f} CPU s"

    settings = make_settings(*directories, participants_file=table_path)
    analysis = plan_analysis(settings, assemble_cohort(settings))
    total_seconds = first_seconds + linear_seconds
    release_directory = export_release(bench)
    release_seconds = 0
    for name in ESTIMATORS:
        steps = list(evaluation.list_steps(analysis, name))
        seconds, ratio = extrapolate_steps(analysis, steps)
        measured = f"{seconds:.0f} CPU s, {ratio:.2f} times the estimate"
        yield f"{name}, extrapolated to {len(steps)} fits", measured, ESTIMATE_TARGET
        timings = [
            compare_with_release(release_directory, analysis, name, n) for n in COMPARED_NETWORKS
        ]
        fit_seconds, release_fit_seconds = np.mean(timings, axis=0)
        yield f"{name}, one fit", f"{fit_seconds:.1f} CPU s; 0.1.0 {release_fit_seconds:.1f} CPU s"
        total_seconds += seconds
        release_seconds += seconds * release_fit_seconds / fit_seconds
    yield (
        "0.1.0's stack and CNN alone, over the whole command",
        f"{release_seconds / total_seconds:.1f} ({release_seconds / 60:.0f} CPU minutes, "
        f"{total_seconds / 60:.0f} CPU minutes)",
        "at least 5",
    )


def extrapolate_steps(analysis, steps, sample_count=8):
    """Run a random sample of ``steps``; return the seconds of all, and their ratio to the plan."""
    fit_steps = [step for step in steps if not step.dependencies]
    sample = np.random.default_rng(0).choice(fit_steps, sample_count, replace=False)
    seconds, _ = measure_cpu_seconds(lambda: [s.function(analysis, *s.arguments) for s in sample])
    ratio = seconds / sum(step.estimated_seconds for step in sample)
    return ratio * sum(step.estimated_seconds for step in steps), ratio


def measure_printed_estimate(bench):
    """Run the whole default command on two groups of a small cohort, with one worker."""
    directories = bench.get_dataset("parkinson-mci"), bench.create_empty_directory("estimate")
    measure_tdamci(*directories, "participant", "--no-reports")
    command = [sys.executable, "-m", "tdamci_bids", *directories, "group", "--nprocs", "1"]
    start = time.perf_counter()
    process = subprocess.run(
        [*command, "--contrast", "Control", "PD-MCI"], capture_output=True, text=True, check=True
    )
    seconds = time.perf_counter() - start
    fields = re.search(r"total +([\d:]+)", process.stderr)[1].split(":")
    estimate = np.polyval(list(map(int, fields)), 60)
    measured = f"{seconds:.0f} s, {seconds / estimate:.2f} times the printed estimate"
    yield "the whole command on parkinson-mci, Control vs PD-MCI", measured, ESTIMATE_TARGET


MEASURES = (measure_default_command, measure_printed_estimate)
