"""Find the scans of an fMRIPrep output, and read their confounds."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.bids.entities import get_scan_name, parse_entities
from tdamci_bids.bids.query import (
    list_datatype_files,
    list_functional_files,
    list_subject_directories,
    select_runs,
)
from tdamci_bids.bids.sidecars import SidecarIndex
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.inputs.base import Dataset, Scan, Source
from tdamci_bids.inputs.label_image import load_image_atlas
from tdamci_bids.inputs.registry import FMRIPREP
from tdamci_bids.io.numeric_table import read_named_columns
from tdamci_bids.settings import Settings

# In order of preference: the first is the space of Dosenbach's coordinates.
SPACES = (
    "MNI152NLin6Asym",
    "MNI152NLin2009cAsym",
    "MNI152NLin6Sym",
    "MNI152NLin2009cSym",
    "MNI152NLin2009aAsym",
    "MNI152NLin2009aSym",
    "MNI152NLin2009bAsym",
    "MNI152NLin2009bSym",
    "MNI152Lin",
)

# Any of these files shows that fMRIPrep processed a run, even if it wrote no usable volume.
_RUN_FILE = re.compile(
    r"_desc-preproc_bold\.nii(\.gz)?$|_bold\.(func\.gii|dtseries\.nii)$"
    r"|_desc-(coreg|hmc)_boldref\.nii(\.gz)?$|_from-(boldref|orig)_.*_xfm\.txt$"  # --level minimal
    r"|_bold_space-.*_preproc\.nii(\.gz)?$"  # before version 1.2
)
_HINT = "run fMRIPrep 1.4 or later with --output-spaces MNI152NLin6Asym:res-2"


def has_fmriprep_files(subject_directory: Path) -> bool:
    """Return whether ``subject_directory`` holds functional outputs of fMRIPrep."""
    return bool(_list_run_files([subject_directory]))


def find_fmriprep_scans(settings: Settings) -> Dataset:
    """Find one BOLD volume in an MNI152 space for each selected run."""
    bids_directory = settings.bids_dir
    files = _list_run_files(list_subject_directories(bids_directory, settings.selection))
    files = select_runs(bids_directory, files, settings.selection, "*_desc-preproc_bold.nii.gz")
    if not any(map(_is_mni_volume, files)):
        raise InvalidDataError(f"{bids_directory}: {_describe_missing_volume(files)}")
    files_by_scan = defaultdict(list)
    for path in files:
        files_by_scan[get_scan_name(path)].append(path)
    sidecar_index = SidecarIndex(bids_directory)
    scans = tuple(_build_scan(paths, sidecar_index) for paths in files_by_scan.values())
    space_counts = Counter(
        parse_entities(scan.sources[0].path)["space"] for scan in scans if not scan.error_message
    )
    notes = tuple(f"Space {space}: {count} scans." for space, count in space_counts.items())
    return Dataset(FMRIPREP, load_image_atlas(settings.preprocessing.atlas), scans, notes=notes)


def _list_run_files(subject_directories: list[Path]) -> list[Path]:
    """List the files in ``subject_directories`` that match `_RUN_FILE`."""
    files = list_functional_files(subject_directories, "sub-*")
    return [path for path in files if _RUN_FILE.search(path.name)]


def _is_mni_volume(path: Path) -> bool:
    """Return whether ``path`` is a preprocessed BOLD volume in one of `SPACES`."""
    return parse_entities(path).get("space") in SPACES and "_desc-preproc_bold.nii" in path.name


def _describe_missing_volume(files: list[Path]) -> str:
    """Return the cause and the remedy for ``files`` that include no BOLD volume in MNI space."""
    if all(path.name.endswith("_xfm.txt") or "_boldref." in path.name for path in files):
        return (
            "fMRIPrep wrote transforms but no preprocessed BOLD, as with --level minimal; "
            f"{_HINT} --level full"
        )
    return f"fMRIPrep wrote no *_desc-preproc_bold volume in an MNI152 space; {_HINT}"


def _get_preference_key(path: Path) -> tuple[int, bool, str]:
    """Return a sort key that prefers the earlier of `SPACES`, and then ``res-2``."""
    entities = parse_entities(path)
    return SPACES.index(entities["space"]), entities.get("res", "").lstrip("0") != "2", path.name


def _build_scan(files: list[Path], sidecar_index: SidecarIndex) -> Scan:
    """Build the scan of one run from its ``files``."""
    volumes = list(filter(_is_mni_volume, files))
    if not volumes:
        message = f"{files[0]}: for this run, {_describe_missing_volume(files)}"
        return Scan((Source(files[0]),), error_message=message)
    bold = min(volumes, key=_get_preference_key)
    source = Source(bold, sidecar_index.find_sidecars(bold))
    masks = bold.parent.glob(re.sub(r"desc-preproc_bold.*", "desc-brain_mask.nii*", bold.name))
    confounds_files = [
        path
        for suffix in ("timeseries", "regressors")
        for path in sorted(bold.parent.glob(f"sub-*_desc-confounds_{suffix}.tsv"))
        if get_scan_name(path) == source.name
    ]
    if not confounds_files:
        message = f"{bold}: no *_desc-confounds_timeseries.tsv is beside it; {_HINT} --level full"
        return Scan((source,), error_message=message)
    confounds_sidecar = confounds_files[0].with_suffix(".json")
    return Scan(
        sources=(source,),
        brain_mask=min(masks, default=None),
        gray_matter=_find_gray_matter(bold),
        confounds=confounds_files[0],
        confounds_sidecar=(
            confounds_sidecar if confounds_sidecar.exists(follow_symlinks=False) else None
        ),
    )


def _find_gray_matter(bold: Path) -> Path | None:
    """Return the subject's gray-matter map in the space of ``bold``, of its session if possible."""
    entities = parse_entities(bold)
    subject_directory = bold.parents[2 if bold.parents[1].name.startswith("ses-") else 1]
    pattern = f"sub-*_space-{entities['space']}_*label-GM_probseg.nii*"
    return min(
        list_datatype_files([subject_directory], "anat", pattern),
        key=lambda path: (
            *(parse_entities(path).get(key) != entities.get(key) for key in ("ses", "res")),
            path.name,
        ),
        default=None,
    )


def read_confounds(path: Path) -> tuple[dict[str, FloatArray], int]:
    """Read a confounds file of fMRIPrep.

    Returns
    -------
    columns : dict
        Each column by name, with the shape ``(n_volumes,)``.
    non_steady_count : int
        The number of volumes up to the last one that is marked as non-steady-state.
    """
    columns = read_named_columns(path)
    non_steady_volumes = [
        int(volume)
        for name, values in columns.items()
        if name.startswith("non_steady_state_outlier")
        for volume in np.flatnonzero(values == 1)
    ]
    return columns, max(non_steady_volumes, default=-1) + 1
