"""The schema of a model file's JSON header. No field is derived from a subject id or a path."""

from typing import Any, TypedDict


class ConfigFields(TypedDict):
    """A `ModelConfig`; for a selection, the candidate that was selected."""

    Name: str
    FeatureKeys: list[tuple[str, str, int]]
    Networks: list[str]
    Scope: str | None


class OutcomeFields(TypedDict):
    """What the model predicts."""

    Name: str
    Kind: str  # an `OutcomeKind`
    Groups: list[list[str]] | None  # the labels of each class


class AtlasFields(TypedDict):
    """The ROIs that the model reads."""

    Label: str
    Indices: list[int]
    Names: list[str]
    Networks: list[str]


class TrainingFields(TypedDict):
    """The training set's size, and the model's cross-validation on it."""

    Subjects: int
    GroupSizes: dict[str, int]
    Settings: dict[str, Any]  # cv, folds, repeats, deconfound and harmonize
    Metrics: dict[str, float | None]  # as in classification.tsv or regression.tsv, with p
    BeatsChance: bool  # whether that p is below 0.05


class InputFields(TypedDict):
    """The fields that all models of one outcome share."""

    TdamciFormatVersion: int
    SoftwareVersion: str
    Outcome: OutcomeFields
    Grouping: dict[str, Any]  # the options that say which scans and column to read
    Atlas: AtlasFields
    Topology: dict[str, Any]
    RepetitionTime: float
    Volumes: int
    ScanSettings: dict[str, Any]
    Covariates: list[dict[str, Any]]  # each a `Covariate`
    Stratification: dict[str, Any]
    Strata: list[str]
    TrainingSetHash: str  # of the scans' content; it pairs the files of one training set


class ModelHeader(InputFields):
    """The header of format 2. A migrated model of format 1 has None where that had nothing."""

    Model: ConfigFields
    Training: TrainingFields | None
    Calibration: Any  # a serialized `Calibration`, or None
    Pipeline: Any  # a serialized `FittedPipeline`
    AmplitudeDigests: list[str]  # format 1 only: a digest of each training scan's amplitudes
