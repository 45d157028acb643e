import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tdamci_bids.atlas import Atlas
from tdamci_bids.bids.atlases import (
    compute_atlas_hash,
    find_image_lookup_table,
    get_atlas_path,
    load_atlas,
    read_output_atlas,
    write_atlas,
)
from tdamci_bids.bids.lookup_tables import read_lookup_table
from tdamci_bids.errors import InvalidDataError, MissingInputError
from tests.support.input_files import write_file

CLEAN = "index\tname\tnetwork\n3\tleft a\tDMN\n5\tb\tDMN\n9\tc\tSM\n"
EQUIVALENT_TABLES = {
    "clean": CLEAN,
    "semicolons and title": "My atlas;;\n\n" + CLEAN.replace("\t", ";"),
    "network in another case": CLEAN.replace("b\tDMN", "b\tdmn "),
    "Glasser columns": CLEAN.replace("name\tnetwork", "label\tcommunity_yeo"),
    "Gordon columns": CLEAN.replace("name\tnetwork", "label\tcommunity"),
    "numeric label column": CLEAN.replace("index\tname", "Label\tROI Name"),
    "background row": CLEAN.replace("3\t", "0\tBackground\tn/a\n3\t"),
    "no header": CLEAN.partition("\n")[2],
}


def read_text_as_atlas(directory, text):
    return read_lookup_table(write_file(directory / "table.tsv", text), "x")


@pytest.mark.parametrize("form", EQUIVALENT_TABLES)
def test_read_lookup_table_equivalent_forms(tmp_path, form):
    atlas = read_text_as_atlas(tmp_path, EQUIVALENT_TABLES[form])
    assert (atlas.indices, atlas.names, atlas.networks) == (
        (3, 5, 9),
        ("left a", "b", "c"),
        ("DMN", "DMN", "SM"),
    )


@pytest.mark.parametrize("prefix", ["", "17Networks_", "Schaefer2018_17Networks_"])
def test_read_lookup_table_takes_networks_from_schaefer_names(tmp_path, prefix):
    text = f"1\t{prefix}LH_VisCent_ExStr_1\n2\t{prefix}RH_TempPar_5\n3\tLH_Hippocampus_1\n"
    assert read_text_as_atlas(tmp_path, text).networks == ("VisCent", "TempPar", "unassigned")


def test_read_lookup_table_accepts_1056_regions(tmp_path):
    text = "index\tlabel\tnetwork_label\n" + "".join(f"{k}\tr{k}\tVis\n" for k in range(1, 1057))
    assert len(read_text_as_atlas(tmp_path, text)) == 1056


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\tb\t", "\tc\t"),
        CLEAN.replace("5", "9"),
        CLEAN.replace("5", "5.5"),
        CLEAN.replace("network", "color"),
        CLEAN + "Total\t3\t\n",
        "index\tname\tnetwork\n",
    ],
)
def test_read_lookup_table_rejects_invalid_table(tmp_path, text):
    with pytest.raises(InvalidDataError, match=r"table\.tsv"):
        read_text_as_atlas(tmp_path, text)


def test_load_atlas_unknown_name_lists_bundled_atlases():
    with pytest.raises(MissingInputError, match="Seitzman2018"):
        load_atlas("Power2011")


@pytest.mark.parametrize(
    ("image", "pattern"),
    [
        (
            "tpl-MNI152NLin2009cAsym_res-02_atlas-Schaefer2018_desc-200_dseg.nii.gz",
            "tpl-MNI152NLin2009cAsym_atlas-Schaefer2018_desc-{}_dseg.tsv",
        ),
        ("tpl-X/anat/tpl-X_atlas-S_scale-200_res-1_dseg.nii", "atlas-S_scale-{}_dseg.tsv"),
        ("parcels.v200.nii.gz", "parcels.v{}.csv"),
    ],
)
def test_find_image_lookup_table_matches_entities(tmp_path, image, pattern):
    tables = [write_file(tmp_path / pattern.format(size)) for size in (100, 200, 400)]
    assert find_image_lookup_table(write_file(tmp_path / image)) == tables[1]


@given(st.lists(st.text("=+-@'\"\t\n ,é1n/a", min_size=1), min_size=1, max_size=3, unique=True))
def test_read_output_atlas_inverts_write_atlas(tmp_path_factory, names):
    centers = np.arange(3.0 * len(names)).reshape(-1, 3) / 4
    atlas = Atlas("x", tuple(range(len(names))), tuple(names), tuple(names), centers)
    write_atlas(tmp_path_factory.getbasetemp(), atlas)
    actual = read_output_atlas(get_atlas_path(tmp_path_factory.getbasetemp(), "x"))
    assert compute_atlas_hash(actual) == compute_atlas_hash(atlas)


def test_read_output_atlas_rejects_edited_file(tmp_path):
    with pytest.raises(InvalidDataError):
        read_output_atlas(write_file(tmp_path / "atlas-x_dseg.tsv", CLEAN))
