"""The transform and the counts that a job is given, each read once."""

from dataclasses import replace
from functools import cached_property

from abtt.files.location import Location
from abtt.formats.npz import load_map, transform_id
from abtt.formats.side.counts import Counts, read_counts
from abtt.maths.affine import AffineMap
from abtt.maths.lengths import RankLengths
from abtt.maths.methods import METHODS
from abtt.options import Options, ranks_would_change
from abtt.passes.weights import Weighting


class SideInputs:
    def __init__(self, options: Options) -> None:
        self.options = options

    @cached_property
    def transform(self) -> AffineMap | None:
        options = self.options
        if not (given := options.transform):
            return None
        given = load_map(Location.parse(given)) if isinstance(given, str) else given
        if options.incremental and isinstance(given.lengths, RankLengths):
            raise ranks_would_change()
        return replace(given, keep_zero_rows=given.keep_zero_rows or options.keep_zero_rows)

    @cached_property
    def counts(self) -> Counts | None:
        path = self.options.counts
        return read_counts(Location.parse(path)) if path else None

    @property
    def weighting(self) -> Weighting:
        options = self.options
        counts = self.counts if options.counts_weight_the_fit else None
        by_rank = not counts and (options.weights == "rank" or METHODS[options.method].by_frequency)
        return Weighting(by_rank, counts, options.keep_zero_rows, options.fit_rows)

    @property
    def key(self) -> list[str | None]:
        """Names what was read, which may not be what their fingerprints saw a moment before."""
        transform = transform_id(self.transform) if self.transform else None
        return [transform, Weighting(counts=self.counts).key]
