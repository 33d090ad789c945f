"""Finds repeated words from their 64-bit hashes, a slice of the hash range at a time."""

from collections.abc import Iterable
from functools import partial
from itertools import accumulate

import numpy as np

from abtt.engine.ingest import Ingested
from abtt.engine.overlap import fetched
from abtt.engine.runner import Runner
from abtt.engine.staging import StagedBlock
from abtt.engine.statistics import Statistic
from abtt.errors import quoted
from abtt.storage.digest import HashedRange
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.reading import Reading

_HASHES_PER_TASK = 1 << 21
# Every slice reads all the hashes, so the cost grows with the square of the rows.
MAX_CHECKED_ROWS = 50_000_000


class WordHashes(Statistic[np.ndarray]):
    """Sorted within each split. `warn_of_duplicates` reads them from the splits' files."""

    name = key = "hashes"
    is_large = True

    def chunk(self, block: Block) -> np.ndarray:
        return word_arrays.hashes(block.words)

    def combine(self, summaries: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty(0, np.uint64), *summaries])

    def finalize(self, so_far: np.ndarray) -> np.ndarray:
        return np.sort(so_far)

    def suits_first_pass(self, reading: Reading, reparses: bool) -> bool:
        return reading.has_words and not reparses

    def dump(self, summary: np.ndarray) -> list[np.ndarray]:
        return [summary]

    def load(self, data: np.ndarray) -> np.ndarray:
        return data.view(np.uint64)


def _repeats(
    folder: Location, files: list[HashedRange], bounds: tuple[int, int]
) -> tuple[int, int, int]:
    """How many hashes in the range are repeats, and the first split and hash to have one."""
    low, high = (np.uint64(bound) for bound in bounds)
    found = []
    for data in fetched(lambda file: file.read(folder), files, folder, files[0].length):
        hashes = WordHashes().load(data)
        found.append(hashes[hashes.searchsorted(low) : hashes.searchsorted(high, "right")].copy())
    every = np.concatenate(found)
    every.sort()
    repeated = every[1:][every[1:] == every[:-1]]
    if not len(repeated):
        return 0, len(files), 0
    shared = ((split, np.intersect1d(hashes, repeated)) for split, hashes in enumerate(found))
    return next((len(repeated), split, int(both[0])) for split, both in shared if len(both))


def warn_of_duplicates(ingested: Ingested, runner: Runner, may_be_texts: bool) -> None:
    if not ingested.took(WordHashes()):
        return
    splits, settings = ingested.splits, ingested.settings
    totals = list(accumulate(split.rows for split in splits))
    checked = max(1, sum(total <= MAX_CHECKED_ROWS for total in totals))
    slices = -(-totals[checked - 1] // _HASHES_PER_TASK) or 1
    ranges = [(2**64 * i // slices, 2**64 * (i + 1) // slices - 1) for i in range(slices)]
    files = [split.large[WordHashes.key] for split in splits[:checked]]
    results = runner.map("duplicates", partial(_repeats, settings.folder, files), ranges)
    if not (count := sum(result[0] for result in results)):
        return
    _, split, wanted = min(results, key=lambda result: result[1])
    example = next(
        words[int(row)].as_py()
        for words in (StagedBlock(settings, block).words() for block in splits[split].blocks)
        for row in np.flatnonzero(word_arrays.hashes(words) == np.uint64(wanted))
    )
    if may_be_texts and len(example.split()) != 1:  # documents are not looked up by their text
        return
    scope = "" if checked == len(splits) else f" in its first {totals[checked - 1]:,} rows"
    runner.monitor.warn(
        f"{settings.source} has {count:,} duplicate word(s){scope}, such as {quoted(example)}; "
        "every row is kept, and look-up finds the first"
    )
