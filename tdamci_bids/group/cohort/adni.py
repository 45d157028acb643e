"""What is particular to ADNI as Clinica writes it."""

from collections.abc import Collection, Mapping

from tdamci_bids.group.cohort.subjects import LABEL_MATCHES_VISIT

PHASE_COLUMN = "current_study"
VISIT_DIAGNOSIS_COLUMN = "diagnosis"

# The visits record only CN, MCI and dementia; the screening is finer.
_COLLAPSED_DIAGNOSES = {"emci": "mci", "lmci": "mci", "smc": "cn", "dementia": "ad"}


def is_screening_diagnosis(column: str) -> bool:
    """Return whether ``column`` is a diagnosis at a fixed visit, such as ``diagnosis_sc``."""
    return column.startswith(VISIT_DIAGNOSIS_COLUMN) and column != VISIT_DIAGNOSIS_COLUMN


def collapse_adni_diagnosis(diagnosis: str) -> str:
    """Return ``diagnosis`` in lower case, at the resolution of the visits."""
    return _COLLAPSED_DIAGNOSES.get(diagnosis.casefold(), diagnosis.casefold())


def compare_visit_diagnosis(label: str, phenotype: Mapping[str, str]) -> dict[str, str]:
    """Return the cell that says whether the visit's diagnosis, if any, agrees with ``label``."""
    if VISIT_DIAGNOSIS_COLUMN not in phenotype:
        return {}
    visit_diagnosis = collapse_adni_diagnosis(phenotype[VISIT_DIAGNOSIS_COLUMN])
    return {
        LABEL_MATCHES_VISIT: "yes" if collapse_adni_diagnosis(label) == visit_diagnosis else "no"
    }


def list_pooling_warnings(compared: Collection[str], omitted: Collection[str]) -> list[str]:
    """Return a warning if the ``compared`` labels have EMCI and LMCI, and MCI is ``omitted``."""
    if not ({"EMCI", "LMCI"} <= set(compared) and "MCI" in omitted):
        return []
    return [
        "Warning: EMCI and LMCI are compared without MCI, the label of ADNI3's patients. To pool "
        "all three, pass --contrast CN EMCI+LMCI+MCI."
    ]
