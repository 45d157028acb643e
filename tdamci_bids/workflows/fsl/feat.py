"""FEAT's steps and settings. Each function adds nodes, and returns their outputs."""

from typing import Any, NamedTuple

from tdamci_bids.participant.fsl_engine.staging import (
    build_usans,
    compute_brightness_threshold,
    compute_gain,
    format_threshold_operations,
    select_item,
    uses_fsl_high_pass,
    write_slice_shifts,
)
from tdamci_bids.participant.run_info import RunInfo
from tdamci_bids.settings import Preprocessing
from tdamci_bids.workflows.fsl import interfaces
from tdamci_bids.workflows.fsl.node_builder import NodeBuilder
from tdamci_bids.workflows.tasks import NodeOutput

type NodeOutputs = dict[str, NodeOutput]

SINGLE_VOLUME_GB = 0.2
_BET_FRACTION = 0.3
_SECONDS_PER_VOLUME = 0.2  # of MCFLIRT and of SUSAN
_FAST_CLASSES = ("csf", "gray", "white")
_NORMAL_SEARCH: dict[str, Any] = {
    "cost": "corratio",
    "interp": "trilinear",
    **{f"searchr_{axis}": [-90, 90] for axis in "xyz"},
}


class _BrainMask(NamedTuple):
    """FEAT's mask before and after dilation, and the intensities that it was derived from."""

    tight: NodeOutput
    dilated: NodeOutput
    percentiles: NodeOutput  # 2 and 98
    median: NodeOutput


def add_anatomy_nodes(
    builder: NodeBuilder, t1w: NodeOutput, *, resample_to_1mm: bool
) -> NodeOutputs:
    """Add the brain extraction, segmentation and template registration of the staged ``t1w``."""
    if resample_to_1mm:
        t1w = builder.add_program(
            "resample",
            interfaces.FLIRT,
            estimated_seconds=3,
            in_file=t1w,
            reference=t1w,
            apply_isoxfm=1,
            out_file="t1_1mm.nii",
        )
    builder = builder.with_image_size(SINGLE_VOLUME_GB)
    head = builder.add_program(
        "crop",
        interfaces.RobustFOV,
        "out_roi",
        estimated_seconds=3,
        in_file=t1w,
        out_roi="head.nii",
    )
    brain = builder.add_program(
        "bet",
        interfaces.BET,
        estimated_seconds=20,
        in_file=head,
        frac=_BET_FRACTION,
        robust=True,
        mask=True,
    )
    partial_volumes = builder.add_program(
        "fast",
        interfaces.FAST,
        "partial_volume_files",
        estimated_seconds=120,
        in_files=brain,
        img_type=1,
        number_classes=len(_FAST_CLASSES),
        out_basename="fast",
    )
    fractions = {
        tissue: builder.add_function(
            f"{tissue}_fraction", select_item, items=partial_volumes, index=index
        )
        for index, tissue in enumerate(_FAST_CLASSES)
    }
    return {
        "head": head,
        "brain": brain,
        "brain_mask": brain.with_output("mask_file"),
        "gray_fraction": fractions["gray"],
        "white_fraction": fractions["white"],
        "white": _add_maths(builder, "white", fractions["white"], "-thr 0.9 -bin -ero -ero"),
        "csf": _add_maths(builder, "csf", fractions["csf"], "-thr 0.9 -bin -ero"),
        "to_template": _add_affine_search(builder, "to_template", brain, str(builder.fsl.template)),
    }


def add_run_nodes(
    builder: NodeBuilder, func: NodeOutput, run_info: RunInfo, settings: Preprocessing
) -> NodeOutputs:
    """Add the steps from motion correction to the high-pass for the staged run ``func``."""
    reference = builder.add_program(
        "reference",
        interfaces.ExtractROI,
        "roi_file",
        in_file=func,
        t_min=run_info.volume_count // 2,
        t_size=1,
        roi_file="example_func.nii",
    )
    func = builder.add_program(
        "mcflirt",
        interfaces.MCFLIRT,
        estimated_seconds=run_info.volume_count * _SECONDS_PER_VOLUME,
        in_file=func,
        ref_file=reference,
        interpolation="spline",
        save_plots=True,
    )
    motion = func.with_output("par_file")
    if timing := run_info.slice_timing:
        shifts = builder.add_function(
            "times", write_slice_shifts, axis=timing.axis, shifts=timing.shifts.tolist()
        )
        func = builder.add_program(
            "slicetimer",
            interfaces.SliceTimer,
            "slice_time_corrected_file",
            estimated_seconds=5,
            in_file=func,
            custom_timings=shifts,
            time_repetition=run_info.repetition_time,
            slice_direction=timing.axis + 1,
        )

    mask = _add_brain_mask(builder, func)
    func = _add_masking(builder, "thresh", func, mask.dilated)
    if settings.smoothing:
        func = _add_smoothing(builder, func, mask, settings.smoothing, run_info.volume_count)
    gain = builder.add_function("gain", compute_gain, median=mask.median)
    func = builder.add_program(
        "intnorm",
        interfaces.BinaryMaths,
        in_file=func,
        operation="mul",
        operand_value=gain,
        out_file="intnorm.nii",
    )
    if uses_fsl_high_pass(settings):
        func = _add_high_pass(builder, func, settings.high_pass / (2 * run_info.repetition_time))
    return {
        "func": func,
        "reference": reference,
        "motion": motion,
        "mask": mask.dilated,
        "tight": mask.tight,
    }


def add_registration_nodes(
    builder: NodeBuilder, reference: NodeOutput, anatomy: NodeOutputs | None, dof: int
) -> NodeOutputs:
    """Register ``reference`` to ``anatomy`` and resample its masks, or else to the template."""
    if anatomy is None:
        template = str(builder.fsl.template)
        return {"matrix": _add_affine_search(builder, "to_template", reference, template)}
    if dof == 12:
        matrix = _add_affine_search(builder, "to_t1w", reference, anatomy["brain"])
    else:
        initial_matrix = builder.add_program(
            "start",
            interfaces.FLIRT,
            "out_matrix_file",
            estimated_seconds=10,
            in_file=reference,
            reference=anatomy["brain"],
            dof=6,
        )
        matrix = builder.add_program(
            "bbr",
            interfaces.FLIRT,
            "out_matrix_file",
            estimated_seconds=50,
            in_file=reference,
            reference=anatomy["head"],
            dof=6,
            cost="bbr",
            wm_seg=_add_maths(builder, "wmseg", anatomy["white_fraction"], "-thr 0.5 -bin"),
            in_matrix_file=initial_matrix,
            schedule=str(builder.fsl.bbr_schedule),
        )
    inverse = builder.add_program("to_bold", interfaces.ConvertXFM, in_file=matrix, invert_xfm=True)
    outputs = {"matrix": matrix, "target": anatomy["head"]}
    for tissue in ("white", "csf"):
        outputs[tissue] = builder.add_program(
            tissue,
            interfaces.ApplyXFM,
            estimated_seconds=1,
            in_file=anatomy[tissue],
            reference=reference,
            in_matrix_file=inverse,
            apply_xfm=True,
        )
    return outputs


def _add_brain_mask(builder: NodeBuilder, func: NodeOutput) -> _BrainMask:
    """Add FEAT's brain mask of the run ``func``."""
    bet_mask = builder.add_program(
        "bet",
        interfaces.BET,
        "mask_file",
        estimated_seconds=2,
        in_file=_add_mean(builder, "mean", func),
        frac=_BET_FRACTION,
        mask=True,
        no_output=True,
    )
    brain = _add_masking(builder, "func_bet", func, bet_mask)
    percentiles = builder.add_program(
        "percentiles",
        interfaces.ImageStats,
        "out_stat",
        estimated_seconds=2,
        in_file=brain,
        op_string="-p 2 -p 98",
    )
    operations = builder.add_function(
        "threshold", format_threshold_operations, percentiles=percentiles
    )
    tight = _add_maths(builder, "tight", brain, operations, out_data_type="char")
    median = builder.add_program(
        "median",
        interfaces.ImageStats,
        "out_stat",
        estimated_seconds=1,
        in_file=func,
        mask_file=tight,
        op_string="-k %s -p 50",
    )
    dilated = builder.add_program("mask", interfaces.DilateImage, in_file=tight, operation="max")
    return _BrainMask(tight, dilated, percentiles, median)


def _add_smoothing(
    builder: NodeBuilder, func: NodeOutput, mask: _BrainMask, fwhm: float, volume_count: int
) -> NodeOutput:
    """Add SUSAN with a kernel of ``fwhm`` mm, inside ``mask``."""
    threshold = builder.add_function(
        "brightness", compute_brightness_threshold, percentiles=mask.percentiles, median=mask.median
    )
    mean = _add_mean(builder, "mean_func", func)
    usans = builder.add_function("usans", build_usans, image=mean, threshold=threshold)
    smoothed = builder.add_program(
        "susan",
        interfaces.SUSAN,
        "smoothed_file",
        estimated_seconds=volume_count * _SECONDS_PER_VOLUME,
        in_file=func,
        fwhm=fwhm,
        brightness_threshold=threshold,
        usans=usans,
    )
    return _add_masking(builder, "smooth", smoothed, mask.dilated)


def _add_high_pass(builder: NodeBuilder, func: NodeOutput, sigma: float) -> NodeOutput:
    """Add the high-pass with ``sigma`` in volumes, and restore the mean that it removes."""
    filtered = builder.add_program(
        "bptf", interfaces.TemporalFilter, estimated_seconds=10, in_file=func, highpass_sigma=sigma
    )
    mean = _add_mean(builder, "temp_mean", func)
    return builder.add_program(
        "filtered", interfaces.BinaryMaths, in_file=filtered, operation="add", operand_file=mean
    )


def _add_affine_search(
    builder: NodeBuilder, name: str, moving: NodeOutput, fixed: NodeOutput | str
) -> NodeOutput:
    """Add FLIRT with 12 degrees of freedom and FEAT's normal search."""
    return builder.add_program(
        name,
        interfaces.FLIRT,
        "out_matrix_file",
        estimated_seconds=15,
        in_file=moving,
        reference=fixed,
        dof=12,
        **_NORMAL_SEARCH,
    )


def _add_maths(
    builder: NodeBuilder, name: str, image: NodeOutput, operations: str | NodeOutput, **inputs: Any
) -> NodeOutput:
    """Add ``fslmaths`` with these ``operations`` on ``image``."""
    return builder.add_program(
        name,
        interfaces.ImageMaths,
        in_file=image,
        op_string=operations,
        out_file=f"{name}.nii",
        **inputs,
    )


def _add_masking(
    builder: NodeBuilder, name: str, image: NodeOutput, mask: NodeOutput
) -> NodeOutput:
    """Add a node that sets ``image`` to zero outside ``mask``."""
    return builder.add_program(
        name, interfaces.ApplyMask, in_file=image, mask_file=mask, out_file=f"{name}.nii"
    )


def _add_mean(builder: NodeBuilder, name: str, func: NodeOutput) -> NodeOutput:
    """Add the temporal mean of the run ``func``."""
    return builder.add_program(name, interfaces.MeanImage, in_file=func, out_file=f"{name}.nii")
