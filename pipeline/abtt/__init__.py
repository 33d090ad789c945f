"""All-but-the-Top post-processing for embedding tables too big for memory.

The names in `__all__` are the public API. Every submodule but `abtt.sklearn` is internal.
"""

import sys
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Any

from abtt.errors import AbttError, DestinationExistsError, InputError, TemporaryError, UsageError
from abtt.version import __version__

if TYPE_CHECKING:
    from abtt.api.embeddings import Embeddings
    from abtt.api.functions import convert, fit, open, run, save, verify
    from abtt.api.transform import Transform
    from abtt.evaluation.check import check
    from abtt.evaluation.evaluate import evaluate
    from abtt.evaluation.inspect import inspect
    from abtt.evaluation.neighbours import neighbours
    from abtt.evaluation.report.page import write_report as report
    from abtt.evaluation.tune.tune import tune
    from abtt.export.export import export

__all__ = [
    "AbttError",
    "DestinationExistsError",
    "Embeddings",
    "InputError",
    "TemporaryError",
    "Transform",
    "UsageError",
    "__version__",
    "check",
    "convert",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "neighbours",
    "open",
    "report",
    "run",
    "save",
    "tune",
    "verify",
]

# Imported on first use, so that `abtt --help` does not wait for Dask.
_COMMANDS = {
    **{name: f"api.functions:{name}" for name in ("convert", "run", "verify")},
    **{n: f"evaluation.{n}:{n}" for n in ("check", "evaluate", "inspect", "neighbours")},
    "tune": "evaluation.tune.tune:tune",
    "export": "export.export:export",
    "report": "evaluation.report.page:write_report",
}
_HOMES = {
    "Embeddings": "api.embeddings:Embeddings",
    "Transform": "api.transform:Transform",
    **{name: f"api.functions:{name}" for name in ("fit", "open", "save")},
    **_COMMANDS,
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'abtt' has no attribute {name!r}")
    from abtt.cli.results import giving_result

    found = resolve_name(f"abtt.{_HOMES[name]}")
    return giving_result(name, found) if name in _COMMANDS else found


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the subpackage `export` would put it in its function's place."""
        if not (name in _COMMANDS and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
