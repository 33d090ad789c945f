import os
from importlib import import_module
from importlib.util import find_spec

import pytest


def need(available, reason):
    """Skip without an outside resource, except in CI, where nothing may skip."""
    if available:
        return
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def gensim_models():
    need(find_spec("gensim"), "gensim is not installed; it needs Python 3.13 or older")
    return import_module("gensim.models")
