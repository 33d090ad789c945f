import os

import pytest


def need(available, reason):
    """Skip without an outside resource, except in CI, where nothing may skip."""
    if available:
        return
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)
