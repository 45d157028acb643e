"""Hashes of values, used as cache keys."""

import hashlib
import json
from typing import Any


def compute_hash(*values: Any) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 of ``values`` as JSON."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:20]
