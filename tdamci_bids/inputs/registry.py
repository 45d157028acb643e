"""The registry of input formats. Importing it loads no numerical library.

To add a format of ROI time series, write a module with its three functions and add an entry to
`INPUT_FORMATS`.
"""

from dataclasses import dataclass

RAW = "raw"
FMRIPREP = "fmriprep"
TIMESERIES = "timeseries"

# The options of `tdamci_bids.settings.Preprocessing` that apply to ROI time series.
_TIMESERIES_OPTIONS = frozenset({"units", "min_intensity"})


@dataclass(frozen=True)
class InputFormat:
    """One value of ``--input-type``. Functions are named as ``"module:function"``.

    Attributes
    ----------
    name
        The key in `INPUT_FORMATS`, and the ``input_type`` in sidecars.
    label
        The name in messages and reports.
    detector
        ``(subject_directory: Path) -> bool``: whether a subject's files are in this format. None
        for the format that is assumed if no detector succeeds.
    finder
        ``(settings: Settings) -> Dataset``: the selected scans and their atlas.
    loader
        ``(scan: Scan, atlas: Atlas) -> InputTimeseries``. None for BOLD images, from which the
        participant level extracts the ROI time series.
    methods_text
        A sentence for the methods paragraph; ``{atlas}`` is replaced by the atlas's label.
    ignored_options
        For BOLD images, the preprocessing options on which the results do not depend.
    is_raw
        Whether the images need preprocessing and BIDS validation.
    """

    name: str
    label: str
    detector: str | None
    finder: str
    loader: str | None
    methods_text: str
    ignored_options: frozenset[str] = frozenset()
    is_raw: bool = False

    @property
    def has_images(self) -> bool:
        """Whether the scans are BOLD images, as opposed to ROI time series."""
        return self.loader is None

    def uses_option(self, name: str) -> bool:
        """Return whether the results depend on the preprocessing option ``name``."""
        if self.has_images:
            return name not in self.ignored_options
        return name in _TIMESERIES_OPTIONS


# The detectors run in this order. The atlas is identified by its content, not by its option.
INPUT_FORMATS = {
    input_format.name: input_format
    for input_format in (
        InputFormat(
            name=RAW,
            label="raw BIDS",
            detector=None,
            finder="tdamci_bids.inputs.raw:find_raw_scans",
            loader=None,
            methods_text="The input was a raw BIDS dataset.",
            ignored_options=frozenset({"atlas", "anat_only"}),
            is_raw=True,
        ),
        InputFormat(
            name=TIMESERIES,
            label="ROI time series",
            detector="tdamci_bids.inputs.timeseries:has_timeseries_files",
            finder="tdamci_bids.inputs.timeseries:find_timeseries_scans",
            loader="tdamci_bids.inputs.timeseries:load_scan_timeseries",
            methods_text=(
                "ROI time series ({atlas} atlas) were taken as given, without further denoising."
            ),
        ),
        InputFormat(
            name=FMRIPREP,
            label="fMRIPrep derivatives",
            detector="tdamci_bids.inputs.fmriprep:has_fmriprep_files",
            finder="tdamci_bids.inputs.fmriprep:find_fmriprep_scans",
            loader=None,
            methods_text="Scans had been preprocessed with fMRIPrep.",
            ignored_options=frozenset(
                {"atlas", "anat_only", "engine", "bold2anat_dof", "nonlinear", "ignore"}
            ),
        ),
    )
}


def list_input_types() -> tuple[str, ...]:
    """List the choices of ``--input-type``."""
    return tuple(INPUT_FORMATS)
