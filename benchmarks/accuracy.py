"""The AUC of the linear models on ABIDE, and the cost of the group level there."""

import shutil

import pandas as pd

from benchmarks.bench import measure_tdamci
from tdamci_bids.learn.registry import MODEL_SPECS, REFERENCE_BASELINE
from tdamci_bids.outputs.group_files import GroupFiles
from tdamci_bids.outputs.group_readers import StoredAnalysis
from tdamci_bids.report.group.elements import format_model, select_overall_models

OPTIONS_BY_COLUMN = {"group": [], "age_group": ["--covariates", "sex", "mean_fd"]}


def measure_accuracy(bench):
    bids_directory, output_directory = bench.process_abide()
    models = [name for name, spec in MODEL_SPECS.items() if not spec.is_expensive]
    tables = []
    for column, options in OPTIONS_BY_COLUMN.items():
        files = GroupFiles(output_directory, column)
        shutil.rmtree(files.directory, ignore_errors=True)
        command = [bids_directory, output_directory, "group", "--group-column", column, *options]
        command += ["--work-dir", bench.create_empty_directory("work")]
        cost = measure_tdamci(*command, "--no-reports", "--models", *models)
        measured = f"{cost.wall:.0f} s, {cost.megabytes:.0f} MB a process"
        yield f"{column}: statistics and {len(models)} models", measured, "180 s, 2 GB"
        tables.append(select_overall_models(StoredAnalysis(files).tables["classification"]))

    rows = pd.concat(tables)
    rows["label"] = list(map(format_model, rows.itertuples()))
    for label, model_rows in rows.groupby("label", sort=False):
        aucs = "; ".join(f"{auc:.3f}" for auc in model_rows["auc_adjusted"])
        yield f"adjusted AUC, diagnosis; age group: {label}", aucs, ""
    mean_aucs = rows.groupby("model")["auc_adjusted"].mean()
    gain = mean_aucs["fusion"] - mean_aucs[REFERENCE_BASELINE]
    yield f"fusion minus {REFERENCE_BASELINE}, mean of the two", f"{gain:+.3f}", "+0.03"

    cost = measure_tdamci(*command, "--reports-only")
    report_megabytes = files.report.stat().st_size / 1e6
    yield "the group report", f"{cost.wall:.0f} s, {report_megabytes:.1f} MB", "40 s, 10 MB"


MEASURES = (measure_accuracy,)
