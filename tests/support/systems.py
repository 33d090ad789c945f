"""Marks for the tests that need what only some systems have."""

import sys

import pytest

WINDOWS = sys.platform == "win32"


def posix_only(feature):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {feature}")


needs_signals = posix_only("SIGKILL, SIGSTOP or process groups")
needs_links = posix_only("symbolic links for ordinary users")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux")
