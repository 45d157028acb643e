"""nilearn's bundled ICBM 2009a template, at 2 mm and aligned to FSL's MNI152 space.

Dosenbach's coordinates, as the paper uses them, are in FSL's MNI152 (MNI152NLin6Asym). The 2009
templates differ from it by about 1.7 mm; `MNI152_TO_2009` is the affine between the two.
"""

from dataclasses import dataclass
from functools import cache

import nibabel
import numpy as np
from isal import igzip

from tdamci_bids.array_types import BoolArray
from tdamci_bids.atlas import get_nilearn_data_path
from tdamci_bids.preprocess.image import Image, dilate_mask, get_largest_component

MNI152_TO_2009 = np.array(
    [
        [1.0136, 0.0076, -0.0051, -0.5225],
        [-0.0329, 1.0129, -0.0040, -0.0625],
        [0.0016, -0.0108, 1.0247, -0.4344],
        [0, 0, 0, 1],
    ]
)
# FSL's 2 mm grid, whose voxel centers make up a spherical ROI.
MNI152_GRID = Image(
    np.broadcast_to(np.float32(0), (91, 109, 91)),
    np.array([[-2.0, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]]),
)


@dataclass(frozen=True)
class Template:
    """Template images on one grid, scaled from 0 to 1; all but ``t1w`` are volume fractions."""

    t1w: Image
    brain: Image
    gray: Image
    white: Image
    csf: Image
    ventricles: Image

    @property
    def epi(self) -> Image:
        """Synthetic T2*-weighted contrast."""
        return self.t1w.with_data(self.gray.data + 0.75 * self.white.data + 1.1 * self.csf.data)


def _read_bundled_image(kind: str) -> Image:
    """Read nilearn's 1 mm image of ``kind``: ``t1``, ``gm`` or ``wm``."""
    path = get_nilearn_data_path(f"mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz")
    image = nibabel.Nifti1Image.from_bytes(igzip.decompress(path.read_bytes()))
    return Image(np.asarray(image.dataobj), np.linalg.inv(MNI152_TO_2009) @ image.affine)


def _find_lateral_ventricles(csf: Image) -> BoolArray:
    """Return the largest component of ``csf`` in a box on each side of the midline."""
    csf_mask = csf.data > 0.5
    x, y, z = csf.get_world_points(csf_mask).T
    ventricles = np.zeros_like(csf_mask)
    for lateral in (-x, x):
        box = np.zeros_like(csf_mask)
        box[csf_mask] = (lateral > 3) & (lateral < 36) & (abs(y + 14) < 46) & (abs(z - 19) < 15)
        ventricles |= dilate_mask(get_largest_component(box)) & csf_mask
    return ventricles


@cache
def load_template() -> Template:
    """Load the template, once per process."""
    t1w = _read_bundled_image("t1")
    brain = t1w.with_data(t1w.data > 0).downsample(2)

    def rescale_image(image: Image) -> np.ndarray:
        return np.asarray(image.downsample(2).data / np.float32(255))

    gray = rescale_image(_read_bundled_image("gm")) * brain.data
    white = rescale_image(_read_bundled_image("wm")) * brain.data
    csf = brain.with_data(np.clip(brain.data - gray - white, 0, 1))
    return Template(
        t1w=brain.with_data(rescale_image(t1w)),
        brain=brain,
        gray=brain.with_data(gray),
        white=brain.with_data(white),
        csf=csf,
        ventricles=brain.with_data(_find_lateral_ventricles(csf)),
    )
