"""Cuts Parquet files into splits, and parses a split into blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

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
class ParquetSplit(Split):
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

    def without_columns(self) -> Split:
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
            yield decoder.decode(batch, stretch.file, is_own=True)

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


def splits_of(footers: list[Footer], decoder: Decoder, sizes: BlockSizes) -> Iterator[Split]:
    if all(footer.file.batch is None for footer in footers):
        yield from _splits(footers, decoder, sizes, _FILES_PER_SPLIT)
        return
    # Moments that are kept for good must be small beside their rows.
    blocks = -(-_KEPT_ROWS_PER_DIMENSION * decoder.vectors.dim // sizes.block_rows)
    long = replace(sizes, blocks_per_split=max(sizes.blocks_per_split, blocks))
    for _, batch in groupby(footers, lambda footer: footer.file.batch):
        yield from _splits(list(batch), decoder, long, len(footers))


def _splits(
    footers: list[Footer], decoder: Decoder, sizes: BlockSizes, most_files: int
) -> Iterator[Split]:
    """Each split leaves a d×d file, so small files share one. A large file never shares."""
    small: list[_Stretch] = []
    small_rows = 0
    for footer in footers:
        groups = {number: group for number, group in enumerate(footer.groups) if group.rows}
        is_large = footer.rows > sizes.split_rows
        if not is_large:
            small.append(_Stretch.of(footer, groups))
            small_rows += footer.rows
        if small and (is_large or small_rows >= sizes.split_rows or len(small) >= most_files):
            yield ParquetSplit(small, decoder, sizes.block_rows)
            small, small_rows = [], 0
        run: dict[int, RowGroup] = {}
        for number, group in groups.items() if is_large else ():
            run[number] = group
            if sum(each.rows for each in run.values()) >= sizes.split_rows or number == max(groups):
                yield ParquetSplit([_Stretch.of(footer, run)], decoder, sizes.block_rows)
                run = {}
    if small:
        yield ParquetSplit(small, decoder, sizes.block_rows)
