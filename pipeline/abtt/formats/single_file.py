"""A single file: a header, the bytes of each block, and a trailer."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar

from isal import igzip

from abtt.engine.appending import Appender
from abtt.engine.assembling import (
    Encoded,
    EncodedBlocks,
    NewFile,
    Stretch,
    assemble,
    overwrite,
    writes_in_place,
)
from abtt.engine.runner import Runner
from abtt.formats.sink import Output, Sink
from abtt.maths.value_types import FLOAT32, ValueType
from abtt.table.block import Block
from abtt.table.table import Table


class FileSink(Sink):
    is_slow: ClassVar[bool] = False  # a block takes as long to encode as a part usually does

    def holds(self, value_type: ValueType) -> bool:
        return value_type == FLOAT32

    def header(self, rows: int, dim: int) -> bytes:
        return b""

    @abstractmethod
    def encode(self, block: Block) -> Iterable[Any]:
        """The block's bytes, in any number of buffers."""

    def encode_with_note(self, block: Block) -> tuple[Iterable[Any], bytes]:
        """The same, and what `trailer` needs to know of the block."""
        return self.encode(block), b""

    def trailer(self, notes: Iterable[tuple[int, bytes]]) -> bytes:
        """The file's end, given each block's offset and note. Not for a file of `exact_size`."""
        return b""

    def exact_size(self, rows: int, dim: int, word_bytes: int) -> int | None:
        """The bytes that so many rows encode to, if that is known beforehand."""
        return None

    def side_files(self, table: Table) -> list[NewFile]:
        """Those that go beside this one."""
        return []

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        return self.copies(runner) * super().disk_bytes(rows, dim, other_bytes, runner)

    def copies(self, runner: Runner) -> int:
        """How many times the rows are on disk at once."""
        return 1 if writes_in_place(self.location, runner) else 2

    def write(self, output: Output) -> None:
        table, sizes = output.table, output.runner.plan.sizes
        parts = table.split(sizes.block_rows if self.is_slow else sizes.split_rows)
        header = self._packed(self.header(table.rows, table.dim))
        is_exact = not self.is_gzipped and self.exact_size(1, 1, 1) is not None
        if writes_in_place(self.location, output.runner) and not is_exact:
            self._append(output, header, parts)
            return
        stretches = []
        for part in parts:
            size = is_exact and self.exact_size(part.rows, part.dim, part.word_bytes)
            stretches.append(Stretch(partial(self._encoded, part), size or 0, part.rows))
        file = NewFile(self.output, stretches, header, self._packed_trailer)
        assemble([*self.side_files(table), file], output.folder, output.runner)

    def _packed(self, data: Any) -> Any:
        # Each buffer is a gzip member of its own; readers take the members as one stream.
        packs = self.is_gzipped and len(data)
        return igzip.compress(data, compresslevel=2, mtime=0) if packs else data

    def _encoded(self, table: Table) -> EncodedBlocks:
        for buffers, note in map(self.encode_with_note, self.blocks(table)):
            yield map(self._packed, buffers), note

    def _packed_trailer(self, start: int, parts: list[Encoded]) -> Any:
        offsets = accumulate((w.length for part in parts for w in part.written), initial=start)
        notes = (note for part in parts for note in part.notes)
        return self._packed(self.trailer(zip(offsets, notes, strict=False)))

    def _append(self, output: Output, header: bytes, parts: list[Table]) -> None:
        folder, runner, start = output.folder, output.runner, len(header)
        overwrite(folder / self.output, 0, header)
        done = Appender(folder, self.output, start, self._encoded).append(parts, runner)
        if side_files := self.side_files(output.table):
            assemble(side_files, folder, runner)
        # Never reused: a part that was written again may have moved the file's end.
        end = start + sum(written.length for part in done for written in part.written)
        with runner.monitor.stage("assemble"):
            trailer = self._packed_trailer(start, done)
            overwrite(folder / self.output, end, trailer, size=end + len(trailer))
        runner.monitor.count_task("assemble", reused=False)
