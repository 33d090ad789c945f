"""The ingest task: parses one split, and leaves what later passes need in the job's folder.

Words are always kept. Vectors are kept only if fetching them from the source again would cost more.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from abtt.engine.reparsing import parsed_blocks
from abtt.engine.runner import interruptible
from abtt.engine.statistics import Statistic, Tally
from abtt.storage.checkpoint import Done, checkpointed, save_result
from abtt.storage.digest import HashedRange, HashingWriter, digest
from abtt.storage.failures import changed
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.reading import ByteRange, ParsedBlock, Remark, Reread, Split
from abtt.table.word_arrays import Words

EXAMPLES_PER_KIND = 10
_SHORT_WORD_BYTES = 64


@dataclass(frozen=True)
class PassSettings:
    source: str
    folder: Location
    dim: int
    reread: Reread | None
    reparses: bool
    skip_bad_rows: bool
    statistics: tuple[Statistic, ...]  # in the order that they see each block
    bypasses_cache: bool  # for a copy so large that caching it would only push the rest out
    passes_words: bool  # short ones, with the result: to fetch them would cost requests
    allows_non_finite: bool = False


@dataclass(frozen=True)
class Assignment:
    name: str
    split: Split
    max_rows: int | None = None


@dataclass
class Remarks:
    """What was wrong in a split, by position within it.

    Bad input is a remark, not an exception, because only the client can tell its line number.
    """

    consumed: int = 0  # lines or records
    examples: list[Remark] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=Counter)
    failure: Remark | None = None
    byte_range: ByteRange | None = None

    def note(self, parsed: ParsedBlock, skip_bad_rows: bool) -> None:
        if parsed.byte_range:
            self.byte_range = ((self.byte_range or parsed.byte_range)[0], parsed.byte_range[1])
        for remark in sorted(parsed.remarks, key=lambda remark: remark.position):
            placed = replace(remark, position=self.consumed + remark.position)
            if remark.kind == "fatal" or (remark.kind == "bad" and not skip_bad_rows):
                self.failure = placed
                return
            self.counts[remark.kind] += 1
            if self.counts[remark.kind] <= EXAMPLES_PER_KIND:
                self.examples.append(placed)
        self.consumed += parsed.consumed


@dataclass(frozen=True)
class BlockIndex:
    """Where a block's words and vectors are."""

    rows: int
    words: HashedRange
    vectors: HashedRange | None = None
    # For vectors that stay in the source: their address, and their hash when first read.
    in_source: tuple[tuple[int, ...], str] | None = None
    columns: HashedRange | None = None  # as an Arrow stream
    null_rows: tuple[int, ...] = ()
    passed_words: bytes = b""  # a copy of what `words` holds


@dataclass(frozen=True)
class StagedSplit(Done):
    blocks: list[BlockIndex]
    remarks: Remarks
    rows: int
    null_rows: int
    vectors_digest: str  # only of a split that will be parsed again, which has no blocks
    # The statistics' summaries, by key.
    small: dict[str, bytes]
    large: dict[str, HashedRange]

    def has(self, statistic: Statistic) -> bool:
        return statistic.key in self.small or statistic.key in self.large


def stage_split(settings: PassSettings, assignment: Assignment) -> StagedSplit:
    work = partial(parse_split, settings, assignment)
    done = checkpointed(settings.folder, assignment.name, StagedSplit, work)
    if not all(map(done.has, settings.statistics)):  # a job that took others left it
        done = work()
        save_result(settings.folder, assignment.name, done)
    return done


def _packed(vectors: np.ndarray) -> np.ndarray:
    """Only the upper halves, if the lower are all zero, as in GoogleNews and from bfloat16."""
    bits = vectors.view(np.uint32)
    if np.bitwise_or.reduce(bits, axis=None) & 0xFFFF:
        return vectors
    return np.right_shift(bits, 16, out=np.empty(bits.shape, np.uint16), casting="unsafe")


def _keep(parsed: ParsedBlock, out: HashingWriter, name: str, settings: PassSettings) -> BlockIndex:
    block, vectors = parsed.block, np.ascontiguousarray(parsed.block.vectors)
    out.write(packed := word_arrays.pack(block.words))
    index = BlockIndex(len(block), out.cut(name))
    if settings.passes_words and len(packed) <= _SHORT_WORD_BYTES * len(block):
        index = replace(index, passed_words=bytes(packed))
    if settings.reread and parsed.address:
        return replace(index, in_source=(parsed.address, digest(vectors)))
    out.write(_packed(vectors))
    nulls = () if block.nulls is None else tuple(np.flatnonzero(block.nulls).tolist())
    index = replace(index, vectors=out.cut(name), null_rows=nulls)
    if block.columns is None:
        return index
    with pa.ipc.new_stream(out, block.columns.schema) as writer:
        writer.write_table(block.columns)
    return replace(index, columns=out.cut(name))


def _cut_between_files(block: Block, split: Split, positions: np.ndarray) -> Iterator[Block]:
    """`positions` are the rows' places in the split, counting those that were dropped."""
    ends = np.cumsum(split.file_rows[:-1])
    cuts = [0, *np.searchsorted(positions, ends).tolist(), len(block)]
    for file, start, stop in zip(split.files, cuts, cuts[1:], strict=False):
        if start < stop:
            yield replace(block.slice(start, stop), file=file)


def _tally(tallies: list[Tally], block: Block, split: Split, positions: np.ndarray) -> None:
    for tally in tallies:
        by_file = tally.statistic.by_file
        for piece in _cut_between_files(block, split, positions) if by_file else [block]:
            tally.add(piece)


def _save_summaries(
    tallies: list[Tally], out: HashingWriter, name: str
) -> tuple[dict[str, bytes], dict[str, HashedRange]]:
    """Large ones go in the file of the split's rows, since each file costs a request on S3."""
    small, large = {}, {}
    for tally in tallies:
        statistic = tally.statistic
        buffers = statistic.dump(tally.summary())
        if statistic.is_large:
            out.writelines(buffers)
            large[statistic.key] = out.cut(name)
        else:
            small[statistic.key] = b"".join(buffers)
    return small, large


def parse_split(settings: PassSettings, assignment: Assignment) -> StagedSplit:
    name, wanted = f"{assignment.name}.rows", assignment.max_rows
    split = assignment.split.without_columns() if settings.reparses else assignment.split
    tallies = [Tally(statistic) for statistic in settings.statistics]
    remarks, blocks = Remarks(), []
    rows, null_rows, seen = 0, 0, xxhash.xxh3_128()
    with (settings.folder / name).create(cached=not settings.bypasses_cache) as file:
        out = HashingWriter(file)
        for parsed in interruptible(parsed_blocks(split)):
            parsed = parsed.checked(settings.allows_non_finite)
            parsed = parsed if wanted is None else parsed.head(wanted - rows)
            positions = remarks.consumed + parsed.positions
            remarks.note(parsed, settings.skip_bad_rows)
            if remarks.failure:
                break
            block = replace(parsed.block, first_row=rows)
            if not len(block):
                continue
            if settings.reparses:
                seen.update(block.vectors.data)
            else:
                blocks.append(_keep(parsed, out, name, settings))
            _tally(tallies, block, split, positions)
            null_rows += block.null_count
            rows += len(block)
            if rows == wanted:
                break
            del parsed, block  # so that the next block takes this one's memory
        small, large = _save_summaries(tallies, out, name)
    kept = (each for block in blocks for each in (block.words, block.vectors, block.columns))
    written = [*filter(None, kept), *large.values()]
    return StagedSplit(written, blocks, remarks, rows, null_rows, seen.hexdigest(), small, large)


@dataclass(frozen=True)
class StagedBlock:
    settings: PassSettings
    index: BlockIndex

    @property
    def rows(self) -> int:
        return self.index.rows

    @property
    def word_bytes(self) -> int:
        return self.index.words.length - 4 * self.rows

    def words(self) -> Words:
        packed: np.ndarray = np.frombuffer(self.index.passed_words, np.uint8)
        if digest(packed) != self.index.words.digest:
            packed = self.index.words.read(self.settings.folder)
        return word_arrays.unpack(packed, self.rows)

    def blocks(self) -> Iterator[Block]:
        words, index, folder = self.words(), self.index, self.settings.folder
        columns = index.columns and pa.ipc.open_stream(index.columns.read(folder)).read_all()
        nulls = np.isin(np.arange(self.rows), index.null_rows) if index.null_rows else None
        yield Block(words, self._vectors(words), columns=columns, nulls=nulls, is_fresh=True)

    def _vectors(self, words: Words) -> np.ndarray:
        index, settings = self.index, self.settings
        if index.vectors:
            staged = index.vectors.read(settings.folder, cached=not settings.bypasses_cache)
            if len(staged) < 4 * self.rows * settings.dim:
                staged = np.left_shift(staged.view(np.uint16), 16, dtype=np.uint32)
            return staged.view(np.float32).reshape(self.rows, -1)
        assert settings.reread and index.in_source
        address, first_digest = index.in_source
        vectors = np.ascontiguousarray(settings.reread(address, words))
        if digest(vectors) != first_digest:
            raise changed(settings.source)
        return vectors
