"""A source whose rows are counted and checked, and what can be asked of them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from abtt.engine.ingest import Ingested
from abtt.engine.lengths import Census, table_census
from abtt.engine.moments import WeightedMoments
from abtt.engine.runner import Runner
from abtt.engine.statistics import Statistic, scan
from abtt.engine.weights import NO_WORDS, Weighting, why_not_by_frequency
from abtt.errors import UsageError
from abtt.maths.lengths import Lengths
from abtt.maths.moments import Moments
from abtt.storage.location import Location
from abtt.table.table import Table

if TYPE_CHECKING:
    from abtt.sources.source import Source

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Loaded:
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
