"""Model files: a NumPy archive with a JSON header, which loads without running any code."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.features.base import FeatureKey
from tdamci_bids.group.cohort.covariates import Covariate
from tdamci_bids.group.cohort.sampling import SamplingParameters
from tdamci_bids.group.cohort.strata import Stratification
from tdamci_bids.group.model_migration import migrate_format_1_model
from tdamci_bids.group.model_schema import ModelHeader
from tdamci_bids.group.outcomes import Contrast, OutcomeKind
from tdamci_bids.io.format_version import FORMAT_FIELD, check_format_version
from tdamci_bids.io.npz import read_arrays, write_arrays
from tdamci_bids.learn.calibration import Calibration
from tdamci_bids.learn.pipeline import FittedPipeline
from tdamci_bids.learn.registry import MODEL_SPECS, ModelConfig
from tdamci_bids.learn.serialization import deserialize_model
from tdamci_bids.settings import Topology, build_section

# Beside the model files of one outcome. Unlike them, it is not meant to be shared.
FINGERPRINTS_FILE_NAME = "training_scans.json"


@dataclass(frozen=True)
class StoredModel:
    """A model file's ``header``, and the objects that it describes."""

    header: ModelHeader
    config: ModelConfig
    pipeline: FittedPipeline
    calibration: Calibration | None
    contrast: Contrast | None
    sampling: SamplingParameters
    covariates: tuple[Covariate, ...]
    stratification: Stratification

    @property
    def is_classifier(self) -> bool:
        """Whether the model predicts a group, and not a continuous outcome or a rank."""
        return self.header["Outcome"]["Kind"] == OutcomeKind.GROUPS


def write_model(path: Path, header: ModelHeader, arrays: Mapping[str, np.ndarray]) -> None:
    """Write the ``header`` and the ``arrays`` that it refers to."""
    encoded_header = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)
    write_arrays(path, {"header": encoded_header, **arrays})


def read_model(path: Path) -> StoredModel:
    """Read the model file at ``path``, of any format; raise `InvalidDataError` if it is none."""
    arrays = read_arrays(path)
    try:
        document: Any = check_format_version(json.loads(arrays["header"].tobytes()), path)
        if document[FORMAT_FIELD] == 1:
            document = migrate_format_1_model(document, arrays)
        if (name := document["Model"]["Name"]) not in MODEL_SPECS:
            raise InvalidDataError(
                f"{path}: holds the model {name!r}, and this installation has only "
                f"{', '.join(MODEL_SPECS)}; install the release that wrote the file"
            )
        return _build_stored_model(document, arrays)
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise InvalidDataError(f"{path}: not a tdamci model file ({error!r})") from error


def _build_stored_model(header: ModelHeader, arrays: Mapping[str, np.ndarray]) -> StoredModel:
    """Rebuild the objects that ``header`` and ``arrays`` describe."""
    config = ModelConfig(
        model=header["Model"]["Name"],
        feature_keys=tuple(FeatureKey(*key) for key in header["Model"]["FeatureKeys"]),
        networks=tuple(header["Model"]["Networks"]),
        scope=header["Model"]["Scope"],
    )
    if config.spec.estimator is not None:
        resolve_name(config.spec.estimator)  # its module registers the fitted state's class
    atlas_fields = header["Atlas"]
    atlas = Atlas(
        atlas_fields["Label"],
        tuple(atlas_fields["Indices"]),
        tuple(atlas_fields["Names"]),
        tuple(atlas_fields["Networks"]),
    )
    # Every engine gives the same diagrams, and the stored one need not be installed.
    topology = {name: value for name, value in header["Topology"].items() if name != "rips_engine"}
    groups = header["Outcome"]["Groups"]
    return StoredModel(
        header=header,
        config=config,
        pipeline=deserialize_model(header["Pipeline"], arrays),
        calibration=deserialize_model(header["Calibration"], arrays),
        contrast=Contrast(tuple(map(tuple, groups))) if groups else None,
        sampling=SamplingParameters(
            atlas=atlas,
            region_indices=tuple(range(len(atlas))),
            topology=build_section(Topology, topology),
            repetition_time=header["RepetitionTime"],
            n_volumes=header["Volumes"],
        ),
        covariates=tuple(map(Covariate.from_json, header["Covariates"])),
        stratification=Stratification.from_json(header["Stratification"]),
    )
