"""``python -m tdamci_bids`` is the ``tdamci`` command."""

import sys

from tdamci_bids.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
