"""The kinds of opened source. Each tells what a plan needs to know, and how it is loaded."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from abtt.engine.duplicates import WordHashes, warn_of_duplicates
from abtt.engine.ingest import Ingested, ingest
from abtt.engine.lengths import Census, census_of, table_census
from abtt.engine.moments import WeightedMoments
from abtt.engine.plan import Workload
from abtt.engine.runner import Runner
from abtt.engine.statistics import Statistic, scan
from abtt.engine.weights import NO_WORDS, Weighting, why_not_by_frequency
from abtt.errors import UsageError
from abtt.maths.lengths import Lengths
from abtt.maths.moments import Moments
from abtt.publish.destination import Record
from abtt.sources.results import record_at
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.store.manifest import MANIFEST
from abtt.store.reader import Store
from abtt.table.keys import SAMPLE_KEYS, are_words
from abtt.table.limits import check_shape
from abtt.table.reading import COPIES_OF_A_BLOCK, Reading
from abtt.table.request import Request
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_LEAST_OTHER_BYTES = 12  # of a row, beside its vector
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Loaded:
    """A source whose rows are counted and checked, and what can be asked of them."""

    source: "Source"
    table: Table
    runner: Runner
    folder: Location | None = None  # for the work that a later run can resume
    ingested: Ingested | None = None  # if it had a first pass

    @property
    def rows(self) -> int:
        return self.table.rows

    @property
    def whole_table(self) -> Table:
        """With the columns that are kept."""
        return self.ingested.table(with_columns=True) if self.ingested else self.table

    def some_rows(self) -> np.ndarray:
        middle = len(self.table.stored) // 2
        return next(self.table.cut(middle, middle + 1).blocks()).vectors

    def known(self, statistic: Statistic[T]) -> T | None:
        """The summary, if the first pass took it."""
        if self.ingested and self.ingested.took(statistic):
            return self.ingested.summary(statistic, self.runner)
        return None

    def summary(self, statistic: Statistic[T], rows: int | None = None) -> T:
        """That, or else from a pass of its own, which reads only the first `rows`."""
        known = self.known(statistic)
        if known is not None:
            return known
        return scan(statistic, self.table.head(rows or self.rows), self.runner, self.folder)

    def moments(self, weighting: Weighting) -> Moments:
        own = self.source.reading and self.source.reading.own_rows
        if own and own < self.rows:
            last = weighting.rows_before + own  # a row counts once, however many words it has
            weighting = replace(weighting, fit_rows=min(last, weighting.fit_rows or last))
        moments = self.source.stored_moments(weighting)
        if not moments:
            wanted = weighting.fit_rows and max(1, weighting.fit_rows - weighting.rows_before)
            moments = self.summary(WeightedMoments(self.table.dim, weighting), wanted)
        if weighting.counts:
            rows, monitor = min(self.rows, weighting.fit_rows or self.rows), self.runner.monitor
            tell = monitor.warn if 4 * moments.rows < rows else monitor.note
            tell(f"the counts cover {moments.rows:,} of {rows:,} words; the others get no weight")
        return moments

    def census(self, lengths: Lengths | None) -> Census:
        if lengths and lengths.kind == "counts" and not self.source.has_words:
            raise UsageError(
                f"lengths by counts need words, and {self.source.name} has none",
                "Give --word-column or --vocab.",
            )
        return table_census(self.table, lengths, self.runner)

    def why_not_by_frequency(self) -> str | None:
        """If its rows plainly do not have the most frequent words first."""
        if not (self.source.holds_words and self.source.has_words):
            return NO_WORDS
        stored = self.table.stored
        return why_not_by_frequency(stored[0].words(), stored[len(stored) // 2].words())


class Source(ABC):
    """Opening it read no more than a header."""

    dim: int
    rows: int  # which may be an estimate
    name = "the table"
    format = "store"
    place: Location | None = None
    reading: Reading | None = None
    left_out: tuple[str, ...] = ()  # its columns that the blocks will not carry

    @property
    def address(self) -> str | None:
        """What a command can name it by, with no secret. A table in memory has none."""
        return None if self.name == Source.name else self.name

    @property
    def has_words(self) -> bool:
        return not self.reading or self.reading.has_words

    @cached_property
    def holds_words(self) -> bool:
        """If not, it holds documents."""
        return bool(self.reading and self.reading.holds_words)

    def other_bytes(self, rows: int) -> int:
        """About what so many rows hold beside their vectors."""
        return _LEAST_OTHER_BYTES * rows

    def record(self) -> Record | None:
        """Of the run that wrote it, if that was one of ours."""
        place = self.place
        return record_at(place) if place and not (place.is_http or place.is_hub_model) else None

    def stored_moments(self, weighting: Weighting) -> Moments | None:
        return None

    def without_further_words(self) -> "Source":
        """Those that only repeat a row, as spaCy's keys do."""
        return self

    def workload(self, takes_moments: bool) -> Workload:
        return Workload(self.dim)

    def staged_bytes(self, rows: int, runner: Runner) -> int:
        """About what `load` leaves in its folder."""
        return 0

    @abstractmethod
    def load(self, folder: Location | None, runner: Runner, taken: Sequence[Statistic]) -> Loaded:
        """A kind that reads its rows here takes those statistics in passing."""


class OpenTable(ABC):
    """A table that a program holds, and can give to a job."""

    _read_from: tuple[Location, ...] = ()  # no job on it may overwrite these

    @abstractmethod
    def _as_source(self, request: Request) -> Source: ...


class TableSource(Source):
    """It is already cut into blocks, and so needs no first pass."""

    def __init__(self, table: Table, request: Request) -> None:
        self._stored, self._table = table.stored, table.head(request.limit or table.rows)
        self.dim, self.rows, self.left_out = table.dim, self._table.rows, table.left_out

    @cached_property
    def holds_words(self) -> bool:
        """A sorted vocabulary may start with numbers."""
        middle = self._stored[len(self._stored) // 2]
        samples = (block.words()[:SAMPLE_KEYS] for block in (self._stored[0], middle))
        return any(are_words(sample.to_pylist()) for sample in samples)

    def workload(self, takes_moments: bool) -> Workload:
        return Workload(self.dim, False, takes_moments, max(block.rows for block in self._stored))

    def load(self, folder: Location | None, runner: Runner, taken: Sequence[Statistic]) -> Loaded:
        runner.check_storage(folder, [self.place / MANIFEST] if self.place else [])
        return Loaded(self, self._table, runner, folder)


class StoreSource(TableSource):
    def __init__(self, store: Store, request: Request) -> None:
        super().__init__(store.table, request)
        self.name, self.place, self._store = str(store.location), store.location, store
        if recorded := store.manifest.provenance.get("holds"):
            self.holds_words = recorded == "words"

    def record(self) -> Record | None:
        return self._store.manifest.provenance

    def other_bytes(self, rows: int) -> int:
        return max(4 * rows + self._table.word_bytes, super().other_bytes(rows))

    def workload(self, takes_moments: bool) -> Workload:
        work = super().workload(takes_moments)
        words = max(block.word_bytes for block in self._stored)
        each = words // work.stored_block_rows
        return replace(work, task_overhead=COPIES_OF_A_BLOCK * words, word_bytes=each)

    def stored_moments(self, weighting: Weighting) -> Moments | None:
        shifted = weighting.by_rank and weighting.rows_before
        whole = self.rows == self._store.table.rows and weighting.fit_rows is None
        if shifted or not whole:
            return None
        return self._store.moments(weighting.kind, weighting.skips_zero_rows)


class ParsedSource(Source):
    """A format's reader gives its rows, in a first pass."""

    reading: Reading

    def __init__(
        self, reading: Reading, request: Request, place: Location | None = None, name: str = ""
    ) -> None:
        """`name` is for a source outside the program that has no `place`."""
        self.reading, self.place, self._request = reading, place, request
        self.name = name or str(place or self.name)
        self.format, self.dim, self.left_out = reading.format, reading.dim, reading.left_out
        self.rows = min(reading.estimated_rows, request.limit or reading.estimated_rows)

    def other_bytes(self, rows: int) -> int:
        told = self.reading.costs.other_bytes * rows // max(1, self.reading.estimated_rows)
        return max(told, super().other_bytes(rows))

    def without_further_words(self) -> Source:
        if not (own := self.reading.own_rows):
            return self
        request = replace(self._request, limit=min(own, self._request.limit or own))
        return ParsedSource(self.reading, request, self.place, self.name)

    def workload(self, takes_moments: bool) -> Workload:
        costs = self.reading.costs
        return Workload(
            self.dim,
            self.reading.access == "stream",
            takes_moments,
            task_overhead=costs.task_overhead,
            word_bytes=costs.word_bytes_per_row,
            other_bytes=costs.other_bytes_per_row,
            overhead_advice=costs.overhead_advice,
            held_copies=costs.held_copies,
            waits_for_storage=not costs.has_tiny_files,
        )

    def staged_bytes(self, rows: int, runner: Runner) -> int:
        reading, sizes = self.reading, runner.plan.sizes
        rereads = reading.reread is not None and reading.access != "stream"
        rows_per_split = sizes.block_rows // 2 if reading.access == "stream" else sizes.split_rows
        splits = 1 + rows // max(rows_per_split, self.dim)
        if reading.costs.knows_splits and not self._request.limit:
            splits = sum(1 for _ in reading.splits(sizes))
        moments = 8 * self.dim**2 * splits
        if reading.reparses and reading.access == "shared":
            return moments
        vector_bytes = 0 if rereads else 4 * self.dim
        return rows * (12 + vector_bytes) + self.other_bytes(rows) + moments

    def load(self, folder: Location | None, runner: Runner, taken: Sequence[Statistic]) -> Loaded:
        assert folder is not None
        reading, request = self.reading, self._request
        runner.check_storage(folder, reading.files if reading.access == "shared" else ())
        with expected_failures(self.place or folder):
            ingested = ingest(reading, request, folder, runner, [WordHashes(), *taken])
            may_be_texts = bool(reading.columns) and not request.needs_words
            warn_of_duplicates(ingested, runner, may_be_texts)
        return Loaded(self, ingested.table(with_columns=False), runner, folder, ingested)


class ArraySource(Source):
    """An array to fit on where it is. It is not copied, so float64 keeps its digits."""

    def __init__(self, words: Words | None, array: Any, request: Request) -> None:
        from abtt.sources.arrays import as_matrix

        self.words, self.array = words, as_matrix(array)[: request.limit]
        self.rows, self.dim = self.array.shape
        check_shape("the array", self.rows, self.dim)
        self.holds_words = words is not None and are_words(words[:SAMPLE_KEYS].to_pylist())

    def load(self, folder: Location | None, runner: Runner, taken: Sequence[Statistic]) -> Loaded:
        return _LoadedArray(self, Table((), self.dim), runner)


@dataclass(frozen=True, eq=False)
class _LoadedArray(Loaded):
    """It answers only what a fit asks, and its table has no blocks."""

    source: ArraySource

    @property
    def rows(self) -> int:
        return self.source.rows

    def some_rows(self) -> np.ndarray:
        return np.asarray(self.source.array[self.rows // 2 :][:SAMPLE_KEYS], np.float64)

    def moments(self, weighting: Weighting) -> Moments:
        from abtt.sources.arrays import array_moments

        if weighting.counts and self.source.words is None:
            raise UsageError("counts need words, and an array has none", "Give an Embeddings.")
        return array_moments(self.source.words, self.source.array, weighting, self.runner)

    def census(self, lengths: Lengths | None) -> Census:
        if self.source.words is None:
            raise UsageError("lengths need words, and an array has none", "Give an Embeddings.")
        return census_of([(self.source.words[: self.rows], 0)], lengths)

    def why_not_by_frequency(self) -> str | None:
        """Without keys, its order is the caller's own doing."""
        if (words := self.source.words) is None:
            return None
        return why_not_by_frequency(words, words) if self.source.holds_words else NO_WORDS
