from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from tdamci_bids.atlas import compute_nilearn_order, load_dosenbach_atlas, load_seitzman_atlas
from tdamci_bids.bids.atlases import load_atlas
from tdamci_bids.importing.orientation import Orientation, infer_orientation
from tdamci_bids.importing.reader import TimeseriesReader
from tdamci_bids.io.timeseries import read_timeseries
from tdamci_bids.io.timeseries_errors import TimeseriesError, TimeseriesErrorCode
from tests.support.input_files import TOY_ATLAS, simulate_network_timeseries, write_file

DOSENBACH = load_dosenbach_atlas()
VALUES = np.random.default_rng(0).normal(size=(30, 12)).round(5)
FRAME = pd.DataFrame(VALUES)
NAMED = pd.DataFrame(VALUES, columns=TOY_ATLAS.names)
NUMBERED = pd.DataFrame(VALUES, columns=list(map(str, TOY_ATLAS.indices)))


def build_cell_array(items):
    return np.fromiter(items, object)[None]


def write_conn_file(path, **variables):
    names = ["Grey Matter", *(f"toy.cluster{k:03d}" for k in TOY_ATLAS.indices), "realignment"]
    data = [VALUES[:, :1], *VALUES.T[:, :, None], VALUES[:, :6]]
    savemat(path, {"data": build_cell_array(data), "names": build_cell_array(names), **variables})
    return path


def write_afni_file(path, row_format="rest.nii\t{index}[?]\t{values}\n"):
    header = "File\tSub-brick\t" + "".join(f"Mean_{k}  \t" for k in TOY_ATLAS.indices)[:-1]
    if row_format.startswith("#"):
        header = "#" + header.replace("Sub-brick\t", "Sub-brick\n#\t")
    rows = [
        row_format.format(index=index, values="\t".join(map(str, row)))
        for index, row in enumerate(VALUES)
    ]
    write_file(path, header + "\n" + "".join(rows))


WRITERS = {
    "ROISignals_007.mat": lambda path: savemat(path, {"ROISignals": VALUES}),
    "ROISignals_007.txt": lambda path: np.savetxt(path, VALUES, "%16.8e", "\t", "\t\n"),
    "abide.1D": lambda path: (
        NUMBERED.assign(**{"223": 1.5}).add_prefix("#").to_csv(path, sep="\t", index=False)
    ),
    "afni.1D": write_afni_file,
    "afni_numbered.1D": lambda path: write_afni_file(path, "rest.nii\t{index}\t{values}\n"),
    "afni_1dformat.1D": lambda path: write_afni_file(path, "#rest.nii\t{index}[?]\n\t{values}\n"),
    "cpac.1D": lambda path: NUMBERED.add_prefix("#Mean_").to_csv(path, index=False),
    "savetxt_header.txt": lambda path: np.savetxt(path, VALUES, header=" ".join(NAMED)),
    "savetxt_comment.txt": lambda path: np.savetxt(path, VALUES, header="ROI means"),
    "bare.csv": lambda path: FRAME.to_csv(path, header=False, index=False),
    "pandas.csv": FRAME.to_csv,
    "numbers_sorted_as_text.csv": lambda path: NUMBERED[sorted(NUMBERED)].to_csv(path, index=False),
    "numbers_reversed.csv": NUMBERED.iloc[:, ::-1].to_csv,
    "numbers_in_rows.csv": NUMBERED[sorted(NUMBERED)].T.to_csv,
    "decimal_commas.csv": lambda path: NAMED.iloc[:, ::-1].to_csv(path, sep=";", decimal=","),
    "r_csv.csv": lambda path: (
        NUMBERED.add_prefix("V").set_axis(range(1, 31)).to_csv(path, quoting=2)
    ),
    "r_table.txt": lambda path: NUMBERED.add_prefix("X.").to_csv(path, sep=" ", index_label=False),
    "timed.tsv": lambda path: NAMED.set_axis(2.5 * FRAME.index).to_csv(path, sep="\t"),
    "rows.txt": lambda path: np.savetxt(path, VALUES.T),
    "named_rows.csv": NAMED.T.iloc[::-1].to_csv,
    "rows.npy": lambda path: np.save(path, VALUES.T),
    "ROI_Subject003_Condition000.mat": write_conn_file,
}


def create_reader(paths, atlas=TOY_ATLAS, regions_in=None, span=slice(None)):
    return TimeseriesReader(paths, atlas, regions_in, span)


def save_arrays(directory, arrays):
    paths = [directory / f"{index}.npy" for index in range(len(arrays))]
    for path, values in zip(paths, arrays, strict=True):
        np.save(path, values)
    return paths


def list_error_codes(paths, **options):
    """Return the name of each file's error code, or None if it is read."""
    reader = create_reader(paths, **options)
    codes = []
    for path in paths:
        try:
            reader.read_file(path)
            codes.append(None)
        except TimeseriesError as error:
            codes.append(error.code.name)
    return codes


def generate_noise(*shapes):
    return [np.random.default_rng(1).normal(size=shape) for shape in shapes]


@pytest.mark.parametrize("name", WRITERS)
def test_read_file_equivalent_formats(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    np.testing.assert_array_equal(create_reader([path]).read_file(path), [VALUES])


def test_read_file_matches_codes_to_indices(tmp_path):
    codes = (2001, 2002, 2101, 2102, 2111, 2112, 2201, 2202, 2211, 2212, 2301, 9170)
    path = write_file(tmp_path / "aal.tsv", FRAME.set_axis(codes, axis=1).iloc[:, ::-1])
    actual = create_reader([path], replace(TOY_ATLAS, indices=codes)).read_file(path)
    np.testing.assert_array_equal(actual, [VALUES])


@pytest.mark.parametrize("prefix", ["", "#"])
def test_read_file_unknown_codes_are_named(tmp_path, prefix):
    header = [f"{prefix}{2001 + k**2}" for k in range(12)]
    path = write_file(tmp_path / "aal.tsv", FRAME.set_axis(header, axis=1))
    with pytest.raises(TimeseriesError, match="2001") as caught:
        create_reader([path]).read_file(path)
    assert caught.value.code is TimeseriesErrorCode.ATLAS_MISMATCH


def test_read_file_rejects_finer_schaefer_atlas(tmp_path):
    names = [f"7Networks_LH_Vis_{k}" for k in range(1, 13)]
    path = write_file(tmp_path / "fine.tsv", FRAME.set_axis(names, axis=1))
    coarse_atlas = replace(TOY_ATLAS, names=tuple(names)).subset(np.arange(8))
    assert list_error_codes([path], atlas=coarse_atlas) == ["ATLAS_MISMATCH"]


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(80, 12), (12, 10)], [None, "ORIENTATION"]),
        ([(12, 80), (12, 70), (50, 12)], [None, None, "ORIENTATION"]),
        ([(80, 12), (12, 12)], [None, None]),
        ([(12, 12), (12, 12)], ["ORIENTATION"] * 2),
        ([(12, 12), (12, 12), (12, 10)], ["ORIENTATION"] * 3),
        ([(12, 10), (40, 10)], ["ORIENTATION", "ATLAS_MISMATCH"]),
        ([(80, 12), (80, 11)], [None, "ATLAS_MISMATCH"]),
    ],
)
def test_read_file_orientation_is_settled_for_the_import(tmp_path, shapes, expected):
    assert list_error_codes(save_arrays(tmp_path, generate_noise(*shapes))) == expected


def test_read_file_square_matrix_follows_other_files(tmp_path):
    arrays = generate_noise((12, 80), (12, 70), (12, 12))
    paths = save_arrays(tmp_path, arrays)
    np.testing.assert_array_equal(create_reader(paths).read_file(paths[2]), [arrays[2].T])


@pytest.mark.parametrize("kind", ["baselines", "centered", "smooth"])
def test_read_file_does_not_take_volumes_for_regions(tmp_path, kind):
    (noise,) = generate_noise((160, 116))
    values = {
        "baselines": noise + np.random.default_rng(2).uniform(500, 900, 116),
        "centered": noise - noise.mean(axis=0),
        "smooth": simulate_network_timeseries(DOSENBACH, 160)[:, :116],
    }[kind]
    assert list_error_codes(save_arrays(tmp_path, [values]), atlas=DOSENBACH) == ["ORIENTATION"]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.mat", lambda path: savemat(path, {"ROISignals": VALUES[:12, :10]})),
        ("ROISignals_a.txt", lambda path: np.savetxt(path, VALUES[:12, :10])),
        ("named.csv", lambda path: NAMED.iloc[:12, :10].to_csv(path, index=False)),
    ],
)
def test_read_file_known_layout_is_never_transposed(tmp_path, name, write):
    write(tmp_path / name)
    assert list_error_codes([tmp_path / name]) == ["ATLAS_MISMATCH"]


@pytest.mark.parametrize(
    ("widths", "expected"),
    [([20, 20, 24], [None, None, "WIDTH"]), ([20, 24], ["WIDTH"] * 2)],
)
def test_read_file_regions_option_needs_one_width(tmp_path, widths, expected):
    paths = save_arrays(tmp_path, generate_noise(*((40, width) for width in widths)))
    assert list_error_codes(paths, regions_in=Orientation.COLUMNS, span=slice(4, 16)) == expected


@pytest.mark.parametrize("transform", [np.array, np.tril, lambda r: np.arctanh(0.99 * r)])
def test_read_file_rejects_correlation_matrix(tmp_path, transform):
    paths = save_arrays(tmp_path, [transform(np.corrcoef(VALUES.T))])
    assert list_error_codes(paths, regions_in=Orientation.COLUMNS) == ["CONNECTIVITY_MATRIX"]


@pytest.mark.parametrize("cell", ["0", "-"])
@pytest.mark.parametrize("row", [0, 9])
def test_read_file_censors_filled_row(tmp_path, cell, row):
    frame = FRAME.astype(object)
    frame.iloc[row] = cell
    path = write_file(tmp_path / "scan.csv", frame.to_csv(header=False, index=False))
    (actual,) = create_reader([path]).read_file(path)
    np.testing.assert_array_equal(actual, np.where(np.arange(30)[:, None] == row, np.nan, VALUES))


@pytest.mark.parametrize("atlas", [DOSENBACH, load_seitzman_atlas()], ids=lambda a: a.label)
@pytest.mark.parametrize("is_nilearn_order", [False, True])
def test_read_file_detects_nilearn_order(tmp_path, atlas, is_nilearn_order):
    values = simulate_network_timeseries(atlas, 100)
    stored = values[:, compute_nilearn_order(atlas)] if is_nilearn_order else values
    paths = save_arrays(tmp_path, [stored])
    np.testing.assert_array_equal(create_reader(paths, atlas).read_file(paths[0]), [values])


def test_read_file_rejects_file_in_minority_order(tmp_path):
    arrays = [simulate_network_timeseries(DOSENBACH, 100, seed) for seed in range(4)]
    arrays[3] = arrays[3][:, compute_nilearn_order(DOSENBACH)]
    codes = list_error_codes(save_arrays(tmp_path, arrays), atlas=DOSENBACH)
    assert codes == [None, None, None, "REGION_ORDER"]


def test_read_file_unsorted_table_without_evidence_is_ambiguous(tmp_path):
    atlas = TOY_ATLAS.subset(np.arange(12)[::-1])
    assert list_error_codes(save_arrays(tmp_path, [VALUES]), atlas=atlas) == ["REGION_ORDER"]


def test_read_file_unsorted_table_follows_evidence(tmp_path):
    atlas = replace(DOSENBACH.subset(np.argsort(DOSENBACH.networks)), label="sorted")
    values = simulate_network_timeseries(DOSENBACH, 100)
    paths = save_arrays(tmp_path, [values])
    expected = values[:, np.array(atlas.indices) - 1]
    np.testing.assert_array_equal(create_reader(paths, atlas).read_file(paths[0]), [expected])


@pytest.mark.parametrize(
    ("sample_indices", "expected_rows"),
    [
        (range(1, 31), [range(30)]),
        ([*range(1, 21), *range(1, 11)], [range(20), range(20, 30)]),
        ([0] * 12 + [*range(1, 19)], [range(12, 30)]),
    ],
)
def test_read_file_splits_conn_condition_by_sample_index(tmp_path, sample_indices, expected_rows):
    ones, indices = np.ones((30, 1)), np.array(sample_indices, float)[:, None]
    weights = build_cell_array([ones, np.hanning(32)[1:-1, None], ones, indices, indices])
    path = write_conn_file(tmp_path / "ROI_Subject001_Condition001.mat", conditionweights=weights)
    actual = [run.tolist() for run in create_reader([path]).read_file(path)]
    assert actual == [VALUES[rows].tolist() for rows in expected_rows]


def test_read_file_splits_conn_sessions(tmp_path):
    sessions = np.repeat([[1], [2]], [18, 12], axis=0)
    path = write_conn_file(tmp_path / "ROI_Subject001_Condition000.mat", data_sessions=sessions)
    assert list(map(len, create_reader([path]).read_file(path))) == [18, 12]


def read_real_scans(directory, step):
    atlas = load_atlas(str(next(directory.glob("atlas-*.tsv"))))
    paths = sorted(directory.glob("sub-*/**/*_timeseries.tsv*"))[::step]
    return [read_timeseries(path, atlas) for path in paths]


@pytest.mark.integration
@pytest.mark.parametrize("name", ["abide", "parkinson-mci", "lifespan", "retest"])
def test_infer_orientation_on_real_scans(get_real_dataset, name):
    assert set(map(infer_orientation, read_real_scans(get_real_dataset(name), 20))) == {
        Orientation.COLUMNS
    }


@pytest.mark.integration
def test_read_file_restores_real_scans_from_nilearn_order(get_real_dataset, tmp_path):
    scans = read_real_scans(get_real_dataset("abide"), 100)
    paths = save_arrays(tmp_path, [scan[:, compute_nilearn_order(DOSENBACH)] for scan in scans])
    np.testing.assert_array_equal(create_reader(paths, DOSENBACH).read_file(paths[0]), scans[:1])


@pytest.mark.integration
def test_read_file_keeps_published_order_of_each_real_scan(get_real_dataset, tmp_path):
    scans = read_real_scans(get_real_dataset("abide"), 12)
    for path, expected in zip(save_arrays(tmp_path, scans), scans, strict=True):
        np.testing.assert_array_equal(create_reader([path], DOSENBACH).read_file(path), [expected])
