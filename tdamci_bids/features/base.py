"""Feature keys: a filtration, a network and a homology dimension."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tdamci_bids.errors import EmptySelectionError, InvalidDataError
from tdamci_bids.features.registry import list_filtrations

if TYPE_CHECKING:
    from tdamci_bids.atlas import Atlas

MIN_NETWORK_REGIONS = 3


class FeatureKey(NamedTuple):
    """The identifier of one feature vector that is tested and classified."""

    filtration: str
    network: str
    dimension: int

    @property
    def key(self) -> str:
        """The name of the vector in the feature store."""
        return f"{self.filtration}/{self.dimension}/{self.network}"


def select_networks(
    atlas: Atlas, common_atlas: Atlas, requested_networks: Sequence[str]
) -> tuple[str, ...]:
    """Return the requested networks, spelled as in the atlas, in alphabetical order.

    Parameters
    ----------
    atlas
        All ROIs of the derivatives.
    common_atlas
        The ROIs that the cohort shares.
    requested_networks
        The values of ``--networks``, in any letter case. If empty, every network with at least
        `MIN_NETWORK_REGIONS` common ROIs is selected.
    """
    usable_networks = [
        network
        for network, region_indices in common_atlas.members.items()
        if len(region_indices) >= MIN_NETWORK_REGIONS
    ]
    if not usable_networks:
        raise InvalidDataError(
            f"Atlas {atlas.label}: no network has {MIN_NETWORK_REGIONS} ROIs among the "
            f"{len(common_atlas)} that the cohort shares. Check the scans' coverage."
        )
    spellings = {network.casefold(): network for network in atlas.members}
    selected_networks = {
        name if name in atlas.members else spellings.get(name.casefold(), name)
        for name in requested_networks
    }
    if unusable_networks := selected_networks.difference(usable_networks):
        raise EmptySelectionError(
            f"--networks: there is no network {min(unusable_networks)!r} with at least "
            f"{MIN_NETWORK_REGIONS} ROIs. Choose from {', '.join(usable_networks)}."
        )
    return tuple(sorted(selected_networks or usable_networks))


def list_feature_keys(networks: Collection[str], dimensions: Collection[int]) -> list[FeatureKey]:
    """Return every filtration's keys for ``networks`` and ``dimensions`` (all if empty)."""
    return [
        FeatureKey(filtration.name, network, dimension)
        for filtration in list_filtrations()
        for network in networks
        for dimension in filtration.dimensions
        if dimension in dimensions or not dimensions
    ]
