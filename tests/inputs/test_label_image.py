import numpy as np
import pytest

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.inputs.label_image import load_image_atlas, read_label_image
from tdamci_bids.preprocess.template import MNI152_TO_2009
from tests.support.input_files import TOY_TABLE, write_file, write_image

LABELS = np.arange(13.0).repeat(16).reshape(13, 4, 4)


def load_label_atlas(directory, labels=LABELS, table=TOY_TABLE, stem="toy", **options):
    write_file(directory / f"{stem}.tsv", table)
    return load_image_atlas(str(write_image(directory / f"{stem}.nii.gz", labels, **options)))


@pytest.mark.parametrize(
    ("labels", "options"),
    [(LABELS * 0.9997, {}), (LABELS, {"dtype": "int16"}), (LABELS, {"dtype": "uint8"})],
)
def test_read_label_image_rounds_labels(tmp_path, labels, options):
    atlas = load_label_atlas(tmp_path, labels, **options)
    np.testing.assert_array_equal(read_label_image(atlas).data, LABELS)


@pytest.mark.parametrize(
    ("labels", "table"),
    [
        (LABELS, TOY_TABLE.assign(index=range(12))),
        (LABELS.clip(0, 11), TOY_TABLE.assign(index=range(12))),
        (LABELS, TOY_TABLE.drop(index=4)),
        (LABELS * 100, TOY_TABLE.drop(columns="index")),
        (LABELS + np.linspace(0, 0.45, 4), TOY_TABLE),
    ],
    ids=["from zero", "background as ROI", "row missing", "codes", "interpolated"],
)
def test_load_image_atlas_rejects_labels_that_contradict_table(tmp_path, labels, table):
    with pytest.raises(InvalidDataError, match=r"toy\.nii\.gz"):
        load_label_atlas(tmp_path, labels, table)


@pytest.mark.parametrize("entity", ["tpl-MNI152NLin2009cAsym", "space-MNI152NLin2009aSym"])
def test_read_label_image_in_2009_template_is_not_shifted_twice(tmp_path, entity):
    unmoved = read_label_image(load_label_atlas(tmp_path, stem="tpl-MNI152NLin6Asym_dseg"))
    moved = read_label_image(load_label_atlas(tmp_path, stem=f"{entity}_atlas-Toy_dseg"))
    np.testing.assert_allclose(MNI152_TO_2009 @ moved.affine, unmoved.affine, atol=1e-9)


def test_load_image_atlas_by_name():
    assert load_image_atlas("Seitzman2018").centers.shape == (300, 3)
