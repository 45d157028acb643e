"""The schema of ``analysis.json``, and its migration from format 1."""

from typing import Any, NotRequired, TypedDict, cast

from tdamci_bids.io.format_version import FORMAT_FIELD

type StoredFeatureKey = tuple[str, str, int]  # filtration, network, dimension


class ContrastRecord(TypedDict):
    """One outcome: a contrast of groups, a continuous value, a trend or the mean change."""

    Name: str
    Kind: str  # a value of OutcomeKind
    Sides: list[list[str]]  # the labels of each class; empty without classes
    People: int
    SharingAStratum: int  # subjects in a stratum where the outcome varies
    Classified: bool  # whether models were cross-validated


class PlanRecord(TypedDict):
    """The feature keys that were tested, those of each model, and the options they depend on."""

    Cells: list[StoredFeatureKey]
    Models: dict[str, list[StoredFeatureKey]]
    Settings: dict[str, Any]


class AnalysisDescription(TypedDict):
    """The fields of ``analysis.json`` that describe the cohort and the plan."""

    Analysis: str
    Groups: list[str]
    Contrasts: list[ContrastRecord]
    Atlas: str
    RepetitionTime: float
    Volumes: int
    Resampled: int
    ZScored: int
    Processing: dict[str, Any]
    DroppedRegions: list[str]
    Covariates: list[str]
    HasMotionBasis: bool  # whether mean FD entered with its logarithms
    Described: list[str]
    ColumnNames: dict[str, str]  # the user's spelling of each column of people.tsv
    Exclusions: dict[str, list[str]]  # subject ids by the kind of reason
    StrataColumns: list[str]
    Strata: int
    PooledSubjects: int  # subjects of small strata that were pooled across sites
    Preset: str | None
    PresetOverrides: list[str]
    ScanSettings: dict[str, Any]
    Grouping: dict[str, Any]
    Pending: list[str]  # requested models that a later stage adds
    Request: PlanRecord
    CohortDigest: str


class AnalysisRecord(AnalysisDescription):
    """All of ``analysis.json``. ``Unfinished`` lists the old files while new ones are written."""

    SoftwareVersion: str
    TdamciFormatVersion: int
    MadeFrom: str
    Outputs: dict[str, int]
    Unfinished: NotRequired[list[str]]


def migrate_analysis_record(document: dict[str, Any]) -> AnalysisRecord:
    """Return ``document`` with the fields of the current format; its version is unchanged."""
    if document[FORMAT_FIELD] == 1:
        plan = document["Request"]
        model_options = {"deconfound": "none"} if plan["Models"] else {}
        document = document | {
            "Contrasts": [{"Kind": "groups"} | contrast for contrast in document["Contrasts"]],
            "Request": plan | {"Settings": plan["Settings"] | model_options},
            "ColumnNames": {},
            "Exclusions": {},
            "PooledSubjects": 0,
            "HasMotionBasis": False,
        }
    return cast(AnalysisRecord, document)
