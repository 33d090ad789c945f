"""Our Zarr store. Each task owns whole chunks, and one joins the vocabulary."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from abtt.engine.overlap import fetched, overlapped
from abtt.engine.plan import rows_for_words
from abtt.engine.runner import Runner
from abtt.engine.steps import Step, run_steps
from abtt.engine.weights import Weighting
from abtt.formats.sink import Output, Sink
from abtt.formats.zarr import chunks as writer
from abtt.formats.zarr import vocabulary
from abtt.formats.zarr.destination import StoreDestination
from abtt.maths.value_types import FLOAT32, ValueType
from abtt.storage.checkpoint import Done, write_file
from abtt.storage.digest import HashedRange
from abtt.storage.location import Location
from abtt.storage.together import together
from abtt.store.manifest import MOMENTS, TRANSFORM, VOCABULARY, ChunkEntry, Manifest
from abtt.store.npz import moments_to_bytes, transform_to_bytes
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_FEW_CHUNKS, _FEW_BYTES = 400, 64 << 20  # of words: less than a second's work for one task
_CHUNKS_PER_WORDS_STEP = 64


class ZarrStore(Sink):
    format, suffix = "zarr", ".zarr"
    published_as = StoreDestination

    def holds(self, value_type: ValueType) -> bool:
        return not value_type.is_packed

    @property
    def keeps_moments(self) -> bool:
        """With another type they would not be those of the stored values."""
        return self.value_type == FLOAT32

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        """Words that are encoded apart are on disk twice, until the job ends."""
        is_small = _has_few_words(rows, runner.plan.sizes.block_rows, other_bytes)
        return super().disk_bytes(rows, dim, other_bytes * (1 if is_small else 2), runner)

    def write(self, output: Output) -> Manifest:
        table, folder, sizes = output.table, output.folder, output.runner.plan.sizes
        # A chunk's words are held together, and only now is their length known for any source.
        fitting = rows_for_words(sizes.block_rows, table.word_bytes // table.rows)
        chunk_rows, values = min(self.chunk_rows or fitting, table.rows), self.value_type
        extras, files = self._extras(output), dict[str, str]()

        def write_small_files() -> None:
            small = extras | writer.zarr_metadata(table.rows, table.dim, chunk_rows, values)
            written = together(
                lambda n: write_file(folder, f"{self.output}/{n}", small[n]), [*small]
            )
            files.update(zip(small, (file.digest for file in written), strict=True))

        (folder / f"{self.output}/vectors/c").make_dir()
        # The vocabulary goes first, so that it is joined while the chunks are written.
        steps = [self._vocabulary_step(output, chunk_rows)]
        # Threads have a spare one for the time that a task waits for storage. A worker has none.
        overlaps = output.runner.is_cluster
        for rows, part in _cut(table, sizes.split_rows):
            work = partial(self._write_chunks, folder, part, rows, chunk_rows, overlaps)
            steps.append(Step(f"chunks-{rows.start}", work, len(rows)))
        words, *parts = run_steps("write", steps, folder, output.runner, write_small_files)

        hashes = (chunk.digest for done in parts for chunk in done.written)
        chunks = [ChunkEntry(h, *entry) for h, entry in zip(hashes, words.chunks, strict=True)]
        files[VOCABULARY] = words.written[0].digest
        return Manifest(table.rows, table.dim, values.name, chunk_rows, chunks, files, {})

    def _extras(self, output: Output) -> dict[str, bytes]:
        maps = output.table.maps
        extras = {TRANSFORM: transform_to_bytes(maps[0])} if len(maps) == 1 else {}
        if output.moments:
            for weighting in (Weighting(), Weighting(by_rank=True)):
                extras[MOMENTS[weighting.kind]] = moments_to_bytes(output.moments(weighting))
        return extras

    def _write_chunks(
        self, folder: Location, part: Table, rows: range, chunk_rows: int, overlaps: bool
    ) -> Done:
        inside = (
            block.slice(max(0, rows.start - block.first_row), rows.stop - block.first_row)
            for block in self.blocks(part)
        )
        write = partial(writer.write_chunk, folder, self.output, chunk_rows)
        return Done(list(overlapped(write, writer.in_chunks(inside, chunk_rows), int(overlaps))))

    def _vocabulary_step(self, output: Output, chunk_rows: int) -> Step:
        """One task must hash the whole file. For a long table, many others encode it first."""
        table, folder = output.table, output.folder
        groups: vocabulary.Encoder
        if is_small := _has_few_words(table.rows, chunk_rows, table.word_bytes):
            groups = partial(self._encode_words, folder, table, range(table.rows), chunk_rows)
        else:
            steps = []
            for rows, part in _cut(table, _CHUNKS_PER_WORDS_STEP * chunk_rows):
                name = f"words-{rows.start}"
                own = partial(self._encode_words, folder, part, rows, chunk_rows)
                steps.append(Step(name, partial(vocabulary.save, folder, name, own), len(rows)))
            saved = run_steps("words", steps, folder, output.runner)
            groups = partial(_load_words, folder, [each for done in saved for each in done.written])
        name = f"{self.output}/{VOCABULARY}"
        work = partial(vocabulary.write, folder, name, groups, table.word_bytes)
        return Step("vocabulary", work, result=vocabulary.JoinedWords, is_small=is_small)

    def _encode_words(
        self, folder: Location, part: Table, rows: range, chunk_rows: int
    ) -> Iterator[vocabulary.EncodedWords]:
        def words_of(block: Table) -> Words:
            [words], first = self.words(block), block.first_row
            return words[max(0, rows.start - first) : rows.stop - first]

        largest = max(stored.word_bytes for stored in part.stored)
        return vocabulary.encode(fetched(words_of, part.each_block(), folder, largest), chunk_rows)


def _has_few_words(rows: int, chunk_rows: int, word_bytes: int) -> bool:
    return rows <= _FEW_CHUNKS * chunk_rows and word_bytes <= _FEW_BYTES


def _cut(table: Table, size: int) -> Iterator[tuple[range, Table]]:
    """Runs of so many rows, each with the blocks that hold it."""
    for start in range(0, table.rows, size):
        rows = range(start, min(start + size, table.rows))
        yield rows, table.covering(rows.start, rows.stop)


def _load_words(folder: Location, batches: list[HashedRange]) -> Iterable[vocabulary.EncodedWords]:
    largest = max(batch.length for batch in batches)
    return chain.from_iterable(fetched(partial(vocabulary.load, folder), batches, folder, largest))
