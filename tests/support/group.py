"""Options and table edits for tests of the group command."""

from tests.support.commands import QUICK_OPTIONS, read_tsv

ONE_NETWORK = ("group", *QUICK_OPTIONS, "--networks", "DMN", "--nprocs", "1")
STATISTICS_ONLY = (*ONE_NETWORK, "--models", "none")


def set_columns(bids_directory, **columns):
    """Add or replace ``columns`` in the participants table."""
    path = bids_directory / "participants.tsv"
    read_tsv(path).assign(**columns).to_csv(path, sep="\t", index=False, na_rep="n/a")
