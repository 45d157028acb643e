"""A feature set in one file: each ROI's kurtosis, by network."""

from scipy.stats import kurtosis

from tdamci_bids.features.base import FeatureKey
from tdamci_bids.features.registry import FeatureSet

FEATURE_SET = FeatureSet(
    name="moments",
    label="Toy moments",
    extractor=f"{__name__}:extract_kurtosis",
    layout="network",
    dimensions={0: "kurtosis"},
)


def extract_kurtosis(sample):
    values = kurtosis(sample.timeseries)
    return {
        FeatureKey("moments", network, 0).key: values[sample.atlas.members[network]]
        for network in sample.networks
    }
