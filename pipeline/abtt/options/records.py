"""Every setting, declared once: as a flag, a job-file key and a Python keyword.

A function takes only the record that it needs. The job key lists side inputs in the order of these
fields, so keep that order.
"""

from dataclasses import dataclass
from typing import Any

from abtt.maths.methods import METHODS
from abtt.maths.value_types import FLOAT32, VALUE_TYPES, ValueType
from abtt.options.declaring import count, dtype_name, on_or_off, one_of, option, parse_size, switch


@dataclass(frozen=True)
class ReadingOptions:
    """Where in the source the table is, and which rows count."""

    from_format: str | None = option(
        "reading", "FORMAT", "The source's format, if its content does not tell.", flag="--from"
    )
    limit: int | None = count("reading", "Read only the first N rows.")
    skip_bad_rows: bool = switch("reading", "Leave out rows that cannot be read, and say which.")
    keep_zero_rows: bool | None = on_or_off(
        "reading",
        "By default, all-zero rows stay zero and out of the fit. This also reads a Zarr array's "
        "missing chunks as such rows. With no-, they are rows like any other.",
    )
    table: str | None = option("reading", "NAME", "The table or view to read in a database.")
    member: str | None = option("reading", "NAME", "The file to read in an archive.")
    tensor: str | None = option(
        "reading", "NAME", "The matrix to read in a model, safetensors file or Zarr group."
    )
    vocab: str | None = option(
        "reading",
        "FILE",
        "The rows' words, if the table has none: one on each line, or JSON.",
        is_path=True,
    )
    word_column: str | None = option("reading", "NAME", "The source's column of words or ids.")
    vector_column: str | None = option(
        "reading",
        "NAME",
        "A table's column of vectors, the prefix of numbered columns such as dim_0, or A,B,C.",
    )

    @property
    def skips_zero_rows(self) -> bool:
        return self.keep_zero_rows is not False


@dataclass(frozen=True)
class FittingOptions:
    """The method to fit, or the transform that stands in for a fit."""

    method: str = option(
        "method",
        "NAME",
        "One of the methods below. Default for words: abtt. Documents need one, unless -D, --dim "
        "or --dtype implies it.",
        default="",
    )
    components: int | None = option(
        "method",
        "N",
        "How many of the strongest directions to remove or shrink; 0 only subtracts the mean. "
        "Default for the method abtt: one for every 100 dimensions.",
        kind=int,
        flag="-D --components",
    )
    dim: int | None = option("method", "K", "Give the result K dimensions.", kind=int, least=1)
    normalize: bool | None = on_or_off(
        "method", "Scale each output row to length 1. Default: if the source's rows have length 1."
    )
    weights: str | None = option(
        "method",
        "rank|counts",
        "Give frequent words more weight in the fit: by 1/rank, if the most frequent come first, "
        "or by --counts.",
        choices=("rank", "counts"),
    )
    lengths: str | None = option(
        "method",
        "sif",
        "Shorten the vectors of frequent words, which helps if you average them. Frequency comes "
        "from --counts, or else from row order.",
        choices=("sif",),
    )
    counts: str | None = option(
        "method",
        "FILE",
        "A word and its count on each line. Used for --lengths if that is given, or else to "
        "weight the fit.",
        is_path=True,
    )
    fit_rows: int | None = count("method", "Fit on the first N rows, and apply to all.")
    # From Python it may be an AffineMap.
    transform: Any = option(  # noqa: RUF009
        "transform", "FILE", "Use this saved transform instead of fitting.", is_path=True
    )
    save_transform: str | None = option(
        "transform", "FILE", "Also save the transform, for queries and later runs.", is_path=True
    )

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


@dataclass(frozen=True)
class WritingOptions:
    """The form of the result."""

    to_format: str | None = option(
        "writing",
        "FORMAT",
        "DEST's format, if its suffix does not tell. 'delta' writes a Delta table, and 'model' "
        "writes a fastText, spaCy or static sentence model back as one.",
        flag="--to",
    )
    dtype: str | None = option(
        "writing",
        "TYPE",
        f"Store values as {one_of(VALUE_TYPES)}. int8 scales each row to at most 127, bit "
        "keeps the signs, and bit2 adds a second bit and two numbers that rescore the row. "
        "Default: float32, or the type of the kept column that they replace.",
        parse=dtype_name,
        choices=VALUE_TYPES,
    )
    keep_columns: bool | None = on_or_off(
        "writing", "Keep the source's other columns. Default: wherever DEST can hold them."
    )
    output_column: str | None = option(
        "writing",
        "NAME",
        "Where columns are kept, add the result as this column, and leave the original vectors.",
    )
    formulas: str | None = option(
        "writing",
        "keep|escape",
        "What to do in CSV with text that a spreadsheet would run, such as =SUM(A1). Without this, "
        "such text is refused.",
        choices=("keep", "escape"),
    )
    replace_whitespace: str | None = option(
        "writing", "TEXT", "Put TEXT in place of each whitespace character in a token."
    )

    @property
    def value_type(self) -> ValueType:
        return VALUE_TYPES[self.dtype] if self.dtype else FLOAT32


@dataclass(frozen=True)
class CommitOptions:
    """How the result takes the place of an earlier one."""

    overwrite: bool = switch("committing", "Replace a destination that exists.")
    in_place: bool = switch(
        "committing", "Change a folder of parts while it is read, where it cannot be swapped whole."
    )
    dry_run: bool = switch("committing", "Print the plan and write nothing.", flag="--dry-run")
    keep_versions: int | None = count(
        "committing", "Make DEST a folder of the last N results, with a pointer to the newest."
    )
    incremental: bool = switch(
        "updating",
        "Update a folder of Parquet parts, or a Delta table, from the last run. With a saved "
        "transform, only new and changed parts are processed.",
    )
    refit: bool = switch(
        "updating",
        "With --incremental, fit again and rewrite every vector. Default: the first fit.",
    )


@dataclass(frozen=True)
class GateOptions:
    """What the rows must pass before the result is published."""

    min_rows: int | None = option(
        "gates", "N", "Stop if the result would have fewer than N vectors.", kind=int
    )
    max_dropped: float | None = option(
        "gates",
        "SHARE",
        "Stop if --skip-bad-rows drops more than this share of the rows, such as 0.01.",
        kind=float,
        most=1,
    )
    max_drift: float | None = option(
        "gates",
        "X",
        "Stop if the rows' topic is too far from that of the rows that the transform was fitted "
        "on. A new topic scores about 0.8.",
        kind=float,
    )
    model_check: bool = option(
        "gates",
        "",
        "Stop on rows not of the transform's model. On by default.",
        default=True,
        kind=bool,
    )


@dataclass(frozen=True)
class ScoringOptions:
    """The search that an analysis scores."""

    rescore: int | None = count(
        "scoring",
        "Find N rows with the result, then rank those by the original vectors.",
        most=10_000,
    )
    bytes: int | None = count("scoring", "Choose the best setting whose rows take at most N bytes.")


@dataclass(frozen=True)
class ResourceOptions:
    """Where the work runs, and what it may use."""

    threads: int | None = count(
        "resources",
        "Work on N threads of this machine. Default: one for each core, and usually a spare.",
    )
    scheduler: str | None = option(
        "resources",
        "ADDRESS",
        "A Dask scheduler's address or scheduler file, or 'threads' to use no cluster.",
    )
    workers: int | None = count("resources", "Start a local cluster of N worker processes.")
    stall_timeout: float = option(
        "resources",
        "SECONDS",
        "Give up on a server or a cluster's task that shows no life for this long. Default: 300.",
        default=300.0,
        kind=float,
        least=1,
    )
    wait_for_workers: float | None = option(
        "resources",
        "SECONDS",
        "How long to wait while a cluster has no worker. Default: 10 at the start, and 120 if "
        "all leave later.",
        kind=float,
    )
    memory_limit: int | None = option(
        "resources",
        "SIZE",
        "The memory that each process may use. Default: 600MB, or more if the table needs it.",
        parse=parse_size,
    )
    chunk_rows: int | None = count(
        "resources",
        "Rows to process at a time, and in each chunk of a .zarr. Default: about 10 MB.",
    )
    scratch: str | None = option(
        "scratch", "DIR", "The folder for temporary files. Default: the system's.", is_path=True
    )
