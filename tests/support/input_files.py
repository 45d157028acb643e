"""Small input datasets as other programs lay them out."""

import json

import nibabel
import numpy as np
import pandas as pd
from scipy import ndimage

from tdamci_bids.atlas import Atlas
from tdamci_bids.inputs.discovery import find_dataset, load_timeseries
from tdamci_bids.settings import make_settings

TOY_ATLAS = Atlas(
    label="Toy",
    indices=tuple(range(1, 13)),
    names=tuple(f"area{letter}" for letter in "ABCDEFGHIJKL"),
    networks=("A",) * 6 + ("B",) * 6,
)
TOY_TABLE = pd.DataFrame(
    {"index": TOY_ATLAS.indices, "name": TOY_ATLAS.names, "network": TOY_ATLAS.networks}
)


def simulate_network_timeseries(atlas=TOY_ATLAS, volume_count=40, seed=0):
    """Return smooth noise in which the ROIs of a network share a signal."""
    rng = np.random.default_rng(seed)
    network_ids = np.unique(atlas.networks, return_inverse=True)[1]
    shared = rng.normal(size=(volume_count, network_ids.max() + 1))[:, network_ids]
    values = rng.normal(size=shared.shape) + 0.6 * shared
    return ndimage.gaussian_filter1d(values, 1.5, axis=0).round(6)


def write_file(path, content=""):
    """Write text, JSON for a dict, or TSV for a data frame."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(sep="\t", index=False, na_rep="n/a")
    path.write_text(json.dumps(content) if isinstance(content, dict) else content, newline="")
    return path


def write_image(path, data, voxel_size=4.0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    affine = nibabel.affines.from_matvec(np.diag(np.broadcast_to(voxel_size, 3)), [-90, -126, -72])
    nibabel.Nifti1Image(data, affine, **options).to_filename(path)
    return path


def discover_dataset(bids_directory, **options):
    return find_dataset(make_settings(bids_directory, bids_directory.parent / "out", **options))


def load_first_scan(dataset):
    return load_timeseries(dataset.input_type, dataset.scans[0], dataset.atlas)
