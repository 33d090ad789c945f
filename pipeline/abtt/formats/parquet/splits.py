"""Cuts Parquet files into splits, and parses a split into blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby

import pyarrow as pa

from abtt.formats.folders.part_file import PartFile
from abtt.formats.parquet.footer import Footer, RowGroup, batches
from abtt.formats.tabular.decoding import Decoder
from abtt.storage.digest import digest
from abtt.table.block import BlockSizes
from abtt.table.reading import ParsedBlock, Split

_FILES_PER_SPLIT = 256
_KEPT_ROWS_PER_DIMENSION = 40
_SMALLEST_BUDGET = 1 << 20
_LONG_BLOCKS = 64


@dataclass(frozen=True)
class _FileRows:
    footer: Footer  # without its row groups, of which a task needs only its own
    groups: dict[int, RowGroup]  # by their number in the file

    @classmethod
    def of(cls, footer: Footer, groups: dict[int, RowGroup]) -> "_FileRows":
        return cls(replace(footer, groups=[]), groups)

    @property
    def file(self) -> PartFile:
        return self.footer.file


@dataclass(frozen=True)
class ParquetSplit(Split):
    """Some row groups of one file, or several small files whole."""

    pieces: list[_FileRows]
    decoder: Decoder
    block_rows: int
    keeps_files: bool

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(piece.file.name for piece in self.pieces)

    @property
    def file_rows(self) -> tuple[int, ...]:
        return tuple(sum(g.rows for g in each.groups.values()) for each in self.pieces)

    @property
    def row_groups(self) -> int:
        return sum(len(piece.groups) for piece in self.pieces)

    @property
    def key(self) -> str | None:
        if self.pieces[0].file.batch is None:
            return None
        content = [(each.file.name, each.file.stamp, list(each.groups)) for each in self.pieces]
        return digest(ascii((content, self.decoder.vectors, self.block_rows)).encode())

    @property
    def is_long(self) -> bool:
        return sum(self.file_rows) > _LONG_BLOCKS * self.block_rows

    def without_columns(self) -> Split:
        return replace(self, decoder=replace(self.decoder, keeps_columns=False), keeps_files=False)

    def _rows_at_once(self, group: RowGroup) -> int:
        """Fewer than a block's where the other columns would outweigh its vectors."""
        vectors = self.decoder.vectors
        others = set(self.decoder.names or group.plain_bytes) - set(vectors.names)
        budget = max(_SMALLEST_BUDGET, 4 * vectors.dim * self.block_rows)
        weight = sum(group.plain_bytes.get(name, 0) for name in others)
        return max(1, min(self.block_rows, budget * group.rows // max(1, weight)))

    def _batches(self, piece: _FileRows) -> Iterator[pa.RecordBatch]:
        decoder = self.decoder
        found = batches(piece.footer, piece.groups, self._rows_at_once, decoder.names)
        if self.keeps_files and not piece.groups:  # so that it is mirrored all the same
            found = iter([pa.RecordBatch.from_pylist([], piece.footer.schema)])
        return (decoder.with_partitions(batch, piece.file) for batch in found)

    def parse(self) -> Iterator[ParsedBlock]:
        decode = partial(self.decoder.decode, is_own=True)
        if self.keeps_files:
            return (decode(b, each.file.name) for each in self.pieces for b in self._batches(each))
        every = chain.from_iterable(map(self._batches, self.pieces))
        return map(decode, _joined(every, self.block_rows, 4 * self.decoder.vectors.dim))


def _joined(
    batches: Iterator[pa.RecordBatch], block_rows: int, row_bytes: int
) -> Iterator[pa.RecordBatch]:
    """Each block costs a d×d sum or a row group, however few its rows. So small ones join.

    Categories do not, since those of several files could outnumber their indices.
    """
    held: list[pa.RecordBatch] = []
    size, budget = 0, block_rows * row_bytes

    def taken() -> pa.RecordBatch:
        nonlocal size, held
        whole, size, held = pa.concat_batches(held) if held[1:] else held[0], 0, []
        return whole

    for batch in batches:
        own = max(batch.get_total_buffer_size(), len(batch) * row_bytes)
        if held and (size + own > budget or batch.schema != held[0].schema):
            yield taken()
        held.append(batch)
        size += own
        if 2 * size > budget or (len(held) == 1 and "dictionary" in str(batch.schema.types)):
            yield taken()
        del batch  # so that the next block takes this one's memory
    if held:
        yield taken()


def splits_of(
    footers: list[Footer], decoder: Decoder, keeps_files: bool, sizes: BlockSizes
) -> Iterator[Split]:
    return (
        ParquetSplit(pieces, decoder, sizes.block_rows, keeps_files and decoder.keeps_columns)
        for pieces in _by_batch(footers, decoder.vectors.dim, sizes)
    )


def _by_batch(footers: list[Footer], dim: int, sizes: BlockSizes) -> Iterator[list[_FileRows]]:
    if all(footer.file.batch is None for footer in footers):
        yield from _grouped(footers, sizes, _FILES_PER_SPLIT)
        return
    # Moments that are kept for good must be small beside their rows.
    blocks = -(-_KEPT_ROWS_PER_DIMENSION * dim // sizes.block_rows)
    long = replace(sizes, blocks_per_split=max(sizes.blocks_per_split, blocks))
    for _, batch in groupby(footers, lambda footer: footer.file.batch):
        yield from _grouped(list(batch), long, len(footers))


def _grouped(
    footers: list[Footer], sizes: BlockSizes, most_files: int
) -> Iterator[list[_FileRows]]:
    """Each split leaves a d×d file, so small files share one. A large file never shares."""
    small: list[_FileRows] = []
    small_rows = 0
    for footer in footers:
        groups = {number: group for number, group in enumerate(footer.groups) if group.rows}
        is_large = footer.rows > sizes.split_rows
        if not is_large:
            small.append(_FileRows.of(footer, groups))
            small_rows += footer.rows
        if small and (is_large or small_rows >= sizes.split_rows or len(small) >= most_files):
            yield small
            small, small_rows = [], 0
        run: dict[int, RowGroup] = {}
        for number, group in groups.items() if is_large else ():
            run[number] = group
            if sum(each.rows for each in run.values()) >= sizes.split_rows or number == max(groups):
                yield [_FileRows.of(footer, run)]
                run = {}
    if small:
        yield small
