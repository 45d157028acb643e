"""Write the results of preprocessing: anatomy, references, transforms, confounds and coverage."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tdamci_bids.array_types import FloatArray
from tdamci_bids.atlas import Atlas
from tdamci_bids.io.files import write_json
from tdamci_bids.io.itk_transforms import read_affine, read_warp, write_affines, write_warp
from tdamci_bids.io.nifti import read_volume, write_image
from tdamci_bids.io.npz import write_arrays
from tdamci_bids.io.tsv import write_numbers, write_rows
from tdamci_bids.outputs.paths import TEMPLATE, AnatomyFiles, ScanFiles
from tdamci_bids.outputs.schema import migrate_anatomy_sidecar
from tdamci_bids.preprocess.compcor import count_compcor_components
from tdamci_bids.preprocess.extraction import RegionSignals
from tdamci_bids.preprocess.image import Image, dilate_mask
from tdamci_bids.preprocess.motion import MOTION_PARAMETERS
from tdamci_bids.preprocess.records import Anatomy, PreparedRun

_BRAIN_MARGIN_MM = 14.0  # the stored T1w shows the skull, to judge a mask by, but not the face
_INTENSITY_PER_PERCENT = 100  # at a brain median of 10,000
_CONFOUND_COLUMNS = (
    *MOTION_PARAMETERS,
    "framewise_displacement",
    "white_matter",
    "csf",
    "global_signal",
    "dvars",
)


def write_anatomy(files: AnatomyFiles, anatomy: Anatomy, source_uri: str) -> list[Path]:
    """Write ``anatomy``, from the T1w at ``source_uri``, to ``files``; return the paths."""
    image = anatomy.image
    near_brain = dilate_mask(anatomy.brain, round(_BRAIN_MARGIN_MM / image.voxel_size.mean()))
    write_image(files.image, image.with_data(image.data * near_brain))
    write_affines(files.transform, anatomy.from_mni)
    paths = [files.image, files.transform]
    paths += _write_mask(files.brain_mask, image.with_data(anatomy.brain), "Brain", source_uri)
    for label, mask in (("WM", anatomy.white), ("CSF", anatomy.csf)):
        paths += _write_mask(files.get_tissue_path(label), image.with_data(mask), "ROI", source_uri)
    if anatomy.gray_probability is not None:
        gray_matter = image.with_data(anatomy.gray_probability.astype(np.float32))
        fields = {"Sources": [source_uri], "SpatialReference": "orig"}
        paths += _write_image_and_sidecar(files.gray_matter, gray_matter, fields)
    if anatomy.warp:
        write_warp(files.warp, anatomy.warp)
        paths.append(files.warp)
    return paths


def read_anatomy(files: AnatomyFiles) -> Anatomy:
    """Read the anatomy that `write_anatomy` wrote to ``files``."""
    sidecar = migrate_anatomy_sidecar(files.manifest.read())
    has_gray_matter = files.gray_matter.name in sidecar["Outputs"]
    return Anatomy(
        image=read_volume(files.image),
        brain=read_volume(files.brain_mask).data > 0,
        white=read_volume(files.get_tissue_path("WM")).data > 0,
        csf=read_volume(files.get_tissue_path("CSF")).data > 0,
        from_mni=read_affine(files.transform),
        warp=read_warp(files.warp) if files.warp.name in sidecar["Outputs"] else None,
        score=sidecar["RegistrationScore"],
        gray_probability=read_volume(files.gray_matter).data if has_gray_matter else None,
    )


def write_run_outputs(
    files: ScanFiles, atlas: Atlas, run: PreparedRun, signals: RegionSignals, source_uri: str
) -> list[Path]:
    """Write all results of one run except its ROI time series, and return their paths.

    Parameters
    ----------
    files
        The output paths.
    atlas
        The ROIs of ``signals``.
    run, signals
        The results of preprocessing and of ROI extraction.
    source_uri
        The BIDS URI of the BOLD image.
    """
    write_image(files.reference, run.reference)
    _write_confounds(files.confounds, signals)
    _write_coverage(files.coverage, atlas, run, signals)
    carpets = {"before": signals.carpet_before, "after": signals.carpet_after}
    write_arrays(files.carpet, {name: _scale_carpet(carpet) for name, carpet in carpets.items()})
    paths = [files.reference, files.confounds, files.coverage, files.carpet]
    paths += _write_mask(files.brain_mask, run.reference.with_data(run.brain), "Brain", source_uri)
    paths += _write_transforms(files, run)
    if run.distortion:
        write_image(files.corrected_reference, run.distortion.corrected_reference)
        paths.append(files.corrected_reference)
        paths += _write_image_and_sidecar(files.fieldmap, run.distortion.field, {"Units": "Hz"})
    return paths


def _write_image_and_sidecar(path: Path, image: Image, fields: Mapping[str, object]) -> list[Path]:
    """Write ``image`` to ``path`` and ``fields`` to its JSON sidecar; return both paths."""
    sidecar_path = path.with_name(path.name.removesuffix(".nii.gz") + ".json")
    write_image(path, image)
    write_json(sidecar_path, fields)
    return [path, sidecar_path]


def _write_mask(path: Path, mask: Image, mask_type: str, source_uri: str) -> list[Path]:
    """Write ``mask`` to ``path`` with the sidecar that BIDS recommends; return both paths."""
    fields = {"Type": mask_type, "Sources": [source_uri], "SpatialReference": "orig"}
    return _write_image_and_sidecar(path, mask, fields)


def _write_transforms(files: ScanFiles, run: PreparedRun) -> list[Path]:
    """Write the affine transforms of ``run``, and return their paths."""
    transforms = {files.get_transform_path(TEMPLATE): run.to_bold}
    if run.anatomy:
        transforms[files.get_transform_path("T1w")] = run.to_bold
        transforms[files.get_transform_path(TEMPLATE)] = run.to_bold @ run.anatomy.from_mni
    if run.realignment is not None:
        transforms[files.realignment] = run.realignment
    for path, matrices in transforms.items():
        write_affines(path, matrices)
    return list(transforms)


def _write_confounds(path: Path, signals: RegionSignals) -> None:
    """Write the standard confounds of ``signals``, and the CompCor components that were used."""
    names = [
        *_CONFOUND_COLUMNS,
        *(n for n in signals.regressor_names if count_compcor_components([n])),
    ]
    columns = {name: signals.confounds[name] for name in names if name in signals.confounds}
    write_numbers(path, list(columns), np.column_stack(list(columns.values())))


def _write_coverage(path: Path, atlas: Atlas, run: PreparedRun, signals: RegionSignals) -> None:
    """Write each ROI's coverage, position, gray-matter fraction and relative intensity."""
    has_center = ~np.isnan(signals.centers[:, 0])
    bold_centers = np.full((len(atlas), 3), np.nan)
    bold_centers[has_center] = run.transform_points(signals.centers[has_center])
    t1w_centers = np.full((len(atlas), 3), np.nan)
    if run.anatomy:
        t1w_centers[has_center] = run.anatomy.transform_points(signals.centers[has_center])
    columns = {
        "coverage": signals.coverage,
        **dict(zip(("bold_x", "bold_y", "bold_z"), bold_centers.T, strict=True)),
        **dict(zip(("anat_x", "anat_y", "anat_z"), t1w_centers.T, strict=True)),
        "gray_matter_fraction": signals.gray_matter_fractions,
        "relative_intensity": signals.baseline.relative_intensities,
    }
    write_rows(path, ["name", *columns], zip(atlas.names, *columns.values(), strict=True))


def _scale_carpet(carpet: FloatArray) -> FloatArray:
    """Return each voxel's change from its mean, in percent of the brain's median intensity."""
    centered = carpet - np.nanmean(carpet, axis=0)
    return np.asarray(centered / _INTENSITY_PER_PERCENT, dtype=np.float16)
