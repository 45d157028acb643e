import numpy as np
import pandas as pd
import pytest

from tdamci_bids.atlas import compute_nilearn_order, load_dosenbach_atlas, load_seitzman_atlas
from tdamci_bids.errors import InvalidDataError, UsageError
from tdamci_bids.io.timeseries_errors import TimeseriesError, TimeseriesErrorCode
from tests.support.commands import read_sidecar, run_tdamci
from tests.support.input_files import (
    TOY_ATLAS,
    TOY_TABLE,
    discover_dataset,
    load_first_scan,
    simulate_network_timeseries,
    write_file,
)

VALUES = simulate_network_timeseries()
FRAME = pd.DataFrame(VALUES, columns=TOY_ATLAS.names)
SCHAEFER_NAMES = [f"Schaefer2018_7Networks_LH_{n}_{k}" for n in ("Vis", "Cont") for k in range(6)]


@pytest.fixture
def directory(tmp_path):
    write_file(tmp_path / "in/atlas-Toy_dseg.tsv", TOY_TABLE)
    return tmp_path / "in"


def write_func_file(directory, name, content=FRAME):
    return write_file(directory / f"sub-01/func/sub-01_task-rest_{name}", content)


def list_scan_names(directory):
    return [scan.name for scan in discover_dataset(directory).scans]


@pytest.mark.parametrize("entities", [("run-1", "run-2"), ("dir-AP_run-1", "dir-PA_run-1")])
def test_find_timeseries_scans_skips_concatenated_runs(directory, entities):
    for run in entities:
        write_func_file(directory, f"{run}_seg-Toy_stat-mean_timeseries.tsv")
    write_func_file(directory, "seg-Toy_stat-mean_timeseries.tsv", pd.concat([FRAME, FRAME]))
    assert list_scan_names(directory) == [f"sub-01_task-rest_{run}" for run in entities]


def test_find_timeseries_scans_keeps_unnumbered_first_run(directory):
    for run in ("", "run-2_", "run-3_"):
        write_func_file(directory, f"{run}atlas-Toy_timeseries.tsv")
    assert len(list_scan_names(directory)) == 3


@pytest.mark.parametrize("mode", ["censored", "interpolated"])
@pytest.mark.parametrize("column", ["framewise_displacement", "denoising"])
def test_load_scan_timeseries_censors_xcpd_outliers(directory, mode, column):
    is_outlier = np.isin(np.arange(40), [7, 30])
    flags = {"exact_20": np.arange(40) % 2, "framewise_displacement": 0, column: 1 * is_outlier}
    write_func_file(directory, "outliers.tsv", pd.DataFrame(flags))
    write_func_file(
        directory, "seg-Toy_timeseries.tsv", FRAME[~is_outlier] if mode == "censored" else FRAME
    )
    actual = load_first_scan(discover_dataset(directory)).values
    np.testing.assert_array_equal(actual, np.where(is_outlier[:, None], np.nan, VALUES))


def test_load_scan_timeseries_censors_zero_volume(directory):
    write_func_file(directory, "atlas-Toy_timeseries.tsv", FRAME.mul(FRAME.index != 5, axis=0))
    is_censored = np.isnan(load_first_scan(discover_dataset(directory)).values).all(axis=1)
    assert np.flatnonzero(is_censored).tolist() == [5]


@pytest.mark.parametrize(
    ("fields", "offset", "expected"),
    [
        ({"NumberOfVolumesDiscardedByMotionScrubbing": 0}, 0, True),
        ({"NumberOfVolumesDiscardedByMotionScrubbing": 0}, 10_000, False),
        ({}, 0, False),
    ],
)
def test_load_scan_timeseries_recognizes_giga_connectome(directory, fields, offset, expected):
    write_func_file(directory, "seg-Toy_desc-denoiseSimple_timeseries.tsv", FRAME + offset)
    write_func_file(directory, "desc-denoiseSimple_timeseries.json", fields)
    assert load_first_scan(discover_dataset(directory)).is_zscored is expected


def test_load_scan_timeseries_takes_header_from_sidecar(directory):
    sidecar = write_func_file(
        directory, "atlas-Toy_timeseries.json", {"Columns": TOY_ATLAS.names[::-1]}
    )
    np.savetxt(sidecar.with_suffix(".tsv.gz"), VALUES[:, ::-1], delimiter="\t")
    np.testing.assert_array_equal(load_first_scan(discover_dataset(directory)).values, VALUES)


def test_find_timeseries_scans_rejects_two_denoising_variants(directory):
    for variant in ("simple", "gsr"):
        write_func_file(directory, f"seg-Toy_desc-{variant}_timeseries.tsv")
    with pytest.raises(UsageError, match="desc-gsr, desc-simple"):
        discover_dataset(directory)


def write_scaled_atlas(directory, scale):
    write_func_file(directory, f"atlas-Toy_scale-{scale}_timeseries.tsv", FRAME.iloc[:, :scale])
    return write_file(directory / f"atlas-Toy_scale-{scale}_dseg.tsv", TOY_TABLE[:scale])


def test_find_timeseries_scans_takes_table_of_same_scale(directory):
    write_file(directory / "atlas-Toy_scale-10_dseg.tsv", TOY_TABLE[:10])
    write_scaled_atlas(directory, 8)
    assert len(discover_dataset(directory).atlas) == 8


def test_find_timeseries_scans_rejects_two_scales(directory):
    write_scaled_atlas(directory, 8)
    write_scaled_atlas(directory, 10)
    with pytest.raises(UsageError, match="Toy8, Toy10"):
        discover_dataset(directory)


@pytest.mark.parametrize("by_table", [False, True])
def test_find_timeseries_scans_selects_scale_by_atlas_option(directory, by_table):
    write_scaled_atlas(directory, 8)
    table_path = write_scaled_atlas(directory, 10)
    dataset = discover_dataset(directory, atlas=table_path if by_table else "Toy10")
    np.testing.assert_array_equal(load_first_scan(dataset).values, VALUES[:, :10])


@pytest.mark.parametrize("options", [{}, {"atlas": "Seitzman2018"}])
def test_find_timeseries_scans_uses_bundled_seitzman_atlas(directory, options):
    atlas = load_seitzman_atlas()
    frame = pd.DataFrame(simulate_network_timeseries(atlas), columns=atlas.indices)
    write_func_file(directory, "atlas-Seitzman300_timeseries.tsv", frame)
    assert discover_dataset(directory, **options).atlas.networks == atlas.networks


def test_find_timeseries_scans_rejects_numbered_columns_in_nilearn_order(directory):
    atlas = load_dosenbach_atlas()
    frame = pd.DataFrame(simulate_network_timeseries(atlas)[:, compute_nilearn_order(atlas)])
    write_func_file(directory, "atlas-Dosenbach2010_timeseries.tsv", frame)
    with pytest.raises(TimeseriesError) as caught:
        discover_dataset(directory)
    assert caught.value.code is TimeseriesErrorCode.REGION_ORDER


@pytest.fixture
def halfpipe_table(directory):
    """Write a HALFpipe working directory in which sub-03 lacks the first feature."""
    runs = [("01", "a"), ("01", "b"), ("02", "a"), ("02", "b"), ("03", "b"), ("04", "a")]
    for label, feature in runs:
        stem = (
            f"{directory}/derivatives/halfpipe/sub-{label}/func/task-rest/"
            f"sub-{label}_task-rest_feature-{feature}_atlas-schaefer"
        )
        fields = {"SamplingFrequency": 2.0, "FDMean": 0.16}
        write_file(directory / f"{stem}_timeseries.json", fields)
        np.savetxt(f"{stem}_timeseries.tsv", VALUES + (feature == "b"), delimiter="\t")
        np.savetxt(f"{stem}_desc-correlation_matrix.tsv", np.corrcoef(VALUES.T), delimiter="\t")
    rows = [f"{index}\t{name}\n" for index, name in enumerate(SCHAEFER_NAMES, 1)]
    return write_file(directory / "atlas/atlas-Combined_dseg.tsv", "".join(rows))


def test_load_scan_timeseries_halfpipe_values(directory, halfpipe_table):
    actual = load_first_scan(discover_dataset(directory, atlas=halfpipe_table)).values
    np.testing.assert_array_equal(actual, VALUES)


def test_load_scan_timeseries_halfpipe_motion(directory, halfpipe_table):
    dataset = discover_dataset(directory / "derivatives/halfpipe", atlas=halfpipe_table)
    assert load_first_scan(dataset).mean_framewise_displacement == 0.16


def test_get_repetition_time_halfpipe_sampling_frequency_is_seconds(directory, halfpipe_table):
    source = discover_dataset(directory, atlas=halfpipe_table).scans[0].sources[0]
    assert source.read_metadata().get_repetition_time() == 2


@pytest.mark.parametrize("participant_label", [(), ("03",)])
def test_find_timeseries_scans_never_mixes_features(directory, halfpipe_table, participant_label):
    dataset = discover_dataset(directory, atlas=halfpipe_table, participant_label=participant_label)
    assert [scan.name for scan in dataset.scans if scan.error_message] == ["sub-03_task-rest"]


def test_find_timeseries_scans_selects_feature_by_filter(directory, halfpipe_table):
    filter_file = write_file(directory.parent / "filter.json", {"bold": {"feature": "b"}})
    dataset = discover_dataset(directory, atlas=halfpipe_table, bids_filter_file=filter_file)
    np.testing.assert_array_equal(load_first_scan(dataset).values, VALUES + 1)


@pytest.mark.integration
def test_participant_level_reads_real_halfpipe_output(get_real_dataset, tmp_path):
    source = get_real_dataset("halfpipe")
    table_path = source / "atlas/atlas-Schaefer2018Combined_dseg.tsv"
    options = ["--atlas", table_path, "--participant-label", "10159", "--no-reports"]
    run_tdamci(source, tmp_path, "participant", *options)
    sidecar = read_sidecar(tmp_path)
    fields = ("NumberOfVolumes", "NumberOfRegions", "RepetitionTime", "MeanFramewiseDisplacement")
    assert [sidecar[name] for name in fields] == pytest.approx([152, 434, 2, 0.162117], rel=1e-5)


@pytest.mark.integration
def test_participant_level_takes_timing_and_motion_from_xcpd_files(directory, tmp_path):
    is_outlier = np.isin(np.arange(40), [7, 30])
    write_func_file(directory, "space-MNI_desc-denoised_bold.json", {"RepetitionTime": 0.8})
    write_func_file(directory, "space-MNI_seg-Toy_stat-mean_timeseries.tsv", FRAME[~is_outlier])
    for suffix, values in {"outliers": 1 * is_outlier, "motion": [np.nan] + [0.25] * 39}.items():
        write_func_file(
            directory, f"{suffix}.tsv", pd.DataFrame({"framewise_displacement": values})
        )
    run_tdamci(directory, tmp_path / "out", "participant", "--no-reports")
    sidecar = read_sidecar(tmp_path / "out")
    fields = ("RepetitionTime", "MeanFramewiseDisplacement", "CensoredVolumes")
    assert [sidecar[name] for name in fields] == [0.8, 0.25, 2]


def test_load_scan_timeseries_rejects_scrubbing_without_indices(directory):
    write_func_file(directory, "seg-Toy_timeseries.tsv")
    write_func_file(directory, "timeseries.json", {"NumberOfVolumesDiscardedByMotionScrubbing": 3})
    with pytest.raises(InvalidDataError):
        load_first_scan(discover_dataset(directory))
