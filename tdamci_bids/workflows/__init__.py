"""The nipype graphs of both levels. They schedule work and compute nothing themselves."""

import os

# Disable nipype's telemetry request, which it sends on import.
os.environ["NIPYPE_NO_ET"] = os.environ["NO_ET"] = "1"
