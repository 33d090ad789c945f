"""What a reader hands to the ingest pass.

A reader describes its source as a `Reading`, which yields `Split`s. A split can be sent to a
worker, where it decodes into `ParsedBlock`s. It does not know its first line's number, so it
reports trouble as `Remark`s with relative positions. Ingest turns those into line numbers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from abtt.errors import quoted
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes, non_finite_rows
from abtt.table.limits import CHECK_THE_FILE, MAX_TOKEN_BYTES
from abtt.table.word_arrays import Words

COPIES_OF_A_BLOCK = 5  # that a task holds at once, unless its reader and its sink say otherwise
if TYPE_CHECKING:
    from abtt.formats.folders.part_file import PartFile
    from abtt.formats.models.kind import ModelKind
    from abtt.formats.tabular.whole_rows import WholeRows

SKIP_REMEDY = "Repair the input, or pass --skip-bad-rows to leave such rows out."
ByteRange = tuple[int, int]
SAMPLE_ROWS = 40  # the sample that tells a file's layout


@dataclass(frozen=True)
class Remark:
    """A `bad` row can be skipped, a `fatal` one cannot. Any other kind is a warning."""

    position: int  # line or record, from 0 within the parsed block
    kind: str
    text: str
    remedy: str = SKIP_REMEDY


def fatal(position: int, text: str, remedy: str = CHECK_THE_FILE) -> Remark:
    return Remark(position, "fatal", text, remedy)


@dataclass(frozen=True, eq=False)
class ParsedBlock:
    block: Block
    consumed: int  # lines or records that it covers, blank and bad ones included
    positions: np.ndarray  # the line or record of each row
    remarks: list[Remark] = field(default_factory=list)
    address: tuple[int, ...] | None = None  # lets `Reading.reread` fetch the vectors again
    byte_range: ByteRange | None = None  # what it took of the file, for `Split.corrected`

    @classmethod
    def of(cls, block: Block, address: tuple[int, ...] | None = None) -> "ParsedBlock":
        return cls(block, len(block), np.arange(len(block)), address=address)

    @classmethod
    def empty(cls, dim: int, *remarks: Remark) -> "ParsedBlock":
        block = Block(word_arrays.from_list([]), np.empty((0, dim), np.float32))
        return cls(block, len(remarks), np.arange(0), list(remarks))

    def without(self, faults: dict[int, str]) -> "ParsedBlock":
        """Drop the given rows, each with a remark that says why."""
        if not faults:
            return self
        keep = np.ones(len(self.block), bool)
        keep[list(faults)] = False
        remarks = [Remark(int(self.positions[row]), "bad", why) for row, why in faults.items()]
        block, positions = self.block.select(keep), self.positions[keep]
        return replace(
            self, block=block, positions=positions, remarks=self.remarks + remarks, address=None
        )

    def checked(self, allows_non_finite: bool = False) -> "ParsedBlock":
        """Without the rows that no format may let through."""
        block = self.block
        faults = {
            int(row): f"{block.describe(row)} holds NaN or infinity"
            for row in (() if allows_non_finite else non_finite_rows(block.vectors))
        }
        for row in np.flatnonzero(word_arrays.lengths_of(block.words) > MAX_TOKEN_BYTES):
            faults[int(row)] = (
                f"the token {quoted(block.word(row))} is over the limit of "
                f"{MAX_TOKEN_BYTES:,} bytes"
            )
        return self.without(faults)

    def head(self, rows: int) -> "ParsedBlock":
        """The first `rows` rows, and only the remarks that come before the last of them."""
        if len(self.block) < rows:
            return self
        consumed = int(self.positions[rows - 1]) + 1
        remarks = [remark for remark in self.remarks if remark.position < consumed]
        block, positions = self.block.slice(0, rows), self.positions[:rows]
        return ParsedBlock(block, consumed, positions, remarks, None, self.byte_range)


class Split:
    """The stretch of a source that one task decodes."""

    def parse(self) -> Iterator[ParsedBlock]:
        return iter(())

    @property
    def files(self) -> tuple[str, ...]:
        """Its files' paths within a data set."""
        return ("",)

    @property
    def file_rows(self) -> tuple[int, ...]:
        """How many rows it has of each of its files, where it tells them apart."""
        return ()

    @property
    def row_groups(self) -> int:
        return 0

    @property
    def key(self) -> str | None:
        """A name for its content, where its results are to be kept for later jobs."""
        return None

    @property
    def is_long(self) -> bool:
        """Whether it holds many times the usual rows, because they can only be read in order."""
        return False

    def without_columns(self) -> "Split":
        """The same rows, with no more read than their words and vectors."""
        return self

    def corrected(self, before: ByteRange | None, own: ByteRange | None) -> "Split | None":
        """A split to parse in place of this one, given what it and the one before it took."""
        return None


@dataclass(frozen=True, eq=False)
class Decoded(Split):
    """A split that travels as values, because the worker cannot read it for itself."""

    content: list[ParsedBlock]

    def parse(self) -> Iterator[ParsedBlock]:
        # They stay here, and a cluster may run the task again.
        return (replace(each, block=replace(each.block, is_fresh=False)) for each in self.content)


@dataclass(frozen=True, eq=False)
class Undecoded(Split):
    """One block that a stream has read, and leaves to a task to decode."""

    decode: Callable[[], ParsedBlock]

    def parse(self) -> Iterator[ParsedBlock]:
        yield self.decode()


def bytes_warning(source: object) -> str:
    return (
        f"{source} holds whole numbers, and each is read as one value; if they are packed "
        "bits, as --dtype bit writes them, the result means nothing: give the floats instead"
    )


def looks_packed(rows: np.ndarray) -> bool:
    """Packed bits fill an integer's range evenly. Quantised values keep to its middle."""
    if rows.size < 16 or rows.shape[1] < 2 or not np.isfinite(rows).all() or (rows % 1).any():
        return False
    values = rows.astype(np.float64)
    spread = 4.6 * values.std(axis=1, ddof=1).mean()  # 1.3 times the range of even values
    return any(np.ptp(values) <= 2.0**bits < spread for bits in (8, 16, 32, 64))


@dataclass(frozen=True)
class NamedColumns:
    """What a table with named columns tells of them."""

    word: str | None
    vector: tuple[str, ...]
    others: tuple[str, ...]
    whole_rows: "WholeRows | None" = None  # given if its blocks carry all the columns
    integer_keys: Any = None  # the Arrow type of the keys, if they are whole numbers


Reread = Callable[[tuple[int, ...], Words], np.ndarray]


@dataclass(frozen=True)
class Costs:
    """Estimates for planning memory and disk. The defaults suit rows of a word and a vector."""

    held_copies: float = COPIES_OF_A_BLOCK
    task_overhead: int = 0  # bytes that the source's own decoder holds in each task
    overhead_advice: tuple[str, str] | None = None  # what those bytes are, and how to have fewer
    # Averages, where the source tells them beforehand. The second includes the first.
    word_bytes_per_row: int = 0
    other_bytes_per_row: int = 0
    other_bytes: int = 0  # of what is read beside float32 vectors, if the source tells
    has_tiny_files: bool = False  # so its tasks wait more for Python's lock than for a disk
    knows_splits: bool = False  # so they can be counted without reading anything


@dataclass(frozen=True)
class Schema:
    """What a source's rows hold. It is all that a sink may ask before any row is read."""

    name: str
    format: str
    dim: int
    _: KW_ONLY
    has_words: bool = True  # if not, blocks carry empty tokens until a vocabulary names them
    holds_words: bool = True  # by its format and keys; if not, it holds documents
    columns: NamedColumns | None = None
    model: "ModelKind | None" = None  # given if the source can be written back as a model
    own_rows: int | None = None  # any rows after these repeat one of them under another word

    @property
    def whole_rows(self) -> "WholeRows | None":
        return self.columns.whole_rows if self.columns else None

    @property
    def left_out(self) -> tuple[str, ...]:
        return self.columns.others if self.columns and not self.whole_rows else ()


@dataclass(frozen=True)
class Reading(Schema):
    """A schema, and how to get its rows."""

    splits: Callable[[BlockSizes], Iterator[Split]]
    # shared: workers read `files` themselves. private: the files are on this machine alone.
    # stream: making the splits reads the source, and they carry its bytes.
    access: Literal["shared", "private", "stream"]
    estimated_rows: int
    declared_rows: int | None = None
    files: tuple[Location, ...] = ()
    costs: Costs = field(default_factory=Costs)
    warnings: tuple[str, ...] = ()

    # How a message names a row's place.
    unit: str = "row"
    first_position: int = 1
    # Each file of a data set, and its rows. A stream adds them as it comes to them.
    row_files: Sequence[tuple["PartFile", int]] = ()

    # How a second pass gets the rows, if not from a staged copy.
    reread: Reread | None = None
    reparses: bool = False  # it parses the splits again

    # For an incremental run.
    has_rows_elsewhere: bool = False  # in parts that it does not read
    schema_ids: dict[str, str] = field(default_factory=dict)  # of each file whose footer was read

    def place(self, position: int) -> str:
        """Where a line or record is, given its position from 0."""
        for file, rows in self.row_files:
            if position < rows:
                return f"{file.location}, {self.unit} {position + 1:,}"
            position -= rows
        return f"{self.name}, {self.unit} {self.first_position + position:,}"
