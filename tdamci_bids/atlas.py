"""The `Atlas` record, and the coordinate atlases that nilearn bundles."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tdamci_bids.array_types import FloatArray, IntArray

DOSENBACH = "Dosenbach2010"
SEITZMAN = "Seitzman2018"

DOSENBACH_NETWORKS = {
    "cerebellum": "CB",
    "cingulo-opercular": "CO",
    "default": "DMN",
    "fronto-parietal": "FP",
    "occipital": "OP",
    "sensorimotor": "SM",
}


@dataclass(frozen=True, eq=False)
class Atlas:
    """Named ROIs grouped in networks, in the column order of the ROI time series.

    Attributes
    ----------
    label
        The value of the ``atlas`` entity in file names.
    indices, names, networks
        One entry per ROI. An index is the ROI's value in ``image``.
    centers
        Shape ``(n_regions, 3)``, in MNI152 mm; None if the lookup table has no coordinates.
    image
        The label image, if the ROIs are parcels and not spheres.
    """

    label: str
    indices: tuple[int, ...]
    names: tuple[str, ...]
    networks: tuple[str, ...]
    centers: FloatArray | None = None
    image: Path | None = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def members(self) -> dict[str, IntArray]:
        """The column indices of each network, with the networks in alphabetical order."""
        networks = np.array(self.networks)
        return {name: np.flatnonzero(networks == name) for name in sorted(set(self.networks))}

    def subset(self, columns: IntArray) -> Atlas:
        """Return an atlas of the ROIs at the column indices ``columns``, in that order."""
        return Atlas(
            label=self.label,
            indices=tuple(self.indices[column] for column in columns),
            names=tuple(self.names[column] for column in columns),
            networks=tuple(self.networks[column] for column in columns),
            centers=None if self.centers is None else self.centers[columns],
            image=self.image,
        )


def get_nilearn_data_path(name: str) -> Path:
    """Return the path of nilearn's data file ``name`` without importing nilearn, which is slow."""
    package = find_spec("nilearn")
    assert package is not None
    assert package.origin is not None
    return Path(package.origin).parent / "datasets" / "data" / name


def _read_nilearn_lines(name: str) -> list[str]:
    """Return the lines of nilearn's data file ``name``."""
    return get_nilearn_data_path(name).read_text(encoding="utf-8").splitlines()


def _build_coordinate_atlas(
    label: str, rows: list[dict[str, str]], *, structures: list[str], networks: list[str]
) -> Atlas:
    """Build an atlas from the x, y and z of ``rows``; a name is a structure and a row number."""
    return Atlas(
        label=label,
        indices=tuple(range(1, len(rows) + 1)),
        names=tuple(f"{structure} {index}" for index, structure in enumerate(structures, 1)),
        networks=tuple(networks),
        centers=np.array([[float(row[axis]) for axis in "xyz"] for row in rows]),
    )


def load_dosenbach_atlas() -> Atlas:
    """Return the 160 spheres of Dosenbach et al. (2010), in the published table's order."""
    rows = list(csv.DictReader(_read_nilearn_lines("dosenbach_2010.csv")))
    return _build_coordinate_atlas(
        DOSENBACH,
        rows,
        structures=[row["name"] for row in rows],
        networks=[DOSENBACH_NETWORKS[row["network"]] for row in rows],
    )


def load_seitzman_atlas() -> Atlas:
    """Return the 300 spheres of Seitzman et al. (2020), in the published table's order."""
    lines = _read_nilearn_lines("seitzman_2018_ROIs_300inVol_MNI_allInfo.txt")
    rows = list(csv.DictReader(lines, delimiter=" "))
    legend, *codes = _read_nilearn_lines("seitzman_2018_ROIs_anatomicalLabels.txt")
    structure_by_code = dict(entry.split("=") for entry in legend.strip().split(","))
    return _build_coordinate_atlas(
        SEITZMAN,
        rows,
        structures=[structure_by_code[code.strip()] for code in codes],
        networks=[row["netName"] for row in rows],
    )


BUNDLED_ATLASES: dict[str, Callable[[], Atlas]] = {
    DOSENBACH: load_dosenbach_atlas,
    SEITZMAN: load_seitzman_atlas,
}


def find_bundled_atlas_label(name: str) -> str | None:
    """Return the key of `BUNDLED_ATLASES` that ``name`` spells, ignoring case and final digits."""
    digits = "0123456789"
    author = name.casefold().rstrip(digits)
    return next((key for key in BUNDLED_ATLASES if key.casefold().rstrip(digits) == author), None)


def compute_nilearn_order(atlas: Atlas) -> IntArray | None:
    """Return the ROIs of ``atlas`` in the order of nilearn's ``fetch_coords_*`` functions.

    These sort the ROIs by network unless they are given ``ordered_regions=False``.

    Returns
    -------
    IntArray or None
        Shape ``(n_regions,)``: the atlas's column index of each of nilearn's ROIs. None unless
        ``atlas`` has the ROI names of a bundled atlas, in their published order.
    """
    for label, load_atlas in BUNDLED_ATLASES.items():
        bundled = load_atlas()
        if bundled.names != atlas.names:
            continue
        assert bundled.centers is not None
        y = bundled.centers[:, 1]
        networks = np.array(bundled.networks)
        if label == SEITZMAN:
            return np.lexsort((y, networks))
        # The abbreviations of Dosenbach's networks sort like their full names.
        structures = np.array([name.rpartition(" ")[0] for name in bundled.names])
        return np.lexsort((y, structures, networks))
    return None
