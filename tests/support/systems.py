"""Marks for the tests that need what only some systems have."""

import os
import sys

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and "WINEPREFIX" in os.environ


def posix_only(feature):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {feature}")


needs_signals = posix_only("SIGKILL, SIGSTOP or process groups")
needs_links = posix_only("symbolic links for ordinary users")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux")
# Import polars only inside a test with this mark: under Wine its failing import takes 9 GB.
not_under_wine = pytest.mark.skipif(
    WINE, reason="polars and deltalake need bcryptprimitives.dll, which Wine 8 lacks"
)
