"""The description of an analysis in ``analysis.json``, and the hash of all its inputs."""

from tdamci_bids import __version__
from tdamci_bids.group.analysis import GroupAnalysis
from tdamci_bids.group.cohort.assembly import Cohort
from tdamci_bids.group.cohort.sampling import needs_resampling
from tdamci_bids.group.descriptive_tables import build_participant_rows
from tdamci_bids.group.evaluation import list_modeled_outcomes
from tdamci_bids.group.feature_store import get_scan_key
from tdamci_bids.group.outcomes import Outcome, sort_group_labels
from tdamci_bids.io.hashing import compute_hash
from tdamci_bids.io.table_parser import normalize_column_name
from tdamci_bids.outputs.group_schema import AnalysisDescription, ContrastRecord
from tdamci_bids.outputs.readers import summarize_processing
from tdamci_bids.settings import get_plain_values
from tdamci_bids.settings.option import Affects


def compute_input_hash(analysis: GroupAnalysis) -> str:
    """Hash all that the output files of ``analysis`` depend on."""
    cohort = analysis.cohort
    columns = cohort.column_names
    return compute_hash(
        describe_analysis(analysis),
        list(build_participant_rows(cohort)),
        [[subject.phenotype.get(name) for name in columns] for subject in cohort.included_subjects],
        [(scan.name, get_scan_key(scan)) for scan in cohort.usable_scans],
        __version__,
    )


def describe_analysis(analysis: GroupAnalysis) -> AnalysisDescription:
    """Describe the cohort and the plan of ``analysis``, as the report needs them."""
    cohort = analysis.cohort
    settings = analysis.settings
    sampling = cohort.sampling
    common_regions = set(sampling.regions.names)
    groups = {subject.group for subject in cohort.included_subjects if subject.group}
    return {
        "Analysis": analysis.files.analysis,
        "Groups": sort_group_labels(groups),
        "Contrasts": [_describe_outcome(analysis, outcome) for outcome in cohort.outcomes],
        "Atlas": sampling.atlas.label,
        "RepetitionTime": sampling.repetition_time,
        "Volumes": sampling.n_volumes,
        "Resampled": sum(
            needs_resampling(scan.repetition_time, sampling.repetition_time)
            for scan in cohort.scans
        ),
        "ZScored": sum(scan.metadata["ZScoredInput"] for scan in cohort.scans),
        "Processing": summarize_processing(cohort.scans),
        "DroppedRegions": [name for name in sampling.atlas.names if name not in common_regions],
        "Covariates": [covariate.column for covariate in cohort.covariates],
        "HasMotionBasis": any(c.basis in ("motion", "motion_change") for c in cohort.covariates),
        "Described": list(map(normalize_column_name, settings.grouping.describe)),
        "ColumnNames": dict(cohort.column_names),
        "Exclusions": _group_exclusions(cohort),
        "StrataColumns": list(cohort.strata_columns),
        "Strata": len(set(cohort.stratum_names)),
        "PooledSubjects": int((cohort.clusters >= 0).sum()),
        "Preset": settings.preset,
        "PresetOverrides": settings.preset_overrides,
        "ScanSettings": cohort.scan_settings,
        "Grouping": get_plain_values(settings.grouping, affecting=Affects.COHORT),
        "Pending": list(analysis.plan.pending_models),
        "Request": analysis.plan.to_record(),
        "CohortDigest": analysis.cohort_hash,
    }


def _describe_outcome(analysis: GroupAnalysis, outcome: Outcome) -> ContrastRecord:
    """Describe one ``outcome`` of ``analysis``."""
    return {
        "Name": outcome.name,
        "Kind": outcome.kind.value,
        "Sides": list(map(list, outcome.contrast.groups)) if outcome.contrast else [],
        "People": len(outcome.y),
        "SharingAStratum": analysis.cohort.count_subjects_in_mixed_strata(outcome),
        "Classified": outcome in list_modeled_outcomes(analysis),
    }


def _group_exclusions(cohort: Cohort) -> dict[str, list[str]]:
    """Return the ids of the excluded subjects by their exclusion code."""
    exclusions: dict[str, list[str]] = {}
    for subject in cohort.all_subjects:
        if subject.exclusion_reason:
            kind = str(subject.exclusion_code or subject.exclusion_reason)
            exclusions.setdefault(kind, []).append(subject.subject_id)
    return exclusions
