"""A single file: a header, the bytes of each block, and a trailer."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar

from isal import igzip

from abtt.files import system
from abtt.files.checkpoint import Done
from abtt.files.digest import HashingWriter
from abtt.files.disk import write_behind
from abtt.files.location import Location
from abtt.passes.appending import Appender, Encoded, write_encoded
from abtt.passes.runner import Runner, interruptible
from abtt.passes.steps import Step, run_steps
from abtt.publish.commit import Destination, FileDestination
from abtt.sinks.sink import Output, Sink
from abtt.table.block import Block
from abtt.table.table import Table


class FileSink(Sink):
    """On one machine, tasks write into the file. Otherwise they write segments that one joins."""

    is_slow: ClassVar[bool] = False  # a block takes as long to encode as a part usually does

    @property
    def destination(self) -> Destination:
        return FileDestination(self.location)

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

    def side_steps(self, table: Table, folder: Location) -> list[Step]:
        """Steps for the files that go beside this one."""
        return []

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        return self.copies(runner) * super().disk_bytes(rows, dim, other_bytes, runner)

    def copies(self, runner: Runner) -> int:
        """How many times the rows are on disk at once."""
        return 1 if self._writes_in_place(runner) else 2

    def write(self, output: Output) -> None:
        table, sizes = output.table, output.runner.plan.sizes
        parts = table.split(sizes.block_rows if self.is_slow else sizes.part_rows)
        header = self._packed(self.header(table.rows, table.dim))
        if not self._writes_in_place(output.runner):
            self._write_segments(output, header, parts)
            return
        (output.folder / self.output).path.touch()
        with open((output.folder / self.output).url, "r+b") as file:
            file.write(header)
        if self.is_gzipped or self.exact_size(1, 1, 1) is None:
            self._append(output, len(header), parts)
        else:
            self._write_ranges(output, len(header), parts)

    def _writes_in_place(self, runner: Runner) -> bool:
        """Not from several machines: NFS clients overwrite each other's share of a page."""
        return self.location.is_local and not runner.is_cluster

    def _packed(self, data: Any) -> Any:
        # Each buffer is a gzip member of its own; readers take the members as one stream.
        packs = self.is_gzipped and len(data)
        return igzip.compress(data, compresslevel=2, mtime=0) if packs else data

    def _encoded(self, table: Table) -> Iterator[tuple[Iterable[Any], bytes]]:
        for buffers, note in map(self.encode_with_note, self.blocks(table)):
            yield map(self._packed, buffers), note

    def _packed_trailer(self, start: int, parts: list[Encoded]) -> Any:
        offsets = accumulate((w.length for part in parts for w in part.written), initial=start)
        notes = (note for part in parts for note in part.notes)
        return self._packed(self.trailer(zip(offsets, notes, strict=False)))

    def _write_ranges(self, output: Output, start: int, parts: list[Table]) -> None:
        folder = output.folder
        lengths = (self.exact_size(part.rows, part.dim, part.word_bytes) or 0 for part in parts)
        offsets = list(accumulate(lengths, initial=start))
        with open((folder / self.output).url, "r+b") as file:
            system.resize(file, offsets[-1])
        steps = [
            Step(f"range-{part.first_row}", partial(self._write_range, folder, part, at), part.rows)
            for part, at in zip(parts, offsets, strict=False)
        ]
        run_steps("write", self.side_steps(output.table, folder) + steps, folder, output.runner)

    def _write_range(self, folder: Location, part: Table, offset: int) -> Done:
        with open((folder / self.output).url, "r+b") as file:
            file.seek(offset)
            out, written = HashingWriter(file, offset), []
            for encoded in self._encoded(part):
                written += write_encoded(out, self.output, [encoded]).written
                write_behind(file)
        return Done(written)

    def _append(self, output: Output, start: int, parts: list[Table]) -> None:
        folder, runner = output.folder, output.runner
        done = Appender(folder, self.output, start, self._encoded).append(parts, runner)
        if side_steps := self.side_steps(output.table, folder):
            run_steps("write", side_steps, folder, runner)
        # Never reused: a part that was written again may have moved the file's end.
        end = start + sum(written.length for part in done for written in part.written)
        with runner.monitor.stage("assemble"), open((folder / self.output).url, "r+b") as file:
            file.seek(end)
            file.write(self._packed_trailer(start, done))
            system.resize(file, file.tell())
        runner.monitor.count_task("assemble", reused=False)

    def _write_segments(self, output: Output, header: bytes, parts: list[Table]) -> None:
        folder, runner, steps = output.folder, output.runner, []
        for part in parts:
            name = f"segment-{part.first_row}"
            work = partial(self._write_segment, folder, name, part)
            steps.append(Step(name, work, part.rows, Encoded))
        done = run_steps("write", steps + self.side_steps(output.table, folder), folder, runner)
        join = partial(self._join, folder, header, done[: len(steps)])
        run_steps("assemble", [Step("assembled", join)], folder, runner)

    def _write_segment(self, folder: Location, name: str, part: Table) -> Encoded:
        with (folder / name).create() as file:
            return write_encoded(HashingWriter(file), name, self._encoded(part))

    def _join(self, folder: Location, header: bytes, parts: list[Encoded]) -> Done:
        segments = [written for part in parts for written in part.written]
        size = sum(segment.length for segment in segments)
        with (folder / self.output).create(expected_size=size) as file:
            (out := HashingWriter(file)).write(header)
            for segment in interruptible(segments):
                out.write(segment.read(folder))
                if folder.is_local:
                    write_behind(file)
            out.write(self._packed_trailer(len(header), parts))
        return Done([out.cut(self.output)])
