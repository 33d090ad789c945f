"""The options as type checkers and editors see them. A test holds these equal to `options`."""

import os
from collections.abc import Mapping
from typing import Any, Literal, Protocol, TypedDict

PathLike = str | os.PathLike[str]


class AnyTransform(Protocol):
    """An `abtt.Transform`."""

    def to_affine(self) -> Any: ...


class Everywhere(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None
    threads: int | None
    scheduler: PathLike | None
    workers: int | None
    stall_timeout: float | None
    wait_for_workers: float | None
    memory_limit: int | str | None
    chunk_rows: int | None


class _Reading(Everywhere, total=False):
    from_format: str | None
    limit: int | None
    skip_bad_rows: bool | None
    keep_zero_rows: bool | None
    table: str | None
    member: str | None
    tensor: str | None
    vocab: PathLike | None
    word_column: str | None
    vector_column: str | None


class _Method(TypedDict, total=False):
    """Without `components` and `counts`, which some functions name as their own parameters."""

    method: str | None
    dim: int | None
    normalize: bool | None
    weights: Literal["rank", "counts"] | None
    lengths: Literal["sif"] | None
    fit_rows: int | None


class Open(_Reading, total=False):
    scratch: PathLike | None


class Fit(Open, _Method, total=False):
    dtype: Any
    counts: PathLike | None


class Save(_Reading, total=False):
    to_format: str | None
    dtype: Any
    keep_columns: bool | None
    output_column: str | None
    formulas: Literal["keep", "escape"] | None
    replace_whitespace: str | None
    overwrite: bool | None
    in_place: bool | None
    keep_versions: int | None
    dry_run: bool | None
    incremental: bool | None
    min_rows: int | None
    max_dropped: float | None


class Run(Save, _Method, total=False):
    counts: PathLike | None
    transform: PathLike | AnyTransform | None
    save_transform: PathLike | None
    refit: bool | None
    max_drift: float | None
    model_check: bool | None


class Inspect(Open, _Method, total=False):
    components: int | None
    transform: PathLike | AnyTransform | None
    dtype: Any


class Neighbours(Inspect, total=False):
    counts: PathLike | None


class Report(Inspect, total=False):
    model_check: bool | None
    rescore: int | None


class Evaluate(Neighbours, total=False):
    model_check: bool | None
    rescore: int | None


class Tune(Open, total=False):
    model_check: bool | None
    to_format: str | None
    dtype: Any
    rescore: int | None
    bytes: int | None
    counts: PathLike | None
    fit_rows: int | None
