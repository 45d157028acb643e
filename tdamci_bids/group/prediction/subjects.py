"""The subjects that a stored model is applied to, with their labels in the model's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tdamci_bids.atlas import Atlas
from tdamci_bids.errors import InvalidDataError, UsageError
from tdamci_bids.group.cohort.prediction import assemble_prediction_subjects
from tdamci_bids.group.cohort.sampling import SamplingParameters
from tdamci_bids.group.cohort.subjects import Subject
from tdamci_bids.group.model_files import StoredModel
from tdamci_bids.outputs.readers import ScanDerivatives, find_settings_difference
from tdamci_bids.settings import Grouping, Settings, Topology, build_section, get_plain_values

MAX_MISSING_REGION_FRACTION = 0.25


def apply_model_grouping(settings: Settings, model: StoredModel) -> Settings:
    """Return ``settings`` with the model's column, sessions and runs, unless the user set them."""
    stored_options = model.header["Grouping"]
    for name, flag in (("outcome", "--outcome"), ("change", "--change")):
        if name in settings.explicit and name not in stored_options:
            raise UsageError(f"{flag}: the model was trained without it; leave the option out")
    if "group_column" in settings.explicit and "outcome" in stored_options:
        raise UsageError("--group-column: the model predicts a continuous value; use --outcome")
    options = get_plain_values(settings.grouping) | {
        name: value for name, value in stored_options.items() if name not in settings.explicit
    }
    return replace(settings, grouping=build_section(Grouping, options))


def get_model_sampling(model: StoredModel, atlas: Atlas, derivatives: Path) -> SamplingParameters:
    """Return the model's sampling parameters for the time series of ``atlas``."""
    model_atlas = model.sampling.atlas
    if absent_names := [name for name in model_atlas.names if name not in atlas.names]:
        raise InvalidDataError(
            f"{derivatives}: its atlas {atlas.label} lacks {len(absent_names)} of the model's "
            f"{len(model_atlas)} ROIs, such as {absent_names[0]}; run the participant level with "
            f"the atlas {model_atlas.label}"
        )
    networks_by_name = dict(zip(atlas.names, atlas.networks, strict=True))
    networks_by_name |= dict(zip(model_atlas.names, model_atlas.networks, strict=True))
    return replace(
        model.sampling,
        atlas=replace(atlas, networks=tuple(networks_by_name.values())),
        region_indices=tuple(map(atlas.names.index, model_atlas.names)),
    )


def select_subjects(
    settings: Settings,
    scans: Sequence[ScanDerivatives],
    model: StoredModel,
    sampling: SamplingParameters,
    label_map: Mapping[str, str],
) -> list[Subject]:
    """Return every subject of ``scans``, with a reason if the model cannot be applied.

    ``label_map`` maps the labels of the participants table to those of the model.
    """
    groups = model.contrast.groups if model.contrast else ()
    class_labels = [label for labels in groups for label in labels]
    subjects = assemble_prediction_subjects(
        settings,
        scans,
        sampling,
        covariates=model.covariates,
        stratification=model.stratification,
        class_labels=[*class_labels, *label_map],
        get_incompatibility=partial(get_incompatibility_reason, model),
        requires_label_column=bool(label_map or settings.explicit & {"group_column", "outcome"}),
    )
    return map_labels(subjects, class_labels, label_map)


def get_incompatibility_reason(model: StoredModel, scan: ScanDerivatives) -> str | None:
    """Return why the preprocessing or coverage of ``scan`` rules out the model, if it does."""
    model_settings = model.header["ScanSettings"]
    scan_settings = scan.metadata["Settings"]
    # Topology is recomputed, and different input types have different options.
    ignored_names = {"input_type", *get_plain_values(Topology())}
    names = sorted(model_settings.keys() & scan_settings.keys() - ignored_names)
    difference = find_settings_difference(
        {name: model_settings[name] for name in names},
        {name: scan_settings[name] for name in names},
    )
    if difference is not None:
        flag, model_value, scan_value = difference
        return (
            f"preprocessed with {flag} {scan_value}; run the participant level with the model's "
            f"{flag} {model_value}"
        )
    region_names = model.sampling.atlas.names
    missing_count = len(set(scan.metadata["MissingRegions"]).intersection(region_names))
    if missing_count > MAX_MISSING_REGION_FRACTION * len(region_names):
        return f"{missing_count} of the model's {len(region_names)} ROIs are missing"
    return None


def map_labels(
    subjects: Sequence[Subject], class_labels: Sequence[str], label_map: Mapping[str, str]
) -> list[Subject]:
    """Spell each group as in ``class_labels``, ignoring case, after applying ``label_map``."""
    spellings = {label.casefold(): label for label in class_labels}
    present_labels = {subject.group.casefold() for subject in subjects if subject.group}
    translations = dict(spellings)
    for table_label, model_label in label_map.items():
        if model_label.casefold() not in spellings:
            raise UsageError(
                f"--label-map {table_label}={model_label}: the model's labels are "
                f"{', '.join(class_labels) or 'none'}"
            )
        if table_label.casefold() not in present_labels:
            raise UsageError(
                f"--label-map {table_label}={model_label}: no subject is labeled {table_label}; "
                "check --group-column"
            )
        translations[table_label.casefold()] = spellings[model_label.casefold()]
    return [
        replace(subject, group=translations.get(subject.group.casefold(), subject.group))
        if subject.group
        else subject
        for subject in subjects
    ]
