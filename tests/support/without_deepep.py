"""Hides an installed deep_ep. Installed by importing it."""

import sys

sys.modules["deep_ep"] = None
