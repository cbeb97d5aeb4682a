"""Real models, and measurements on them."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
