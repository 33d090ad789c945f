"""Our Zarr store. Each task owns whole chunks, and one writes the vocabulary."""

from dataclasses import dataclass, replace
from functools import partial

from abtt.files.location import Location
from abtt.passes.plan import rows_for_words
from abtt.passes.steps import Step, run_steps
from abtt.passes.weights import Weighting
from abtt.sinks.sink import Output, Seal, Sink
from abtt.store import writer
from abtt.store.checkpoint import Done, write_file
from abtt.store.commit import Destination, StoreDestination
from abtt.store.manifest import MANIFEST, MOMENTS, TRANSFORM, VOCABULARY, ChunkEntry, Manifest
from abtt.store.npz import moments_to_bytes, transform_to_bytes
from abtt.table import word_arrays
from abtt.table.table import Table


@dataclass(frozen=True)
class _Vocabulary(Done):
    chunks: list[tuple[str, int]]  # the hash of each chunk's words, and their bytes


class ZarrStore(Sink):
    format, suffix = "zarr", ".zarr"
    keeps_transform = True

    @property
    def destination(self) -> Destination:
        return StoreDestination(self.location)

    @property
    def keeps_moments(self) -> bool:
        """With float16 they would not be those of the stored values."""
        return self.dtype == "float32"

    def write(self, output: Output) -> Seal:
        table, folder, sizes = output.table, output.folder, output.runner.plan.sizes
        # A chunk's words are held together, and only now is their length known for any source.
        fitting = rows_for_words(sizes.block_rows, table.word_bytes // table.rows)
        chunk_rows, dtype = min(self.options.chunk_rows or fitting, table.rows), self.dtype
        small = self._extras(output) | writer.zarr_metadata(
            table.rows, table.dim, chunk_rows, dtype
        )
        (folder / f"{self.output}/vectors/c").make_dir()
        write_words = partial(self._write_words, folder, table, chunk_rows)
        steps = [Step("vocabulary", write_words, result=_Vocabulary)]
        for start in range(0, table.rows, sizes.part_rows):
            rows = range(start, min(start + sizes.part_rows, table.rows))
            part = table.covering(rows.start, rows.stop)
            work = partial(self._write_chunks, folder, part, rows, chunk_rows)
            steps.append(Step(f"chunks-{start}", work, len(rows)))
        words, *parts = run_steps("write", steps, folder, output.runner)

        hashes = (chunk.digest for done in parts for chunk in done.written)
        chunks = [ChunkEntry(h, *entry) for h, entry in zip(hashes, words.chunks, strict=True)]
        files = {
            n: write_file(folder, f"{self.output}/{n}", data).digest for n, data in small.items()
        }
        files[VOCABULARY] = words.written[0].digest
        manifest = Manifest(table.rows, table.dim, dtype, chunk_rows, chunks, files, {})
        return lambda record: write_file(
            folder, f"{self.output}/{MANIFEST}", replace(manifest, provenance=record).to_bytes()
        )

    def _extras(self, output: Output) -> dict[str, bytes]:
        maps = output.table.maps
        extras = {TRANSFORM: transform_to_bytes(maps[0])} if len(maps) == 1 else {}
        if output.moments:
            for weighting in (Weighting(), Weighting(by_rank=True)):
                extras[MOMENTS[weighting.kind]] = moments_to_bytes(output.moments(weighting))
        return extras

    def _write_chunks(self, folder: Location, part: Table, rows: range, chunk_rows: int) -> Done:
        inside = (
            block.slice(max(0, rows.start - block.first_row), rows.stop - block.first_row)
            for block in self.blocks(part)
        )
        return Done(writer.write_chunks(folder, self.output, inside, chunk_rows))

    def _write_words(self, folder: Location, table: Table, chunk_rows: int) -> _Vocabulary:
        utf8, name = all(map(word_arrays.is_utf8, self.words(table))), f"{self.output}/{VOCABULARY}"
        file, chunks = writer.write_vocabulary(folder, name, self.words(table), chunk_rows, utf8)
        return _Vocabulary([file], chunks)
