"""What every kind of destination has to say: where it goes, its size, and how it is written."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from abtt.engine.runner import Runner, interruptible
from abtt.engine.weights import Weighting
from abtt.errors import UsageError
from abtt.maths.affine import AffineMap
from abtt.maths.moments import Moments
from abtt.maths.value_types import ValueType
from abtt.options.records import CommitOptions, WritingOptions
from abtt.publish.destination import Destination
from abtt.publish.file import FileDestination
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.reading import COPIES_OF_A_BLOCK, Reading, Schema
from abtt.table.request import WHOLE_ROWS, Needs
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_WHITESPACE = list(b" \t\n\r\v\f")


@dataclass(frozen=True)
class Output:
    """What is to be written, and where the work is done."""

    table: Table
    folder: Location
    runner: Runner
    moments: Callable[[Weighting], Moments] | None = None  # given if the sink is to keep them
    reading: Reading | None = None  # of the source, unless that is a store or in memory


@dataclass(frozen=True)
class Sink(ABC):
    """Small enough to go to a worker with each task."""

    location: Location
    options: WritingOptions
    committing: CommitOptions
    chunk_rows: int | None = None  # for a format that is stored in chunks
    asked: frozenset[str] = frozenset()  # the names of all the settings that the user gave

    format: ClassVar[str]
    suffix: ClassVar[str]
    published_as: ClassVar[type[Destination]] = FileDestination
    sidecars: ClassVar[tuple[str, ...]] = ()  # the suffixes of the files that go beside it
    can_gzip: ClassVar[bool] = False
    can_keep_columns: ClassVar[bool] = False
    can_update: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.is_gzipped and not self.can_gzip:
            raise UsageError(f"{self.format} is not written gzipped", "Leave out .gz.")
        if self.options.keep_columns and not self.can_keep_columns:
            raise UsageError(
                f"{self.format} has no place for other columns",
                "To keep them, end DEST in .parquet, .csv or .jsonl, or in / for a folder.",
            )
        if self.options.output_column and not self.options.keep_columns:
            raise UsageError(
                f"--output-column adds to kept columns, and {self.location} will keep none",
                "Leave out --no-keep-columns and --replace-whitespace."
                if self.can_keep_columns
                else "End DEST in .parquet.",
            )
        if self.committing.incremental and not self.can_update:
            raise UsageError(
                "--incremental updates only a Parquet data set or a Delta table",
                "End DEST in /, or pass --to delta.",
            )
        text = self.options.replace_whitespace
        if text is not None and self.options.keep_columns:
            raise UsageError("kept columns are not changed", "Leave out --replace-whitespace.")
        if text is not None and (not text.isprintable() or " " in text):
            raise UsageError("--replace-whitespace takes printable text without spaces", "Try _.")
        if not self.holds(self.value_type):
            raise UsageError(
                f"{self.format} has no {self.value_type.name}",
                "Write .npy or .parquet."
                if self.value_type.is_packed
                else "Write .zarr, .parquet, .npy or .safetensors.",
            )

    @property
    def needs(self) -> Needs:
        """What the source's reader must give it."""
        if not self.options.keep_columns:
            return Needs()
        return replace(WHOLE_ROWS, keeps_vectors=bool(self.options.output_column))

    @property
    def value_type(self) -> ValueType:
        return self.options.value_type

    def holds(self, value_type: ValueType) -> bool:
        return True

    @property
    def output(self) -> str:
        """The result's name in the folder that it is written in. A version keeps that name."""
        suffix = self.suffix.rstrip("/") + ".gz" * self.is_gzipped
        return f"result{suffix}" if self.committing.keep_versions else "output"

    @property
    def is_gzipped(self) -> bool:
        return self.location.name.lower().endswith(".gz")

    @property
    def keeps_moments(self) -> bool:
        """Whether it stores the moments of a table that is written unchanged."""
        return False

    @property
    def held_copies(self) -> float:
        """How many blocks' worth of memory a task that writes holds."""
        return COPIES_OF_A_BLOCK

    @property
    def destination(self) -> Destination:
        return self.published_as(self.location, self.sidecars)

    def for_source(self, source: Location) -> "Sink":
        """The sink to use, where that depends on the kind of source."""
        return self

    def check(self, source: Schema | None, given: AffineMap | None, dim: int) -> list[str]:
        """Refuse a source or a saved transform before any row is read, or give warnings."""
        return []

    def fitting_map(self, affine: AffineMap, source: Schema | None) -> AffineMap:
        """The map as this format can hold its results."""
        return affine

    @abstractmethod
    def write(self, output: Output) -> Any:
        """Cut the table into steps, run them, and finish the result under the name `output`.

        Gives the `StagedResult.contents` that its kind of destination needs.
        """

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        """`other_bytes` is what the rows hold beside their vectors."""
        return rows * self.value_type.row_bytes(dim) + other_bytes

    def disk_bytes_for(
        self, source: Schema | None, rows: int, dim: int, other_bytes: int, runner: Runner
    ) -> int:
        """The same, for a sink that writes more of its source than the table."""
        return self.disk_bytes(rows, dim, other_bytes, runner)

    def blocks(self, table: Table) -> Iterator[Block]:
        """The blocks as this format will hold them, or an error if the format cannot."""
        for block in interruptible(table.blocks()):
            stored = block.stored_as(self.value_type)
            yield stored.with_words(self.fitting(block.words, block.first_row))
            del block, stored  # so that the next block takes this one's memory

    def words(self, table: Table) -> Iterator[Words]:
        return (self.fitting(*group) for group in interruptible(table.word_groups()))

    def fitting(self, words: Words, first_row: int) -> Words:
        """The words as this format will hold them."""
        text = self.options.replace_whitespace
        if text is None or not np.isin(word_arrays.offsets_and_data(words)[1], _WHITESPACE).any():
            return words
        split = (re.split(rb"\s", word) for word in words.to_pylist())
        return word_arrays.from_list([text.encode().join(each) for each in split])
