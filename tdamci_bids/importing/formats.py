"""Read the numbers in a loose file: text, NumPy, or MATLAB as DPABI and CONN write it."""

import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatReadError

from tdamci_bids import limits
from tdamci_bids.array_types import FloatArray
from tdamci_bids.io.files import check_file_exists
from tdamci_bids.io.numeric_table import NumericTable, read_numeric_table
from tdamci_bids.io.timeseries_errors import TimeseriesError

# In order of preference, for a scan that is saved in several formats.
EXTENSIONS = (".mat", ".npy", ".tsv", ".csv", ".txt", ".1d")

_DPABI_VARIABLE = "ROISignals"
# conditionweights{4} in conn_process.m: each sample's index in its session, from 1.
_CONN_SAMPLE_INDEX_CELL = 3
_READ_ERRORS = (MatReadError, ValueError, TypeError, IndexError, OSError, EOFError, zlib.error)


def read_runs(path: Path) -> list[NumericTable]:
    """Read the file ``path`` as one table, or as one for each session that CONN has joined."""
    check_file_exists(path)
    extension = path.suffix.lower()
    if extension not in (".npy", ".mat"):
        is_dpabi = path.name.startswith(_DPABI_VARIABLE)
        return [replace(read_numeric_table(path), has_region_columns=is_dpabi)]
    try:
        if extension == ".mat":
            return _read_matlab_file(path)
        return [NumericTable(None, _convert_to_matrix(path, np.load(path, mmap_mode="r")))]
    except NotImplementedError as error:
        raise TimeseriesError(f"{path}: a MATLAB 7.3 file; save it again with -v7") from error
    except _READ_ERRORS as error:
        raise TimeseriesError(f"{path}: damaged, or not plain numbers ({error})") from error


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    """Reject a matrix whose ``shape`` exceeds the limit on volumes, plus a row of labels."""
    limits.check_limit(path, max(shape, default=0), "rows or columns", limits.MAX_VOLUMES + 1)


def _convert_to_matrix(path: Path, values: object) -> FloatArray:
    """Return ``values`` as floats, if they are one real matrix."""
    is_real = isinstance(values, np.ndarray) and values.dtype.kind in "iuf"
    if not isinstance(values, np.ndarray) or not is_real or values.ndim != 2 or not values.size:
        raise TimeseriesError(f"{path}: holds no single matrix of real numbers")
    _check_size(path, values.shape)
    return np.array(values, float)


def _read_matlab_file(path: Path) -> list[NumericTable]:
    """Read CONN's cell arrays, DPABI's variable, or the only matrix in ``path``."""
    shapes, classes = {}, {}
    for name, shape, matlab_class in whosmat(path):
        shapes[name], classes[name] = shape, matlab_class
    if "names" in classes and classes.get("data") == "cell":
        return _read_conn_file(path)
    matrices = [name for name in shapes if min(shapes[name]) > 1 and classes[name] != "char"]
    is_dpabi = _DPABI_VARIABLE in matrices
    if not is_dpabi and len(matrices) != 1:
        raise TimeseriesError(
            f"{path}: needs {_DPABI_VARIABLE} or exactly one matrix, and has "
            f"{', '.join(shapes) or 'no variables'}"
        )
    name = _DPABI_VARIABLE if is_dpabi else matrices[0]
    _check_size(path, shapes[name])
    values = _convert_to_matrix(path, loadmat(path, variable_names=[name])[name])
    return [NumericTable(None, values, has_region_columns=is_dpabi)]


def _read_conn_file(path: Path) -> list[NumericTable]:
    """Read CONN's ``data`` and ``names``, which include confounds, as one table per session."""
    if re.match(r"ROI_Subject\d+_Session\d+", path.name):
        raise TimeseriesError(
            f"{path}: CONN has not denoised these; take results/preprocessing/*_Condition000.mat"
        )
    content = loadmat(path, variable_names=["data", "names", "data_sessions", "conditionweights"])
    columns = {
        str(name.item()): values[:, 0]
        for name, values in zip(content["names"].ravel(), content["data"].ravel(), strict=True)
        if values.size and name.size
    }
    values = _convert_to_matrix(path, np.column_stack(list(columns.values())))
    return [
        NumericTable(tuple(columns), session, has_region_columns=True)
        for session in _split_conn_sessions(path, values, content)
    ]


def _split_conn_sessions(path: Path, values: FloatArray, content: Any) -> list[FloatArray]:
    """Split the rows of ``values`` into runs of consecutive volumes, by the file's ``content``."""
    if "data_sessions" in content:
        sessions = content["data_sessions"].ravel().astype(float)
        return np.split(values, np.flatnonzero(np.diff(sessions)) + 1)
    if "conditionweights" not in content:
        return [values]
    weights = content["conditionweights"].ravel()
    if len(weights) <= _CONN_SAMPLE_INDEX_CELL:
        raise TimeseriesError(
            f"{path}: does not record where its sessions begin; take the *_Condition000.mat file"
        )
    sample_indices = weights[_CONN_SAMPLE_INDEX_CELL].ravel().astype(float)
    in_condition = sample_indices > 0  # CONN can keep the other volumes, with weights of zero
    if not in_condition.any():
        raise TimeseriesError(f"{path}: no volume of this subject is in the condition")
    starts = np.flatnonzero(np.diff(sample_indices[in_condition]) != 1) + 1
    return np.split(values[in_condition], starts)
