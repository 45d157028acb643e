import numpy as np
import pytest
from scipy.signal import detrend

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.group.prediction.fingerprints import (
    compute_fingerprints,
    read_fingerprints,
    write_fingerprints,
)

RNG = np.random.default_rng(0)
# Scans with a strong global signal, drifts, and a different mean in each ROI.
SCANS = (
    RNG.normal(size=(40, 120, 50))
    + RNG.normal(size=(40, 120, 1))
    + np.linspace(0, 400, 120)[:, None]
    + RNG.uniform(500, 1000, 50)
)
FINGERPRINTS = compute_fingerprints(SCANS[:20], 100)


def censor_volumes(timeseries):
    return np.where(np.arange(len(timeseries))[:, None] % 12 == 0, np.nan, timeseries)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda x: x, id="identical"),
        pytest.param(lambda x: np.vstack([x, x[:2]]), id="volumes appended"),
        pytest.param(lambda x: np.vstack([x[-5:], x]), id="volumes prepended"),
        pytest.param(lambda x: x[4:104], id="volumes dropped"),
        pytest.param(lambda x: 100 * (x / x.mean(axis=0) - 1), id="percent units"),
        pytest.param(lambda x: np.round(detrend(x, axis=0), 1), id="detrended and rounded"),
        pytest.param(censor_volumes, id="censored"),
        pytest.param(lambda x: np.where(np.arange(50) < 5, np.nan, x), id="missing ROIs"),
    ],
)
def test_is_match_recognizes_transformed_training_scan(transform):
    assert FINGERPRINTS.is_match(transform(SCANS[3]))


def test_is_match_rejects_other_scans():
    assert not any(map(FINGERPRINTS.is_match, SCANS[20:]))


def test_is_match_rejects_scan_shorter_than_excerpt():
    assert not FINGERPRINTS.is_match(SCANS[25, :10])


def test_write_fingerprints_does_not_depend_on_scan_order(tmp_path):
    write_fingerprints(tmp_path / "a.json", FINGERPRINTS, "hash")
    write_fingerprints(tmp_path / "b.json", compute_fingerprints(SCANS[19::-1], 100), "hash")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()


def test_read_fingerprints_ignores_other_training_set(tmp_path):
    write_fingerprints(tmp_path / "a.json", FINGERPRINTS, "hash")
    assert read_fingerprints(tmp_path / "a.json", "other hash") is None


def test_read_fingerprints_rejects_damaged_file(tmp_path):
    (tmp_path / "a.json").write_text('{"TdamciFormatVersion": 2, "TrainingSetHash": "hash"}')
    with pytest.raises(InvalidDataError):
        read_fingerprints(tmp_path / "a.json", "hash")
