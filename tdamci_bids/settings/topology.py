"""Options of the embedding, filtrations and distances."""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from tdamci_bids.errors import UsageError
from tdamci_bids.settings.option import Affects, declare_option


@dataclass(frozen=True)
class Topology:
    """Options that turn ROI time series into diagrams and distances."""

    scale: Literal["scan", "region", "none"] = declare_option(
        "scan",
        "divide the time series by the median of the ROIs' standard deviations (scan), by each "
        "ROI's standard deviation (region), or by nothing (none)",
        affects=Affects.TOPOLOGY,
    )
    embedding_dimension: int = declare_option(
        2,
        "the paper's M: an embedded point has M + 1 coordinates",
        minimum=1,
        maximum=20,
        metavar="M",
        affects=Affects.TOPOLOGY,
    )
    delay: int = declare_option(
        1,
        "the embedding delay, the paper's tau",
        minimum=1,
        metavar="VOLUMES",
        affects=Affects.TOPOLOGY,
    )
    covariance: Literal["ledoit-wolf", "empirical"] = declare_option(
        "ledoit-wolf",
        "the covariance estimator for the partial correlations",
        affects=Affects.TOPOLOGY,
    )
    wasserstein_order: float = declare_option(
        1.0,
        "the order q of the Wasserstein distance; inf for the bottleneck distance",
        minimum=1,
        maximum=math.inf,
        metavar="Q",
        affects=Affects.TOPOLOGY,
    )
    rips_engine: Literal["auto", "gudhi", "ripser"] = declare_option(
        "auto",
        "the code that reduces the collapsed Rips complex; auto uses a built-in reduction, and for "
        "dense complexes gudhi, or ripser if gudhi is not installed; the results are identical",
        affects=Affects.NOTHING,
        # Format 1 files record "gudhi" because it was the default.
        from_format_1=lambda engine: "auto" if engine == "gudhi" else engine,
    )
    pairs: Literal["within", "all"] = declare_option(
        "within",
        "compute distances between the ROIs within each network, or between all ROIs",
        affects=Affects.TOPOLOGY,
    )

    @property
    def window(self) -> int:
        """The number of volumes that one embedded point spans."""
        return self.embedding_dimension * self.delay + 1

    def check_rips_engine(self) -> None:
        """Raise UsageError if ``rips_engine`` requests gudhi and it is not installed."""
        if self.rips_engine == "gudhi" and find_spec("gudhi") is None:
            raise UsageError(
                "--rips-engine gudhi needs the gudhi package, which is not installed (it has no "
                "build for Linux on Arm). Use --rips-engine auto or ripser; the results are "
                "identical."
            )
