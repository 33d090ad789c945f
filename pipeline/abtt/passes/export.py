"""The second pass: write a table, mapped as it is read, into the job's folder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from abtt.files.digest import HashedRange, HashingWriter
from abtt.files.disk import write_behind
from abtt.files.location import Location
from abtt.formats.side.vocabulary import SIDECAR_SUFFIX
from abtt.passes.runner import Runner, interruptible
from abtt.sinks.writing import Encoding
from abtt.store import writer
from abtt.store.checkpoint import Done, checkpointed, write_file
from abtt.store.manifest import VOCABULARY, ChunkEntry, Manifest
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.table import Table
from abtt.table.word_arrays import Words

OUTPUT = "output"


@dataclass(frozen=True)
class _Output:
    folder: Location
    encoding: Encoding

    def blocks(self, table: Table) -> Iterator[Block]:
        return map(self.encoding.prepare, interruptible(table.blocks()))

    def words(self, table: Table) -> Iterator[Words]:
        return (self.encoding.prepare_words(*group) for group in interruptible(table.word_groups()))


@dataclass(frozen=True)
class _Step:
    name: str
    work: Callable[[], Done]
    rows: int = 0


def _perform(folder: Location, step: _Step) -> Done:
    return checkpointed(folder, step.name, step.work)


def _run(steps: list[_Step], out: _Output, runner: Runner, stage: str = "write") -> list[Done]:
    with runner.monitor.stage(stage, sum(step.rows for step in steps) or None) as advance:

        def on_result(index: int, done: Done) -> None:
            advance(steps[index].rows)
            runner.monitor.count_task(stage, done.reused)

        return runner.map(stage, partial(_perform, out.folder), steps, on_result)


def _write_chunks(out: _Output, part: Table, start: int, stop: int, chunk_rows: int) -> Done:
    inside = (b.slice(max(0, start - b.first_row), stop - b.first_row) for b in out.blocks(part))
    return Done(writer.write_chunks(out.folder, OUTPUT, inside, chunk_rows))


def _write_vocabulary(out: _Output, table: Table, chunk_rows: int) -> Done:
    utf8 = all(map(word_arrays.is_utf8, out.words(table)))
    name = f"{OUTPUT}/{VOCABULARY}"
    span, entries = writer.write_vocabulary(out.folder, name, out.words(table), chunk_rows, utf8)
    return Done([span], entries)


def export_store(
    table: Table, encoding: Encoding, extras: dict[str, bytes], folder: Location, runner: Runner
) -> Manifest:
    """Write all but the manifest, which is returned without its provenance."""
    out, sizes = _Output(folder, encoding), runner.plan.sizes
    chunk_rows = min(sizes.block_rows, table.rows)
    (folder / f"{OUTPUT}/vectors/c").make_dir()
    steps = [_Step("vocabulary", partial(_write_vocabulary, out, table, chunk_rows))]
    for start in range(0, table.rows, sizes.part_rows):
        stop = min(start + sizes.part_rows, table.rows)
        work = partial(_write_chunks, out, table.covering(start, stop), start, stop, chunk_rows)
        steps.append(_Step(f"chunks-{start}", work, stop - start))
    vocabulary, *parts = _run(steps, out, runner)

    spans = (span for done in parts for span in done.spans)
    chunks = [
        ChunkEntry(span.digest, *words) for span, words in zip(spans, vocabulary.facts, strict=True)
    ]
    small = extras | writer.zarr_metadata(table.rows, table.dim, chunk_rows, encoding.dtype)
    files = {
        name: write_file(folder, f"{OUTPUT}/{name}", data).digest for name, data in small.items()
    }
    files[VOCABULARY] = vocabulary.spans[0].digest
    return Manifest(table.rows, table.dim, encoding.dtype, chunk_rows, chunks, files, {})


def _encode(out: _Output, part: Table, file: Any, name: str, offset: int = 0) -> Done:
    """A span for each block."""
    hashing, spans = HashingWriter(file, offset), []
    for block in out.blocks(part):
        for data in out.encoding.encode(block):
            hashing.write(data)
        spans.append(hashing.span(name))
        if name == OUTPUT:
            write_behind(file)
    return Done(spans)


def _write_in_place(out: _Output, part: Table, offset: int) -> Done:
    with open((out.folder / OUTPUT).url, "r+b") as file:
        file.seek(offset)
        return _encode(out, part, file, OUTPUT, offset)


def _write_piece(out: _Output, part: Table) -> Done:
    name = f"piece-{part.first_row}"
    with (out.folder / name).create() as file:
        return _encode(out, part, file, name)


def _write_sidecar(out: _Output, table: Table) -> Done:
    name = OUTPUT + SIDECAR_SUFFIX
    with (out.folder / name).create() as file:
        hashing = HashingWriter(file)
        for words in out.words(table):
            hashing.write(b"\n".join([*words.to_pylist(), b""]))
    return Done([hashing.span(name)])


def _assemble(out: _Output, table: Table, spans: list[HashedRange]) -> Done:
    encoding = out.encoding
    pieces = (span.read(out.folder) for span in interruptible(spans))
    with (out.folder / OUTPUT).create() as file:
        hashing = HashingWriter(file)
        if encoding.format == "parquet":
            from abtt.formats.tabular import parquet

            rows = (np.frombuffer(data, encoding.dtype).reshape(-1, table.dim) for data in pieces)
            blocks = map(Block, out.words(table), rows)
            utf8 = all(map(word_arrays.is_utf8, out.words(table)))
            parquet.write(hashing, blocks, table.dim, encoding.dtype, utf8)
        else:
            hashing.write(encoding.header(table.rows, table.dim))
            for data in pieces:
                hashing.write(data)
                if out.folder.is_local:
                    write_behind(file)
    return Done([hashing.span(OUTPUT)])


def writes_in_place(encoding: Encoding, folder: Location, runner: Runner) -> bool:
    """Not from several machines: NFS clients overwrite each other's share of a page."""
    return folder.is_local and not runner.is_cluster and encoding.exact_size(1, 1, 1) is not None


def export_file(table: Table, encoding: Encoding, folder: Location, runner: Runner) -> None:
    out, sizes = _Output(folder, encoding), runner.plan.sizes
    # A block of text takes as long as a part of binary; longer tasks would leave cores idle.
    parts = table.split(sizes.block_rows if encoding.is_text else sizes.part_rows)
    steps = [_Step("sidecar", partial(_write_sidecar, out, table))] if encoding.has_sidecar else []
    if writes_in_place(encoding, folder, runner):
        header = encoding.header(table.rows, table.dim)
        lengths = (encoding.exact_size(part.rows, part.dim, part.word_bytes) or 0 for part in parts)
        offsets = list(accumulate(lengths, initial=len(header)))
        (folder / OUTPUT).path.touch()
        with open((folder / OUTPUT).url, "r+b") as file:
            file.write(header)
            file.truncate(offsets[-1])
        for part, offset in zip(parts, offsets, strict=False):
            work = partial(_write_in_place, out, part, offset)
            steps.append(_Step(f"range-{part.first_row}", work, part.rows))
        _run(steps, out, runner)
        return
    pieces = [_Step(f"piece-{p.first_row}", partial(_write_piece, out, p), p.rows) for p in parts]
    written = _run(pieces + steps, out, runner)[: len(pieces)]
    spans = [span for done in written for span in done.spans]
    _run([_Step("assembled", partial(_assemble, out, table, spans))], out, runner, "assemble")
