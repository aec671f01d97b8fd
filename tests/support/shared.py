"""Other people's measurements and files, which lie beside the checkout and are never committed."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir() and not os.environ.get("CI"),
    reason="the ../shared folder of measurements and samples is absent",
)
