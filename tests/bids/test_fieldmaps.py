import json
from itertools import permutations, product

import numpy as np
import pytest

from tdamci_bids.bids.fieldmap_readers import IncompleteFieldMapError, read_field_source
from tdamci_bids.bids.fieldmaps import FieldMapIndex, FieldMapKind, SourceImage
from tdamci_bids.bids.sidecars import Metadata, SidecarIndex
from tdamci_bids.errors import InvalidDataError
from tdamci_bids.preprocess.distortion.correction import PhaseEncoding
from tests.support.distortion import READOUT_TIME, write_source_image

RUN = "sub-01/ses-a/func/sub-01_ses-a_task-rest_bold.nii"
INTENDED = {"IntendedFor": f"bids::{RUN}"}
DATA = np.linspace(1, 2, 12 * 13 * 14, dtype=np.float32).reshape(12, 13, 14)


def write_run(directory, voxel_order="RAS", encoding=(1, 1), **fields):
    write_source_image(directory / RUN, DATA, voxel_order, encoding, **fields)


def write_fmap(directory, name, session="a", data=DATA, **fields):
    path = directory / f"sub-01/ses-{session}/fmap/sub-01_ses-{session}_{name}.nii"
    return write_source_image(path, data, **fields)


def write_pair(directory, session="a", **fields):
    for label, polarity in (("AP", -1), ("PA", 1)):
        write_fmap(directory, f"dir-{label}_epi", session, encoding=(1, polarity), **fields)


def write_phasediff(directory, **fields):
    write_fmap(directory, "magnitude1")
    write_fmap(directory, "phasediff", **{"EchoTime1": 0.005, "EchoTime2": 0.007} | fields)


def find_fieldmap(directory):
    return FieldMapIndex(directory, SidecarIndex(directory)).find_fieldmap(directory / RUN)


def read_source(directory):
    path = directory / RUN
    sidecars = (path.with_suffix(".json"),)
    bold = SourceImage(path, sidecars, Metadata(path, sidecars).fields)
    return read_field_source(find_fieldmap(directory), bold)


def test_find_fieldmap_without_fieldmaps(tmp_path):
    write_run(tmp_path)
    assert find_fieldmap(tmp_path) is None


@pytest.mark.parametrize(
    "target",
    [
        f"bids::{RUN}",
        ["dwi/sub-01_dwi.nii.gz", "ses-a/func/sub-01_ses-a_task-rest_bold.nii.gz"],
        "ses-a\\func\\sub-01_ses-a_task-rest_echo-2_bold.nii.gz",
    ],
)
def test_find_fieldmap_by_intended_for(tmp_path, target):
    write_run(tmp_path)
    write_phasediff(tmp_path, IntendedFor=target)
    assert find_fieldmap(tmp_path).kind is FieldMapKind.PHASE_DIFFERENCE


@pytest.mark.parametrize("target", [None, 3, "ses-a/func/sub-01_ses-a_task-rest_run-2_bold.nii"])
def test_find_fieldmap_unassociated_gives_skip_reason(tmp_path, target):
    write_run(tmp_path)
    write_pair(tmp_path, IntendedFor=target)
    assert find_fieldmap(tmp_path).skip_reason is not None


def test_find_fieldmap_prefers_identifier_to_intended_for(tmp_path):
    write_run(tmp_path, B0FieldSource="gre")
    write_pair(tmp_path, **INTENDED)
    write_phasediff(tmp_path, B0FieldIdentifier=["gre"])
    assert find_fieldmap(tmp_path).kind is FieldMapKind.PHASE_DIFFERENCE


def test_find_fieldmap_with_identifier_repeated_across_sessions(tmp_path):
    write_run(tmp_path, B0FieldSource="pair")
    for session in ("0", "a", "b"):
        write_pair(tmp_path, session, B0FieldIdentifier="pair")
    assert {path.parts[-3] for path in find_fieldmap(tmp_path).files} == {"ses-a"}


def test_find_fieldmap_with_identifier_on_functional_images(tmp_path):
    write_run(tmp_path, B0FieldSource="runs", B0FieldIdentifier="runs")
    opposite = tmp_path / RUN.replace("rest", "rest_dir-AP")
    write_source_image(opposite, DATA, encoding=(1, -1), B0FieldIdentifier="runs")
    assert read_source(tmp_path).method == "pepolar"


@pytest.mark.parametrize(("shim", "expected"), [([0, 9], "phasediff"), ([5, 1], "pepolar")])
def test_find_fieldmap_prefers_closest_shim(tmp_path, shim, expected):
    write_run(tmp_path, ShimSetting=shim)
    write_pair(tmp_path, ShimSetting=[5, 0], **INTENDED)
    write_phasediff(tmp_path, ShimSetting=[0, 10], **INTENDED)
    assert find_fieldmap(tmp_path).kind == expected


def test_find_fieldmap_with_invalid_json_names_sidecar(tmp_path):
    write_run(tmp_path)
    sidecar = write_fmap(tmp_path, "phasediff").with_suffix(".json")
    sidecar.write_text("{")
    assert sidecar.name in find_fieldmap(tmp_path).skip_reason


def test_find_fieldmap_skips_bidsignore(tmp_path):
    write_run(tmp_path)
    write_pair(tmp_path, **INTENDED)
    (tmp_path / ".bidsignore").write_text("*_epi.*")
    assert find_fieldmap(tmp_path) is None


def test_find_fieldmap_inherits_metadata(tmp_path):
    write_run(tmp_path)
    write_pair(tmp_path)
    (tmp_path / "sub-01/sub-01_epi.json").write_text(json.dumps(INTENDED))
    assert find_fieldmap(tmp_path).kind is FieldMapKind.PEPOLAR


@pytest.mark.integration
def test_read_field_source_for_every_direction_and_voxel_order(tmp_path):
    write_pair(tmp_path, **INTENDED)
    for codes in product("RL", "AP", "SI"):
        for order, axis, polarity in product(permutations(codes), range(3), (1, -1)):
            write_run(tmp_path, "".join(order), (axis, polarity))
            assert read_source(tmp_path).encoding == PhaseEncoding(axis, polarity, READOUT_TIME)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"EffectiveEchoSpacing": 0.001}, 0.012), ({"EstimatedTotalReadoutTime": 0.03}, 0.03)],
)
def test_read_field_source_derives_readout_time(tmp_path, fields, expected):
    write_run(tmp_path, TotalReadoutTime=None, **fields)
    write_pair(tmp_path, **INTENDED)
    assert read_source(tmp_path).encoding.readout_time == pytest.approx(expected)


@pytest.mark.parametrize("unsigned", ["run", "pair"])
def test_read_field_source_with_axis_only_has_unknown_polarity(tmp_path, unsigned):
    axis_only = {"PhaseEncodingDirection": None, "PhaseEncodingAxis": "j"}
    write_run(tmp_path, **(axis_only if unsigned == "run" else {}))
    write_pair(tmp_path, **INTENDED, **(axis_only if unsigned == "pair" else {}))
    assert not read_source(tmp_path).is_polarity_known


@pytest.mark.parametrize("name", ["PhaseEncodingDirection", "TotalReadoutTime"])
def test_read_field_source_with_missing_field_is_incomplete(tmp_path, name):
    write_run(tmp_path, **{name: None})
    write_pair(tmp_path, **INTENDED)
    with pytest.raises(IncompleteFieldMapError, match=name):
        read_source(tmp_path)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        pytest.param("phasediff", {}, id="no magnitude"),
        pytest.param("dir-PA_epi", {"encoding": (1, 1)}, id="same direction"),
        pytest.param("dir-LR_epi", {"encoding": (0, -1)}, id="other axis"),
        pytest.param("dir-AP_epi", {"encoding": (1, -1), "EchoTime": 0.068}, id="spin echo"),
    ],
)
def test_read_field_source_with_unpaired_image_is_incomplete(tmp_path, name, fields):
    write_run(tmp_path, EchoTime=0.03)
    write_fmap(tmp_path, name, **INTENDED, **fields)
    with pytest.raises(IncompleteFieldMapError):
        read_source(tmp_path)


@pytest.mark.parametrize(
    "fields",
    [{"TotalReadoutTime": 40}, {"TotalReadoutTime": "0.04"}, {"PhaseEncodingDirection": "y"}],
)
def test_read_field_source_rejects_invalid_encoding(tmp_path, fields):
    write_run(tmp_path, **fields)
    write_pair(tmp_path, **INTENDED)
    with pytest.raises(InvalidDataError, match=next(iter(fields))):
        read_source(tmp_path)


@pytest.mark.parametrize("echo_time", [7.0, 0.005])
def test_read_field_source_rejects_invalid_echo_time(tmp_path, echo_time):
    write_run(tmp_path)
    write_phasediff(tmp_path, EchoTime2=echo_time, **INTENDED)
    with pytest.raises(InvalidDataError, match=r"phasediff\.nii"):
        read_source(tmp_path)


def test_read_field_source_rejects_empty_image(tmp_path):
    write_run(tmp_path)
    write_fmap(tmp_path, "dir-AP_epi", data=0 * DATA, encoding=(1, -1), **INTENDED)
    with pytest.raises(InvalidDataError, match=r"dir-AP_epi\.nii"):
        read_source(tmp_path)
