"""A folder of Parquet parts. Each task reads its own parts of the source, and writes theirs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import TYPE_CHECKING

from abtt.engine.reparsing import cut_between_files
from abtt.engine.steps import Step, run_steps
from abtt.formats.sink import Output, Sink
from abtt.publish.dataset import DatasetDestination, PartEntry
from abtt.storage.checkpoint import Done
from abtt.storage.digest import HashedRange, HashingWriter
from abtt.storage.disk import write_behind
from abtt.storage.location import Location
from abtt.table.block import Block
from abtt.table.request import Needs
from abtt.table.table import Table

if TYPE_CHECKING:
    from abtt.formats.parquet.rows import ParquetRows


@dataclass(frozen=True)
class _Parts(Done):
    counts: list[tuple[int, int]]  # each file's rows, and null vectors


class ParquetDataset(Sink):
    format = "parquet-dataset"
    suffix = "/"
    can_keep_columns = can_update = True
    published_as = DatasetDestination

    @property
    def needs(self) -> Needs:
        return replace(super().needs, keeps_files=True)

    def write(self, output: Output) -> dict[str, PartEntry]:
        from abtt.formats.parquet.rows import ParquetRows  # brings in Arrow's Parquet and kernels

        return self.write_rows(output, ParquetRows.of(self, output))

    def write_rows(self, output: Output, rows: "ParquetRows") -> dict[str, PartEntry]:
        from abtt.formats.parquet.rows import warn_of_row_groups

        table, folder = output.table, output.folder
        mirrors = cut_between_files(table)
        parts = mirrors or table.split(output.runner.plan.sizes.split_rows)
        warn_of_row_groups(parts, output, are_mirrors=bool(mirrors))
        (folder / self.output).make_dir()
        steps = []
        for number, part in enumerate(parts):
            name = None if mirrors else f"part-{number:0{max(5, len(str(len(parts))))}}.parquet"
            work = partial(self._write_parts, folder, rows, part, name)
            steps.append(Step(f"parts-{number}", work, part.rows, _Parts))
        sources = (
            {f.name: (f.stamp, n) for f, n in output.reading.row_files} if output.reading else {}
        )
        entries = {}
        for done in run_steps("write", steps, folder, output.runner):
            for file, (count, nulls) in zip(done.written, done.counts, strict=True):
                path = file.name.removeprefix(f"{self.output}/")
                stamp, read = sources[path] if mirrors else (None, count)
                own = output.reading.schema_ids.get(path) if mirrors and output.reading else None
                entries[path] = PartEntry(
                    count,
                    file.length,
                    file.digest,
                    source=stamp,
                    dropped=read - count,
                    nulls=nulls,
                    own_schema=own,
                    given_schema=own and rows.whole.given_id(own),
                )
        return entries

    def _write_parts(
        self, folder: Location, rows: "ParquetRows", part: Table, name: str | None
    ) -> _Parts:
        """With no name, each of the source's files gives one of its own name."""
        done = _Parts([], [])
        for path, blocks in groupby(self.blocks(part), lambda block: name or block.file):
            written, counts = _write_file(
                folder, f"{self.output}/{path}", rows, blocks, mirrors=not name
            )
            done.written.append(written)
            done.counts.append(counts)
        return done


def _write_file(
    folder: Location, name: str, rows: "ParquetRows", blocks: Iterator[Block], mirrors: bool
) -> tuple[HashedRange, tuple[int, int]]:
    first, counts = next(blocks), []
    own = first.columns.schema if mirrors and first.columns is not None else None
    schema = rows.schema_for(
        rows.whole.one_schema() if own is None else rows.whole.part_schema(own)
    )
    first_bytes = first.vectors.nbytes
    blocks = chain(iter([first]), blocks)
    del first  # or it would be held until the file is done

    def counted() -> Iterator[Block]:
        for block in blocks:
            yield block
            counts.append((len(block), block.null_count))
            if folder.is_local:
                write_behind(file)

    (folder / name).parent.make_dir()
    with (folder / name).create(staging=folder) as file:
        rows.write(hashing := HashingWriter(file), schema, counted(), first_bytes)
        if folder.is_local:
            write_behind(file)
    count, nulls = map(sum, zip(*counts, strict=True))
    return hashing.cut(name), (count, nulls)
