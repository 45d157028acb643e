"""The error of a failed registration, with the images for its figure."""

from enum import Enum, auto

from tdamci_bids.errors import InvalidDataError
from tdamci_bids.preprocess.image import Image

# Reject an external affine if refinement displaces the sample points by more than this on average.
MAX_DISPLACEMENT_MM = 10.0


class RegistrationFailure(Enum):
    """Why a registration was rejected."""

    TEMPLATE_MISMATCH = auto()
    T1W_MISMATCH = auto()
    LEFT_RIGHT_FLIP = auto()


class RegistrationError(InvalidDataError):
    """No acceptable registration was found.

    ``image`` is the best result, resampled to the grid of the target's brain mask ``outline``.
    """

    def __init__(
        self, message: str, reason: RegistrationFailure, image: Image, outline: Image
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.image = image
        self.outline = outline
