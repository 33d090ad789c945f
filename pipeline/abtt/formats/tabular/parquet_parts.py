"""Cuts Parquet files into parts, and parses a part into blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from abtt.files.digest import digest
from abtt.formats.reading import ParsedBlock, Part
from abtt.formats.tabular.arrow_vectors import VectorColumns, kind_of, nulls_of
from abtt.formats.tabular.parquet_folder import PartFile
from abtt.formats.tabular.parquet_footer import Footer, RowGroup, batches
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes

_FILES_PER_PART = 256
_KEPT_ROWS_PER_DIMENSION = 40
_SMALLEST_BUDGET = 1 << 20
_LONG_BLOCKS = 64


@dataclass(frozen=True)
class Decoder:
    word: str | None
    vectors: VectorColumns
    keeps_nulls: bool
    partitions: tuple[pa.Field, ...]
    keeps_columns: bool

    @property
    def names(self) -> list[str] | None:
        """The columns to read, or None for all."""
        needed = [name for name in (self.word, *self.vectors.names) if name is not None]
        return None if self.keeps_columns else needed

    def _words(self, batch: pa.Table, faults: dict[int, str]) -> word_arrays.Words:
        if self.word is None:
            return word_arrays.from_lengths(np.zeros(len(batch), np.int64), b"")
        column = batch[self.word]
        if kind_of(column.type) != "text":
            column = column.cast(pa.large_string())
        words = column.cast(pa.large_binary())
        if not self.keeps_nulls:
            missing = np.flatnonzero(nulls_of(words)).tolist()
            faults |= dict.fromkeys(missing, "the word is missing (null)")
        return words.fill_null(b"") if words.null_count else words

    def _columns(self, batch: pa.RecordBatch, file: PartFile) -> pa.Table:
        table = pa.Table.from_batches([batch])
        for field in self.partitions:
            value = pa.scalar(file.partition.get(field.name), pa.string()).cast(field.type)
            table = table.append_column(field, pa.repeat(value, len(table)))
        return table

    def decode(self, batch: pa.RecordBatch, file: PartFile) -> ParsedBlock:
        faults: dict[int, str] = {}
        vectors, lengths, nulls = self.vectors.read(batch)
        block = Block(self._words(batch, faults), vectors, nulls=nulls if nulls.any() else None)
        if self.keeps_columns:
            block = replace(block, columns=self._columns(batch, file), file=file.name)
        for row in np.flatnonzero(lengths != self.vectors.dim).tolist():
            if not nulls[row]:
                faults[row] = (
                    f"ragged row: expected {self.vectors.dim} numbers in {block.describe(row)}, "
                    f"but it has {lengths[row]}"
                )
            elif not self.keeps_nulls:
                faults[row] = (
                    f"ragged row: {block.describe(row)} is null; --keep-columns keeps such rows"
                )
        return ParsedBlock.of(block).without(faults)


@dataclass(frozen=True)
class _Stretch:
    footer: Footer  # without its row groups, of which a task needs only its own
    groups: dict[int, RowGroup]  # by their number in the file

    @classmethod
    def of(cls, footer: Footer, groups: dict[int, RowGroup]) -> "_Stretch":
        return cls(replace(footer, groups=[]), groups)

    @property
    def file(self) -> PartFile:
        return self.footer.file


@dataclass(frozen=True)
class ParquetPart(Part):
    """Some row groups of one file, or several small files whole."""

    stretches: list[_Stretch]
    decoder: Decoder
    block_rows: int

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(stretch.file.name for stretch in self.stretches)

    @property
    def file_rows(self) -> tuple[int, ...]:
        return tuple(sum(g.rows for g in each.groups.values()) for each in self.stretches)

    @property
    def row_groups(self) -> int:
        return sum(len(stretch.groups) for stretch in self.stretches)

    @property
    def key(self) -> str | None:
        if self.stretches[0].file.batch is None:
            return None
        content = [(each.file.name, each.file.stamp, list(each.groups)) for each in self.stretches]
        return digest(ascii((content, self.decoder.vectors, self.block_rows)).encode())

    @property
    def is_long(self) -> bool:
        return sum(self.file_rows) > _LONG_BLOCKS * self.block_rows

    def without_columns(self) -> Part:
        return replace(self, decoder=replace(self.decoder, keeps_columns=False))

    def _rows_at_once(self, group: RowGroup) -> int:
        """Fewer than a block's where the other columns would outweigh its vectors."""
        vectors = self.decoder.vectors
        others = set(self.decoder.names or group.plain_bytes) - set(vectors.names)
        budget = max(_SMALLEST_BUDGET, 4 * vectors.dim * self.block_rows)
        weight = sum(group.plain_bytes.get(name, 0) for name in others)
        return max(1, min(self.block_rows, budget * group.rows // max(1, weight)))

    def _blocks(self, stretch: _Stretch) -> Iterator[ParsedBlock]:
        decoder = self.decoder
        if not stretch.groups and decoder.keeps_columns:  # so that it is mirrored all the same
            empty = pa.RecordBatch.from_pylist([], stretch.footer.schema)
            yield decoder.decode(empty, stretch.file)
        for batch in batches(stretch.footer, stretch.groups, self._rows_at_once, decoder.names):
            yield decoder.decode(batch, stretch.file)

    def parse(self) -> Iterator[ParsedBlock]:
        blocks = (parsed for stretch in self.stretches for parsed in self._blocks(stretch))
        return blocks if self.decoder.keeps_columns else self._joined(blocks)

    def _joined(self, blocks: Iterator[ParsedBlock]) -> Iterator[ParsedBlock]:
        """Each block costs a d×d sum, however few its rows. So small ones go together."""
        held: list[ParsedBlock] = []
        size, budget = 0, 4 * self.decoder.vectors.dim * self.block_rows
        for parsed in blocks:
            own = parsed.block.vectors.nbytes + parsed.block.words.nbytes
            if held and size + own > budget:
                yield ParsedBlock.joined(held)
                held, size = [], 0
            held.append(parsed)
            if 2 * (size := size + own) > budget:
                yield ParsedBlock.joined(held)
                held, size = [], 0
        if held:
            yield ParsedBlock.joined(held)


def parts_of(footers: list[Footer], decoder: Decoder, sizes: BlockSizes) -> Iterator[Part]:
    if all(footer.file.batch is None for footer in footers):
        yield from _parts(footers, decoder, sizes, _FILES_PER_PART)
        return
    # Moments that are kept for good must be small beside their rows.
    blocks = -(-_KEPT_ROWS_PER_DIMENSION * decoder.vectors.dim // sizes.block_rows)
    long = replace(sizes, blocks_per_part=max(sizes.blocks_per_part, blocks))
    for _, batch in groupby(footers, lambda footer: footer.file.batch):
        yield from _parts(list(batch), decoder, long, len(footers))


def _parts(
    footers: list[Footer], decoder: Decoder, sizes: BlockSizes, most_files: int
) -> Iterator[Part]:
    """Each part leaves a d×d file, so small files share one. A large file never shares."""
    small: list[_Stretch] = []
    small_rows = 0
    for footer in footers:
        groups = {number: group for number, group in enumerate(footer.groups) if group.rows}
        is_large = footer.rows > sizes.part_rows
        if not is_large:
            small.append(_Stretch.of(footer, groups))
            small_rows += footer.rows
        if small and (is_large or small_rows >= sizes.part_rows or len(small) >= most_files):
            yield ParquetPart(small, decoder, sizes.block_rows)
            small, small_rows = [], 0
        run: dict[int, RowGroup] = {}
        for number, group in groups.items() if is_large else ():
            run[number] = group
            if sum(each.rows for each in run.values()) >= sizes.part_rows or number == max(groups):
                yield ParquetPart([_Stretch.of(footer, run)], decoder, sizes.block_rows)
                run = {}
    if small:
        yield ParquetPart(small, decoder, sizes.block_rows)
