"""The migration of model files from format 1, which release 0.1.0 wrote."""

from typing import Any

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.features.timeseries import compute_region_std
from tdamci_bids.group.model_schema import ModelHeader
from tdamci_bids.io.hashing import compute_hash

type Arrays = dict[str, np.ndarray]


def migrate_format_1_model(header: dict[str, Any], arrays: Arrays) -> ModelHeader:
    """Return the ``header`` in format 2, and reshape its ``arrays`` in place.

    The model predicts the same probabilities: it has no confound regression and no calibration.
    """
    name, feature_keys, networks, scope = header["Row"]
    atlas_label, region_indices, region_names, region_networks = header["Atlas"]
    return ModelHeader(
        TdamciFormatVersion=2,
        SoftwareVersion=header["SoftwareVersion"],
        Model={"Name": name, "FeatureKeys": feature_keys, "Networks": networks, "Scope": scope},
        Outcome={
            "Name": " vs ".join("+".join(labels) for labels in header["Sides"]),
            "Kind": "groups",
            "Groups": header["Sides"],
        },
        Grouping={"group_column": header["GroupColumn"]},
        Atlas={
            "Label": atlas_label,
            "Indices": region_indices,
            "Names": region_names,
            "Networks": region_networks,
        },
        Topology=header["Topology"],
        RepetitionTime=header["RepetitionTime"],
        Volumes=header["Volumes"],
        ScanSettings=header["ScanSettings"] | {"units": "scanner"},
        Covariates=[
            {"column": column, "levels": levels, "basis": "linear"}
            for column, levels in header["Covariates"]
        ],
        Stratification={
            "columns": header["StrataColumns"],
            "repetition_times": header["TrainingRepetitionTimes"],
        },
        Strata=header["Strata"],
        TrainingSetHash=compute_hash(header["Training"]),
        Training=None,
        Calibration=None,
        Pipeline=_migrate_pipeline(header["Fitted"]["fields"], arrays),
        AmplitudeDigests=header["Training"]["Series"],
    )


def compute_amplitude_digest(timeseries: FloatArray) -> str:
    """Return the digest by which format 1 identified a scan's ``timeseries``."""
    return compute_hash([f"{std:.4g}" for std in compute_region_std(timeseries)])


def _build_record(serialized_name: str, **fields: Any) -> dict[str, Any]:
    """Return the serialized form of a dataclass."""
    return {"record": serialized_name, "fields": fields}


def _migrate_pipeline(fields: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Convert the ``fields`` of the record ``Fitted``."""
    return _build_record(
        "FittedPipeline",
        confound_encoder=None,
        preprocessors=[
            _build_record("FeaturePreprocessor", confound_coefficients=None, **record["fields"])
            for record in fields["preparations"]
        ],
        estimator=_migrate_estimator(fields["classifier"], arrays),
        validation_score=arrays[fields["merit"]["array"]].item(),
    )


def _migrate_estimator(record: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Convert a ``record`` of the type ``Convolutional``, ``Stacked`` or ``Joined``."""
    fields = record["fields"]
    if record["record"] == "Convolutional":
        return _build_record("CNNState", **fields)
    if record["record"] == "Stacked":
        return _build_record(
            "StackState", features=fields["features"], y=fields["second"], seed=fields["seed"]
        )
    models = []
    for part in fields["parts"]:
        # Format 1 had a last axis over label permutations, of length 1 in a stored model.
        coefficients = part["fields"]["weights"]
        arrays[coefficients["array"]] = arrays[coefficients["array"]].ravel()
        intercept = arrays[part["fields"]["intercepts"]["array"]].item()
        models.append(_build_record("LinearModel", coefficients=coefficients, intercept=intercept))
    combination = _build_record("BlockCombination", weights=fields["weights"], outcome_mean=None)
    return _build_record("LinearEnsemble", models=models, combination=combination)
