"""One source on its way to being a table: opened, then loaded, then asked for its moments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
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

T = TypeVar("T")
_LEAST_OTHER_BYTES = 12  # of a row, beside its vector


class Source:
    """A table that is already cut into blocks. Each other kind overrides where it differs."""

    format = "store"
    place: Location | None = None
    reading: Reading | None = None
    ingested: Ingested | None = None  # once a reading is loaded
    _folder: Location | None = None

    def __init__(self, table: Table, request: Request) -> None:
        self.request, self.dim, self._stored = request, table.dim, table.stored
        self.table = table.head(request.limit or table.rows)
        self.whole_table = self.table  # with the columns that are kept

    @property
    def name(self) -> str:
        return str(self.place or "the table")

    @property
    def rows(self) -> int:
        """It may be an estimate, until the source is loaded."""
        return self.table.rows

    @property
    def has_words(self) -> bool:
        return not self.reading or self.reading.has_words

    @property
    def holds_words(self) -> bool:
        """If not, it holds documents. A sorted vocabulary may start with numbers."""
        middle = self._stored[len(self._stored) // 2]
        samples = (block.words()[:SAMPLE_KEYS] for block in (self._stored[0], middle))
        return any(are_words(sample.to_pylist()) for sample in samples)

    def some_rows(self) -> np.ndarray:
        """From its middle, once it is loaded."""
        middle = len(self.table.stored) // 2
        return next(self.table.cut(middle, middle + 1).blocks()).vectors

    @property
    def other_bytes(self) -> int:
        """About what the rows hold beside their vectors."""
        return _LEAST_OTHER_BYTES * self.rows

    def record(self) -> Record | None:
        """Of the run that wrote it, if that was one of ours."""
        place = self.place
        return record_at(place) if place and not (place.is_http or place.is_hub_model) else None

    def leave_out_further_words(self) -> None:
        """Those that only repeat a row, as spaCy's keys do. Call it before `load`."""

    def workload(self, takes_moments: bool) -> Workload:
        return Workload(self.dim, False, takes_moments, max(block.rows for block in self._stored))

    def staged_bytes(self, runner: Runner) -> int:
        """About what `load` leaves in its folder."""
        return 0

    def load(
        self, folder: Location | None, runner: Runner, statistics: Sequence[Statistic] = ()
    ) -> None:
        """A kind that reads its rows here takes the statistics in passing."""
        self._folder = folder
        runner.check_storage(folder, [self.place / MANIFEST] if self.place else [])

    def known(self, statistic: Statistic[T], runner: Runner) -> T | None:
        """The summary, if that needs no pass over the rows."""
        if self.ingested and self.ingested.took(statistic):
            return self.ingested.summary(statistic, runner)
        return None

    def summary(self, statistic: Statistic[T], runner: Runner, rows: int | None = None) -> T:
        """A pass that is needed reads only the first `rows`."""
        known = self.known(statistic, runner)
        if known is not None:
            return known
        return scan(statistic, self.table.head(rows or self.table.rows), runner, self._folder)

    def _moments(self, weighting: Weighting, runner: Runner) -> Moments:
        rows = weighting.fit_rows and max(1, weighting.fit_rows - weighting.rows_before)
        return self.summary(WeightedMoments(self.dim, weighting), runner, rows)

    def moments(self, weighting: Weighting, runner: Runner) -> Moments:
        moments = self._moments(weighting, runner)
        if weighting.counts:
            rows = min(self.table.rows, weighting.fit_rows or self.table.rows)
            tell = runner.monitor.warn if 4 * moments.rows < rows else runner.monitor.note
            tell(f"the counts cover {moments.rows:,} of {rows:,} words; the others get no weight")
        return moments

    def census(self, lengths: Lengths | None, runner: Runner) -> Census:
        if lengths and lengths.kind == "counts" and not self.has_words:
            raise UsageError(
                f"lengths by counts need words, and {self.name} has none",
                "Give --word-column or --vocab.",
            )
        return table_census(self.table, lengths, runner)

    def why_not_by_frequency(self) -> str | None:
        """If its rows plainly do not have the most frequent words first. Ask once it is loaded."""
        if not (self.holds_words and self.has_words):
            return NO_WORDS
        stored = self.table.stored
        return why_not_by_frequency(stored[0].words(), stored[len(stored) // 2].words())


class OpenTable(ABC):
    """A table that a program holds, and can give to a job."""

    _read_from: tuple[Location, ...] = ()  # no job on it may overwrite these

    @abstractmethod
    def _as_source(self, request: Request) -> Source: ...


class StoreSource(Source):
    def __init__(self, store: Store, request: Request) -> None:
        super().__init__(store.table, request)
        self.place, self._store = store.location, store

    def record(self) -> Record | None:
        return self._store.manifest.provenance

    @property
    def holds_words(self) -> bool:
        recorded = self._store.manifest.provenance.get("holds")
        return recorded == "words" if recorded else super().holds_words

    @property
    def other_bytes(self) -> int:
        return max(4 * self.rows + self.table.word_bytes, super().other_bytes)

    def workload(self, takes_moments: bool) -> Workload:
        work = super().workload(takes_moments)
        words = max(block.word_bytes for block in self._stored)
        each = words // work.stored_block_rows
        return replace(work, task_overhead=COPIES_OF_A_BLOCK * words, word_bytes=each)

    def _moments(self, weighting: Weighting, runner: Runner) -> Moments:
        shifted = weighting.by_rank and weighting.rows_before
        whole = self.rows == self._store.table.rows and weighting.fit_rows is None
        stored = None
        if whole and not shifted:
            stored = self._store.moments(weighting.kind, weighting.skips_zero_rows)
        return stored or super()._moments(weighting, runner)


class ParsedSource(Source):
    """Opening it read no more than a header. Its table is empty until `load` has read every row."""

    reading: Reading

    def __init__(
        self, reading: Reading, request: Request, place: Location | None = None, name: str = ""
    ) -> None:
        """`name` is for a source outside the program that has no `place`."""
        self._name = name
        super().__init__(Table((), reading.dim, left_out=reading.left_out), request)
        self.reading, self.format, self.place = reading, reading.format, place

    @property
    def name(self) -> str:
        return self._name or super().name

    @property
    def holds_words(self) -> bool:
        return self.reading.holds_words

    @property
    def rows(self) -> int:
        rows = self.table.rows if self.ingested else self.reading.estimated_rows
        return min(rows, self.request.limit or rows)

    @property
    def other_bytes(self) -> int:
        told = self.reading.other_bytes * self.rows // max(1, self.reading.estimated_rows)
        return max(told, super().other_bytes)

    def leave_out_further_words(self) -> None:
        if own := self.reading.own_rows:
            self.request = replace(self.request, limit=min(own, self.request.limit or own))

    def workload(self, takes_moments: bool) -> Workload:
        reading = self.reading
        return Workload(
            self.dim,
            reading.access == "stream",
            takes_moments,
            task_overhead=reading.task_overhead,
            word_bytes=reading.word_bytes_per_row,
            other_bytes=reading.other_bytes_per_row,
            is_parquet=reading.format == "parquet",
            held_copies=reading.held_copies,
        )

    def staged_bytes(self, runner: Runner) -> int:
        reading, rows, sizes = self.reading, self.rows, runner.plan.sizes
        rereads = reading.reread is not None and reading.access != "stream"
        rows_per_part = sizes.block_rows // 2 if reading.access == "stream" else sizes.part_rows
        parts = 1 + rows // max(rows_per_part, self.dim)
        if reading.format == "parquet" and not self.request.limit:  # its footers tell
            parts = sum(1 for _ in reading.parts(sizes))
        moments = 8 * self.dim**2 * parts
        if reading.reparses and reading.access == "shared":
            return moments
        return rows * (12 + (0 if rereads else 4 * self.dim)) + self.other_bytes + moments

    def load(
        self, folder: Location | None, runner: Runner, statistics: Sequence[Statistic] = ()
    ) -> None:
        assert folder is not None
        self._folder, reading = folder, self.reading
        runner.check_storage(folder, reading.files if reading.access == "shared" else ())
        statistics = [WordHashes(), *statistics]
        with expected_failures(self.place or folder):
            self.ingested = ingest(reading, self.request, folder, runner, statistics)
            may_be_texts = bool(reading.columns) and not self.request.needs_words
            warn_of_duplicates(self.ingested, runner, may_be_texts)
        self.table, self.whole_table = self.ingested.table(False), self.ingested.table(True)

    def moments(self, weighting: Weighting, runner: Runner) -> Moments:
        if (own := self.reading.own_rows) and own < self.table.rows:
            last = weighting.rows_before + own  # a row counts once, however many words it has
            weighting = replace(weighting, fit_rows=min(last, weighting.fit_rows or last))
        return super().moments(weighting, runner)


class ArraySource(Source):
    """An array to fit on where it is. It is not copied, so float64 keeps its digits."""

    def __init__(self, words: Words | None, array: Any, request: Request) -> None:
        from abtt.sources.arrays import as_matrix

        self._words, self._array = words, as_matrix(array)[: request.limit]
        check_shape("the array", *self._array.shape)
        super().__init__(Table((), self._array.shape[1]), request)

    @property
    def rows(self) -> int:
        return len(self._array)

    @property
    def holds_words(self) -> bool:
        return self._words is not None and are_words(self._words[:SAMPLE_KEYS].to_pylist())

    def some_rows(self) -> np.ndarray:
        return np.asarray(self._array[self.rows // 2 :][:SAMPLE_KEYS], np.float64)

    def workload(self, takes_moments: bool) -> Workload:
        return Workload(self.dim)

    def moments(self, weighting: Weighting, runner: Runner) -> Moments:
        from abtt.sources.arrays import array_moments

        if weighting.counts and self._words is None:
            raise UsageError("counts need words, and an array has none", "Give an Embeddings.")
        return array_moments(self._words, self._array, weighting, runner)

    def census(self, lengths: Lengths | None, runner: Runner) -> Census:
        if self._words is None:
            raise UsageError("lengths need words, and an array has none", "Give an Embeddings.")
        return census_of([(self._words[: self.rows], 0)], lengths)

    def why_not_by_frequency(self) -> str | None:
        """Without keys, its order is the caller's own doing."""
        if self._words is None:
            return None
        return why_not_by_frequency(self._words, self._words) if self.holds_words else NO_WORDS
