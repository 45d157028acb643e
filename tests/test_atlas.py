import numpy as np
import pytest
from nilearn.datasets import fetch_coords_dosenbach_2010, fetch_coords_seitzman_2018

from tdamci_bids.atlas import (
    compute_nilearn_order,
    find_bundled_atlas_label,
    load_dosenbach_atlas,
    load_seitzman_atlas,
)


def test_load_seitzman_atlas_agrees_with_nilearn():
    atlas = load_seitzman_atlas()
    expected = fetch_coords_seitzman_2018(ordered_regions=False)
    structures = [name.partition(" ")[0] for name in atlas.names]
    assert (structures, list(atlas.networks), atlas.centers.tolist()) == (
        list(expected.regions),
        list(expected.networks),
        expected.rois.to_numpy().tolist(),
    )


def test_load_seitzman_atlas_has_limbic_structures_in_the_medial_temporal_lobe():
    atlas = load_seitzman_atlas()
    is_limbic = [name.startswith(("hippocampus", "amygdala")) for name in atlas.names]
    x, y, z = atlas.centers[is_limbic].T
    assert len(x) >= 4
    assert np.all((abs(abs(x) - 24) < 12) & (y > -45) & (y < 5) & (z < 5))


@pytest.mark.parametrize(
    ("load_atlas", "fetch_coordinates"),
    [
        (load_dosenbach_atlas, fetch_coords_dosenbach_2010),
        (load_seitzman_atlas, fetch_coords_seitzman_2018),
    ],
)
def test_compute_nilearn_order_agrees_with_nilearn(load_atlas, fetch_coordinates):
    atlas = load_atlas()
    actual = atlas.centers[compute_nilearn_order(atlas)]
    np.testing.assert_array_equal(actual, fetch_coordinates().rois)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("dosenbach160", "Dosenbach2010"), ("SEITZMAN", "Seitzman2018"), ("seitzman.tsv", None)],
)
def test_find_bundled_atlas_label_by_spelling(name, expected):
    assert find_bundled_atlas_label(name) == expected
