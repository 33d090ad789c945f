"""Every setting, declared once: as a flag, a job-file key and a Python keyword.

The command line is built from this module, so it imports nothing heavy.
"""

import difflib
import math
import numbers
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from abtt.errors import UsageError, quoted
from abtt.maths.methods import METHODS, check_method
from abtt.maths.value_types import FLOAT32, VALUE_TYPES, ValueType

_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])(i?)b?|b?)", re.IGNORECASE)
# What each kind of value may be given as, and what a message calls that.
_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    str: (str, "text"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
}


def _one_of(choices: Iterable[str]) -> str:
    return " or ".join(", ".join(choices).rsplit(", ", 1))


@dataclass(frozen=True)
class Option:
    """How a setting is spelled, checked and explained."""

    group: str  # commands and functions take whole groups
    metavar: str  # stands for the value in the help; empty for a switch
    help: str
    kind: type = str
    flag: str = ""  # if it is not the name with dashes
    least: float = 0
    most: float = math.inf
    choices: Collection[str] = ()
    parse: Callable[[Any], Any] | None = None  # takes the place of the check of its kind
    is_path: bool = False  # a job file gives it relative to itself

    def checked(self, name: str, value: Any) -> Any:
        if name == "transform" and hasattr(value, "_affine"):  # an abtt.Transform
            return value._affine
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value = self.parse(value) if self.parse else self._of_kind(name, value)
        if self.choices and value not in self.choices:
            raise UsageError(
                f"there is no {name} {quoted(value)}", f"Choose {_one_of(self.choices)}."
            )
        return value

    def _of_kind(self, name: str, value: Any) -> Any:
        accepted, wanted = _KINDS[self.kind]
        fits = isinstance(value, accepted) and isinstance(value, bool) == (self.kind is bool)
        if is_number := self.kind in (int, float):
            fits = fits and self.least <= value <= self.most and value != math.inf
            wanted += f", {self.least} " + (
                "or more" if self.most == math.inf else f"to {self.most}"
            )
        if not fits:
            name = "D (components)" if name == "components" else name
            raise UsageError(
                f"{name} is {quoted(str(value) if is_number else repr(value))}",
                f"It must be {'a path' if self.is_path else wanted}.",
            )
        return self.kind(value) if is_number else value


def _option(group: str, metavar: str, help: str, default: Any = None, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(group, metavar, help, **more)})


def _switch(group: str, help: str, **more: Any) -> Any:
    return _option(group, "", help, default=False, kind=bool, **more)


def _on_or_off(group: str, help: str) -> Any:
    """A switch that is None unless it is given, because the table decides its default."""
    return _option(group, "", help, kind=bool)


def _count(group: str, help: str, **more: Any) -> Any:
    return _option(group, "N", help, kind=int, least=1, **more)


def parse_size(size: object) -> int:
    """Bytes from a number, or from text such as 600MB or 2GiB."""
    if not (match := _SIZE.fullmatch(str(size).strip())) or not float(match[1]):
        raise UsageError(
            f"the memory limit {quoted(str(size))} is not a size", "Try 600MB or 2GiB."
        )
    power = " kmgt".index((match[2] or " ").lower())
    return max(1, int(float(match[1]) * (1024 if match[3] else 1000) ** power))


def _dtype_name(value: object) -> str:
    import numpy as np

    return np.dtype(value).name if isinstance(value, type | np.dtype) else str(value)


def ranks_would_change() -> UsageError:
    return UsageError(
        "--incremental cannot go with lengths by rank: a new part changes the others' ranks",
        "Fit the lengths with --counts FILE, or leave out --incremental.",
    )


def refuse_unknown(keys: Iterable[str], known: Collection[str], place: str) -> None:
    for key in keys:
        if key not in known:
            spelled = next((n for n in OPTIONS if flag_of(n).lstrip("-") == key), key)
            [nearest] = difflib.get_close_matches(spelled.lower(), list(known), 1, cutoff=0)
            raise UsageError(f"{place} has no setting {quoted(key)}", f"Did you mean '{nearest}'?")


@dataclass(frozen=True)
class Options:
    """The job key lists side inputs in the order of these fields, so keep that order."""

    from_format: str | None = _option(
        "reading", "FORMAT", "The source's format, if its content does not tell.", flag="--from"
    )
    limit: int | None = _count("reading", "Read only the first N rows.")
    skip_bad_rows: bool = _switch("reading", "Leave out rows that cannot be read, and say which.")
    keep_zero_rows: bool | None = _on_or_off(
        "reading",
        "By default, all-zero rows stay zero and out of the fit. This also reads a Zarr array's "
        "missing chunks as such rows. With no-, they are rows like any other.",
    )
    member: str | None = _option("reading", "NAME", "The file to read in an archive.")
    tensor: str | None = _option(
        "reading", "NAME", "The matrix to read in a model, safetensors file or Zarr group."
    )
    vocab: str | None = _option(
        "reading",
        "FILE",
        "The rows' words, if the table has none: one on each line, or JSON.",
        is_path=True,
    )
    word_column: str | None = _option("reading", "NAME", "The source's column of words or ids.")
    vector_column: str | None = _option(
        "reading",
        "NAME",
        "A table's column of vectors, the prefix of numbered columns such as dim_0, or A,B,C.",
    )

    method: str = _option(
        "method",
        "NAME",
        "One of the methods below. Default for words: abtt. Documents need one, unless -D, --dim "
        "or --dtype implies it.",
        default="",
    )
    components: int | None = _option(
        "method",
        "N",
        "How many of the strongest directions to remove or shrink; 0 only subtracts the mean. "
        "Default for the method abtt: one for every 100 dimensions.",
        kind=int,
        flag="-D --components",
    )
    dim: int | None = _option("method", "K", "Give the result K dimensions.", kind=int, least=1)
    normalize: bool | None = _on_or_off(
        "method", "Scale each output row to length 1. Default: if the source's rows have length 1."
    )
    weights: str | None = _option(
        "method",
        "rank|counts",
        "Give frequent words more weight in the fit: by 1/rank, if the most frequent come first, "
        "or by --counts.",
        choices=("rank", "counts"),
    )
    lengths: str | None = _option(
        "method",
        "sif",
        "Shorten the vectors of frequent words, which helps if you average them. Frequency comes "
        "from --counts, or else from row order.",
        choices=("sif",),
    )
    counts: str | None = _option(
        "method",
        "FILE",
        "A word and its count on each line. Used for --lengths if that is given, or else to "
        "weight the fit.",
        is_path=True,
    )
    fit_rows: int | None = _count("method", "Fit on the first N rows, and apply to all.")
    # From Python it may be an AffineMap.
    transform: Any = _option(  # noqa: RUF009
        "transform", "FILE", "Use this saved transform instead of fitting.", is_path=True
    )

    save_transform: str | None = _option(
        "transform", "FILE", "Also save the transform, for queries and later runs.", is_path=True
    )

    to_format: str | None = _option(
        "writing",
        "FORMAT",
        "DEST's format, if its suffix does not tell. 'delta' writes a Delta table, and 'model' "
        "writes a fastText, spaCy or static sentence model back as one.",
        flag="--to",
    )
    dtype: str | None = _option(
        "writing",
        "TYPE",
        f"Store values as {_one_of(VALUE_TYPES)}. int8 scales each row to at most 127, and bit "
        "keeps the signs. Default: float32, or the type of the kept column that they replace.",
        parse=_dtype_name,
        choices=VALUE_TYPES,
    )
    keep_columns: bool | None = _on_or_off(
        "writing", "Keep the source's other columns. Default: wherever DEST can hold them."
    )
    output_column: str | None = _option(
        "writing",
        "NAME",
        "Where columns are kept, add the result as this column, and leave the original vectors.",
    )
    formulas: str | None = _option(
        "writing",
        "keep|escape",
        "What to do in CSV with text that a spreadsheet would run, such as =SUM(A1). Without this, "
        "such text is refused.",
        choices=("keep", "escape"),
    )
    replace_whitespace: str | None = _option(
        "writing", "TEXT", "Put TEXT in place of each whitespace character in a token."
    )
    overwrite: bool = _switch("committing", "Replace a destination that exists.")
    in_place: bool = _switch(
        "committing", "Change a folder of parts while it is read, where it cannot be swapped whole."
    )
    dry_run: bool = _switch("committing", "Print the plan and write nothing.", flag="--dry-run")

    keep_versions: int | None = _count(
        "committing", "Make DEST a folder of the last N results, with a pointer to the newest."
    )
    incremental: bool = _switch(
        "updating",
        "Update a folder of Parquet parts, or a Delta table, from the last run. With a saved "
        "transform, only new and changed parts are processed.",
    )
    refit: bool = _switch(
        "updating",
        "With --incremental, fit again and rewrite every vector. Default: the first fit.",
    )
    min_rows: int | None = _option(
        "gates", "N", "Stop if the result would have fewer than N vectors.", kind=int
    )
    max_dropped: float | None = _option(
        "gates",
        "SHARE",
        "Stop if --skip-bad-rows drops more than this share of the rows, such as 0.01.",
        kind=float,
        most=1,
    )
    max_drift: float | None = _option(
        "gates",
        "X",
        "Stop if the rows differ too much from those that the saved transform was fitted on. "
        "Start with 0.5.",
        kind=float,
    )

    rescore: int | None = _count(
        "scoring",
        "Find N rows with the result, then rank those by the original vectors.",
        most=10_000,
    )
    bytes: int | None = _count(
        "scoring", "Choose the best setting whose rows take at most N bytes."
    )

    threads: int | None = _count(
        "resources",
        "Work on N threads of this machine. Default: one more than the cores that may be used.",
    )
    scheduler: str | None = _option(
        "resources",
        "ADDRESS",
        "A Dask scheduler's address or scheduler file, or 'threads' to use no cluster.",
    )
    workers: int | None = _count("resources", "Start a local cluster of N worker processes.")
    stall_timeout: float = _option(
        "resources",
        "SECONDS",
        "Give up on a server or a cluster's task that shows no life for this long. Default: 300.",
        default=300.0,
        kind=float,
        least=1,
    )
    wait_for_workers: float | None = _option(
        "resources",
        "SECONDS",
        "How long to wait while a cluster has no worker. Default: 10 at the start, and 120 if "
        "all leave later.",
        kind=float,
    )
    memory_limit: int | None = _option(
        "resources",
        "SIZE",
        "The memory that each process may use. Default: 600MB, or more if the table needs it.",
        parse=parse_size,
    )
    chunk_rows: int | None = _count(
        "resources",
        "Rows to process at a time, and in each chunk of a .zarr. Default: about 10 MB.",
    )
    scratch: str | None = _option(
        "scratch", "DIR", "The folder for temporary files. Default: the system's.", is_path=True
    )

    @property
    def value_type(self) -> ValueType:
        return VALUE_TYPES[self.dtype] if self.dtype else FLOAT32

    @property
    def side_files(self) -> list[str]:
        """The paths of the side inputs. A transform may be in memory instead."""
        return [path for key in SIDE_INPUTS if isinstance(path := getattr(self, key), str)]

    @property
    def skips_zero_rows(self) -> bool:
        return self.keep_zero_rows is not False

    @property
    def by_frequency(self) -> bool:
        """Whether the method weights rows by frequency. None that is chosen by default does."""
        return bool(self.method) and METHODS[self.method].by_frequency

    @property
    def counts_weight_the_fit(self) -> bool:
        """Counts given for --lengths weight the fit too only if its method is by frequency."""
        if self.weights:
            return self.weights == "counts"
        return bool(self.counts) and (not self.lengths or self.by_frequency)

    @property
    def ranks_weight_the_fit(self) -> bool:
        return not self.counts_weight_the_fit and (self.weights == "rank" or self.by_frequency)

    @classmethod
    def of(cls, given: Mapping[str, Any], allowed: Collection[str], place: str) -> "Options":
        """Checked options. A value of None means the default."""
        refuse_unknown(given, allowed, place)
        values = {
            k: OPTIONS[k].checked(k, value) for k, value in given.items() if value is not None
        }
        options = cls(**values)
        if "method" in values:
            check_method(options.method, values)
        if options.refit and (options.transform or not options.incremental):
            raise UsageError(
                "--refit goes with --incremental, and with no --transform", "Leave it out."
            )
        if options.weights == "rank" and options.counts and not options.lengths:
            raise UsageError("--weights and --counts both weight the rows", "Give one of them.")
        if options.weights == "counts" and not options.counts:
            raise UsageError("--weights counts has no counts to go by", "Give --counts FILE.")
        if options.output_column == "":
            raise UsageError("--output-column is empty", "Give the new column a name.")
        if options.incremental and options.lengths and not options.counts:
            raise ranks_would_change()
        if options.incremental and (options.limit or options.vocab):
            raise UsageError(
                "--incremental takes whole parts, and --limit and --vocab go by row number",
                "Leave out one or the other.",
            )
        if options.transform and any(values.get(key, False) is not False for key in METHOD):
            raise UsageError(
                "--transform is already fitted, so the method options have no use",
                "Leave out one or the other.",
            )
        return options

    def changed(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the named settings that are not at their default, safe to show."""
        from abtt.storage.location import Location

        def shown(path: Any) -> str:
            return str(Location.parse(path)) if isinstance(path, str) else "TRANSFORM"

        values = {name: getattr(self, name) for name in names}
        return {
            name: shown(value) if name in PATHS else value
            for name, value in values.items()
            if value != getattr(Options, name)
        }


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Options) if f.metadata}


def spellings(name: str) -> list[str]:
    dashed = name.replace("_", "-")
    usual = f"--{dashed}/--no-{dashed}" if OPTIONS[name].kind is bool else f"--{dashed}"
    return (OPTIONS[name].flag or usual).split()


def flag_of(name: str) -> str:
    return spellings(name)[0].partition("/")[0]


def _names(*groups: str) -> tuple[str, ...]:
    return tuple(name for name, option in OPTIONS.items() if option.group in groups)


READING = _names("reading")
METHOD = _names("method")
WRITING = _names("writing")
COMMITTING = _names("committing")
RESOURCES = _names("resources")
GATES = _names("gates")
SCORING = _names("scoring")
JOB = (*READING, *WRITING, *COMMITTING, "incremental", *GATES, *RESOURCES)
# The options of each command that writes a result.
JOBS = {
    "run": (*METHOD, "transform", "save_transform", "refit", *JOB),
    "convert": tuple(name for name in JOB if name != "max_drift"),
    "fit": (
        *METHOD,
        "dtype",
        *READING,
        "overwrite",
        "dry_run",
        "keep_versions",
        *GATES,
        *RESOURCES,
    ),
    "apply": JOB,
}
PATHS = tuple(name for name, option in OPTIONS.items() if option.is_path)
# These are part of the job key. For a path, the key has the file's fingerprint.
RESULT_SETTINGS = (*READING, *METHOD, "transform", "refit", *WRITING, "chunk_rows")
SIDE_INPUTS = tuple(name for name in RESULT_SETTINGS if name in PATHS)
