"""One source on its way to being a table: opened, then loaded, then asked for its moments."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from abtt.errors import InputError, UsageError, keeps_work
from abtt.files.digest import HashedRange
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.files.survey import surveyed
from abtt.files.tree import Tree
from abtt.formats.detect import open_source, parts_at
from abtt.formats.models.model import Model, is_hub_model
from abtt.formats.reading import Part, Reading
from abtt.formats.side.vocabulary import sidecar_of
from abtt.job.lengths import Census, census_of, table_census
from abtt.maths.drift import Profile
from abtt.maths.lengths import Lengths
from abtt.maths.methods import METHODS
from abtt.maths.moments import Moments
from abtt.options import Options
from abtt.passes.ingest import ingest
from abtt.passes.moments import merge_saved, table_moments
from abtt.passes.plan import COPIES_OF_A_BLOCK, Workload
from abtt.passes.runner import Runner
from abtt.passes.scan import scan
from abtt.passes.weights import Weighting, evident_order
from abtt.publish.dataset import refuse_half_published
from abtt.store.manifest import is_store
from abtt.store.reader import Store
from abtt.table.block import Block
from abtt.table.limits import check_shape
from abtt.table.table import Table
from abtt.table.word_arrays import Words


def as_it_is_now(source: Location) -> Location:
    """On S3, later questions about it and its vocabulary get the answers of this moment."""
    with expected_failures(source, reading=True):
        return surveyed([source, sidecar_of(source)])


def _whole_fingerprint(location: Location) -> dict[str, Any]:
    """A glob that matches no parts has none. Opening it says so."""
    return {"size": 0, "version": None} if Tree.of_glob(location) else location.fingerprint()


def fingerprint(location: Location, as_release_1: bool = False) -> dict[str, Any]:
    """What identifies an input's content. Its `version` is None where nothing does.

    Release 1 took in every file of a folder of parts. That stands only where it read them rightly.
    """
    with expected_failures(location, reading=True):
        if is_hub_model(location):
            return {"size": None, "version": Model(location).version()}
        if is_store(location):
            return Store(location).fingerprint()
        parts = parts_at(location)
        whole = not parts or (as_release_1 and parts.is_plain)
        found = parts.fingerprint() if parts and not whole else _whole_fingerprint(location)
        if not location.is_http and sidecar_of(location).exists_beside(location):
            found["vocabulary"] = sidecar_of(location).fingerprint()
        return found


def has_changed(location: Location, before: dict[str, Any]) -> bool:
    try:
        return fingerprint(as_it_is_now(location)) != before
    except InputError as error:
        if not keeps_work(error):
            return True  # it is gone
        if location.is_http:
            return False  # a signed URL may expire once it has been read
        raise


def weighting_of(options: Options) -> Weighting:
    counts = None
    if options.counts and options.counts_weight_the_fit:
        from abtt.formats.side.counts import read_counts  # brings in Arrow's compute kernels

        counts = read_counts(Location.parse(options.counts))
    by_rank = not counts and (options.weights == "rank" or METHODS[options.method].by_frequency)
    return Weighting(by_rank, counts, options.keep_zero_rows, options.fit_rows)


def _drift_sums(profile: Profile, skips_zero_rows: bool, block: Block) -> np.ndarray:
    return profile.sums(block.counted_rows(skips_zero_rows))


class Source:
    """Opening reads no more than a header. `load` reads every row of anything but a store."""

    def __init__(
        self, content: Reading | Store | Table, options: Options, place: Location | None = None
    ) -> None:
        self.content = content
        self.place = place
        self.options = options
        self.dropped_rows = self.missing_rows = self.null_rows = 0
        self.parts: list[Part] = []  # those that are parsed again
        self.files_read = 0  # the others' results were there already
        self.drift_of_files: list[tuple[float, str]] = []  # of those that drift more than by chance
        self._drift_sums: list[list[float]] | None = None
        self.reading = content if isinstance(content, Reading) else None
        self.whole_table: Table | None = None  # with the columns that are kept
        self._table = None if isinstance(content, Reading) else self._limited(content)
        self._part_moments: list[HashedRange] = []
        self._folder: Location | None = None

    @classmethod
    def open(cls, location: Location, options: Options, spool: Location) -> "Source":
        with expected_failures(location, reading=True):
            if not is_store(location):
                reading = open_source(location, options, spool)
                if reading.row_files:
                    refuse_half_published(location)
                return cls(reading, options, location)
            for name in options.changed(
                ("member", "tensor", "vocab", "word_column", "vector_column")
            ):
                flag = f"--{name.replace('_', '-')}"
                raise UsageError(f"{flag} has no use with the store {location}", "Leave it out.")
            return cls(Store(location), options, location)

    def leave_out_further_words(self) -> None:
        """Those that only repeat a row, as spaCy's keys do. Call it before `load`."""
        if self.reading and (own := self.reading.own_rows):
            self.options = replace(self.options, limit=min(own, self.options.limit or own))

    def _limited(self, content: Store | Table) -> Table:
        table = content.table if isinstance(content, Store) else content
        return table.head(self.options.limit or table.rows)

    @property
    def table(self) -> Table:
        assert self._table is not None, "load comes first"
        return self._table

    @property
    def name(self) -> str:
        return str(self.place or "the table")

    @property
    def format(self) -> str:
        return self.content.format if isinstance(self.content, Reading) else "store"

    @property
    def dim(self) -> int:
        return self.content.dim if isinstance(self.content, Reading) else self.table.dim

    @property
    def needs_ingest(self) -> bool:
        return isinstance(self.content, Reading)

    @property
    def rows(self) -> int:
        """An estimate, until it is loaded."""
        if self._table is None and isinstance(self.content, Reading):
            rows = self.content.estimated_rows
            return min(rows, self.options.limit or rows)
        return self.table.rows

    @property
    def other_bytes(self) -> int:
        """About what the rows hold beside their vectors."""
        told = (
            self.reading.other_bytes * self.rows // self.reading.estimated_rows
            if self.reading and self.reading.other_bytes
            else 0
        )
        if isinstance(self.content, Store):
            told = 4 * self.rows + self.table.word_bytes
        return max(told, 12 * self.rows)

    @property
    def left_out(self) -> tuple[str, ...]:
        return self.reading.left_out if self.reading else self.table.left_out

    def workload(self, takes_moments: bool) -> Workload:
        if isinstance(reading := self.content, Reading):
            streamed = reading.access == "stream"
            return Workload(
                self.dim,
                streamed,
                takes_moments,
                task_overhead=reading.task_overhead,
                word_bytes=reading.word_bytes_per_row,
                other_bytes=reading.other_bytes_per_row,
                is_parquet=reading.format == "parquet",
            )
        whole = self.content.table if isinstance(self.content, Store) else self.content
        assert isinstance(whole, Table)
        rows = max(block.rows for block in whole.stored)
        if not isinstance(self.content, Store):
            return Workload(self.dim, False, takes_moments, rows)
        words = max(block.word_bytes for block in whole.stored)
        overhead = COPIES_OF_A_BLOCK * words
        return Workload(self.dim, False, takes_moments, rows, overhead, words // rows)

    def staged_bytes(self, runner: Runner) -> int:
        """About what `load` leaves in its folder."""
        if not isinstance(reading := self.content, Reading):
            return 0
        rereads = reading.reread is not None and reading.access != "stream"
        rows, sizes = self.rows, runner.plan.sizes
        rows_per_part = sizes.block_rows // 2 if reading.access == "stream" else sizes.part_rows
        parts = 1 + rows // max(rows_per_part, self.dim)
        if reading.format == "parquet":  # its footers tell
            parts = sum(1 for _ in reading.parts(sizes)) if not self.options.limit else parts
        moments = 8 * self.dim**2 * parts
        if reading.reparses and reading.access == "shared":
            return moments
        return rows * (12 + (0 if rereads else 4 * self.dim)) + self.other_bytes + moments

    def load(
        self,
        folder: Location | None,
        runner: Runner,
        weighting: Weighting | None,
        profile: Profile | None = None,
    ) -> None:
        """Where it can, ingest takes in passing the moments and the drift that are to come."""
        self._folder = folder
        if folder:
            folder.make_dir()
        if not isinstance(reading := self.content, Reading):
            runner.check_storage(folder, [self.place / "manifest.json"] if self.place else [])
            return
        assert folder is not None
        runner.check_storage(folder, reading.files if reading.access == "shared" else ())
        with expected_failures(self.place or folder):
            result = ingest(
                reading,
                self.options,
                folder,
                runner,
                bool(weighting and weighting.is_plain),
                profile,
            )
        self._table, self.whole_table = result.table(False), result.table(True)
        self.dropped_rows = result.counts["bad"]
        if reading.declared_rows and result.rows != self.options.limit:
            self.missing_rows = max(0, reading.declared_rows - result.rows - self.dropped_rows)
        self.parts = [each.part for each in result.reparsed]
        pairs = zip(self.parts, result.parts, strict=False)
        self.files_read = len(
            {name for part, done in pairs if not done.reused for name in part.files}
        )
        if profile:
            self._drift_sums = [part.drift_sums for part in result.parts if part.drift_sums]
            scored = (each for part in result.parts for each in part.drift_of_files.items())
            self.drift_of_files = [(score, name) for name, score in scored]
        self.null_rows = sum(part.null_rows for part in result.parts)
        self._part_moments = [part.moments for part in result.parts if part.moments]

    def moments(self, weighting: Weighting, runner: Runner) -> Moments:
        """From ingest or the store where they have them, else from a pass over the rows."""
        if self.reading and (own := self.reading.own_rows) and own < self.table.rows:
            last = weighting.rows_before + own  # a row counts once, however many words it has
            weighting = replace(weighting, fit_rows=min(last, weighting.fit_rows or last))
        as_ingested = (
            weighting.is_plain and weighting.skips_zero_rows == self.options.keep_zero_rows
        )
        if self._part_moments and self._folder and as_ingested:
            return merge_saved(self._part_moments, self._folder, self.dim, runner)
        kept = self._stored_moments(weighting)
        moments = kept or table_moments(self.table, weighting, runner, self._folder)
        if weighting.counts:
            rows = min(self.table.rows, weighting.fit_rows or self.table.rows)
            tell = runner.monitor.warn if 4 * moments.rows < rows else runner.monitor.note
            tell(f"the counts cover {moments.rows:,} of {rows:,} words; the others get no weight")
        return moments

    def drift_sums(self, profile: Profile, runner: Runner) -> np.ndarray:
        if self._drift_sums:
            return np.sum(self._drift_sums, axis=0)
        sums = partial(_drift_sums, profile, self.options.keep_zero_rows)
        return scan("drift", self.table, runner, sums, np.add)

    def census(self, lengths: Lengths | None, runner: Runner) -> Census:
        if lengths and lengths.kind == "counts" and self.reading and not self.reading.has_words:
            raise UsageError(
                f"lengths by counts need words, and {self.name} has none",
                "Give --word-column or --vocab.",
            )
        return table_census(self.table, lengths, runner)

    def _stored_moments(self, weighting: Weighting) -> Moments | None:
        if not isinstance(store := self.content, Store):
            return None
        shifted = weighting.by_rank and weighting.rows_before
        whole = self.table.rows == store.table.rows and weighting.fit_rows is None
        usable = whole and not (weighting.skips_zero_rows or shifted)
        return store.moments(weighting.kind) if usable else None

    def warn_about(self, weighting: Weighting, runner: Runner) -> None:
        """Weights by rank are only as good as the order of the rows."""
        if weighting.by_rank:
            self.warn_about_order("rows are weighted by 1/rank", "weights", runner)

    def warn_about_order(self, doing: str, what: str, runner: Runner) -> None:
        runner.monitor.note(f"{doing}, which assumes most frequent words first")
        if self.reading and not self.reading.has_words:
            return
        middle = self.table.stored[len(self.table.stored) // 2]
        if order := evident_order(middle.words()[-2000:]):
            runner.monitor.warn(
                f"the words of {self.name} are sorted {order}, not by frequency, so {what} by "
                "rank mean little; give --counts FILE"
            )


class ArraySource(Source):
    """An array to fit on where it is. It is not copied, so float64 keeps its digits."""

    def __init__(self, words: Words | None, array: Any, options: Options) -> None:
        from abtt.passes.arrays import as_matrix

        self._words, self._array = words, as_matrix(array)[: options.limit]
        check_shape("the array", *self._array.shape)
        super().__init__(Table((), self._array.shape[1]), options)

    @property
    def rows(self) -> int:
        return len(self._array)

    def workload(self, takes_moments: bool) -> Workload:
        return Workload(self.dim)

    def moments(self, weighting: Weighting, runner: Runner) -> Moments:
        from abtt.passes.arrays import array_moments

        if weighting.counts and self._words is None:
            raise UsageError("counts need words, and an array has none", "Give an Embeddings.")
        return array_moments(self._words, self._array, weighting, runner)

    def census(self, lengths: Lengths | None, runner: Runner) -> Census:
        if self._words is None:
            raise UsageError("lengths need words, and an array has none", "Give an Embeddings.")
        return census_of([(self._words[: self.rows], 0)], lengths)

    def warn_about_order(self, doing: str, what: str, runner: Runner) -> None:
        """Its order is the caller's own doing."""
