"""Write the output files of a group analysis, once its steps are done."""

from collections.abc import Collection, Mapping
from pathlib import Path

from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.classification import list_stored_files
from tdamci_bids.group.measures import write_feature_table
from tdamci_bids.group.record import compute_input_hash, describe_analysis
from tdamci_bids.group.steps import ResultTable
from tdamci_bids.io.files import write_bytes, write_text
from tdamci_bids.io.tsv import write_numbers, write_records
from tdamci_bids.settings import format_toml

DISTANCE_DIGITS = 7


def restore_stored_fits(analysis: GroupAnalysis) -> None:
    """Copy the stored folds of expensive models back to a work directory that lacks them."""
    for work_path, output_path in list_stored_files(analysis):
        is_fold = output_path.name == work_path.name
        if is_fold and output_path.exists() and not work_path.exists():
            write_bytes(work_path, output_path.read_bytes())


def write_results(
    analysis: GroupAnalysis, tables: Mapping[str, ResultTable], current_paths: Collection[Path]
) -> list[Path]:
    """Write every output file, remove those of an earlier analysis, and write the manifest.

    Parameters
    ----------
    analysis
        An analysis whose steps are done.
    tables
        The result tables by name.
    current_paths
        Files of features and distances that an earlier stage of this run wrote, and that are
        therefore not written again.

    Returns
    -------
    list of Path
        The output files.
    """
    files = analysis.files
    description = dict(describe_analysis(analysis))
    old_names = set()
    if files.manifest.path.exists():
        old_record = files.read_record()
        old_names = {*old_record["Outputs"], *old_record.get("Unfinished", [])}
    # A manifest without outputs keeps the plan and the old file names in case this run is killed.
    files.manifest.write("unfinished", [], description | {"Unfinished": sorted(old_names)})
    files.remove_report()

    paths = [files.settings, files.phenotypes]
    write_text(files.settings, format_toml(analysis.settings, "selection", "grouping", "inference"))
    _write_phenotypes(analysis)
    for name, table in tables.items():
        paths.append(files.get_table_path(name))
        write_records(paths[-1], table.columns, table.rows)
    paths += _write_features_and_distances(analysis, current_paths)
    for work_path, output_path in list_stored_files(analysis):
        paths.append(output_path)
        write_bytes(output_path, work_path.read_bytes())

    new_names = {str(path.relative_to(files.directory)) for path in paths}
    files.manifest.remove_files(old_names - new_names)
    files.manifest.write(compute_input_hash(analysis), paths, description)
    return paths


def _write_phenotypes(analysis: GroupAnalysis) -> None:
    """Write the included subjects' values in the described columns."""
    rows = (
        subject.phenotype | {"participant_id": subject.subject_id}
        for subject in analysis.cohort.included_subjects
    )
    columns = ["participant_id", *analysis.cohort.column_names]
    write_records(analysis.files.phenotypes, columns, rows)


def _write_features_and_distances(
    analysis: GroupAnalysis, current_paths: Collection[Path]
) -> list[Path]:
    """Write the large tables, except ``current_paths``, and return all their paths."""
    paths = [analysis.files.features]
    if analysis.files.features not in current_paths:
        write_feature_table(analysis, analysis.files.features)
    subject_ids = [subject.subject_id for subject in analysis.cohort.included_subjects]
    for feature_key in analysis.plan.feature_keys:
        path = analysis.files.get_distances_path(*feature_key)
        paths.append(path)
        if path not in current_paths:
            distances = analysis.load_distances(feature_key)
            write_numbers(path, subject_ids, distances, digits=DISTANCE_DIGITS)
    return paths
