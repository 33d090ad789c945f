"""A single file, which is a header and then the bytes of each block."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar

from isal import igzip

from abtt.files import system
from abtt.files.digest import HashedRange, HashingWriter
from abtt.files.disk import write_behind
from abtt.files.location import Location
from abtt.passes.runner import Runner, interruptible
from abtt.passes.steps import Step, run_steps
from abtt.sinks.sink import Output, Sink
from abtt.store.checkpoint import Done
from abtt.store.commit import Destination, FileDestination
from abtt.table.block import Block
from abtt.table.table import Table


class FileSink(Sink):
    """Tasks write their own ranges of the file if they can, or else segments that one joins."""

    is_slow: ClassVar[bool] = False  # a block takes as long to encode as a part usually does

    @property
    def destination(self) -> Destination:
        return FileDestination(self.location)

    def header(self, rows: int, dim: int) -> bytes:
        return b""

    @abstractmethod
    def encode(self, block: Block) -> Iterable[Any]:
        """The block's bytes, in any number of buffers."""

    def exact_size(self, rows: int, dim: int, word_bytes: int) -> int | None:
        """The bytes that so many rows encode to, if that is known beforehand."""
        return None

    def side_steps(self, table: Table, folder: Location) -> list[Step]:
        """Steps for the files that go beside this one."""
        return []

    def join(self, file: HashingWriter, table: Table, segments: Iterator[Any]) -> None:
        """Write the whole file, given the bytes of each block."""
        file.write(self._packed(self.header(table.rows, table.dim)))
        for data in segments:
            file.write(data)

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        copies = 1 if self._writes_in_place(runner) else 2
        return copies * super().disk_bytes(rows, dim, other_bytes, runner)

    def write(self, output: Output) -> None:
        table, folder, runner = output.table, output.folder, output.runner
        sizes = runner.plan.sizes
        parts = table.split(sizes.block_rows if self.is_slow else sizes.part_rows)
        steps = self.side_steps(table, folder)
        if self._writes_in_place(runner):
            run_steps("write", steps + self._range_steps(table, parts, folder), folder, runner)
            return
        writes = [
            Step(f"segment-{part.first_row}", partial(self._write_segment, folder, part), part.rows)
            for part in parts
        ]
        results = run_steps("write", writes + steps, folder, runner)[: len(writes)]
        join = partial(self._join, folder, table, [w for done in results for w in done.written])
        run_steps("assemble", [Step("assembled", join)], folder, runner)

    def _writes_in_place(self, runner: Runner) -> bool:
        """Not from several machines: NFS clients overwrite each other's share of a page."""
        is_known = not self.is_gzipped and self.exact_size(1, 1, 1) is not None
        return is_known and self.location.is_local and not runner.is_cluster

    def _range_steps(self, table: Table, parts: list[Table], folder: Location) -> list[Step]:
        header = self.header(table.rows, table.dim)
        lengths = (self.exact_size(part.rows, part.dim, part.word_bytes) or 0 for part in parts)
        offsets = list(accumulate(lengths, initial=len(header)))
        (folder / self.output).path.touch()
        with open((folder / self.output).url, "r+b") as file:
            file.write(header)
            system.resize(file, offsets[-1])
        return [
            Step(f"range-{part.first_row}", partial(self._write_range, folder, part, at), part.rows)
            for part, at in zip(parts, offsets, strict=False)
        ]

    def _packed(self, data: Any) -> Any:
        # Each buffer is a gzip member of its own; readers take the members as one stream.
        packs = self.is_gzipped and len(data)
        return igzip.compress(data, compresslevel=2, mtime=0) if packs else data

    def _write_blocks(self, part: Table, file: Any, name: str, offset: int = 0) -> Done:
        hashing, written = HashingWriter(file, offset), []
        for block in self.blocks(part):
            for data in self.encode(block):
                hashing.write(self._packed(data))
            written.append(hashing.cut(name))
            if name == self.output:
                write_behind(file)
        return Done(written)

    def _write_range(self, folder: Location, part: Table, offset: int) -> Done:
        with open((folder / self.output).url, "r+b") as file:
            file.seek(offset)
            return self._write_blocks(part, file, self.output, offset)

    def _write_segment(self, folder: Location, part: Table) -> Done:
        name = f"segment-{part.first_row}"
        with (folder / name).create() as file:
            return self._write_blocks(part, file, name)

    def _join(self, folder: Location, table: Table, segments: list[HashedRange]) -> Done:
        def each_segment() -> Iterator[Any]:
            for segment in interruptible(segments):
                yield segment.read(folder)
                if folder.is_local:
                    write_behind(file)

        size = sum(segment.length for segment in segments)
        with (folder / self.output).create(expected_size=size) as file:
            self.join(hashing := HashingWriter(file), table, each_segment())
        return Done([hashing.cut(self.output)])
