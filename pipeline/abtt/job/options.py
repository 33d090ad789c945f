"""Every setting, under one name as a flag, a job-file key and a Python keyword."""

import difflib
import numbers
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from abtt.errors import UsageError, quoted
from abtt.files.location import Location
from abtt.formats.reading import ReadOptions
from abtt.maths.methods import check_method
from abtt.passes.scheduler import Resources
from abtt.sinks.writing import WriteOptions

T = TypeVar("T")


def _names(group: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(group))


READING = _names(ReadOptions)
WRITING = _names(WriteOptions)
RESOURCES = _names(Resources)
METHOD = ("method", "components", "dim", "normalize", "weights", "counts", "fit_rows")
PATHS = ("vocab", "counts", "transform", "scratch")
JOB = (*READING, *WRITING, *RESOURCES, "overwrite", "dry_run")

_SMALLEST = {"components": 0, "dim": 1, "fit_rows": 1, "limit": 1, "workers": 1, "chunk_rows": 1}
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])(i?)b?|b?)", re.IGNORECASE)


def parse_size(size: object) -> int:
    """Bytes from a number, or from text such as 600MB or 2GiB."""
    if not (match := _SIZE.fullmatch(str(size).strip())) or not float(match[1]):
        raise UsageError(
            f"the memory limit {quoted(str(size))} is not a size", "Try 600MB or 2GiB."
        )
    power = " kmgt".index((match[2] or " ").lower())
    return max(1, int(float(match[1]) * (1024 if match[3] else 1000) ** power))


def refuse_unknown(keys: Iterable[str], known: Collection[str], place: str) -> None:
    for key in keys:
        if key not in known:
            spelled = {"D": "components", "from": "from_format", "to": "to_format"}.get(key, key)
            [nearest] = difflib.get_close_matches(spelled.lower(), list(known), 1, cutoff=0)
            raise UsageError(f"{place} has no setting {quoted(key)}", f"Did you mean '{nearest}'?")


@dataclass(frozen=True)
class Options(ReadOptions, WriteOptions, Resources):
    method: str = "abtt"
    components: int | None = None
    dim: int | None = None
    normalize: bool = False
    weights: str | None = None
    counts: str | None = None
    fit_rows: int | None = None
    transform: str | None = None
    overwrite: bool = False
    dry_run: bool = False
    scratch: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], allowed: Collection[str], place: str) -> "Options":
        """Checked options. A value of None means the default."""
        refuse_unknown(given, allowed, place)
        values = {key: _checked(key, value) for key, value in given.items() if value is not None}
        options = cls(**values)
        check_method(options.method, options.components, options.dim)
        if options.weights not in (None, "rank"):
            raise UsageError(f"there are no weights {quoted(options.weights)}", "Use 'rank'.")
        if options.weights and options.counts:
            raise UsageError("--weights and --counts both weight the rows", "Give one of them.")
        if options.transform and any(values.get(key, False) is not False for key in METHOD):
            raise UsageError(
                "--transform is already fitted, so the method options have no use",
                "Leave out one or the other.",
            )
        return options

    def group(self, kind: type[T]) -> T:
        return kind(**{name: getattr(self, name) for name in _names(kind)})

    def changed(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the named settings that are not at their default, safe to show."""
        values = {name: getattr(self, name) for name in names}
        return {
            name: str(Location.parse(value)) if name in PATHS else value
            for name, value in values.items()
            if value != getattr(Options, name)
        }


def _checked(key: str, value: Any) -> Any:
    if key == "memory_limit":
        return parse_size(value)
    if key in _SMALLEST:
        whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        if not whole or value < _SMALLEST[key]:
            name = "D (components)" if key == "components" else key
            raise UsageError(
                f"{name} is {quoted(str(value))}",
                f"It must be a whole number, {_SMALLEST[key]} or more.",
            )
        return int(value)
    if key == "dtype" and isinstance(value, type | np.dtype):
        value = np.dtype(value).name
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    is_switch = isinstance(getattr(Options, key), bool)
    if not isinstance(value, bool if is_switch else str):
        wanted = "true or false" if is_switch else "a path" if key in PATHS else "text"
        hint = ": save it first" if key == "transform" else ""
        raise UsageError(f"{key} is {quoted(repr(value))}", f"It must be {wanted}{hint}.")
    return value
