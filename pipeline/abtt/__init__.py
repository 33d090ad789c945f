"""All-but-the-Top post-processing for embedding tables too big for memory.

The names in `__all__` are the public API. Every submodule but `abtt.sklearn` is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from abtt.errors import AbttError, DestinationExistsError, InputError, TemporaryError, UsageError
from abtt.version import __version__

if TYPE_CHECKING:
    from abtt.evaluation.evaluate import evaluate
    from abtt.evaluation.inspect import inspect
    from abtt.evaluation.neighbours import neighbours
    from abtt.evaluation.tune import tune
    from abtt.job.api import convert, fit, open, run, save
    from abtt.job.embeddings import Embeddings
    from abtt.job.transform import Transform

__all__ = [
    "AbttError",
    "DestinationExistsError",
    "Embeddings",
    "InputError",
    "TemporaryError",
    "Transform",
    "UsageError",
    "__version__",
    "convert",
    "evaluate",
    "fit",
    "inspect",
    "neighbours",
    "open",
    "run",
    "save",
    "tune",
]

# Imported on first use, so that `abtt --help` does not wait for Dask.
_HOMES = {
    "Embeddings": "job.embeddings",
    "Transform": "job.transform",
    **dict.fromkeys(("convert", "fit", "open", "run", "save"), "job.api"),
    **{name: f"evaluation.{name}" for name in ("evaluate", "inspect", "neighbours", "tune")},
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'abtt' has no attribute {name!r}")
    return getattr(import_module(f"abtt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
