"""The ``tdamci-predict`` command."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tdamci_bids.cli.error_handling import log, run_with_error_handling
from tdamci_bids.cli.parser import add_options, add_version
from tdamci_bids.errors import UsageError
from tdamci_bids.resources import limit_threads
from tdamci_bids.settings import OPTIONS, make_settings

if TYPE_CHECKING:
    from tdamci_bids.group.prediction.run import PredictionSummary

_SHARED_OPTIONS = (
    *("participant_label", "session_label", "task_id", "exclude", "max_mean_fd"),
    *("participants_file", "overwrite", "no_reports"),
)


def build_parser() -> argparse.ArgumentParser:
    """Build the command's parser."""
    parser = argparse.ArgumentParser(
        prog="tdamci-predict",
        description="Apply a stored model to other subjects. For research, not diagnosis.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("model", type=Path, help="a file under group/<analysis>/models/")
    parser.add_argument(
        "derivatives", type=Path, help="the participant level's output for the new subjects"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="the output directory (default: ./predictions)",
    )
    parser.add_argument(
        "--group-column",
        metavar="COLUMN",
        help="the labels to score against, if there are any (default: the model's column)",
    )
    parser.add_argument(
        "--outcome",
        metavar="COLUMN",
        help="the values to score a regression model against (default: the model's column)",
    )
    parser.add_argument(
        "--label-map",
        nargs="+",
        action="extend",
        metavar="TABLE=MODEL",
        help="a label of the participants table, and the model's label for that group",
    )
    parser.add_argument(
        "--change",
        nargs=2,
        metavar="SESSION",
        help="the two sessions, for a model of change (default: the model's)",
    )
    parser.add_argument(
        "--atlas", metavar="NAME", help="which of several atlases to read (default: the model's)"
    )
    add_options(parser, [OPTIONS[name] for name in _SHARED_OPTIONS])
    add_version(parser)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with ``arguments``, and return the exit code."""
    options = vars(build_parser().parse_args(arguments))
    return run_with_error_handling("tdamci-predict", lambda: _run_command(**options))


def _run_command(
    model: Path,
    derivatives: Path,
    output: Path = Path("predictions"),
    label_map: Sequence[str] = (),
    **options: Any,
) -> int:
    """Apply ``model`` to ``derivatives``, write the ``output`` directory, and log a summary."""
    labels = _parse_label_map(label_map)
    limit_threads(1)
    from tdamci_bids.group.prediction.run import run_prediction
    from tdamci_bids.outputs.dataset import get_source_directory
    from tdamci_bids.outputs.prediction_files import PredictionFiles

    settings = make_settings(get_source_directory(derivatives), derivatives, **options)
    files = PredictionFiles(output.absolute())
    summary = run_prediction(model.absolute(), settings, labels, files)
    _log_summary(summary)
    if not settings.execution.no_reports:
        from tdamci_bids.report.prediction import write_prediction_report

        write_prediction_report(files)
    log.info("The outputs are in %s", files.directory)
    return 0


def _parse_label_map(entries: Sequence[str]) -> dict[str, str]:
    """Split each of the ``entries`` of ``--label-map`` at its last equals sign."""
    labels = {}
    for entry in entries:
        table_label, _, model_label = entry.rpartition("=")
        if not table_label or not model_label:
            raise UsageError(f"--label-map {entry}: write TABLE=MODEL, such as CN=Control")
        labels[table_label] = model_label
    return labels


def _log_summary(summary: PredictionSummary) -> None:
    """Log the subject counts, the metrics and the notes."""
    from tdamci_bids.group.cohort.subjects import get_included_subjects, summarize_exclusions

    model = summary.model
    subjects = list(summary.subjects)
    subject_count = len(get_included_subjects(subjects))
    log.info(
        "%s, %s: %d subjects.", model.header["Outcome"]["Name"], model.config.name, subject_count
    )
    if exclusions := summarize_exclusions(subjects):
        log.info("Excluded: %s", exclusions)
    if training := model.header["Training"]:
        metrics = _format_metric(training["Metrics"], "_adjusted")
        log.info(
            "Cross-validated on %d training subjects: adjusted %s", training["Subjects"], metrics
        )
    for row in summary.metric_rows:
        log.info("  %-14s %s on %d subjects", row["model"], _format_metric(row, ""), row["n"])
    if model.contrast is not None:
        known_labels = {label for labels in model.contrast.groups for label in labels}
        if other_labels := {subject.group for subject in subjects if subject.group} - known_labels:
            log.info(
                "Not scored: the labels %s, which the model does not have (see --label-map).",
                ", ".join(sorted(other_labels)[:5]),
            )
    for note in summary.notes:
        log.info("%s", note)


def _format_metric(row: Mapping[str, Any], suffix: str) -> str:
    """Format the AUC or the correlation in ``row``, with its interval."""
    name, label = ("auc", "AUC") if "auc" in row else ("r", "r")
    values = [row[f"{name}{suffix}{bound}"] for bound in ("", "_low", "_high")]
    if None in values:
        return f"{label} n/a"
    return "{} {:.2f} ({:.2f} to {:.2f})".format(label, *values)
